//! The ways in to an A2A endpoint, in a form that can be stored and used again after a restart.

use keryx_node::{Agent, Did, Hash, Result};
use serde::{Deserialize, Serialize};

use super::Target;
use crate::tunnel::is_refusal;

/// Where an endpoint is served, and how a request came to it.
pub(crate) struct Front {
    pub(crate) url: String,
    pub(crate) entrance: Entrance,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entrance {
    /// A program on this machine, by the secret in its URL.
    Local(Grant),
    /// Another machine, by a token.
    Shared(Grant),
    /// Anyone, from this origin.
    Public(String),
}

/// An endpoint that `keryx connect` made. It stands while its row has the same `secret`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    space: String,
    key: String,
    secret: Hash,
}

#[derive(Deserialize)]
struct EndpointRow {
    secret: String,
}

impl Grant {
    pub(crate) fn new(space: &str, key: String, secret: &str) -> Self {
        Self { space: space.into(), key, secret: Hash::of(secret.as_bytes()) }
    }
}

impl Entrance {
    /// The same for all requests that come in this way, and for no others.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Local(grant) => format!("local {}", grant.secret),
            Self::Shared(grant) => format!("shared {}", grant.secret),
            Self::Public(origin) => format!("public {origin}"),
        }
    }

    /// What a request that came in this way would reach now. `None` once the endpoint is revoked.
    pub(super) async fn target(&self, agent: &Agent, to: Did) -> Result<Option<Target>> {
        match self {
            Self::Local(grant) | Self::Shared(grant) => {
                let row = agent.storage().get::<EndpointRow>(&grant.space, &grant.key).await?;
                let stands = row.is_some_and(|row| Hash::of(row.secret.as_bytes()) == grant.secret);
                Ok(stands.then(|| Target::Peer(agent.clone(), to)))
            }
            Self::Public(origin) => match agent.guest(origin) {
                Ok(guest) => Ok(Some(Target::Guest(agent.clone(), guest))),
                Err(error) if is_refusal(error.code()) => Ok(None),
                Err(error) => Err(error),
            },
        }
    }
}
