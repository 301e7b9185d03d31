//! The node's own tables. Those of the outbox, inbox and mailbox belong to their rules.

use keryx_discovery::{Contact, Slot};
use keryx_identity::{Blob, Did, Hash, Papers, Timestamp};
use keryx_messaging::store::Table;
use keryx_meta_protocol::learn::{Evidence, Lesson};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::{agent::Settings, learn::lessons::Summary, net::Scope};

/// The first bytes of the tables below whose keys start with a local agent.
pub(crate) const AGENT_TABLES: [u8; 17] =
    [0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49, 0x4a, 0x4b, 0x4c, 0x4d, 0x4e, 0x4f, 0x60];
/// Those of them that go to the agent's next key.
pub(crate) const INHERITED_TABLES: std::ops::RangeInclusive<u8> = 0x43..=0x4d;

pub(crate) const AGENTS: Table<Did, Settings> = Table::new(0x40);
/// The last record that each local agent signed.
pub(crate) const OWN_RECORDS: Table<Did, Blob> = Table::new(0x41);
/// The words that each local agent is listed under, to withdraw those it drops.
pub(crate) const LISTED: Table<Did, Vec<String>> = Table::new(0x42);
/// By local agent, peer, and the hash of a skill's name.
pub(crate) const AGREEMENTS: Table<(Did, Did, Hash), Agreement> = Table::new(0x43);
/// By local agent, peer, and the hash of a task's document.
pub(crate) const TASKS: Table<(Did, Did, Hash), Standing> = Table::new(0x44);
/// By local agent and the hash of a document, or on the calling side of a task and a peer.
pub(crate) const LESSONS: Table<(Did, Hash), Json<Lesson>> = Table::new(0x45);
pub(crate) const SUMMARIES: Table<(Did, Hash), Json<Summary>> = Table::new(0x46);
/// By the same, and the caller.
pub(crate) const EVIDENCE: Table<(Did, Hash, Did), Json<Evidence>> = Table::new(0x47);
/// By local agent and peer, the token that the peer gave for its mailboxes.
pub(crate) const TOKENS: Table<(Did, Did), Hash> = Table::new(0x48);
/// What bridges keep: by local agent, space and key.
pub(crate) const KEPT: Table<(Did, Hash, Hash), crate::bridge::Row> = Table::new(0x49);
pub(crate) const KEPT_UNTIL: Table<(Did, Timestamp, Hash, Hash), bool> = Table::new(0x4a);
pub(crate) const KEPT_BYTES: Table<Did, u64> = Table::new(0x4b);
/// The same for each caller that rows are charged to, and those rows by age.
pub(crate) const CHARGED_BYTES: Table<(Did, Did), u64> = Table::new(0x4c);
pub(crate) const CHARGED: Table<(Did, Did, Timestamp, Hash), (Hash, Hash)> = Table::new(0x4d);
pub(crate) const AUDIT: Table<(Did, u64), String> = Table::new(0x4e);
pub(crate) const AUDIT_HEADS: Table<Did, crate::audit::Head> = Table::new(0x4f);
/// By local agent and caller, what that showed with its durable calls, and until when it is kept.
pub(crate) const PAPERS: Table<(Did, Did), (Timestamp, Papers)> = Table::new(0x60);
pub(crate) const DOCUMENTS: Table<Hash, Blob> = Table::new(0x50);
/// The newest record seen of each agent that this node has dealt with.
pub(crate) const CONTACTS: Table<Did, HeldRecord> = Table::new(0x51);
/// Records held for the DHT, by key.
pub(crate) const DHT: Table<Hash, HeldRecord> = Table::new(0x52);
/// Postings held for the directory, by topic and member.
pub(crate) const DIRECTORY: Table<(Hash, Hash), Slot> = Table::new(0x53);
/// DHT peers to start from, by the hash of the network's name.
pub(crate) const PEERS: Table<Hash, Vec<Contact>> = Table::new(0x54);
/// Joined peers that have offered a mailbox. They stay in the records while they are down.
pub(crate) const OFFERED_MAILBOXES: Table<(), Vec<Blob>> = Table::new(0x55);
/// The documents that only callers have brought, and when. The oldest make room for new ones.
pub(crate) const BORROWED: Table<Hash, Timestamp> = Table::new(0x56);
/// Model tokens by day and payer, and those of them that it spent as a stranger.
pub(crate) const SPENT: Table<(u64, Did), (u64, u64)> = Table::new(0x57);
/// The notice in force about each key that this node has dealt with.
pub(crate) const NOTICES: Table<Did, Blob> = Table::new(0x58);
/// Until when they are remembered, and the owners that each such key has named.
pub(crate) const OWNERS: Table<Did, (Timestamp, Vec<Did>)> = Table::new(0x59);
/// The notices that this node keeps offering to the network, by subject and issuer.
pub(crate) const PUBLISHED: Table<(Did, Did), Blob> = Table::new(0x5a);
/// Notices held for others, by topic and issuer, and the order in which they came.
pub(crate) const HELD: Table<(Hash, Did), Blob> = Table::new(0x5b);
pub(crate) const HELD_ORDER: Table<u64, (Hash, Did)> = Table::new(0x5c);
pub(crate) const HELD_COUNT: Table<(), u64> = Table::new(0x5d);
/// Revocations by a private network's owner, by owner and subject.
pub(crate) const EXPELLED: Table<(Did, Did), Blob> = Table::new(0x5e);
/// The hosts that an invitation led to, by the hash of the network's name.
pub(crate) const JOINED: Table<Hash, Vec<Contact>> = Table::new(0x5f);
/// The key that a private network's domain last vouched for, by the hash of its name.
pub(crate) const NETWORK_OWNERS: Table<Hash, Did> = Table::new(0x70);
/// When the home folder was last put back from a backup.
pub(crate) const RESTORED: Table<(), Timestamp> = Table::new(0x71);
/// The date of the last listings that this node signed, which the next must beat even if the clock is set back.
pub(crate) const LISTED_AT: Table<(), u64> = Table::new(0x72);
/// Removed agents whose key files are still to be deleted.
pub(crate) const REMOVED: Table<Did, ()> = Table::new(0x75);
/// Agents that were no longer served when they were removed, and why. A restore does not serve them again.
pub(crate) const GIVEN_UP: Table<Did, String> = Table::new(0x7a);
/// By document, the agents that have been called under it, whose nodes may fetch it.
pub(crate) const LENT: Table<(Hash, Did), bool> = Table::new(0x77);

/// The time as the node last knew it, by which its next start tells a wrong clock.
pub(crate) const LAST_KNOWN: Table<(), super::LastKnown> = Table::new(0x78);

/// How one of a local agent's tasks stands with one peer.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Standing {
    #[n(0)]
    pub(crate) way: Option<Way>,
    /// Calls made while a negotiation was due, and their tokens.
    #[n(1)]
    pub(crate) calls: u64,
    #[n(2)]
    pub(crate) tokens: u64,
    #[n(3)]
    pub(crate) invited: bool,
    /// After a failed negotiation, the count of calls at which to try again.
    #[n(4)]
    pub(crate) try_again_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Way {
    /// Under this document, which has the task's own schemas.
    #[n(0)]
    Direct(#[n(0)] Hash),
    /// Through this node's model and routines: under this document, or any that the peer serves.
    #[n(1)]
    Adapted(#[n(0)] Option<Hash>),
}

/// A row that is mostly JSON values, as one CBOR string.
#[derive(Default)]
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> Encode<()> for Json<T> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        (): &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(&serde_json::to_string(&self.0).map_err(encode::Error::message)?)?.ok()
    }
}

impl<T: DeserializeOwned> Decode<'_, ()> for Json<T> {
    fn decode(decoder: &mut Decoder<'_>, (): &mut ()) -> Result<Self, decode::Error> {
        serde_json::from_str(decoder.str()?).map(Self).map_err(decode::Error::message)
    }
}

#[derive(Debug, Clone, Copy, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Agreement {
    #[n(0)]
    pub(crate) protocol: Hash,
    #[n(1)]
    pub(crate) idempotent: bool,
}

#[derive(Encode, Decode)]
#[cbor(map)]
pub(crate) struct HeldRecord {
    #[n(0)]
    pub(crate) bytes: Blob,
    /// Where the peer that supplied it was.
    #[n(1)]
    pub(crate) source: Scope,
    #[n(2)]
    pub(crate) expires: Timestamp,
    /// For the DHT, whether it has a place that no closer record can take.
    #[n(3)]
    pub(crate) settled: bool,
}
