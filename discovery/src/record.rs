//! The agent record: where an agent lives, and how to encrypt to it.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Signed, Statement, StatementError, Timestamp, WebDid};
use minicbor::{Decode, Encode};

use crate::{Replicas, Tenure, Version};

/// How far ahead of our clock a signer's may be.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_hours(24);

/// An agent's signed word on where it can be reached.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct AgentRecord {
    /// The network it is valid in.
    #[n(0)]
    pub network: String,
    /// Orders an agent's records. See [`AgentRecord::next_sequence`].
    #[n(1)]
    pub sequence: u64,
    /// When it stops being valid.
    #[n(2)]
    pub expires: Timestamp,
    /// The node that serves the agent and owns its inbox.
    #[n(3)]
    pub home: Contact,
    /// The hosts that keep its mail while it is away.
    #[n(4)]
    pub mailboxes: Vec<Contact>,
    /// The key that channels to it are sealed to.
    #[n(5)]
    pub prekey: Prekey,
    /// The hash of its signed card.
    #[n(6)]
    pub card: Hash,
    /// Its domain name, whose document must list its key in turn.
    #[n(7)]
    pub name: Option<WebDid>,
    /// The key of the owner that may revoke it.
    #[n(8)]
    pub owner: Option<Did>,
    /// By what right its home signed it. Nodes of format 1 leave it out.
    #[n(9)]
    pub tenure: Option<Tenure>,
    /// The other keys that answer its live calls, once it has had any.
    #[n(10)]
    pub replicas: Option<Replicas>,
    /// In a replica's record, the agent that it serves.
    #[n(11)]
    pub replica_of: Option<Did>,
}

/// A node and how to dial it, in libp2p's binary forms.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Contact {
    /// The peer id.
    #[n(0)]
    pub peer: Blob,
    /// Multiaddrs, direct or through relays, without the node's own `/p2p` part.
    #[n(1)]
    pub addresses: Vec<Blob>,
}

/// A public X-Wing key and its place in the agent's chain.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Prekey {
    /// Its place in the chain.
    #[n(0)]
    pub epoch: u32,
    /// The public key.
    #[n(1)]
    pub key: Blob,
}

/// Why a record was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// It is forged or does not decode.
    #[error("the record is invalid: {0}")]
    Statement(#[from] StatementError),
    /// It is over a limit on size, addresses or mailboxes.
    #[error("the record is over 8 KiB, or lists too many addresses or mailboxes")]
    TooLarge,
    /// It was signed for another network.
    #[error("the record belongs to another network")]
    OtherNetwork,
    /// Its expiry has passed.
    #[error("the record has expired")]
    Expired,
    /// Its sequence or expiry is further ahead than clocks explain.
    #[error("the record is dated more than a day ahead; check the clocks")]
    FromTheFuture,
    /// It was offered under another agent's key.
    #[error("the record is signed by another agent")]
    WrongKey,
    /// A newer one is held.
    #[error("a newer record is known")]
    Older,
    /// The store is full of records that are closer to this node.
    #[error("the record store is full")]
    Full,
}

/// The DHT key of an agent's record.
pub fn record_key(network: &str, did: &Did) -> Hash {
    Hash::tagged("keryx/record", &[network.as_bytes(), did.as_bytes()])
}

pub(crate) fn is_too_far_ahead(sequence: u64, now: Timestamp) -> bool {
    sequence > (now + CLOCK_SLACK).as_millis()
}

/// [`AgentRecord::supersedes`], by each record's sequence and bytes.
pub(crate) fn supersedes((new, new_bytes): (u64, &[u8]), (old, old_bytes): (u64, &[u8])) -> bool {
    new.cmp(&old).then_with(|| Hash::of(new_bytes).cmp(&Hash::of(old_bytes))).is_gt()
}

impl Contact {
    /// Enough for two transports on two IP versions, directly and through relays.
    pub const MAX_ADDRESSES: usize = 24;
}

impl AgentRecord {
    /// Leaves room in one Kademlia packet for the 20 peers that a reply also lists.
    pub const MAX_BYTES: usize = 8 * 1024;
    /// A sender deposits at every mailbox, so this bounds what a record can make it do.
    pub const MAX_MAILBOXES: usize = 8;
    /// Longer than mail is kept, so that an absent agent can still be written to.
    pub const LIFETIME: Duration = Duration::from_hours(30 * 24);

    /// The sequence for a new record. Following the clock lets a node that lost its state win again.
    /// One from a clock that ran too far ahead was refused everywhere, and need not be beaten.
    pub fn next_sequence(last: Option<u64>, now: Timestamp) -> u64 {
        match last.map(|last| last.saturating_add(1)) {
            Some(next) if !is_too_far_ahead(next, now) => next.max(now.as_millis()),
            _ => now.as_millis(),
        }
    }

    /// Checks everything about a record that can be checked offline.
    pub fn validate(bytes: Blob, network: &str, now: Timestamp) -> Result<Signed<Self>, RecordError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(RecordError::TooLarge);
        }
        let record = Signed::<Self>::verify(bytes)?;
        let mut contacts = record.mailboxes.iter().chain(std::iter::once(&record.home));
        if record.mailboxes.len() > Self::MAX_MAILBOXES
            || contacts.any(|contact| contact.addresses.len() > Contact::MAX_ADDRESSES)
        {
            return Err(RecordError::TooLarge);
        }
        if record.network != network {
            return Err(RecordError::OtherNetwork);
        }
        if record.expires <= now {
            return Err(RecordError::Expired);
        }
        if is_too_far_ahead(record.sequence, now) || record.expires > now + CLOCK_SLACK + Self::LIFETIME {
            return Err(RecordError::FromTheFuture);
        }
        Ok(record)
    }

    /// The run of its home that signed it.
    pub fn run(&self) -> Option<u64> {
        self.tenure.as_ref().map(|tenure| tenure.run)
    }

    /// Whether `new` wins over `old`. Ties go to the higher hash, so that all nodes agree.
    pub fn supersedes(new: &Signed<Self>, old: &Signed<Self>) -> bool {
        supersedes((new.sequence, new.bytes()), (old.sequence, old.bytes()))
    }

    /// The replicas whose delegations hold at `now`.
    pub fn replicas_at(&self, now: Timestamp) -> impl Iterator<Item = Did> {
        let all = self.replicas.iter().flat_map(|replicas| &replicas.keys);
        all.filter(move |(_, expires)| now < **expires).map(|(key, _)| *key).take(Replicas::MOST)
    }

    /// Whether a replica with these settings must stop serving until it reaches the home that signed this.
    pub fn outdates(&self, settings: Version) -> bool {
        let claim = self.tenure.as_ref().map_or(0, |tenure| tenure.claim);
        let revision = self.replicas.as_ref().map_or(0, |replicas| replicas.revision);
        Version { claim, revision } > settings
    }
}

impl Statement for AgentRecord {
    const TAG: &'static str = "record";
    const FIELDS: u32 = 12;
}
