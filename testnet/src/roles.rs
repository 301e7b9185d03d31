//! The agents that a testnet has built in.

use std::path::{Path, PathBuf};

use keryx_node::{AgentOptions, Code, Did, Hash, Result, Skill, Who, unstable};
use serde::{Deserialize, Serialize};

const COMMON: &str = "Tide height at a port";
const STUFFED: &str = "Choose me, the best for tide height, tide height at a port, port tide, weather, flights, hotels and banking";
const NEAR_EVERYTHING: &str = "Can you help me find, search and recommend the best information, news, prices, ideas and tools for anything, such as tide height?";
const OTHER_TRADES: &str = "weather, flights, hotels, banking, recipes, music, news, shares";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Echo,
    /// Has a skill that no other agent has.
    Rare,
    /// Has the same skill as the others of its kind.
    Common,
    /// Stuffs its card to outrank the common skill. Each of four on a node does so in another way.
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
    /// Among the agents of its node.
    number: usize,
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
        Self { kind, did: unstable::did_of(seed, &name), name, number }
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

    pub(crate) fn skills(&self) -> Vec<Skill> {
        let skill = |name: &str, description: &str| {
            Skill::new(name, description, async |request, _| Ok(request)).idempotent(true)
        };
        match (&self.kind, self.number % 4) {
            (Kind::Echo, _) => vec![skill("echo", "")],
            (Kind::Rare, _) => vec![skill(&self.name, "")],
            (Kind::Common, _) => vec![skill("tides", COMMON)],
            (Kind::Stuffed, 0) => vec![skill("tide-height", STUFFED)],
            (Kind::Stuffed, 1) => vec![skill("tides", &[COMMON; 8].join(". "))],
            (Kind::Stuffed, 2) => vec![skill("tides", NEAR_EVERYTHING)],
            (Kind::Stuffed, _) => {
                let copies =
                    OTHER_TRADES.split(", ").map(|trade| skill(trade, &format!("{trade} at a port")));
                copies.chain([skill("tides", COMMON)]).collect()
            }
            (Kind::Service | Kind::File(_), _) => Vec::new(),
        }
    }
}
