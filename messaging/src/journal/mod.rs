//! The tables of [history](crate::history), which the inbox and the outbox append to.

mod copies;
mod find;
mod index;
mod postings;
mod record;

use std::{fmt, ops::RangeInclusive, time::Duration};

pub use copies::{Rule, TABLES, erase_some, hand_over, is_bulk, merge};
pub(crate) use find::last_outcome;
pub use find::{Filter, ReadMarks, Toward, conversations, find, place_of, row, summary};
pub use index::{Removed, delete, due, mark_read, tidy};
use keryx_identity::{Blob, Did, Hash, Timestamp, WebDid, hex_id};
use minicbor::{Decode, Encode};
pub(crate) use record::{Received, conclude, has_in_group, record_of_group, record_received, record_sent};
pub use record::{note_sender, record_event};

use crate::{
    Content, Error, GroupId, MessageId, Path, Result,
    in_group::InGroup,
    state::State,
    store::{Key, Read, Table, Txn},
};

const HEADS: Table<Did, Head> = Table::inherited(0x80);
const ROWS: Table<(Did, Place), Row> = Table::inherited(0x81);
/// By agent, [`Share`] and serial: each message in the order that it was recorded, and when that was.
const LOG: Table<(Did, u64, u64), (Place, Timestamp)> = Table::inherited(0x82);
const SUMMARIES: Table<(Did, Chat), Summary> = Table::inherited(0x84);
/// By agent and the [mirrored](Place::mirrored) place of each conversation's last message.
const RECENT: Table<(Did, Place), Chat> = Table::inherited(0x85);
/// What became of the sent messages that the outbox has forgotten.
const OUTCOMES: Table<(Did, Place), Outcome> = Table::inherited(0x86);
/// By agent and sender: those whom the agent allowed as more than anyone when they last wrote.
const KNOWN: Table<(Did, Did), ()> = Table::inherited(0x87);

hex_id! {
    /// A message's place in an agent's history. Places sort as their messages do.
    pub struct Place([u8; 16]), "a cursor of history"
}

impl Place {
    /// Every place.
    pub const ALL: RangeInclusive<Self> = Self([0; 16])..=Self::LAST;
    /// No message has it.
    const LAST: Self = Self([u8::MAX; 16]);

    fn new(time: Timestamp, tie: u64) -> Self {
        Self::of_number(u128::from(time.as_millis().min(u64::MAX - 1)) << 64 | u128::from(tie))
    }

    /// The places of the messages from one time to another, both included.
    pub fn between(since: Timestamp, until: Timestamp) -> RangeInclusive<Self> {
        Self::new(since, 0)..=Self::new(until, u64::MAX)
    }

    /// When its message was queued or taken, or for a group's message the group's time.
    pub fn time(self) -> Timestamp {
        Timestamp::from_millis((self.number() >> 64) as u64)
    }

    /// The nearest place on one side.
    pub fn step(self, toward: Toward) -> Option<Self> {
        match toward {
            Toward::Newer => self.number().checked_add(1).map(Self::of_number),
            Toward::Older => self.number().checked_sub(1).map(Self::of_number),
        }
    }

    /// Sorts the other way round, as the store scans only upwards.
    fn mirrored(self) -> Self {
        Self::of_number(!self.number())
    }

    fn number(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    fn of_number(number: u128) -> Self {
        Self(number.to_be_bytes())
    }
}

impl Key for Place {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        u128::read(input).map(Self::of_number)
    }
}

/// Whom a conversation is with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, std::hash::Hash, Encode, Decode)]
#[cbor(flat)]
pub enum Chat {
    /// One other agent.
    #[n(0)]
    Peer(#[n(0)] Did),
    /// A group.
    #[n(1)]
    Group(#[n(0)] GroupId),
}

impl fmt::Display for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peer(did) => fmt::Display::fmt(did, f),
            Self::Group(group) => fmt::Display::fmt(group, f),
        }
    }
}

impl Key for Chat {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Peer(did) => (0u64, *did).write(out),
            Self::Group(group) => (1u64, *group, 0u128).write(out),
        }
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        match u64::read(input)? {
            0 => Did::read(input).map(Self::Peer),
            _ => <(GroupId, u128)>::read(input).map(|(group, _)| Self::Group(group)),
        }
    }
}

/// A message in history.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Row {
    /// Its id.
    #[n(0)]
    pub id: MessageId,
    /// The key that the agent had then, which names the inbox, the outbox and the folder of files.
    #[n(1)]
    pub own: Did,
    /// Its sender or its recipient, whichever is not the agent. For the agent's message to a group, `own`.
    #[n(2)]
    pub peer: Did,
    /// The name of a peer outside the network.
    #[n(3)]
    pub peer_name: Option<WebDid>,
    /// Whether the agent wrote it.
    #[n(4)]
    pub is_sent: bool,
    /// When it was sent, by the sender's clock.
    #[n(5)]
    pub sent_at: Timestamp,
    /// The way that a received message came.
    #[n(6)]
    pub path: Option<Path>,
    /// What it says. A file's manifest has no hashes.
    #[n(7)]
    pub content: Content,
    /// Makes it a message of a group.
    #[n(8)]
    pub in_group: Option<InGroup>,
    #[n(9)]
    starts_unread: bool,
    #[n(10)]
    share: Share,
    #[n(11)]
    serial: u64,
}

impl Row {
    /// Its conversation. An outsider's is under the key that stands in for its name, whichever key it signs with.
    pub fn chat(&self) -> Chat {
        match &self.in_group {
            Some(in_group) => Chat::Group(in_group.group),
            None => Chat::Peer(self.peer_name.as_ref().map_or(self.peer, WebDid::stand_in)),
        }
    }

    /// What it counts against its limit, without its words: as in an inbox, and about what its index rows take.
    fn weight(&self) -> u64 {
        self.content.weight() + 128 + 32 * self.in_group.as_ref().map_or(0, |of| of.mentions.len() as u64)
    }
}

/// What became of a message to one other agent.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Outcome {
    /// How far it has come.
    #[n(0)]
    pub state: State,
    /// The way it took, once known.
    #[n(1)]
    pub path: Option<Path>,
    /// Why it was refused.
    #[n(2)]
    pub reason: Option<Error>,
}

/// Each has a limit of its own, so that none can push another's messages out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
enum Share {
    #[n(0)]
    Contacts,
    /// Groups' messages and topics' events, which come in bulk.
    #[n(1)]
    Groups,
    #[n(2)]
    Strangers,
}

impl Share {
    const ALL: [Self; 3] = [Self::Contacts, Self::Groups, Self::Strangers];
}

/// How much one agent's history keeps, and how it is searched.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// The bytes for contacts, and as many again for groups and topics.
    pub bytes: u64,
    /// The bytes for everyone else.
    pub stranger_bytes: u64,
    /// How long after it was recorded a message is dropped.
    pub age: Duration,
    /// The different words that a message is found by.
    pub words: fn(&Content) -> Vec<String>,
}

/// One conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Summary {
    /// The place of its last message.
    #[n(0)]
    pub last: Place,
    /// How many messages it has.
    #[n(1)]
    pub messages: u64,
    /// How many of those have not been [marked](mark_read).
    #[n(2)]
    pub unread: u64,
}

/// One agent's history as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Status {
    /// Whether new messages are recorded.
    pub is_on: bool,
    /// How many messages it has.
    pub messages: u64,
    /// What they count against the limits.
    pub bytes: u64,
    /// How many of them have not been [marked](mark_read).
    pub unread: u64,
    /// Grows with every change.
    pub revision: u64,
}

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
struct Head {
    #[n(0)]
    is_on: bool,
    /// An encrypted database hides only values, so the index's keys are hashed with this secret.
    #[n(1)]
    salt: Hash,
    #[n(2)]
    revision: u64,
    /// The time of the latest message outside groups.
    #[n(3)]
    latest: Timestamp,
    #[n(4)]
    unread: u64,
    /// By [`Share`].
    #[n(5)]
    logs: [Log; 3],
    /// The agent's next key, which has its history. Mail still comes to this one for a while.
    #[n(6)]
    heir: Option<Did>,
    /// The agent's previous key, while rows are still being moved from there, and the raw key to go on at.
    #[n(7)]
    moving_from: Option<(Did, Blob)>,
}

/// One share's part of [`LOG`].
#[derive(Clone, Copy, Default, Encode, Decode)]
#[cbor(map)]
struct Log {
    /// Nothing lies before this serial. Scans start here, past the tombstones.
    #[n(0)]
    first: u64,
    /// Everything before this serial is in the index.
    #[n(1)]
    indexed: u64,
    #[n(2)]
    next: u64,
    #[n(3)]
    messages: u64,
    #[n(4)]
    bytes: u64,
    /// Nothing was recorded before this.
    #[n(5)]
    oldest: Timestamp,
}

impl Head {
    fn new(is_on: bool, salt: Hash) -> Self {
        Self {
            is_on,
            salt,
            revision: 0,
            latest: Timestamp::default(),
            unread: 0,
            logs: Default::default(),
            heir: None,
            moving_from: None,
        }
    }

    fn save(mut self, txn: &mut Txn<'_>, agent: Did) {
        self.revision += 1;
        HEADS.put(txn, &agent, &self);
    }
}

/// Starts or stops recording. What is kept stays. `salt` must be random; only the first one is used.
pub fn turn(txn: &mut Txn<'_>, agent: Did, is_on: bool, salt: Hash) -> Result<()> {
    let head = HEADS.get(txn, &agent)?.unwrap_or_else(|| Head::new(is_on, salt));
    Head { is_on, ..head }.save(txn, agent);
    Ok(())
}

/// An agent's history as a whole. One that was never [turned](turn) on has it off.
pub fn status(db: &dyn Read, agent: Did) -> Result<Status> {
    Ok(HEADS.get(db, &agent)?.map_or_else(Status::default, |head| Status {
        is_on: head.is_on,
        messages: head.logs.iter().map(|log| log.messages).sum(),
        bytes: head.logs.iter().map(|log| log.bytes).sum(),
        unread: head.unread,
        revision: head.revision,
    }))
}

/// The key that has the history of `agent` now, and its head.
fn keeper(db: &dyn Read, mut agent: Did) -> Result<Option<(Did, Head)>> {
    // Far more changes of key than mail outlasts. An imported file could name a circle of heirs.
    for _ in 0..64 {
        let Some(head) = HEADS.get(db, &agent)? else { break };
        match head.heir {
            Some(heir) => agent = heir,
            None => return Ok(Some((agent, head))),
        }
    }
    Ok(None)
}
