//! An endpoint's wire format, and which of that format's parameters it takes.

use std::borrow::Cow;

use serde_json::Value;

use super::{Completion, Prompt, ToolUse, anthropic, chat, emulation, responses};

/// The wire formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions, which nearly every provider and local server has.
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
    /// OpenAI's responses. Its newer models call tools only in this format.
    Responses,
}

/// How to talk to one endpoint. Servers that claim the same format differ in what they take.
#[derive(Debug, Clone, PartialEq)]
pub struct Dialect {
    /// The format.
    pub api: Api,
    /// Whether it takes tools. If not, they are described in the prompt.
    pub tools: bool,
    /// Whether it can be told that it must call one.
    pub forces_tools: bool,
    /// Whether it takes a JSON Schema for its reply.
    pub constrains: bool,
    /// In chat completions, whether the reply's cap is `max_completion_tokens` rather than `max_tokens`.
    pub completion_tokens: bool,
    /// In chat completions, whether every tool call needs a signature, as Gemini's do.
    pub signs_calls: bool,
    /// In chat completions, whether every turn of the model needs `reasoning_content`, as DeepSeek's do.
    pub wants_reasoning: bool,
    /// In responses, whether to ask for the encrypted reasoning, which a model without any may refuse.
    pub encrypts_reasoning: bool,
    /// Without one, the model's own applies.
    pub temperature: Option<f64>,
    /// In the provider's own words, such as `low`. Without one, the model's own applies.
    pub reasoning_effort: Option<String>,
}

/// Why a successful response holds no completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unusable {
    /// It reports a failure, or is of another format.
    Failure,
    /// The provider will not have this prompt answered.
    Refusal,
}

impl Dialect {
    /// For an endpoint that keeps to its format.
    pub fn new(api: Api) -> Self {
        Self {
            api,
            tools: true,
            forces_tools: true,
            constrains: true,
            completion_tokens: false,
            signs_calls: false,
            wants_reasoning: false,
            encrypts_reasoning: true,
            temperature: None,
            reasoning_effort: None,
        }
    }

    /// This dialect, and then ever plainer ones for a request that is refused. Some may encode a
    /// prompt alike. The last sends no schema at all, so no skill's schema can be in its way.
    pub fn with_fallbacks(&self) -> [Self; 5] {
        let unforced = Self { forces_tools: false, ..self.clone() };
        let plain = Self { constrains: false, encrypts_reasoning: false, ..unforced.clone() };
        let described = Self { tools: false, ..unforced.clone() };
        let plainest = Self { tools: false, ..plain.clone() };
        [self.clone(), unforced, plain, described, plainest]
    }

    /// The body of a request.
    pub fn encode(&self, model: &str, prompt: &Prompt) -> Value {
        let prompt = self.as_sent(prompt);
        let mut body = match self.api {
            Api::OpenAi => chat::encode(self, model, &prompt),
            Api::Anthropic => anthropic::encode(self, model, &prompt),
            Api::Responses => responses::encode(self, model, &prompt),
        };
        if let Some(temperature) = self.temperature {
            body["temperature"] = temperature.into();
        }
        body
    }

    /// Reads the body of a successful response to `prompt`.
    pub fn decode(&self, prompt: &Prompt, body: &Value) -> Result<Completion, Unusable> {
        let said = match self.api {
            Api::OpenAi => chat::decode(prompt, body),
            Api::Anthropic => anthropic::decode(&self.as_sent(prompt), body),
            Api::Responses => responses::decode(body),
        }?;
        let is_choice = self.describes_tools(prompt) && prompt.tool_use != ToolUse::Closed;
        Ok(if is_choice { emulation::read(prompt, said) } else { said })
    }

    fn describes_tools(&self, prompt: &Prompt) -> bool {
        !self.tools && !prompt.tools.is_empty()
    }

    fn as_sent<'a>(&self, prompt: &'a Prompt) -> Cow<'a, Prompt> {
        if self.describes_tools(prompt) {
            Cow::Owned(emulation::flatten(prompt))
        } else {
            Cow::Borrowed(prompt)
        }
    }
}
