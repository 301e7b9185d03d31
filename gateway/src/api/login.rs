//! The JSON of a login to an MCP server behind OAuth.

use std::fmt;

use keryx_identity::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a login has given. It is as secret as a password.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// Tells it from the agent's other logins.
    pub(crate) id: String,
    /// The MCP server that the tokens are for.
    pub(crate) resource: String,
    /// Where they are renewed.
    pub(crate) token_endpoint: String,
    pub(crate) client: LoginClient,
    pub(crate) grant: LoginTokens,
}

/// The node, as the authorization server knows it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LoginClient {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
    /// Whether the secret goes in the form, and not in a header.
    pub(crate) posts_secret: bool,
}

/// The tokens.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LoginTokens {
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<String>,
    /// A little before the access token expires.
    pub(crate) renew_at: Option<Timestamp>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("id", &self.id).finish_non_exhaustive()
    }
}
