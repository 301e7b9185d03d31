//! One simulated agent: its key, its disk, its file of secrets and a clock of its own.

use std::collections::{BTreeMap, BTreeSet};

use keryx_groups::{GroupInfo, GroupState, Secrets};
use keryx_identity::{AgentKey, Blob, Did, Hash, Notice, Timestamp, cbor};
use keryx_messaging::{GroupId, MessageId, store::Changes};
use minicbor::Decode;

use crate::wire::{EpochKey, Link};

/// The tables that the model reads.
const GROUPS: u8 = 0x90;
pub(crate) const CHANGES: u8 = 0x91;
pub(crate) const ENTRIES: u8 = 0x96;

/// All that a backup has.
#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(crate) rows: BTreeMap<Vec<u8>, Vec<u8>>,
    /// What the agent has been shown.
    pub(crate) shown: BTreeSet<MessageId>,
    /// When each entry was stored, by the agent's clock.
    pub(crate) entries: BTreeMap<MessageId, Timestamp>,
    pub(crate) changes: BTreeSet<Link>,
}

pub(crate) struct Agent {
    pub(crate) key: AgentKey,
    pub(crate) lineage: Vec<Blob>,
    /// Its node hands it the packets for these too.
    pub(crate) former_keys: Vec<Did>,
    pub(crate) disk: Disk,
    pub(crate) backup: Option<Disk>,
    pub(crate) secrets: Secrets,
    pub(crate) secrets_file: Option<Vec<u8>>,
    /// How far its clock is ahead of the true time.
    pub(crate) skew_millis: i64,
    pub(crate) started: Timestamp,
    /// By the true time.
    pub(crate) wake: Option<Timestamp>,
    /// The steps in a row that asked for another at once, with nothing new.
    pub(crate) spins: u32,
    pub(crate) is_on: bool,
    pub(crate) is_gone: bool,
    /// Packets pass only between agents on the same side.
    pub(crate) side: u8,
    /// Whether the others are its contacts, so that it joins unasked.
    pub(crate) trusts: bool,
    pub(crate) was_restored: bool,
}

impl Agent {
    pub(crate) fn new(seed: [u8; 32], now: Timestamp) -> Self {
        Self {
            key: AgentKey::from_seed(&seed),
            lineage: Vec::new(),
            former_keys: Vec::new(),
            disk: Disk::default(),
            backup: None,
            secrets: Secrets::default(),
            secrets_file: None,
            skew_millis: 0,
            started: now,
            wake: None,
            spins: 0,
            is_on: true,
            is_gone: false,
            side: 0,
            trusts: true,
            was_restored: false,
        }
    }

    pub(crate) fn did(&self) -> Did {
        self.key.did()
    }

    pub(crate) fn clock(&self, now: Timestamp) -> Timestamp {
        Timestamp::from_millis(now.as_millis().saturating_add_signed(self.skew_millis))
    }

    pub(crate) fn true_time(&self, own: Timestamp) -> Timestamp {
        Timestamp::from_millis(own.as_millis().saturating_add_signed(-self.skew_millis))
    }

    pub(crate) fn commit(&mut self, changes: Changes) {
        for (key, value) in changes {
            match value {
                Some(value) => self.disk.rows.insert(key, value),
                None => self.disk.rows.remove(&key),
            };
        }
    }

    pub(crate) fn info(&self, group: GroupId) -> Option<GroupInfo> {
        keryx_groups::group(&self.disk.rows, self.did(), group).ok()
    }

    pub(crate) fn state(&self, group: GroupId) -> Option<GroupState> {
        self.info(group).map(|info| info.state)
    }

    /// The last change of the branch that it follows.
    pub(crate) fn head(&self) -> Option<Link> {
        #[derive(Decode)]
        #[cbor(map)]
        struct Group(#[n(2)] Chain);
        #[derive(Decode)]
        #[cbor(map)]
        struct Chain(#[n(0)] Option<(u64, Hash)>);
        let (_, row) = self.disk.rows.range(vec![GROUPS]..vec![GROUPS + 1]).next()?;
        cbor::from_slice::<Group>(row).unwrap().0.0
    }

    pub(crate) fn keys(&self) -> Vec<EpochKey> {
        self.secrets_file.as_deref().map(EpochKey::all_in).unwrap_or_default()
    }

    /// Takes a new key as a node does: the rows move to it, and the secrets go.
    pub(crate) fn change_key(&mut self, seed: [u8; 32], now: Timestamp) {
        let key = AgentKey::from_seed(&seed);
        self.lineage.insert(0, Notice::succession(&self.key, &key, now).bytes);
        self.former_keys.push(self.did());
        self.key = key;
        let did = *self.did().as_bytes();
        let moved = |key: Vec<u8>| [&key[..1], &did[..], &key[1 + did.len()..]].concat();
        let rows = std::mem::take(&mut self.disk.rows);
        self.disk.rows = rows.into_iter().map(|(key, value)| (moved(key), value)).collect();
        self.secrets_file = None;
        self.backup = None;
    }
}
