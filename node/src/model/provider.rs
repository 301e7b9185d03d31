//! What an endpoint can do: the presets of the common providers, and the operator's settings over them.

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::model::{Api, Dialect};
use serde::{Deserialize, Serialize};

/// A provider whose differences from its format are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Provider {
    /// OpenAI.
    OpenAi,
    /// OpenAI's models on Azure.
    Azure,
    /// Anthropic.
    Anthropic,
    /// Google's Gemini.
    Gemini,
    /// DeepSeek.
    DeepSeek,
    /// Mistral.
    Mistral,
    /// OpenRouter.
    OpenRouter,
    /// Any other, such as Ollama, vLLM or llama.cpp. The node asks it for its context and whether it has tools.
    Other,
}

/// What an [`Endpoint`](super::Endpoint) can do. Whatever is `None` comes from its provider's preset.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Settings {
    /// Whose preset applies. By default that is told by the URL's host, so set it for a proxy.
    pub provider: Option<Provider>,
    /// The tokens that a prompt and its reply may have together. A longer prompt is not sent.
    pub context: Option<u32>,
    /// The most tokens that the endpoint lets a reply have.
    #[serde(alias = "reply_cap")]
    pub reply_cap: Option<u32>,
    /// By default none is sent, since reasoning models refuse one or do worse with it.
    pub temperature: Option<f64>,
    /// In the provider's own words, such as `low`. By default none is sent.
    #[serde(alias = "reasoning_effort")]
    pub reasoning_effort: Option<String>,
    /// Whether it takes tools. If not, they are described in the prompt.
    pub tools: Option<bool>,
    /// Whether it can be told that it must call a tool.
    #[serde(alias = "forced_tools")]
    pub forced_tools: Option<bool>,
    /// Whether it takes a JSON Schema for its reply.
    #[serde(alias = "constrained_replies")]
    pub constrained_replies: Option<bool>,
}

impl Provider {
    pub(super) fn at(host: &str) -> Self {
        let azure = [".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"];
        match host {
            "api.openai.com" | "us.api.openai.com" | "eu.api.openai.com" => Self::OpenAi,
            "api.anthropic.com" => Self::Anthropic,
            "generativelanguage.googleapis.com" => Self::Gemini,
            "api.deepseek.com" => Self::DeepSeek,
            "api.mistral.ai" => Self::Mistral,
            "openrouter.ai" => Self::OpenRouter,
            _ if azure.iter().any(|domain| host.ends_with(domain)) => Self::Azure,
            _ => Self::Other,
        }
    }

    /// The variable in which its own SDK looks for the key.
    pub(super) fn key_variable(self) -> Option<&'static str> {
        Some(match self {
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Azure => "AZURE_OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::Gemini => "GEMINI_API_KEY",
            Self::DeepSeek => "DEEPSEEK_API_KEY",
            Self::Mistral => "MISTRAL_API_KEY",
            Self::OpenRouter => "OPENROUTER_API_KEY",
            Self::Other => return None,
        })
    }

    /// For a URL with no path.
    pub(super) fn base_path(self) -> &'static str {
        match self {
            Self::Azure => "/openai/v1",
            Self::Gemini => "/v1beta/openai",
            Self::OpenRouter => "/api/v1",
            _ => "/v1",
        }
    }

    /// For a URL whose path names no format.
    pub(super) fn api(self, path: &str) -> Api {
        match self {
            // Azure's older URLs, with a deployment in the path, have only chat completions.
            Self::OpenAi | Self::Azure if !path.contains("/deployments/") => Api::Responses,
            Self::Anthropic => Api::Anthropic,
            _ => Api::OpenAi,
        }
    }

    /// At a host that is not known, a model's name may still show whose it is.
    fn of_model(name: &str) -> Self {
        let is_openai = ["gpt-", "o1", "o3", "o4"].iter().any(|start| name.starts_with(start));
        match name {
            _ if is_openai && !name.starts_with("gpt-oss") => Self::OpenAi,
            _ if name.starts_with("gemini-") => Self::Gemini,
            _ => Self::Other,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let problem = if self.context.is_some_and(|tokens| tokens < 512) {
            "a model's `context` is at least 512 tokens"
        } else if self.reply_cap.is_some_and(|tokens| tokens < 64) {
            "a model's `reply-cap` is at least 64 tokens"
        } else if self.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            "a model's `temperature` is from 0 to 2"
        } else {
            return Ok(());
        };
        Err(Code::InvalidInput.because(problem))
    }

    pub(super) fn dialect(&self, provider: Provider, api: Api, model: &str) -> Dialect {
        let maker = if provider == Provider::Other { Provider::of_model(model) } else { provider };
        // While their models think, Anthropic and DeepSeek refuse a forced call, and OpenRouter drops the thinking.
        let forces_tools = !matches!(maker, Provider::Anthropic | Provider::DeepSeek | Provider::OpenRouter);
        Dialect {
            api,
            tools: self.tools.unwrap_or(true),
            forces_tools: self.forced_tools.unwrap_or(forces_tools),
            constrains: self.constrained_replies.unwrap_or(maker != Provider::DeepSeek),
            completion_tokens: matches!(maker, Provider::OpenAi | Provider::Azure),
            signs_calls: maker == Provider::Gemini,
            wants_reasoning: maker == Provider::DeepSeek,
            encrypts_reasoning: !model.starts_with("gpt-4"),
            temperature: self.temperature,
            reasoning_effort: self.reasoning_effort.clone(),
        }
    }
}
