//! `POST /v1/messages`.
//!
//! A thinking block is bound to all that came before it: the system prompt, the tools and the messages.
//! Those can change within a conversation, as when the day does, and the API then refuses the block. So
//! each turn keeps a hash of what came before it, and loses its thinking once that differs.

use keryx_identity::Hash;
use serde_json::{Value, json};

use super::{
    Completion, Dialect, Prompt, Tokens, ToolCall, ToolResult, ToolUse, Turn, Unusable, of_type,
    schemas::is_strict,
};

/// The messages of a prompt, and the hash to which the reply's thinking is bound.
struct History {
    messages: Vec<Value>,
    hash: Hash,
}

pub(super) fn encode(dialect: &Dialect, model: &str, prompt: &Prompt) -> Value {
    let mut body = json!({
        "model": model,
        "max_tokens": prompt.max_tokens,
        "system": prompt.instructions,
        "messages": history(prompt).messages,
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
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    if let Some(effort) = &dialect.reasoning_effort {
        body["output_config"]["effort"] = effort.as_str().into();
    }
    body
}

fn history(prompt: &Prompt) -> History {
    let mut hash = Hash::of(json!([prompt.instructions, prompt.tools]).to_string().as_bytes());
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for turn in &prompt.turns {
        let (role, blocks) = match turn {
            Turn::User(text) => ("user", vec![text_block(text)]),
            Turn::Model(said) => ("assistant", model_blocks(said, hash)),
            Turn::Results(results) => ("user", results.iter().map(result_block).collect()),
        };
        hash = Hash::of(json!([hash, blocks]).to_string().as_bytes());
        // A turn of results and the text after it are one message.
        match messages.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ => messages.push((role, blocks)),
        }
    }
    let messages = messages.into_iter().map(|(role, content)| json!({"role": role, "content": content}));
    History { messages: messages.collect(), hash }
}

fn model_blocks(said: &Completion, before: Hash) -> Vec<Value> {
    if let Some(original) = &said.original
        && let Some(blocks) = original["content"].as_array()
        && original["after"] == before.to_string()
        && !said.cut_off
        && (!said.calls.is_empty() || !said.text.trim().is_empty())
        && of_type(blocks, "tool_use").count() == said.calls.len()
    {
        return blocks.clone();
    }
    let has_text = !said.text.trim().is_empty() || said.calls.is_empty();
    let calls = said.calls.iter().map(|call| {
        let input = call.input().ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
        json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
    });
    has_text.then(|| text_block(&said.text)).into_iter().chain(calls).collect()
}

/// The API refuses a blank one.
fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": if text.trim().is_empty() { "(nothing)" } else { text }})
}

fn result_block(ToolResult { id, text }: &ToolResult) -> Value {
    json!({"type": "tool_result", "tool_use_id": id, "content": text})
}

pub(super) fn decode(prompt: &Prompt, body: &Value) -> Result<Completion, Unusable> {
    if body["stop_reason"] == "refusal" {
        return Err(Unusable::Refusal);
    }
    let blocks = body["content"].as_array().ok_or(Unusable::Failure)?;
    let calls = of_type(blocks, "tool_use")
        .map(|call| Some(ToolCall::new(call["id"].as_str()?, call["name"].as_str()?, &call["input"])));
    let usage = &body["usage"];
    let cached = ["cache_creation_input_tokens", "cache_read_input_tokens"]
        .map(|key| usage[key].as_u64().unwrap_or(0));
    let read =
        usage["input_tokens"].as_u64().map(|tokens| cached.into_iter().fold(tokens, u64::saturating_add));
    Ok(Completion {
        text: of_type(blocks, "text").filter_map(|block| block["text"].as_str()).collect(),
        calls: calls.collect::<Option<_>>().ok_or(Unusable::Failure)?,
        cut_off: !matches!(
            body["stop_reason"].as_str(),
            None | Some("end_turn" | "tool_use" | "stop_sequence")
        ),
        tokens: read.zip(usage["output_tokens"].as_u64()).map(|(read, written)| Tokens::new(read, written)),
        original: Some(json!({"content": blocks, "after": history(prompt).hash.to_string()})),
    })
}
