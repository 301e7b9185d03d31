//! A model's response, in each of the formats.

use keryx_meta_protocol::model::{Api, Dialect, Prompt, Turn};
use serde_json::{Value, json};

/// Whatever is read can be sent back in the next request, in any format.
pub fn check(input: &[u8]) -> bool {
    let Ok(body) = serde_json::from_slice::<Value>(input) else { return false };
    let dialects = [Api::OpenAi, Api::Anthropic, Api::Responses].map(Dialect::new);
    let mut is_accepted = false;
    for dialect in &dialects {
        let mut prompt = Prompt::new(String::new(), "Hi".into());
        let Ok(said) = dialect.decode(&prompt, &body) else { continue };
        is_accepted = true;
        let ids: Vec<_> = said.calls.iter().map(|call| json!(call.id).to_string()).collect();
        prompt.turns.push(Turn::Model(said));
        for next in &dialects {
            let request = next.encode("m", &prompt).to_string();
            assert!(ids.iter().all(|id| request.contains(id)), "a call was lost");
        }
    }
    is_accepted
}

/// A tool call in each format.
pub fn seeds() -> Vec<Vec<u8>> {
    let call = json!({"id": "1", "function": {"name": "n", "arguments": "{}"}});
    let bodies = [
        json!({"choices": [{"message": {"content": "t", "tool_calls": [call]}}], "usage": {"prompt_tokens": 1, "total_tokens": 2}}),
        json!({"content": [{"type": "thinking"}, {"type": "tool_use", "id": "1", "name": "n", "input": {}}]}),
        json!({"output": [{"type": "reasoning"}, {"type": "function_call", "call_id": "1", "name": "n", "arguments": "{}"}]}),
    ];
    bodies.iter().map(|body| body.to_string().into_bytes()).collect()
}
