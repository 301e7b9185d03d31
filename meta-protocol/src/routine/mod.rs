//! Routines: functions from request to reply that can call skills, and do nothing else.

mod sandbox;

use std::time::Duration;

pub use sandbox::Script;

/// How a Protocol Document is answered without a model. Routines never leave their node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Routine {
    /// The request goes to one skill and its reply comes back, with no interpreter in between.
    Mapping {
        /// The skill's name.
        skill: String,
    },
    /// JavaScript in the sandbox.
    Script(Script),
}

/// What one run of a [`Script`] may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

/// Why a [`Script`] gave no reply. `E` is the error of a skill.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RoutineError<E> {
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
    Skill(E),
}
