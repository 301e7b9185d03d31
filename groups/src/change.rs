//! A change to a group, as its admin signs it.

use keryx_identity::{Blob, Did, Hash, Signed, Statement, Timestamp};
use minicbor::{Decode, Encode};

use crate::role::Role;

/// Enough to replace every member at once.
pub(crate) const MAX_CHANGE_BYTES: usize = 128 * 1024;

/// A change, by its distance from the first and its hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub(crate) struct Link {
    #[n(0)]
    pub(crate) number: u64,
    #[n(1)]
    pub(crate) hash: Hash,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Change {
    /// The first change has none, and its hash names the group.
    #[n(0)]
    pub(crate) parent: Option<Link>,
    /// Later than every entry that the signer had seen.
    #[n(1)]
    pub(crate) time: Timestamp,
    #[n(2)]
    pub(crate) steps: Vec<Step>,
    /// Present if it begins an epoch.
    #[n(3)]
    pub(crate) keys: Option<NewKeys>,
}

impl Statement for Change {
    const TAG: &'static str = "group-change";
    const FIELDS: u32 = 4;
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Step {
    #[n(0)]
    Name(#[n(0)] String),
    /// Whether those who are added from now on may read what came before.
    #[n(1)]
    ShareHistory(#[n(0)] bool),
    #[n(2)]
    Add(#[n(0)] Did, #[n(1)] Role),
    #[n(3)]
    Remove(#[n(0)] Did),
    #[n(4)]
    SetRole(#[n(0)] Did, #[n(1)] Role),
    #[n(5)]
    SetDeputy(#[n(0)] Option<Did>),
    #[n(6)]
    HandOver(#[n(0)] Did),
    /// The deputy signs it, and becomes the admin.
    #[n(7)]
    TakeOver,
    /// This key takes the place of a member's, by these notices.
    #[n(8)]
    Replace(#[n(0)] Did, #[n(1)] Vec<Blob>),
}

/// The MLS messages of a change. They are large, so they travel beside it.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct NewKeys {
    /// The signer had no MLS state, and began anew. Every other member must send a key package.
    #[n(0)]
    pub(crate) is_restart: bool,
    #[n(1)]
    pub(crate) commit: Hash,
    #[n(2)]
    pub(crate) welcome: Option<Hash>,
    /// Those whom it lets in, and the hashes of their key packages.
    #[n(3)]
    pub(crate) welcomed: Vec<(Did, Hash)>,
}

impl Link {
    pub(crate) fn of(change: &Signed<Change>) -> Self {
        let number = change.parent.map_or(0, |parent| parent.number.saturating_add(1));
        Self { number, hash: change.hash() }
    }
}

impl Change {
    pub(crate) fn removed(&self) -> impl Iterator<Item = Did> {
        self.steps.iter().filter_map(|step| if let Step::Remove(did) = step { Some(*did) } else { None })
    }

    pub(crate) fn is_takeover(&self) -> bool {
        self.steps.first() == Some(&Step::TakeOver)
    }
}
