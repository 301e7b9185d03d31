//! The JSON of the console and of nicknames.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A way into the console.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ConsoleLink {
    /// It opens the console once, within five minutes.
    pub url: String,
}

/// What the operator calls an agent or an owner.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Nickname {
    /// The nickname.
    pub name: String,
    /// What it stands for.
    pub did: String,
}
