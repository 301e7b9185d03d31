//! `POST /chat/completions`.

use serde_json::{Value, json};

use super::{Completion, Dialect, Prompt, Tokens, ToolCall, ToolResult, ToolUse, Turn, dialect::is_strict};

pub(super) fn encode(dialect: Dialect, model: &str, prompt: &Prompt) -> Value {
    let system = json!({"role": "system", "content": prompt.instructions});
    let messages: Vec<_> = [system].into_iter().chain(prompt.turns.iter().flat_map(messages)).collect();
    let mut body = json!({"model": model, "messages": messages});
    body[if dialect.completion_tokens { "max_completion_tokens" } else { "max_tokens" }] =
        prompt.max_tokens.into();
    if dialect.temperature {
        body["temperature"] = 0.into();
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

fn messages(turn: &Turn) -> Vec<Value> {
    match turn {
        Turn::User(text) => vec![json!({"role": "user", "content": text})],
        Turn::Model(said) if said.calls.is_empty() => {
            vec![json!({"role": "assistant", "content": said.text})]
        }
        Turn::Model(said) => {
            let calls = said.calls.iter().map(|call| {
                // Some servers parse earlier calls, and would refuse the whole conversation.
                let arguments = call.input().map_or_else(|_| "{}".into(), |input| input.to_string());
                json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
            });
            let text = Some(&said.text).filter(|text| !text.is_empty());
            vec![json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Vec<_>>()})]
        }
        Turn::Results(results) => results
            .iter()
            .map(|ToolResult { id, text }| json!({"role": "tool", "tool_call_id": id, "content": text}))
            .collect(),
    }
}

pub(super) fn decode(body: &Value) -> Option<Completion> {
    let choice = &body["choices"][0];
    let message = choice.get("message").filter(|message| message.is_object())?;
    let text = match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().or(message["refusal"].as_str()).unwrap_or("").to_owned(),
    };
    let calls = message["tool_calls"].as_array().into_iter().flatten().enumerate().map(|(index, call)| {
        let arguments = match &call["function"]["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            parsed => parsed.to_string(),
        };
        let id = call["id"]
            .as_str()
            .filter(|id| !id.is_empty())
            .map_or_else(|| format!("call{index:05}"), str::to_owned);
        Some(ToolCall { id, name: call["function"]["name"].as_str()?.into(), arguments })
    });
    let counts = body["usage"]["prompt_tokens"].as_u64().zip(body["usage"]["completion_tokens"].as_u64());
    Some(Completion {
        text,
        calls: calls.collect::<Option<_>>()?,
        cut_off: matches!(
            choice["finish_reason"].as_str(),
            Some("length" | "model_length" | "content_filter")
        ),
        tokens: counts.map(|(read, written)| Tokens::new(read, written)),
        original: None,
    })
}
