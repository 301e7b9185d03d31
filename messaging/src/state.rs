//! The states of a sent message.

use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far a message has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Synced to the sender's disk.
    #[n(0)]
    Queued,
    /// Synced at a mailbox.
    #[n(1)]
    Stored,
    /// Synced in the recipient's inbox.
    #[n(2)]
    Delivered,
    /// Acknowledged by the recipient.
    #[n(3)]
    Processed,
    /// The recipient will not take it.
    #[n(4)]
    Refused,
    /// No receipt came in time. A late one still counts.
    #[n(5)]
    Expired,
    /// The sender took it back, and it will never arrive.
    #[n(6)]
    Cancelled,
}

impl State {
    /// Whether this is `goal` or a later step on the way to being processed.
    pub fn reached(self, goal: Self) -> bool {
        !self.failed() && self as u8 >= goal as u8
    }

    /// Whether the sender has given up.
    pub fn failed(self) -> bool {
        matches!(self, Self::Refused | Self::Expired | Self::Cancelled)
    }

    /// Whether the sender still waits for a receipt.
    pub fn is_unsettled(self) -> bool {
        matches!(self, Self::Queued | Self::Stored)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
