//! An agent's record, with the addresses in it that this node may dial.

use std::sync::Arc;

use keryx_discovery::AgentRecord;
use keryx_identity::{Did, Hash, Signed};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Result, channel::Remote};

use super::records::HeldRecord;
use crate::address::Peer;

/// A valid record, with the addresses in it that this node may dial.
#[derive(Debug)]
pub(crate) struct KnownRecord {
    pub(crate) record: Signed<AgentRecord>,
    pub(crate) home: Peer,
    pub(crate) mailboxes: Vec<Peer>,
    pub(crate) prekey: Hash,
    /// Where the peer that supplied it was.
    pub(crate) source: Scope,
}

impl KnownRecord {
    pub(crate) fn new(record: Signed<AgentRecord>, source: Scope) -> Result<Arc<Self>> {
        let home = Peer::from_contact(&record.home, source);
        let home =
            home.ok_or_else(|| Code::InvalidInput.because("the agent's record names no valid node"))?;
        let mailboxes =
            record.mailboxes.iter().filter_map(|contact| Peer::from_contact(contact, source)).collect();
        Ok(Arc::new(Self { prekey: Hash::of(&record.prekey.key), record, home, mailboxes, source }))
    }

    pub(crate) fn did(&self) -> Did {
        self.record.signer()
    }

    pub(crate) fn remote(&self) -> Remote<'_> {
        Remote { did: self.did(), epoch: self.record.prekey.epoch, prekey: &self.record.prekey.key }
    }

    pub(crate) fn row(&self) -> HeldRecord {
        let bytes = self.record.bytes().clone();
        HeldRecord { bytes, source: self.source, expires: self.record.expires, settled: false }
    }

    /// The same record from a nearer peer wins too, as more of its addresses may be dialled.
    pub(crate) fn beats(&self, other: &Self) -> bool {
        match self.record.bytes() == other.record.bytes() {
            true => self.source < other.source,
            false => AgentRecord::supersedes(&self.record, &other.record),
        }
    }
}
