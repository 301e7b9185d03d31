//! Where labelled data comes from, where it is to go, and the refusal if it may not.

use std::{collections::BTreeMap, fmt};

use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};

use crate::set::{Clearance, Labels};

/// Where labelled data has come from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The caller has sent it.
    Request,
    /// The skill of this name has returned it, or holds it.
    Skill(String),
    /// The Protocol Document of this name labels its reply.
    Document(String),
    /// A skill holds it, and calls another agent.
    CallingSkill,
    /// The agent that a skill has called has sent it.
    Reply,
}

/// Where labelled data is to go.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    /// The caller, by the agent's own rules.
    Caller,
    /// The skill at the caller's node that has made the call.
    CallingSkill,
    /// One of the agent's skills.
    Skill(&'a str),
    /// A program or a server that answers for the whole agent.
    Server,
    /// The model of this name.
    Model(&'a str),
    /// An agent that a skill calls.
    Agent(&'a dyn fmt::Display),
}

/// The labels of the real values that a model or a routine has read, by source. All that it writes has them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taint(BTreeMap<Source, Labels>);

/// What a call says of labels, if a skill, a routine or a model has made it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Chained {
    /// Those of the whole request.
    #[n(0)]
    pub carries: Labels,
    /// The only ones that the reply may have, if there is such a limit.
    #[n(1)]
    pub takes: Option<Labels>,
}

impl Source {
    /// Fails, naming the flow, unless the sink is cleared for data of this source with these labels.
    pub fn check(&self, labels: &Labels, sink: Sink<'_>, clearance: &Clearance) -> Result<()> {
        if clearance.covers(labels) { Ok(()) } else { Err(self.refusal(&clearance.lacks(labels), sink)) }
    }

    pub(crate) fn refusal(&self, labels: &Labels, sink: Sink<'_>) -> Error {
        let setting = match sink {
            Sink::Caller => "a rule's `clearance` in the agent's policy",
            Sink::CallingSkill | Sink::Skill(_) => "the skill's `clearance`",
            Sink::Server => "call one of its skills by name",
            Sink::Model(_) => "`clearance.models` in the agent's policy",
            Sink::Agent(_) => "`clearance.agents` in the calling agent's policy",
        };
        Code::Refused.because(format_args!(
            "{labels} data from {self} may not go to {sink}, which is not cleared for it ({setting})"
        ))
    }
}

impl Taint {
    /// Notes that data with these labels has been read.
    pub fn add(&mut self, source: &Source, labels: &Labels) {
        if !labels.is_empty() {
            self.0.entry(source.clone()).or_default().add(labels);
        }
    }

    /// Whether nothing labelled has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By source.
    pub fn iter(&self) -> impl Iterator<Item = (&Source, &Labels)> {
        self.0.iter()
    }

    /// Of all sources.
    pub fn labels(&self) -> Labels {
        self.0.values().collect()
    }

    /// Of all but the request.
    pub fn labels_of_skills(&self) -> Labels {
        self.iter().filter(|(source, _)| **source != Source::Request).map(|(_, labels)| labels).collect()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request => f.write_str("the request"),
            Self::Document(name) => write!(f, "the protocol {name:?}"),
            Self::CallingSkill => f.write_str("the skill that makes this call"),
            Self::Reply => f.write_str("the reply"),
            Self::Skill(name) => write!(f, "the skill {name}"),
        }
    }
}

impl fmt::Display for Sink<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caller => f.write_str("the caller"),
            Self::Server => f.write_str("the agent's server"),
            Self::CallingSkill => f.write_str("the skill that has made this call"),
            Self::Skill(name) => write!(f, "the skill {name}"),
            Self::Model(name) => write!(f, "the model {name}"),
            Self::Agent(did) => write!(f, "the agent {did}"),
        }
    }
}
