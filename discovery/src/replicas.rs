//! An agent's replicas as its record lists them, and which home and settings a replica goes by.

use std::collections::BTreeMap;

use keryx_identity::{Did, Timestamp};
use minicbor::{Decode, Encode};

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
}
