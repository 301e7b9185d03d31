//! An agent's replicas as its record lists them, and which home and settings a replica goes by.

use std::collections::BTreeMap;

use keryx_identity::{Did, Timestamp};
use minicbor::{Decode, Encode};

use crate::AgentRecord;

/// The other keys that answer an agent's live calls. Each has a record of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Replicas {
    /// Each replica's key, and when its delegation expires.
    #[n(0)]
    pub keys: BTreeMap<Did, Timestamp>,
    /// Rises with each change of the settings that they follow.
    #[n(1)]
    pub revision: u64,
}

/// Orders the settings of an agent, across changes of its home.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Version {
    /// The [claim](crate::Tenure::claim) of the home.
    #[n(0)]
    pub claim: u64,
    /// The [revision](Replicas::revision) there.
    #[n(1)]
    pub revision: u64,
}

impl Replicas {
    /// A caller may try each in turn, so this bounds what a record can make it do.
    pub const MOST: usize = 16;
}

impl Version {
    /// Whether a replica with these settings heeds a home with this claim. A lower one has been replaced.
    pub fn heeds(self, claim: u64) -> bool {
        claim >= self.claim
    }

    /// Whether a replica with these settings must stop serving until it reaches the home that signed `record`.
    pub fn is_outdated_by(self, record: &AgentRecord) -> bool {
        let claim = record.tenure.as_ref().map_or(0, |tenure| tenure.claim);
        let revision = record.replicas.as_ref().map_or(0, |replicas| replicas.revision);
        Self { claim, revision } > self
    }
}

impl AgentRecord {
    /// The replicas whose delegations hold at `now`.
    pub fn replicas_at(&self, now: Timestamp) -> impl Iterator<Item = Did> {
        let all = self.replicas.iter().flat_map(|replicas| &replicas.keys);
        all.filter(move |(_, expires)| now < **expires).map(|(key, _)| *key).take(Replicas::MOST)
    }
}
