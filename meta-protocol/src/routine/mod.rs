//! Routines: functions from request to reply that can call skills, and do nothing else.

mod numbers;
mod sandbox;
mod watch;
mod zones;

use std::{sync::Arc, time::Duration};

pub use sandbox::Sandbox;
use serde::{Deserialize, Serialize};
pub use watch::Watched;

use crate::mapping::Mapping;

/// How a Protocol Document is answered without a model. Routines never leave their node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Routine {
    /// The request goes to the skill of this name as it is, and its reply comes back.
    Skill(String),
    /// Fields go to one skill and back, with no interpreter in between.
    Mapping(Mapping),
    /// JavaScript in the sandbox.
    Script(Script),
}

/// JavaScript that defines `function handle(request, skills)`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script(Arc<str>);

impl Routine {
    /// For a person to read: JavaScript, or JSON.
    pub fn source(&self) -> String {
        match self {
            Self::Script(script) => script.source().into(),
            Self::Mapping(mapping) => serde_json::json!(mapping).to_string(),
            Self::Skill(_) => serde_json::json!(self).to_string(),
        }
    }
}

impl Script {
    /// Wraps source text. [`Sandbox::check`] says whether it is usable.
    pub fn new(source: &str) -> Self {
        Self(source.into())
    }

    /// Its source text.
    pub fn source(&self) -> &str {
        &self.0
    }
}

/// What one run of a [`Script`] may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SandboxLimits {
    /// Bytes of heap.
    pub memory: usize,
    /// Jumps and calls. Counting these, not time, stops a routine at the same place on any machine.
    pub steps: u64,
    /// Running time apart from skills, for routines whose few steps are each slow.
    pub time: Duration,
    /// Calls to skills.
    pub skill_calls: u32,
    /// Nesting of the JSON that it returns or passes to a skill.
    pub json_depth: usize,
}

/// A skill's failure, as a script is told of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkillFailure {
    /// The `message` of the error that is thrown.
    pub message: String,
    /// Its `name`, for a declared error.
    pub name: Option<String>,
}

impl From<&str> for SkillFailure {
    fn from(message: &str) -> Self {
        Self { message: message.into(), name: None }
    }
}

/// Why a [`Script`] gave no reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum RoutineError {
    /// It called `defer()`.
    #[error("the routine left the request to the model")]
    Deferred,
    /// It read or computed a number that may have been rounded.
    #[error(
        "the routine met a number that JavaScript cannot hold exactly; pass such numbers as strings, and compute with BigInt"
    )]
    Inexact,
    /// It used up its steps or its time.
    #[error("the routine was stopped: it ran past its limit of steps (limits.routine_steps)")]
    Steps,
    /// It used up its heap.
    #[error("the routine was stopped: it ran out of memory (limits.routine_memory_bytes)")]
    Memory,
    /// It called skills too often.
    #[error("the routine was stopped: it made too many skill calls (limits.routine_skill_calls)")]
    SkillCalls,
    /// It does not parse, has no `handle`, or threw.
    #[error("the routine failed: {0}")]
    Threw(String),
    /// A skill failed, and the routine did not catch that.
    #[error("{0}")]
    Skill(String),
}
