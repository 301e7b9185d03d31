//! When to negotiate, which move to make, and when to learn and promote a routine.

use futures::future::BoxFuture;
use keryx_identity::{Did, Hash};
use serde::{Deserialize, Serialize};

/// Decides what the meta-protocol does. Whatever it says, a routine is verified before it is
/// promoted, a negotiation ends, and typed skills can be called.
///
/// What a policy does not override is decided as by [`Thresholds::KERYX`].
pub trait Policy: Send + Sync + 'static {
    /// Whether to negotiate a task's document now, or on the serving side to ask the caller to.
    fn negotiate<'a>(&'a self, usage: &'a Usage) -> BoxFuture<'a, bool> {
        Thresholds::KERYX.negotiate(usage)
    }

    /// The next move.
    fn play<'a>(&'a self, _turn: &'a Turn) -> BoxFuture<'a, Choice> {
        Box::pin(async { Choice::Usual })
    }

    /// Whether to try for a routine now, in this way.
    fn learn<'a>(&'a self, usage: &'a Usage, method: Method) -> BoxFuture<'a, bool> {
        Thresholds::KERYX.learn(usage, method)
    }

    /// Whether a routine that has passed verification is taken.
    fn promote<'a>(&'a self, _candidate: &'a Candidate) -> BoxFuture<'a, bool> {
        Box::pin(async { true })
    }

    /// What has gone wrong with it, for the node's status. It completes "the negotiation policy …".
    fn warning(&self) -> Option<String> {
        None
    }
}

/// Which end of a call a node is at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Side {
    /// It makes the call.
    Calling,
    /// It answers.
    Serving,
}

/// How much a task or document has been used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// This node's side.
    pub side: Side,
    /// The other agent.
    pub peer: Did,
    /// The document.
    pub protocol: Hash,
    /// Calls so far, this one included. For negotiating, the serving side counts every caller's.
    pub calls: u64,
    /// The tokens that those have cost, as far as this node knows.
    pub tokens: u64,
    /// Whether the serving side has asked for a negotiation.
    pub invited: bool,
}

/// A negotiation, when it is this node's turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Turn {
    /// This node's side.
    pub side: Side,
    /// The other agent.
    pub peer: Did,
    /// The hash of the document on the table.
    pub protocol: Hash,
    /// Its text, which may be the peer's.
    pub document: String,
    /// The questions and answers so far.
    pub remarks: Vec<String>,
}

/// A policy's move.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case", tag = "move", content = "text")]
#[non_exhaustive]
pub enum Choice {
    /// Whatever the node would do by itself.
    Usual,
    /// Accept the document on the table.
    Ratify,
    /// Put a document with this text in its place.
    Revise(String),
    /// Ask or answer a question.
    Clarify(String),
    /// End the negotiation, with this reason.
    Reject(String),
}

/// How a routine is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// As a mapping, from recorded exchanges.
    Derive,
    /// As JavaScript, by the model.
    Write,
    /// For all of several callers, from the document alone. The calls of all of them are counted.
    Share,
}

/// A verified routine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// What it was learned from.
    #[serde(flatten)]
    pub usage: Usage,
    /// How it was made.
    pub method: Method,
    /// A mapping's JSON, or JavaScript.
    pub source: String,
    /// Whether it would serve every caller.
    pub shared: bool,
}

/// The policies that only count calls. For one of your own, change the fields of a named one;
/// [`u64::MAX`] is never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thresholds {
    /// The call of a task at which the caller negotiates. Unless that is never, it also does when asked.
    pub negotiate: u64,
    /// The call, from anyone, at which the serving side asks for that. If both are never, it
    /// also rejects a caller's proposal.
    pub invite: u64,
    /// Recorded replies before a mapping is derived.
    pub derive: u64,
    /// Recorded replies before the model is asked for a routine.
    pub write: u64,
    /// Answers to several callers before a routine is made for all of them.
    pub share: u64,
}

impl Thresholds {
    /// The default. Negotiating costs no model call, so it starts at the first repeat. Three
    /// exchanges tell a copied field from a constant one, and four leave two unseen by a repair. A routine
    /// for all callers costs about two answers, so it is made once two have been paid for.
    pub const KERYX: Self = Self { negotiate: 2, invite: 2, derive: 3, write: 4, share: 2 };
    /// Those of Marro et al. 2024 (appendix D.1). The paper gives none for routines; its library's is 5
    /// uses of a document, which exists once the serving side has asked for it.
    pub const PAPER: Self = Self { negotiate: 5, invite: 10, derive: 5, write: 5, share: 15 };
    /// The model answers every task.
    pub const NEVER: Self =
        Self { negotiate: u64::MAX, invite: u64::MAX, derive: u64::MAX, write: u64::MAX, share: u64::MAX };
}

impl Default for Thresholds {
    fn default() -> Self {
        Self::KERYX
    }
}

impl Policy for Thresholds {
    fn negotiate<'a>(&'a self, usage: &'a Usage) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            match usage.side {
                Side::Calling => {
                    usage.calls >= self.negotiate || (usage.invited && self.negotiate != u64::MAX)
                }
                Side::Serving => usage.calls >= self.invite,
            }
        })
    }

    fn play<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Choice> {
        let refuses = self.negotiate.min(self.invite) == u64::MAX && turn.side == Side::Serving;
        Box::pin(async move {
            if refuses { Choice::Reject("the agent does not negotiate".into()) } else { Choice::Usual }
        })
    }

    fn learn<'a>(&'a self, usage: &'a Usage, method: Method) -> BoxFuture<'a, bool> {
        let due = match method {
            Method::Derive => self.derive,
            Method::Write => self.write,
            Method::Share => self.share,
        };
        Box::pin(async move { usage.calls >= due })
    }
}
