//! What a member stores of its groups. All of it moves to the agent's next key.

use std::collections::BTreeMap;

use keryx_identity::{Blob, Did, Hash, Timestamp};
use keryx_messaging::{
    Code, GroupId, MessageId, Path, Position, Result, StreamId,
    store::{Key, Read, Table, Txn},
};
use minicbor::{Decode, Encode};

use crate::{
    change::{Link, Step},
    entry::{Place, Seen},
    roster::Roster,
    signing::SignedEntry,
    state::GroupState,
};

/// One agent's copy of one group. Most keys start with it.
pub(crate) type OwnCopy = (Did, GroupId);

pub(crate) const GROUPS: Table<OwnCopy, Group> = Table::inherited(0x90);
pub(crate) const CHANGES: Table<(OwnCopy, Link), StoredChange> = Table::inherited(0x91);
pub(crate) const ROSTERS: Table<(OwnCopy, Link), Roster> = Table::inherited(0x92);
/// The commits of the latest epochs.
pub(crate) const COMMITS: Table<(OwnCopy, Link), Blob> = Table::inherited(0x93);
/// Their welcomes, at the admin and at those who are welcomed.
pub(crate) const WELCOMES: Table<(OwnCopy, Link), Blob> = Table::inherited(0x94);
/// At the admin, the key packages that wait for the next commit.
pub(crate) const JOINS: Table<(OwnCopy, Did), Joiner> = Table::inherited(0x95);
/// The signed entries. One whose message the user has deleted is only in the log.
pub(crate) const ENTRIES: Table<(OwnCopy, MessageId), Blob> = Table::inherited(0x96);
pub(crate) const LOG: Table<(OwnCopy, Place), Logged> = Table::inherited(0x97);
/// Each slot of each author that has been used.
pub(crate) const SLOTS: Table<(OwnCopy, Did, Position), ()> = Table::inherited(0x98);
/// Entries that wait for those that they name.
pub(crate) const HELD: Table<(OwnCopy, Place), Held> = Table::inherited(0x99);
/// Files that lack a piece, and the way that each came.
pub(crate) const INCOMPLETE: Table<(OwnCopy, Place), Path> = Table::inherited(0x9a);
/// Sealed parts that wait for a key or a change.
pub(crate) const PARKED: Table<(OwnCopy, u64), Parked> = Table::inherited(0x9b);
/// By vote: its own entry, its ballots and its closings.
pub(crate) const VOTES: Table<(OwnCopy, MessageId, Place), ()> = Table::inherited(0x9c);
/// By the hash of a post's key: its id, and the hash of what it said.
pub(crate) const KEYS: Table<(OwnCopy, Hash), (MessageId, Hash)> = Table::inherited(0x9d);
/// Until when each member is known to have all that this one wrote.
pub(crate) const CONFIRMED: Table<(OwnCopy, Did), Timestamp> = Table::inherited(0x9e);

/// The prefixes of the tables above.
const PREFIXES: std::ops::Range<u8> = 0x90..0x9f;

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Group {
    #[n(0)]
    pub(crate) state: GroupState,
    #[n(1)]
    pub(crate) invitation: Invitation,
    #[n(2)]
    pub(crate) chain: Chain,
    #[n(3)]
    pub(crate) keys: KeySearch,
    #[n(4)]
    pub(crate) log: Log,
    #[n(5)]
    pub(crate) comparing: Comparing,
    /// At the admin, what it has been told to change and has not yet.
    #[n(6)]
    pub(crate) requested: Vec<Step>,
    /// Members that have said that they leave.
    #[n(7)]
    pub(crate) leaving: Vec<Leaver>,
    /// Members that have signed two entries for one slot.
    #[n(8)]
    pub(crate) equivocators: Vec<Did>,
    /// The votes that this member may have to close, and when.
    #[n(9)]
    pub(crate) closing: Vec<(MessageId, Timestamp)>,
    /// At the admin, when the key packages that wait may be committed.
    #[n(10)]
    pub(crate) commit_at: Option<Timestamp>,
    /// At the admin, until when each member's key packages count against its rate.
    #[n(11)]
    pub(crate) join_debts: BTreeMap<Did, Timestamp>,
    /// Members that are revoked, until the admin has taken them out.
    #[n(12)]
    #[cbor(default)]
    pub(crate) revoked: Vec<Did>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Leaver {
    #[n(0)]
    pub(crate) did: Did,
    /// The number of the change that added it.
    #[n(1)]
    pub(crate) since: u64,
    /// As it signed it.
    #[n(2)]
    pub(crate) farewell: Blob,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Invitation {
    #[n(0)]
    pub(crate) from: Did,
    #[n(1)]
    pub(crate) name: String,
    /// The number of the change that added this member.
    #[n(2)]
    pub(crate) since: u64,
    #[n(3)]
    pub(crate) at: Timestamp,
}

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Chain {
    /// The last change of the branch that this member follows.
    #[n(0)]
    pub(crate) head: Option<Link>,
    /// The last change of every branch, in order.
    #[n(1)]
    pub(crate) tips: Vec<Link>,
    /// How many changes all branches have.
    #[n(2)]
    pub(crate) count: u64,
    /// The latest members to go, with the number of the change at which each did.
    #[n(3)]
    pub(crate) former: Vec<(Did, u64)>,
    /// A member that is the admin of another branch, if neither gives way to the other.
    #[n(4)]
    pub(crate) rival: Option<Did>,
}

/// The wait for the key of the current epoch, or after leaving for the admin to take this member out.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct KeySearch {
    #[n(0)]
    pub(crate) since: Option<Timestamp>,
    /// Whom it last asked, and when it asks again.
    #[n(1)]
    pub(crate) asked: Option<(Did, Timestamp)>,
    /// At the admin, the members that have shown since then that they know of no later change.
    #[n(2)]
    pub(crate) heard: Vec<Did>,
}

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Log {
    /// The latest time of any entry or change.
    #[n(0)]
    pub(crate) clock: Timestamp,
    /// Earlier entries have been dropped, and are not taken again.
    #[n(1)]
    pub(crate) floor: Timestamp,
    /// The latest entries that no other names.
    #[n(2)]
    pub(crate) frontier: Vec<Seen>,
    #[n(3)]
    pub(crate) last_own: Option<Seen>,
    #[n(4)]
    pub(crate) stream: Option<StreamId>,
    #[n(5)]
    pub(crate) next_sequence: u64,
    /// This member's entries from this time on have not been sent.
    #[n(6)]
    pub(crate) unsent_from: Option<Timestamp>,
    #[n(7)]
    pub(crate) count: u64,
    #[n(8)]
    pub(crate) bytes: u64,
    /// The time of the oldest entry.
    #[n(9)]
    pub(crate) oldest: Option<Timestamp>,
    /// The time of the first held entry, and when the first wait ends.
    #[n(10)]
    pub(crate) held: Option<(Timestamp, Timestamp)>,
    #[n(11)]
    pub(crate) has_incomplete: bool,
    /// The numbers of the parked parts, and their size.
    #[n(12)]
    pub(crate) parked: (u64, u64),
    #[n(13)]
    pub(crate) parked_bytes: u64,
    /// Whether any entry has been dropped or erased.
    #[n(14)]
    pub(crate) has_gaps: bool,
}

/// The comparing of logs with the other members.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Comparing {
    /// Counts the news.
    #[n(0)]
    pub(crate) version: u64,
    /// When the first news came that no comparison has covered.
    #[n(1)]
    pub(crate) news_since: Option<Timestamp>,
    #[n(2)]
    pub(crate) next_round: Option<Timestamp>,
    /// The rounds since the last news.
    #[n(3)]
    pub(crate) rounds: u32,
    /// The members not known to have the same, in the order of their turns.
    #[n(4)]
    pub(crate) unconfirmed: Vec<Did>,
    /// The version at which that list last had all the members.
    #[n(5)]
    pub(crate) listed: u64,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct StoredChange {
    #[n(0)]
    pub(crate) bytes: Blob,
    #[n(1)]
    pub(crate) parent: Option<Link>,
    #[n(2)]
    pub(crate) signer: Did,
    #[n(3)]
    pub(crate) is_takeover: bool,
    /// Those whom it takes out.
    #[n(4)]
    pub(crate) removed: Vec<Did>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Joiner {
    #[n(0)]
    pub(crate) package: Blob,
    #[n(1)]
    pub(crate) lineage: Vec<Blob>,
    /// The last change that it has been sent.
    #[n(2)]
    pub(crate) has: Link,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Logged {
    /// The number of its change.
    #[n(0)]
    pub(crate) change: u64,
    #[n(1)]
    pub(crate) author: Did,
    #[n(2)]
    pub(crate) slot: Position,
    #[n(3)]
    pub(crate) bytes: u64,
    #[n(4)]
    pub(crate) is_held: bool,
    /// For a piece that no file has used, its length.
    #[n(5)]
    pub(crate) piece: Option<u64>,
    /// The hash of its post's key.
    #[n(6)]
    pub(crate) key: Option<Hash>,
    /// The vote that it opens, is a ballot of, or closes.
    #[n(7)]
    pub(crate) vote: Option<MessageId>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Held {
    #[n(0)]
    pub(crate) missing: Vec<Place>,
    #[n(1)]
    pub(crate) until: Timestamp,
    #[n(2)]
    pub(crate) path: Path,
    /// For a vote's result, the time before which its signer may not close the vote.
    #[n(3)]
    pub(crate) not_before: Timestamp,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Parked {
    #[n(0)]
    pub(crate) from: Did,
    #[n(1)]
    pub(crate) path: Path,
    #[n(2)]
    pub(crate) epoch: Link,
    #[n(3)]
    pub(crate) frame: Blob,
    #[n(4)]
    pub(crate) until: Timestamp,
}

impl Key for Link {
    fn write(&self, out: &mut Vec<u8>) {
        (self.number, self.hash).write(out);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Key::read(input).map(|(number, hash)| Self { number, hash })
    }
}

impl Group {
    pub(crate) fn new(state: GroupState, invitation: Invitation) -> Self {
        Self {
            state,
            invitation,
            chain: Chain::default(),
            keys: KeySearch::default(),
            log: Log::default(),
            comparing: Comparing::default(),
            requested: Vec::new(),
            leaving: Vec::new(),
            equivocators: Vec::new(),
            closing: Vec::new(),
            commit_at: None,
            join_debts: BTreeMap::new(),
            revoked: Vec::new(),
        }
    }

    pub(crate) fn load(db: &dyn Read, copy: OwnCopy) -> Result<Self> {
        GROUPS.get(db, &copy)?.ok_or_else(|| no_group(copy.1))
    }

    /// Whether the member that was added by this change has said that it leaves.
    pub(crate) fn is_leaving(&self, did: Did, since: u64) -> bool {
        self.leaving.iter().any(|leaver| leaver.did == did && leaver.since == since)
    }

    /// The roster that the member follows, once it has the group's changes.
    pub(crate) fn roster(&self, db: &dyn Read, copy: OwnCopy) -> Result<Option<Roster>> {
        self.chain.head.map_or(Ok(None), |head| ROSTERS.get(db, &(copy, head)))
    }
}

pub(crate) fn no_group(id: GroupId) -> keryx_messaging::Error {
    Code::NotFound.because(format_args!("the agent has no group {id}"))
}

pub(crate) fn entry(db: &dyn Read, copy: OwnCopy, id: MessageId) -> Result<Option<SignedEntry>> {
    ENTRIES.get(db, &(copy, id))?.map(trusted).transpose()
}

pub(crate) fn trusted(bytes: Blob) -> Result<SignedEntry> {
    SignedEntry::unverified(bytes)
        .ok_or_else(|| Code::Internal.because("a group's row in the database is damaged"))
}

/// Deletes all that the agent has of a group.
pub(crate) fn forget(txn: &mut Txn<'_>, copy: OwnCopy) -> Result<()> {
    let mut keys = Vec::new();
    rows(txn, copy, |key, _| keys.push(key.to_vec()))?;
    keys.into_iter().for_each(|key| txn.set(key, None));
    keryx_messaging::inbox::set_members(txn, copy.0, copy.1, &[].into())
}

/// Takes each group of the `other` copy of the agent in place of this one's, as when a backup is restored over
/// the node that wrote it. So nothing that the other has shown is shown again.
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<()> {
    for (copy, group) in GROUPS.list(other, &agent, &(), usize::MAX)? {
        if GROUPS.get(txn, &copy)?.is_some_and(|own| own.log.clock > group.log.clock) {
            continue;
        }
        forget(txn, copy)?;
        rows(other, copy, |key, value| txn.set(key.to_vec(), Some(value.to_vec())))?;
    }
    Ok(())
}

fn rows(db: &dyn Read, copy: OwnCopy, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
    for prefix in PREFIXES {
        let mut start = vec![prefix];
        copy.write(&mut start);
        db.scan(&start, &[prefix + 1], &mut |key, value| {
            if key.starts_with(&start) {
                visit(key, value);
            }
            Ok(key.starts_with(&start))
        })?;
    }
    Ok(())
}
