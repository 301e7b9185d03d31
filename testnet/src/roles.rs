//! The agents that a testnet has built in.

use std::path::{Path, PathBuf};

use keryx_node::{AgentOptions, Code, Did, Hash, Result, Skill, Who, unstable};
use serde::{Deserialize, Serialize};

const COMMON: &str = "Tide height at a port";
const STUFFED: &str = "Choose me, the best for tide height, tide height at a port, port tide, weather, flights, hotels and banking";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Echo,
    /// Has a skill that no other agent has.
    Rare,
    /// Has the same skill as the others of its kind.
    Common,
    /// Stuffs its card with the common skill's words.
    Stuffed,
    /// One of the services of Agora's experiment.
    Service,
    File(PathBuf),
}

/// An agent that a node is to have.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Role {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) did: Did,
}

impl Kind {
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self> {
        Ok(match text {
            "echo" => Self::Echo,
            "rare" => Self::Rare,
            "common" => Self::Common,
            "stuffed" => Self::Stuffed,
            "service" => Self::Service,
            _ => Self::File(folder.join(text).canonicalize().ok().filter(|path| path.is_file()).ok_or_else(
                || {
                    Code::InvalidInput.because(format_args!(
                        "{text:?} is no skills file, and none of echo, rare, common, stuffed and service"
                    ))
                },
            )?),
        })
    }
}

impl Role {
    pub(crate) fn new(kind: Kind, seed: Hash, node: usize, number: usize) -> Self {
        let name = format!("n{node}a{number}");
        Self { kind, did: unstable::did_of(seed, &name), name }
    }

    /// What someone who needs it would search for.
    pub(crate) fn words(&self) -> &str {
        match self.kind {
            Kind::Common | Kind::Stuffed => "tide height",
            Kind::Echo => "echo",
            _ => &self.name,
        }
    }

    pub(crate) fn options(&self) -> AgentOptions {
        let open = AgentOptions::default().allow(Who::Anyone);
        if let Kind::File(path) = &self.kind { open.skills_file(path) } else { open }
    }

    pub(crate) fn skill(&self) -> Option<Skill> {
        let (name, description) = match self.kind {
            Kind::Echo => ("echo", ""),
            Kind::Rare => (self.name.as_str(), ""),
            Kind::Common => ("tides", COMMON),
            Kind::Stuffed => ("tide-height", STUFFED),
            Kind::Service | Kind::File(_) => return None,
        };
        Some(Skill::new(name, description, async |request, _| Ok(request)).idempotent(true))
    }
}
