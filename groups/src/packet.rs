//! What one member sends another, inside their own encrypted channel.

use keryx_identity::{Blob, Hash, Statement, Timestamp};
use keryx_messaging::{GroupId, MessageId};
use minicbor::{Decode, Encode};

use crate::{change::Link, entry::Place};

/// Covers the packets, the signed statements and the MLS cipher suite, whose code point is provisional.
pub(crate) const VERSION: u32 = 1;

#[derive(Debug, Encode, Decode)]
pub(crate) struct Packet {
    #[n(0)]
    pub(crate) version: u32,
    /// Each is a [`Part`]. One that cannot be read is left out.
    #[n(1)]
    pub(crate) parts: Vec<Blob>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Part {
    /// The group's name, and the number of the change that added the recipient. Nothing proves either yet.
    #[n(0)]
    Invitation(#[n(0)] String, #[n(1)] u64),
    #[n(1)]
    Join(#[n(0)] Join),
    /// A signed [`Farewell`], from the one that leaves or passed on to the admin.
    #[n(2)]
    Leave(#[n(0)] Blob),
    #[n(3)]
    Status(#[n(0)] Status),
    #[n(4)]
    Update(#[n(0)] Update),
    /// A [`Secret`], under the key of this epoch.
    #[n(5)]
    Sealed(#[n(0)] Link, #[n(1)] Blob),
    /// A signed notice that a member is revoked.
    #[n(6)]
    Revocation(#[n(0)] Blob),
}

/// Ends its signer's membership.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Farewell {
    #[n(0)]
    pub(crate) group: GroupId,
    /// The number of the change that added it.
    #[n(1)]
    pub(crate) since: u64,
}

impl Statement for Farewell {
    const TAG: &'static str = "group-farewell";
    const FIELDS: u32 = 2;
}

/// Asks the admin for the keys.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Join {
    #[n(0)]
    pub(crate) package: Blob,
    /// If the roster has an earlier key of the sender, the notices that lead from it.
    #[n(1)]
    pub(crate) lineage: Vec<Blob>,
    /// As in [`Status`].
    #[n(2)]
    pub(crate) tips: Vec<Link>,
}

/// Asks for the changes and commits that the sender lacks.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Status {
    /// The last change of each branch that it has.
    #[n(0)]
    pub(crate) tips: Vec<Link>,
    /// The epoch that its MLS state is in.
    #[n(1)]
    pub(crate) epoch: Option<Link>,
    /// How many of these went before it, back and forth.
    #[n(2)]
    pub(crate) round: u8,
}

/// A signed change, with those of its MLS messages that the recipient needs.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Update {
    #[n(0)]
    pub(crate) change: Blob,
    #[n(1)]
    pub(crate) commit: Option<Blob>,
    #[n(2)]
    pub(crate) welcome: Option<Blob>,
}

#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Secret {
    /// Signed entries, and those that they name which the sender has dropped or erased.
    #[n(0)]
    Entries(#[n(0)] Vec<Blob>, #[n(1)] Vec<Place>),
    #[n(1)]
    Summary(#[n(0)] Summary),
    #[n(2)]
    Listing(#[n(0)] Listing),
    /// The summary with this mark was of the same log and the same changes.
    #[n(3)]
    Same(#[n(0)] Mark),
}

/// A moment in the life of the sender's log.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct Mark {
    /// Counts what the log has gained.
    #[n(0)]
    pub(crate) version: u64,
    /// The time of its latest entry.
    #[n(1)]
    pub(crate) clock: Timestamp,
}

/// The entries that both may read, in runs.
#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Summary {
    #[n(0)]
    pub(crate) mark: Mark,
    /// The hash of the sender's tips.
    #[n(1)]
    pub(crate) tips: Hash,
    /// Earlier entries are left out.
    #[n(2)]
    pub(crate) from: Timestamp,
    /// The last place of each run, and the hash of its ids.
    #[n(3)]
    pub(crate) runs: Vec<(Place, Hash)>,
}

/// The ids that the sender has where two logs differ.
#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Listing {
    /// That of the summary which it answers, if these are all the differences.
    #[n(0)]
    pub(crate) mark: Option<Mark>,
    #[n(1)]
    pub(crate) from: Timestamp,
    #[n(2)]
    pub(crate) spans: Vec<Span>,
    /// It answers a listing, and is answered only with entries.
    #[n(3)]
    pub(crate) is_last: bool,
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct Span {
    #[n(0)]
    pub(crate) after: Option<Place>,
    #[n(1)]
    pub(crate) until: Place,
    #[n(2)]
    pub(crate) ids: Vec<MessageId>,
}
