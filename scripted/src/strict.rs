//! Endpoints that refuse what a real provider refuses, with the errors that its users have reported.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::Asked;

/// The tokens that Gemini says its thinking took.
pub const THINKING: u64 = 700;
/// The context of each local server.
pub const CONTEXT: u64 = 4096;

/// Whose ways a [`ScriptedModel`](crate::ScriptedModel) has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Like {
    /// It takes anything.
    Nobody,
    /// A reasoning model of OpenAI's, there or on Azure.
    OpenAi,
    /// A model of Anthropic's that thinks, and binds its thinking to the conversation.
    Anthropic,
    /// Gemini 3.
    Gemini,
    /// DeepSeek in thinking mode.
    DeepSeek,
    /// Mistral.
    Mistral,
    /// Ollama, with the model `m` loaded.
    Ollama,
    /// vLLM, with the model `m`.
    Vllm,
    /// llama.cpp, with a chat template that has no tools.
    LlamaCpp,
}

impl Like {
    /// Its answer to a request that asks for no completion.
    pub(crate) fn describe(self, path: &str) -> Option<Value> {
        Some(match (self, path) {
            (Self::Ollama, "/api/ps") => json!({"models": [{"name": "m:latest", "context_length": CONTEXT}]}),
            (Self::Ollama, "/api/show") => json!({"capabilities": ["completion", "tools"]}),
            (Self::Vllm, "/v1/models") => json!({"data": [{"id": "m", "max_model_len": CONTEXT}]}),
            (Self::LlamaCpp, "/props") => {
                json!({"default_generation_settings": {"n_ctx": CONTEXT}, "chat_template_caps": {"supports_tools": false}})
            }
            _ => return None,
        })
    }

    /// The body of its 400, if it refuses the request.
    pub(crate) fn refusal(self, asked: &Asked) -> Option<Value> {
        let body = &asked.body;
        let message = match self {
            Self::OpenAi => openai(asked),
            Self::Anthropic => anthropic(body),
            Self::Gemini => gemini(body),
            Self::DeepSeek => deepseek(body),
            Self::Mistral => mistral(body),
            Self::Vllm => vllm(body),
            Self::Nobody | Self::Ollama | Self::LlamaCpp => None,
        }?;
        Some(match self {
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}})
            }
            Self::Gemini => {
                json!([{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])
            }
            Self::Mistral | Self::Vllm => json!({"object": "error", "message": message, "param": null}),
            _ => json!({"error": {"message": message, "type": "invalid_request_error", "code": null}}),
        })
    }

    /// Adds to a completion what the provider wants back in the next request.
    pub(crate) fn sign(self, asked: &Asked, completion: &mut Value) {
        match self {
            Self::OpenAi => {
                let wants_it = asked.body["include"] == json!(["reasoning.encrypted_content"]);
                let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": wants_it.then_some("gAAAA")});
                completion
                    .get_mut("output")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|output| output.insert(0, reasoning.clone()));
            }
            Self::Anthropic => {
                let signature = binding(&asked.body, list(&asked.body["messages"]).len());
                let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": signature});
                completion["content"] = json!([thinking, completion["content"][0]]);
            }
            Self::Gemini => {
                if let Some(call) = completion.pointer_mut("/choices/0/message/tool_calls/0") {
                    call["extra_content"] = json!({"google": {"thought_signature": "Eq0B"}});
                }
                completion["usage"]["total_tokens"] = (crate::TOKENS.0 + crate::TOKENS.1 + THINKING).into();
            }
            Self::DeepSeek => completion["choices"][0]["message"]["reasoning_content"] = "Hm.".into(),
            Self::Mistral => {
                if let Some(call) = completion.pointer_mut("/choices/0/message/tool_calls/0") {
                    call["id"] = "D681PevKs".into();
                }
            }
            _ => {}
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_a_choice_at_the_top(schema: &Value) -> bool {
    ["oneOf", "anyOf", "allOf"].iter().any(|key| schema.get(key).is_some())
}

fn lacks_items(schema: &Value) -> bool {
    let fields = schema["properties"].as_object().into_iter().flat_map(|fields| fields.values());
    (schema["type"] == "array" && !schema["items"].is_object()) || fields.into_iter().any(lacks_items)
}

fn openai(asked: &Asked) -> Option<String> {
    let body = &asked.body;
    let schemas = || list(&body["tools"]).iter().map(|tool| &tool["parameters"]);
    let input = list(&body["input"]);
    let is_lost = |item: &Value| item["type"] == "reasoning" && !item["encrypted_content"].is_string();
    let is_alone = |pair: &[Value]| pair[1]["id"] == "fc_1" && pair[0]["type"] != "reasoning";
    let message = if body.get("temperature").is_some() {
        "Unsupported parameter: 'temperature' is not supported with this model."
    } else if body.get("max_tokens").is_some() {
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    } else if !asked.is_responses() && body.get("tools").is_some() {
        "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. To use function \
         tools, use /v1/responses or set reasoning_effort to 'none'."
    } else if schemas()
        .chain([&body["text"]["format"]["schema"], &body["response_format"]["json_schema"]["schema"]])
        .any(has_a_choice_at_the_top)
    {
        "Invalid schema: schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at \
         the top level."
    } else if schemas().any(lacks_items) {
        "Invalid schema for function: array schema missing items."
    } else if input.iter().any(is_lost) {
        "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false."
    } else if input.windows(2).any(is_alone) {
        "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item: 'rs_1'."
    } else {
        return None;
    };
    Some(message.into())
}

/// Stands for the system prompt, the tools and the first `count` messages.
fn binding(body: &Value, count: usize) -> String {
    let mut hasher = DefaultHasher::new();
    json!([body["system"], body["tools"], list(&body["messages"])[..count]]).to_string().hash(&mut hasher);
    hasher.finish().to_string()
}

fn anthropic(body: &Value) -> Option<String> {
    let is_unbound = |(index, message): (usize, &Value)| {
        let block = &message["content"][0];
        block["type"] == "thinking" && block["signature"] != binding(body, index)
    };
    let message = if list(&body["tools"]).iter().any(|tool| has_a_choice_at_the_top(&tool["input_schema"])) {
        "tools.0.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
    } else if body["tool_choice"]["type"] == "any" {
        "Thinking may not be enabled when tool_choice forces tool use."
    } else if list(&body["messages"]).iter().enumerate().any(is_unbound) {
        "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
    } else {
        return None;
    };
    Some(message.into())
}

fn calls(body: &Value) -> impl Iterator<Item = &Value> {
    list(&body["messages"]).iter().flat_map(|message| list(&message["tool_calls"]))
}

fn gemini(body: &Value) -> Option<String> {
    calls(body).any(|call| !call["extra_content"]["google"]["thought_signature"].is_string()).then(|| {
        "Function call is missing a thought_signature in functionCall parts. This is required for tools to work correctly."
            .into()
    })
}

fn deepseek(body: &Value) -> Option<String> {
    let lacks_reasoning =
        |message: &Value| message["role"] == "assistant" && !message["reasoning_content"].is_string();
    let message = if body["tool_choice"] == "required" {
        "Thinking mode does not support this tool_choice"
    } else if body["response_format"]["type"] == "json_schema" {
        "This response_format type is unavailable now"
    } else if body.get("tools").is_some() && list(&body["messages"]).iter().any(lacks_reasoning) {
        "Missing `reasoning_content` field in the assistant message at message index 2."
    } else {
        return None;
    };
    Some(message.into())
}

fn mistral(body: &Value) -> Option<String> {
    if list(&body["messages"]).windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") {
        return Some("Unexpected role 'user' after role 'tool'".into());
    }
    let mut ids = calls(body).filter_map(|call| call["id"].as_str());
    let id = ids.find(|id| id.len() != 9 || !id.chars().all(|c| c.is_ascii_alphanumeric()))?;
    Some(format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."))
}

fn vllm(body: &Value) -> Option<String> {
    let read = body.to_string().len() as u64 / 3;
    let cap = body["max_tokens"].as_u64()?;
    (read + cap > CONTEXT).then(|| {
        format!(
            "'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum context length is \
             {CONTEXT} tokens and your request has {read} input tokens."
        )
    })
}
