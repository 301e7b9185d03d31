//! Where an agent stands with a group.

use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where an agent stands with a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GroupState {
    /// It has an invitation, and has not answered.
    #[n(0)]
    Invited,
    /// It has accepted, and waits for the admin to let it in.
    #[n(1)]
    Joining,
    /// It is in the group.
    #[n(2)]
    Member,
    /// It has left.
    #[n(3)]
    Left,
    /// The admin has taken it out.
    #[n(4)]
    Removed,
}

impl GroupState {
    /// Whether the agent has agreed to be in the group, and still is.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Joining | Self::Member)
    }
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
