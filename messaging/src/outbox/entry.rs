//! What goes into the outbox, and what it then knows of each message.

use std::{fmt, time::Duration};

use keryx_identity::{Did, Hash, Timestamp, WebDid};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Content, Error, MessageId, Path};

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

/// What the outbox knows of one message.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Entry {
    /// Its id.
    #[n(0)]
    pub id: MessageId,
    /// Its recipient.
    #[n(1)]
    pub to: Did,
    /// Its place among all the agent's messages.
    #[n(2)]
    pub order: u64,
    /// How far it has come.
    #[n(3)]
    pub state: State,
    /// The way it took, once known.
    #[n(4)]
    pub path: Option<Path>,
    /// Why it was refused.
    #[n(5)]
    pub reason: Option<Error>,
    /// When it was queued.
    #[n(6)]
    pub sent_at: Timestamp,
    /// When the sender gives up.
    #[n(7)]
    pub expires: Timestamp,
    #[n(8)]
    pub(super) weight: u64,
    #[n(9)]
    pub(super) key: Option<Hash>,
    /// The first message of its thread, if it is a reply.
    #[n(10)]
    pub thread: Option<MessageId>,
    /// For a file, its spool and its size.
    #[n(11)]
    pub file: Option<(Hash, u64)>,
    /// Whether the sender has asked to cancel it.
    #[cbor(n(12), default)]
    pub is_cancelling: bool,
    /// The name of a recipient outside the network.
    #[n(13)]
    pub to_name: Option<WebDid>,
    /// Whether it is a group's packet, which no list shows.
    #[cbor(n(14), default)]
    pub is_packet: bool,
}

/// A message to queue.
#[derive(Debug, Clone)]
pub struct Draft {
    /// Its recipient.
    pub to: Did,
    /// The name of a recipient outside the network. `to` is then its stand-in.
    pub to_name: Option<WebDid>,
    /// What it says.
    pub content: Content,
    /// How long to keep trying.
    pub ttl: Duration,
    /// The user's own name for it, which makes queueing it again harmless.
    pub key: Option<String>,
    /// For a file, the sender's own name for its copy of the bytes.
    pub spool: Option<Hash>,
}
