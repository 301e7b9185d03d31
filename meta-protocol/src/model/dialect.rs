//! An endpoint's wire format, and what it has shown that it does not take.

use serde_json::Value;

use super::{Completion, Prompt, ToolUse, anthropic, emulation, openai};

/// The two wire formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Chat completions, as OpenAI, llama.cpp, Ollama and vLLM serve them.
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
}

/// How to talk to one endpoint. Servers that claim the same format differ in the parameters that
/// they take, and say so only by refusing one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    api: Api,
    pub(super) completion_tokens: bool,
    pub(super) temperature: bool,
    pub(super) constrains: bool,
    pub(super) forces_tools: bool,
    tools: bool,
}

impl Dialect {
    /// Assumes that the endpoint takes everything.
    pub fn new(api: Api) -> Self {
        Self {
            api,
            completion_tokens: false,
            temperature: true,
            constrains: true,
            forces_tools: true,
            tools: true,
        }
    }

    /// Has tools described in the prompt, and chosen by constrained output.
    pub fn without_tools(self) -> Self {
        Self { tools: false, ..self }
    }

    /// Whether the endpoint is given this prompt's tools as tools.
    pub fn sends_tools(self, prompt: &Prompt) -> bool {
        self.tools && !prompt.tools.is_empty()
    }

    /// The body of a request.
    pub fn encode(self, model: &str, prompt: &Prompt) -> Value {
        let emulated = (!self.tools && !prompt.tools.is_empty()).then(|| emulation::flatten(prompt));
        let prompt = emulated.as_ref().unwrap_or(prompt);
        match self.api {
            Api::OpenAi => openai::encode(self, model, prompt),
            Api::Anthropic => anthropic::encode(self, model, prompt),
        }
    }

    /// Reads the body of a successful response, unless it is of another format.
    pub fn decode(self, prompt: &Prompt, body: &Value) -> Option<Completion> {
        let said = match self.api {
            Api::OpenAi => openai::decode(body),
            Api::Anthropic => anthropic::decode(body),
        }?;
        let emulated = !self.tools && !prompt.tools.is_empty() && prompt.tool_use != ToolUse::Closed;
        Some(if emulated { emulation::read(prompt, said) } else { said })
    }

    /// The dialect to try after the endpoint refused `prompt` with this complaint, and whether the
    /// change holds for every later prompt. A refused schema says nothing about the next one.
    pub fn after_refusal(self, prompt: &Prompt, complaint: &str) -> Option<(Self, bool)> {
        let complaint = complaint.to_lowercase();
        let names = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
        let no_tools = ["support tool", "tools are not", "--jinja", "--tool-call-parser", "support function"];
        let changes = [
            (names(&["max_completion_tokens"]), Self { completion_tokens: true, ..self }, true),
            (names(&["temperature"]), Self { temperature: false, ..self }, true),
            (self.sends_tools(prompt) && names(&no_tools), self.without_tools(), true),
            (names(&["tool_choice"]), Self { forces_tools: false, ..self }, true),
            (
                names(&["response_format", "output_config", "schema", "grammar"]),
                Self { constrains: false, ..self },
                false,
            ),
        ];
        changes
            .into_iter()
            .find(|(named, next, _)| *named && *next != self)
            .map(|(_, next, lasts)| (next, lasts))
    }
}

/// Whether a schema keeps to what strict decoding takes: closed objects with every field required.
pub(super) fn is_strict(schema: &Value) -> bool {
    let plain = ["type", "description", "enum", "properties", "required", "additionalProperties", "items"];
    let Some(keywords) =
        schema.as_object().filter(|keywords| keywords.keys().all(|key| plain.contains(&&**key)))
    else {
        return false;
    };
    match keywords.get("type").and_then(Value::as_str) {
        Some("object") => {
            let required = |name: &String| {
                schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name))
            };
            schema["additionalProperties"] == false
                && schema["properties"]
                    .as_object()
                    .is_some_and(|fields| fields.iter().all(|(name, of)| required(name) && is_strict(of)))
        }
        Some("array") => is_strict(&schema["items"]),
        other => other.is_some(),
    }
}
