//! The JSON for using a node from another machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The ways in from other machines that are turned on.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoteAccess {
    /// The node's address through Keryx, for `KERYX_URL`.
    pub url: Option<String>,
    /// Where the API listens for other machines, or for a reverse proxy.
    pub api: Option<String>,
}

/// A file in the node's folder, on its way from or to another machine.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    /// What to fetch and delete it by.
    pub id: String,
    /// Its absolute path, for the routes that read or write a file.
    pub file: String,
}
