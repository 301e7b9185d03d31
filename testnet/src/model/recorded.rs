//! Prompts and replies as a tape has them. The node's own types may grow; these change only with the
//! tape's version. The scripted model's mistakes follow from a prompt's hash, so published figures
//! depend on them too.

use keryx_node::{
    Hash,
    model::{Completion, Prompt, Tokens, ToolCall, Turn},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reply {
    text: String,
    calls: Vec<Call>,
    cut_off: bool,
    /// Read and written.
    tokens: Option<(u64, u64)>,
    original: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

/// What a node of a run asks. It is the same on any day.
pub(super) fn hash(run: &str, node: usize, prompt: &Prompt) -> Hash {
    let undated: Vec<_> =
        prompt.instructions.split(". ").filter(|sentence| !sentence.starts_with("Today is")).collect();
    let turn = |turn: &Turn| match turn {
        Turn::User(text) => json!({"User": text}),
        Turn::Model(said) => json!({"Model": Reply::from(said.clone())}),
        Turn::Results(all) => {
            json!({"Results": Value::from_iter(all.iter().map(|one| json!([one.id, one.text])))})
        }
        other => json!(other),
    };
    let turns: Value = prompt.turns.iter().map(turn).collect();
    let tools = prompt.tools.iter();
    let tools: Value = tools
        .map(|tool| json!({"name": tool.name, "description": tool.description, "input": tool.input}))
        .collect();
    Hash::of(json!([run, node, undated, turns, tools, prompt.schema]).to_string().as_bytes())
}

impl From<Completion> for Reply {
    fn from(Completion { text, calls, cut_off, tokens, original, .. }: Completion) -> Self {
        let calls =
            calls.into_iter().map(|ToolCall { id, name, arguments, .. }| Call { id, name, arguments });
        let tokens = tokens.map(|tokens| (tokens.read, tokens.written));
        Self { text, calls: calls.collect(), cut_off, tokens, original }
    }
}

impl From<Reply> for Completion {
    fn from(Reply { text, calls, cut_off, tokens, original }: Reply) -> Self {
        let mut said = Self::calling(calls.into_iter().map(|Call { id, name, arguments }| {
            // As the model wrote them, which may not be JSON.
            let mut call = ToolCall::new(&id, &name, &Value::Null);
            call.arguments = arguments;
            call
        }));
        said.text = text;
        said.cut_off = cut_off;
        said.original = original;
        said.tokens = tokens.map(|(read, written)| Tokens::new(read, written));
        said
    }
}

#[cfg(test)]
mod tests {
    use keryx_node::model::ToolResult;

    use super::*;

    #[test]
    fn a_prompt_and_a_reply_keep_their_recorded_form() {
        let reply = r#"{"text":"t","calls":[{"id":"1","name":"n","arguments":"{"}],"cut_off":true,"tokens":[4,2],"original":[7]}"#;
        let mut prompt = Prompt::new("Be brief. Today is Monday".into(), "Hi".into());
        prompt.turns.push(Turn::Model(serde_json::from_str::<Reply>(reply).unwrap().into()));
        prompt.turns.push(Turn::Results(vec![ToolResult::new("1", "r")]));
        let tool = r#"{"name":"n","description":"d","input":{}}"#;
        prompt.tools.push(serde_json::from_str(tool).unwrap());
        let turns = format!(r#"[{{"User":"Hi"}},{{"Model":{reply}}},{{"Results":[["1","r"]]}}]"#);
        let expected = format!(r#"["run",3,["Be brief"],{turns},[{tool}],null]"#);
        assert_eq!(hash("run", 3, &prompt), Hash::of(expected.as_bytes()));
    }
}
