//! What is said to a language model and what it says back, and the wire formats that carry it.
//!
//! `keryx-node` re-exports these types. Their hidden methods are for Keryx's own crates.

mod anthropic;
mod chat;
mod dialect;
mod emulation;
mod responses;
pub(crate) mod schemas;

pub use dialect::{Api, Dialect, Unusable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json;

/// Nesting of the JSON that a model may write.
const DEPTH: usize = 100;
/// For estimates. It errs towards more tokens for English and JSON.
const BYTES_PER_TOKEN: u64 = 3;

/// One question to a model.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prompt {
    /// The system prompt. It never holds a peer's text.
    pub instructions: String,
    /// The conversation so far.
    pub turns: Vec<Turn>,
    /// The tools that the conversation knows.
    pub tools: Vec<Tool>,
    /// Whether the model must, may or may not call one now.
    pub tool_use: ToolUse,
    /// The JSON Schema of the text, when that must be JSON. The turns also state it.
    pub schema: Option<Value>,
    /// The most tokens that the reply may have, thinking included.
    pub max_tokens: u32,
    /// How long the answer is waited for, retries included.
    pub patience: Option<std::time::Duration>,
}

/// A turn of a conversation.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Turn {
    /// What the model is given.
    User(String),
    /// What it said.
    Model(Completion),
    /// The result of each tool call in the turn before.
    Results(Vec<ToolResult>),
}

/// Something that a model can call.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tool {
    /// Up to 64 ASCII letters, digits, `_` and `-`.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of an object.
    pub input: Value,
}

/// Whether a model calls a tool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ToolUse {
    /// It answers in text.
    #[default]
    Closed,
    /// It chooses.
    Optional,
    /// It calls at least one.
    Required,
}

/// A model's call of a tool.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// What its result refers to.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// Its arguments, as the JSON text that the model wrote.
    pub arguments: String,
}

/// What came of a [`ToolCall`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's id.
    pub id: String,
    /// The result or the error, as JSON. A very long one is cut off.
    pub text: String,
}

/// What a completion cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tokens {
    /// Of the prompt, cached or not.
    pub read: u64,
    /// Of the reply, reasoning included.
    pub written: u64,
}

/// What a model said.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completion {
    /// Its text.
    pub text: String,
    /// Its tool calls.
    pub calls: Vec<ToolCall>,
    /// Whether it was stopped before it had finished. Nothing in it is then used.
    pub cut_off: bool,
    /// What it cost. Without this, the node estimates.
    pub tokens: Option<Tokens>,
    /// The provider's own form of it, which some need back to go on reasoning.
    pub original: Option<Value>,
}

impl Prompt {
    /// A question with no tools.
    pub fn new(instructions: String, input: String) -> Self {
        Self { instructions, turns: vec![Turn::User(input)], ..Self::default() }
    }

    /// About its tokens.
    #[doc(hidden)]
    pub fn estimate(&self) -> u64 {
        let tools = self.tools.iter().map(|tool| tool.description.len() + tool.input.to_string().len() + 64);
        (self.instructions.len() + tools.chain(self.turns.iter().map(Turn::bytes)).sum::<usize>()) as u64
            / BYTES_PER_TOKEN
    }
}

impl Turn {
    /// About the memory that it takes.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        16 + match self {
            Self::User(text) => text.len(),
            Self::Model(said) => said.bytes(),
            Self::Results(results) => results.iter().map(|result| result.id.len() + result.text.len()).sum(),
        }
    }
}

impl ToolCall {
    /// A call with these arguments.
    pub fn new(id: &str, name: &str, arguments: &Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.to_string() }
    }

    /// Its arguments, or why they cannot be read. Some servers send none as an empty text.
    #[doc(hidden)]
    pub fn input(&self) -> Result<Value, json::JsonError> {
        match self.arguments.trim() {
            "" => Ok(json!({})),
            text => json::parse(text.as_bytes(), DEPTH),
        }
    }

    /// Some servers parse earlier calls, and would refuse the whole conversation for a broken one.
    fn valid_arguments(&self) -> &str {
        if json::parse(self.arguments.as_bytes(), DEPTH).is_ok() { &self.arguments } else { "{}" }
    }
}

impl ToolResult {
    /// The result of the call with this id.
    pub fn new(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self { id: id.into(), text: text.into() }
    }
}

impl Tokens {
    /// So many read, and so many written.
    pub fn new(read: u64, written: u64) -> Self {
        Self { read, written }
    }

    /// What budgets count.
    pub fn total(self) -> u64 {
        self.read.saturating_add(self.written)
    }
}

impl Completion {
    /// A reply in text.
    pub fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls tools.
    pub fn calling(calls: impl IntoIterator<Item = ToolCall>) -> Self {
        Self { calls: calls.into_iter().collect(), ..Self::default() }
    }

    /// Its tokens, or an estimate: some servers give none, and some give zeros.
    #[doc(hidden)]
    pub fn cost(&self, prompt: &Prompt) -> Tokens {
        let estimate = || Tokens::new(prompt.estimate(), self.bytes() as u64 / BYTES_PER_TOKEN);
        self.tokens.filter(|tokens| tokens.total() > 0).unwrap_or_else(estimate)
    }

    /// The length of what was said.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.text.len() + self.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum::<usize>()
    }

    /// Its text without the reasoning that some local models put first.
    #[doc(hidden)]
    pub fn answer(&self) -> &str {
        let thought = self.text.trim_start().strip_prefix("<think>");
        thought
            .map_or(&*self.text, |rest| rest.split_once("</think>").map_or("", |(_, answer)| answer))
            .trim()
    }

    /// Its first fenced block, or else all of its answer.
    #[doc(hidden)]
    pub fn code(&self) -> &str {
        let answer = self.answer();
        let opened = answer.strip_prefix("```").or_else(|| answer.split_once("\n```").map(|(_, rest)| rest));
        let block = opened.and_then(|rest| rest.split_once('\n')?.1.split_once("\n```"));
        block.map_or(answer, |(code, _)| code)
    }

    /// Its answer as JSON, fenced or not.
    #[doc(hidden)]
    pub fn json(&self) -> Result<Value, json::JsonError> {
        json::parse(self.code().as_bytes(), DEPTH)
    }
}

/// The parts of a provider's reply that are of one `type`.
fn of_type<'a>(parts: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    parts.iter().filter(move |part| part["type"] == kind)
}
