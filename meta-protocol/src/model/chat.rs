//! `POST /chat/completions`.

use serde_json::{Value, json};

use super::{
    Completion, Dialect, Prompt, Tokens, ToolCall, ToolResult, ToolUse, Turn, Unusable, schemas::is_strict,
};

/// What Gemini documents for a call that it did not make itself.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn encode(dialect: &Dialect, model: &str, prompt: &Prompt) -> Value {
    let mut body = json!({"model": model, "messages": messages(dialect, prompt)});
    body[if dialect.completion_tokens { "max_completion_tokens" } else { "max_tokens" }] =
        prompt.max_tokens.into();
    if let Some(effort) = &dialect.reasoning_effort {
        body["reasoning_effort"] = effort.as_str().into();
    }
    // Closed tools are left out, as servers refuse tools together with a constrained reply.
    if !prompt.tools.is_empty() && prompt.tool_use != ToolUse::Closed {
        let tools = prompt.tools.iter().map(|tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.input});
            json!({"type": "function", "function": function})
        });
        body["tools"] = tools.collect();
        if prompt.tool_use == ToolUse::Required && dialect.forces_tools {
            body["tool_choice"] = "required".into();
        }
    }
    if dialect.constrains
        && let Some(schema) = &prompt.schema
    {
        let format = json!({"name": "reply", "strict": is_strict(schema), "schema": schema});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    body
}

fn messages(dialect: &Dialect, prompt: &Prompt) -> Vec<Value> {
    let mut messages = vec![json!({"role": "system", "content": prompt.instructions})];
    for turn in &prompt.turns {
        match turn {
            Turn::User(text) => {
                // Mistral's models take no user's turn straight after a tool's.
                if messages.last().is_some_and(|last| last["role"] == "tool") {
                    messages.push(json!({"role": "assistant", "content": "Noted."}));
                }
                messages.push(json!({"role": "user", "content": text}));
            }
            Turn::Model(said) => messages.push(assistant(dialect, said)),
            Turn::Results(results) => {
                messages.extend(results.iter().map(
                    |ToolResult { id, text }| json!({"role": "tool", "tool_call_id": id, "content": text}),
                ))
            }
        }
    }
    // DeepSeek wants this field in every turn of the model, also in those that the node has written.
    if dialect.wants_reasoning || messages.iter().any(|message| message["reasoning_content"].is_string()) {
        for message in messages.iter_mut().filter(|message| message["role"] == "assistant") {
            if message["reasoning_content"].is_null() {
                message["reasoning_content"] = "".into();
            }
        }
    }
    messages
}

/// The model's turn with every field that it came with, since some hold its reasoning or a signature.
fn assistant(dialect: &Dialect, said: &Completion) -> Value {
    let original = said.original.as_ref().and_then(Value::as_object);
    let mut fields = original.cloned().unwrap_or_default();
    let given_calls = fields.shift_remove("tool_calls").unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    let mut message = Value::Object(fields);
    message["role"] = "assistant".into();
    if message.get("content").is_none_or(|content| content == "") {
        message["content"] = match (said.text.as_str(), said.calls.is_empty()) {
            // Mistral refuses a turn with neither text nor calls.
            ("", true) => "(nothing)".into(),
            ("", false) => Value::Null,
            (text, _) => text.into(),
        };
    }
    let calls = said.calls.iter().enumerate().map(|(index, call)| {
        let mut given = Value::Object(given_calls[index].as_object().cloned().unwrap_or_default());
        given["id"] = call.id.as_str().into();
        given["type"] = "function".into();
        given["function"]["name"] = call.name.as_str().into();
        given["function"]["arguments"] = call.valid_arguments().into();
        if dialect.signs_calls && original.is_none() {
            given["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        given
    });
    if !said.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

pub(super) fn decode(prompt: &Prompt, body: &Value) -> Result<Completion, Unusable> {
    let choice = &body["choices"][0];
    let message = &choice["message"];
    let finish_reason = choice["finish_reason"].as_str().unwrap_or("");
    if finish_reason == "content_filter" || message["refusal"].as_str().is_some_and(|text| !text.is_empty()) {
        return Err(Unusable::Refusal);
    }
    // OpenRouter and DeepSeek report a failure in the middle of a reply in this way.
    if !message.is_object() || ["error", "insufficient_system_resource"].contains(&finish_reason) {
        return Err(Unusable::Failure);
    }
    let text = match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or("").to_owned(),
    };
    let calls = message["tool_calls"].as_array().into_iter().flatten().enumerate().map(|(index, call)| {
        let arguments = match &call["function"]["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            parsed => parsed.to_string(),
        };
        let id = match call["id"].as_str() {
            // Nine letters and digits, as Mistral's models need.
            None | Some("") => format!("t{:04}c{index:03}", prompt.turns.len()),
            Some(id) => id.to_owned(),
        };
        Some(ToolCall { id, name: call["function"]["name"].as_str()?.into(), arguments })
    });
    Ok(Completion {
        text,
        calls: calls.collect::<Option<_>>().ok_or(Unusable::Failure)?,
        cut_off: ["length", "model_length"].contains(&finish_reason),
        tokens: tokens(&body["usage"]),
        original: Some(message.clone()),
    })
}

fn tokens(usage: &Value) -> Option<Tokens> {
    let read = usage["prompt_tokens"].as_u64()?;
    // Gemini counts thinking only in the total.
    let rest = usage["total_tokens"].as_u64().map(|total| total.saturating_sub(read));
    Some(Tokens::new(read, usage["completion_tokens"].as_u64().max(rest)?))
}
