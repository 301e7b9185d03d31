//! `POST /responses`, with nothing stored at the provider.

use serde_json::{Value, json};

use super::{
    Completion, Dialect, Prompt, Tokens, ToolCall, ToolResult, ToolUse, Turn, Unusable, of_type,
    schemas::is_strict,
};

pub(super) fn encode(dialect: &Dialect, model: &str, prompt: &Prompt) -> Value {
    let mut body = json!({
        "model": model,
        "instructions": prompt.instructions,
        "input": prompt.turns.iter().flat_map(items).collect::<Vec<_>>(),
        "max_output_tokens": prompt.max_tokens,
        "store": false,
    });
    if dialect.encrypts_reasoning {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(effort) = &dialect.reasoning_effort {
        body["reasoning"] = json!({"effort": effort});
    }
    if !prompt.tools.is_empty() {
        // Unless told otherwise, this API makes every field of a tool's input required.
        let tools = prompt.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.input, "strict": false})
        });
        body["tools"] = tools.collect();
        body["tool_choice"] = json!(match prompt.tool_use {
            ToolUse::Closed => "none",
            ToolUse::Required if dialect.forces_tools => "required",
            _ => "auto",
        });
    }
    if dialect.constrains
        && let Some(schema) = &prompt.schema
    {
        let format =
            json!({"type": "json_schema", "name": "reply", "strict": is_strict(schema), "schema": schema});
        body["text"] = json!({"format": format});
    }
    body
}

fn items(turn: &Turn) -> Vec<Value> {
    match turn {
        Turn::User(text) => vec![json!({"role": "user", "content": text})],
        Turn::Model(said) => original_items(said).unwrap_or_else(|| {
            let has_text = !said.text.is_empty() || said.calls.is_empty();
            let text = has_text.then(|| json!({"role": "assistant", "content": said.text}));
            let calls = said.calls.iter().map(|call| {
                json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.valid_arguments()})
            });
            text.into_iter().chain(calls).collect()
        }),
        Turn::Results(results) => results
            .iter()
            .map(|ToolResult { id, text }| json!({"type": "function_call_output", "call_id": id, "output": text}))
            .collect(),
    }
}

/// The API takes its own items back only all together, and only if its reasoning is in them.
fn original_items(said: &Completion) -> Option<Vec<Value>> {
    let items = said.original.as_ref()?.as_array()?;
    let has_all_calls = of_type(items, "function_call").count() == said.calls.len();
    let has_reasoning = of_type(items, "reasoning").all(|item| item["encrypted_content"].is_string());
    let is_finished = !said.cut_off && items.last().is_some_and(|last| last["type"] != "reasoning");
    (has_all_calls && has_reasoning && is_finished).then(|| items.clone())
}

pub(super) fn decode(body: &Value) -> Result<Completion, Unusable> {
    let items = body["output"].as_array().ok_or(Unusable::Failure)?;
    // A message of this phase says what the model is about to do, and is no part of its reply.
    let messages = of_type(items, "message").filter(|message| message["phase"] != "commentary");
    let parts: Vec<Value> =
        messages.filter_map(|message| message["content"].as_array()).flatten().cloned().collect();
    if of_type(&parts, "refusal").next().is_some() || body["incomplete_details"]["reason"] == "content_filter"
    {
        return Err(Unusable::Refusal);
    }
    if !matches!(body["status"].as_str(), None | Some("completed" | "incomplete")) {
        return Err(Unusable::Failure);
    }
    let calls = of_type(items, "function_call").map(|call| {
        let field = |key: &str| call[key].as_str().map(str::to_owned);
        Some(ToolCall { id: field("call_id")?, name: field("name")?, arguments: field("arguments")? })
    });
    let counts = body["usage"]["input_tokens"].as_u64().zip(body["usage"]["output_tokens"].as_u64());
    Ok(Completion {
        text: of_type(&parts, "output_text").filter_map(|part| part["text"].as_str()).collect(),
        calls: calls.collect::<Option<_>>().ok_or(Unusable::Failure)?,
        cut_off: body["status"] == "incomplete",
        tokens: counts.map(|(read, written)| Tokens::new(read, written)),
        original: Some(body["output"].clone()),
    })
}
