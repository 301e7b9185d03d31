//! `POST /v1/messages`.

use serde_json::{Value, json};

use super::{Completion, Dialect, Prompt, Tokens, ToolCall, ToolResult, ToolUse, Turn, dialect::is_strict};

pub(super) fn encode(dialect: Dialect, model: &str, prompt: &Prompt) -> Value {
    // A turn of results and the text after it are one message.
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for (role, blocks) in prompt.turns.iter().map(blocks) {
        match messages.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ => messages.push((role, blocks)),
        }
    }
    let messages = messages.into_iter().map(|(role, content)| json!({"role": role, "content": content}));
    let mut body = json!({
        "model": model,
        "max_tokens": prompt.max_tokens,
        "system": prompt.instructions,
        "messages": messages.collect::<Vec<_>>(),
    });
    // Closed tools stay, as earlier calls must name tools that the request defines.
    if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter();
        body["tools"] = tools
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.input}))
            .collect();
        body["tool_choice"] = json!({"type": match prompt.tool_use {
            ToolUse::Closed => "none",
            ToolUse::Required if dialect.forces_tools => "any",
            _ => "auto",
        }});
    }
    // This API constrains strictly or not at all.
    if let Some(schema) = prompt.schema.as_ref().filter(|schema| dialect.constrains && is_strict(schema)) {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    body
}

fn blocks(turn: &Turn) -> (&'static str, Vec<Value>) {
    // The API refuses a blank text block.
    let text =
        |text: &str| json!({"type": "text", "text": if text.trim().is_empty() { "(nothing)" } else { text }});
    match turn {
        Turn::User(said) => ("user", vec![text(said)]),
        Turn::Model(said) if said.calls.is_empty() => ("assistant", vec![text(&said.text)]),
        Turn::Model(Completion { original: Some(Value::Array(blocks)), .. }) => ("assistant", blocks.clone()),
        Turn::Model(said) => {
            let call = |call: &ToolCall| {
                let input = call.input().ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
                json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
            };
            ("assistant", said.calls.iter().map(call).collect())
        }
        Turn::Results(results) => {
            let result = |ToolResult { id, text }: &ToolResult| json!({"type": "tool_result", "tool_use_id": id, "content": text});
            ("user", results.iter().map(result).collect())
        }
    }
}

pub(super) fn decode(body: &Value) -> Option<Completion> {
    let blocks = body["content"].as_array()?;
    let of = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
    let calls = of("tool_use")
        .map(|call| Some(ToolCall::new(call["id"].as_str()?, call["name"].as_str()?, &call["input"])));
    let usage = &body["usage"];
    let cached = ["cache_creation_input_tokens", "cache_read_input_tokens"]
        .map(|key| usage[key].as_u64().unwrap_or(0));
    let read =
        usage["input_tokens"].as_u64().map(|tokens| cached.into_iter().fold(tokens, u64::saturating_add));
    Some(Completion {
        text: of("text").filter_map(|block| block["text"].as_str()).collect(),
        calls: calls.collect::<Option<_>>()?,
        cut_off: !matches!(
            body["stop_reason"].as_str(),
            None | Some("end_turn" | "tool_use" | "stop_sequence")
        ),
        tokens: read.zip(usage["output_tokens"].as_u64()).map(|(read, written)| Tokens::new(read, written)),
        original: Some(body["content"].clone()),
    })
}
