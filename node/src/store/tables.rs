//! The node's own tables. Those of the outbox, inbox and mailbox belong to their rules.

use keryx_discovery::{Contact, Slot};
use keryx_identity::{Blob, Did, Hash, Timestamp};
use keryx_messaging::store::Table;
use minicbor::{Decode, Encode};

use crate::{agent::Settings, net::Scope};

/// The first bytes of the tables below whose keys start with a local agent.
pub(crate) const AGENT_TABLES: [u8; 4] = [0x40, 0x41, 0x42, 0x43];

pub(crate) const AGENTS: Table<Did, Settings> = Table::new(0x40);
/// The last record that each local agent signed.
pub(crate) const OWN_RECORDS: Table<Did, Blob> = Table::new(0x41);
/// The words that each local agent is listed under, to withdraw those it drops.
pub(crate) const LISTED: Table<Did, Vec<String>> = Table::new(0x42);
/// By local agent, peer, and the hash of a skill's name.
pub(crate) const AGREEMENTS: Table<(Did, Did, Hash), Agreement> = Table::new(0x43);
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
}
