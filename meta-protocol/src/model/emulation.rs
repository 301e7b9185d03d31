//! Tools for a model that has none: they are described in the prompt, and one is chosen by
//! constrained output.

use serde_json::{Value, json};

use super::{
    Completion, Prompt, ToolCall, ToolUse, Turn,
    schemas::{closed_object, take_definitions},
};

/// The same prompt, in text alone.
pub(super) fn flatten(prompt: &Prompt) -> Prompt {
    let mut flat =
        Prompt { tools: Vec::new(), turns: Vec::new(), tool_use: ToolUse::Closed, ..prompt.clone() };
    let listed =
        prompt.tools.iter().map(|tool| format!("{}: {} Input: {}", tool.name, tool.description, tool.input));
    // In a turn, since the tools of a calling agent are another agent's text.
    let tools = format!("Tools:\n{}", listed.collect::<Vec<_>>().join("\n"));
    flat.instructions += "\nTo call a tool, write only {\"tool\": NAME, \"input\": {...}}.";
    for turn in [&Turn::User(tools)].into_iter().chain(&prompt.turns) {
        let given = match turn {
            Turn::User(text) => text.clone(),
            Turn::Results(results) => {
                results.iter().map(|result| format!("The tool's result: {}\n", result.text)).collect()
            }
            Turn::Model(said) => {
                let call =
                    |call: &ToolCall| json!({"tool": call.name, "input": call.input().ok()}).to_string();
                let text: String = said.calls.iter().map(call).chain([said.text.clone()]).collect();
                flat.turns.push(Turn::Model(Completion::saying(text)));
                continue;
            }
        };
        // Many chat templates demand that the roles alternate.
        match flat.turns.last_mut() {
            Some(Turn::User(before)) => *before = format!("{}\n\n{given}", before.trim_end()),
            _ => flat.turns.push(Turn::User(given)),
        }
    }
    if prompt.tool_use != ToolUse::Closed {
        flat.schema = Some(choices(prompt));
    }
    if prompt.tool_use == ToolUse::Optional {
        flat.instructions += " To give your reply, write only {\"reply\": ...}.";
    }
    flat
}

fn choices(prompt: &Prompt) -> Value {
    let mut schema = json!({});
    let mut choices = Vec::new();
    for tool in &prompt.tools {
        let mut input = tool.input.clone();
        for (key, definitions) in take_definitions(&mut input) {
            definitions
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, of)| schema[key][name] = of.clone());
        }
        choices.push(closed_object([("tool", json!({"const": tool.name})), ("input", input)]));
    }
    if prompt.tool_use == ToolUse::Optional {
        choices.push(closed_object([("reply", json!({}))]));
    }
    schema["anyOf"] = choices.into();
    schema
}

/// The completion that a model with tools would have given.
pub(super) fn read(prompt: &Prompt, said: Completion) -> Completion {
    let Ok(choice) = said.json() else { return said };
    match (choice["tool"].as_str(), choice.get("reply")) {
        (Some(name), _) => {
            let call = ToolCall::new(&format!("call{:05}", prompt.turns.len()), name, &choice["input"]);
            Completion { text: String::new(), calls: vec![call], original: None, ..said }
        }
        (None, Some(Value::String(text))) => Completion { text: text.clone(), original: None, ..said },
        (None, Some(reply)) => Completion { text: reply.to_string(), original: None, ..said },
        (None, None) => said,
    }
}
