//! The recipient's rules: each message is taken once and in order, whichever way it came.

mod admission;
mod calls;
mod cursor;
mod files;
mod groups;
mod intake;
mod merge;
mod receipts;

pub use admission::{Arrival, Room, SenderStatus};
pub use calls::{Pending, call, finish_call, kept_reply, next_call, order_of, save_call, start_call};
pub use files::{Wanted, abandon, chunks_synced, is_arriving, wants};
pub(crate) use groups::shares_group;
pub use groups::{packets, post, remove_packet, set_members};
pub use intake::{Intake, Swept, expect_reply, receive, sweep};
use keryx_identity::{Did, Timestamp};
pub use merge::{Merged, count, holds_mail, merge};
use minicbor::{Decode, Encode};
pub use receipts::{debts, owe, owed, paid};

pub use crate::in_group::InGroup;
use crate::{
    Code, Content, Message, MessageId, Outcome, Path, Receipt, Result,
    journal::Received,
    store::{Read, Table, Txn},
};

/// A page stops growing here.
const PAGE_BYTES: u64 = 1024 * 1024;

const TOTALS: Table<Did, Totals> = Table::of_agent(0x20);
/// Unacknowledged messages, in the order they were taken.
const MAIL: Table<(Did, u64), Mail> = Table::of_agent(0x21);
const BY_ID: Table<(Did, MessageId), u64> = Table::of_agent(0x22);
/// The thread of each reply that was received. It outlasts the message, for answering it later.
const THREADS: Table<(Did, MessageId), MessageId> = Table::of_agent(0x26);

/// A message at its recipient.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Mail {
    /// Its sender.
    #[n(0)]
    pub from: Did,
    /// The way it came.
    #[n(1)]
    pub path: Path,
    /// The message.
    #[n(2)]
    pub message: Message,
    /// No rule allowed its sender when it came.
    #[n(3)]
    pub stranger: bool,
    /// It was refused, and is emptied. It only keeps its place, for the messages after it.
    #[n(4)]
    void: bool,
    /// Makes it a message of a group, which came in a packet and has no place in a stream.
    #[n(5)]
    pub in_group: Option<InGroup>,
}

impl Mail {
    pub(crate) fn for_journal(&self, agent: Did) -> Received<'_> {
        let Self { from, path, message, in_group, .. } = self;
        Received { id: self.id(agent), from: *from, path: *path, message, in_group: in_group.as_ref() }
    }

    /// Its id in the inbox of `agent`.
    pub fn id(&self, agent: Did) -> MessageId {
        self.in_group.as_ref().map_or_else(|| self.message.position.id(&self.from, &agent), |group| group.id)
    }
}

/// What a message takes of the quota for messages, and of that for files. A manifest counts with
/// its file: unfinished files cannot be acknowledged, so they must not fill the quota of the
/// messages that their chunks wait behind.
fn charges(content: &Content) -> (u64, u64) {
    match &content.file {
        Some(manifest) => (0, manifest.size.saturating_add(content.weight())),
        None => (content.weight(), 0),
    }
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
struct Totals {
    #[n(0)]
    next_order: u64,
    /// Nothing unacknowledged lies before this. Scans start here, past the tombstones.
    #[n(1)]
    head: u64,
    /// The weight of what allowed senders, and then strangers, have in the inbox.
    #[n(2)]
    taken: [u64; 2],
    /// The same for what waits behind a gap, and for the traces of strangers' undelivered messages.
    #[n(3)]
    held: [u64; 2],
    /// The size of its files, whole or not.
    #[n(4)]
    files: u64,
    /// The same for files that wait behind a gap.
    #[cbor(n(5), default)]
    held_files: u64,
}

/// Up to `limit` unacknowledged messages with their orders, oldest first, from the order `start`.
/// A file among them may still be [arriving](is_arriving).
pub fn unacknowledged(db: &dyn Read, agent: Did, start: u64, limit: usize) -> Result<Vec<(u64, Mail)>> {
    let start = start.max(TOTALS.get(db, &agent)?.unwrap_or_default().head);
    let mut page = Vec::new();
    let mut weight = 0;
    MAIL.scan(db, &agent, &start, |(_, order), mail| {
        weight += mail.message.content.weight();
        page.push((order, mail));
        Ok(page.len() < limit && weight < PAGE_BYTES)
    })?;
    Ok(page)
}

/// The unacknowledged message with this order.
pub fn mail(db: &dyn Read, agent: Did, order: u64) -> Result<Option<Mail>> {
    MAIL.get(db, &(agent, order))
}

/// The unacknowledged message with this id. A file may still be [arriving](is_arriving).
pub fn by_id(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<Mail>> {
    BY_ID.get(db, &(agent, id))?.map_or(Ok(None), |order| mail(db, agent, order))
}

/// The same, unless it is a file that is still arriving.
pub fn waiting(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<Mail>> {
    if is_arriving(db, agent, id)? { Ok(None) } else { by_id(db, agent, id) }
}

/// Whether the inbox has a message with this id.
pub fn contains(db: &dyn Read, agent: Did, id: MessageId) -> Result<bool> {
    BY_ID.contains(db, &(agent, id))
}

/// The weight of the messages, files and calls that the inbox holds.
pub fn weight(db: &dyn Read, agent: Did) -> Result<u64> {
    Ok(TOTALS.get(db, &agent)?.map_or(0, |totals| totals.taken.iter().sum::<u64>() + totals.files))
}

/// Removes a message that the agent has dealt with, and owes its sender the news.
pub fn acknowledge(txn: &mut Txn<'_>, agent: Did, id: MessageId, now: Timestamp) -> Result<Mail> {
    let missing = || Code::NotFound.because(format_args!("the inbox has no unacknowledged message {id}"));
    let order = BY_ID.get(txn, &(agent, id))?.ok_or_else(missing)?;
    let mail = MAIL.get(txn, &(agent, order))?.ok_or_else(missing)?;
    if mail.message.content.file.is_some() && is_arriving(txn, agent, id)? {
        return Err(missing());
    }
    processed(txn, agent, order, &mail, now).map(|()| mail)
}

pub(crate) fn thread_of(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<MessageId>> {
    THREADS.get(db, &(agent, id))
}

fn processed(txn: &mut Txn<'_>, agent: Did, order: u64, mail: &Mail, now: Timestamp) -> Result<()> {
    remove(txn, agent, order, mail)?;
    if mail.path == Path::Https || mail.in_group.is_some() {
        return Ok(());
    }
    let receipt =
        Receipt { position: mail.message.position, outcome: Outcome::Processed, path: Some(mail.path) };
    owe(txn, agent, mail.from, &[receipt], now)
}

fn remove(txn: &mut Txn<'_>, agent: Did, order: u64, mail: &Mail) -> Result<()> {
    BY_ID.delete(txn, &(agent, mail.id(agent)));
    MAIL.delete(txn, &(agent, order));
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    let taken = &mut totals.taken[usize::from(mail.stranger)];
    let (as_message, as_file) = charges(&mail.message.content);
    *taken = taken.saturating_sub(as_message);
    totals.files = totals.files.saturating_sub(as_file);
    if totals.taken == [0, 0] && totals.files == 0 {
        totals.head = totals.next_order;
    } else if totals.head == order {
        totals.head += 1;
    }
    TOTALS.put(txn, &agent, &totals);
    Ok(())
}
