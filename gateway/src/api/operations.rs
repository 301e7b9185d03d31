//! The JSON of a node's status, its console and its nicknames.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A node's status, with its gateway's addresses.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The node's own account.
    #[serde(flatten)]
    pub node: keryx_node::Status,
    /// The local API's URL.
    pub api: String,
    /// The URL at which outsiders are served, if they are.
    pub public: Option<String>,
    /// The URL of its metrics, if they are served.
    pub metrics: Option<String>,
}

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
