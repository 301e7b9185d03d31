//! What goes into the outbox, and what it then knows of each message.

use std::time::Duration;

use keryx_identity::{Did, Hash, Timestamp, WebDid};
use minicbor::{Decode, Encode};

use crate::{Code, Content, Error, MessageId, Path, journal::Outcome, state::State};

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

impl Entry {
    /// Why it was not delivered, if the sender has given up.
    pub fn failure(&self) -> Option<Error> {
        match self.state {
            State::Refused => {
                Some(self.reason.clone().unwrap_or_else(|| Code::Refused.because("the recipient refused it")))
            }
            State::Expired => {
                Some(Code::Expired.because(
                    "it was not delivered before its time ran out; send it again with a longer --ttl",
                ))
            }
            State::Cancelled => Some(Code::Cancelled.because("it was cancelled")),
            _ => None,
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome { state: self.state, path: self.path, reason: self.reason.clone() }
    }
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
