//! The card: what an agent can do.

use keryx_identity::{Hash, Presentation, Price, Statement};
use minicbor::{Decode, Encode};

/// An agent's signed description of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Card {
    /// The name its operator gave it. Names are not unique; only the DID is.
    #[n(0)]
    pub name: String,
    /// What it is for.
    #[n(1)]
    pub description: String,
    /// Its typed skills.
    #[n(2)]
    pub skills: Vec<CardSkill>,
    /// The Protocol Documents that it serves besides those of its skills.
    #[n(3)]
    pub protocols: Vec<CardProtocol>,
    /// Whether it takes natural language, and tasks in the caller's own shape.
    #[n(4)]
    pub understands: bool,
    /// Its domain name, credential and earlier keys.
    #[n(5)]
    pub presentation: Presentation,
}

/// How the name of every tunnel starts, and that of no other skill.
pub const TUNNEL_PREFIX: &str = "keryx.";

/// A skill, as a card shows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct CardSkill {
    /// Unique within the agent.
    #[n(0)]
    pub name: String,
    /// What it does.
    #[n(1)]
    pub description: String,
    /// The request's JSON Schema, as JSON text.
    #[n(2)]
    pub input: String,
    /// The reply's JSON Schema, as JSON text.
    #[n(3)]
    pub output: String,
    /// Whether running it twice is harmless.
    #[n(4)]
    pub idempotent: bool,
    /// Whether it gives any number of replies rather than one.
    #[n(5)]
    pub streams: bool,
    /// The names of the errors that it declares, if it has any.
    #[n(6)]
    pub errors: Option<Vec<String>>,
    /// Whether each call waits for a person. It is left out unless so.
    #[n(7)]
    pub approval: Option<bool>,
    /// What each successful call costs, unless it is free.
    #[n(70)]
    pub price: Option<Price>,
}

impl CardSkill {
    /// Whether it carries another protocol's own requests.
    pub fn is_tunnel(&self) -> bool {
        self.name.starts_with(TUNNEL_PREFIX)
    }
}

/// A Protocol Document, as a card shows it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct CardProtocol {
    /// Its SHA-256.
    #[n(0)]
    pub hash: Hash,
    /// The name in its front matter.
    #[n(1)]
    pub name: String,
}

impl Card {
    /// Room for some hundreds of skills with their schemas.
    pub const MAX_BYTES: usize = 1024 * 1024;
}

impl Statement for Card {
    const TAG: &'static str = "card";
    const FIELDS: u32 = 6;
}
