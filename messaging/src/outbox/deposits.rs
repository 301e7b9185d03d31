//! Which unsettled messages each mailbox holds, so that none is left out or deposited twice.

use std::ops::Range;

use keryx_identity::{Did, Hash};
use minicbor::{Decode, Encode};

use super::{
    ENTRIES, Entry, PAIRS, State, chain,
    copies::{self, Sealed},
};
use crate::{
    Message, Path, Predecessor, Result,
    store::{Read, Table, Txn},
};

/// By sender, recipient, the order of the envelope's last message, and the mailbox.
const DEPOSITS: Table<(Did, Did, u64, Hash), Deposit> = Table::of_agent(0x17);

/// One envelope at one mailbox.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Deposit {
    /// The envelope's digest.
    #[n(0)]
    pub digest: Hash,
    #[n(1)]
    first: u64,
    /// The order of its last message.
    #[n(2)]
    pub last: u64,
    #[n(3)]
    link: Predecessor,
}

/// A walk through one queue for one mailbox. Dropping it loses nothing: a new one finds its place.
#[derive(Debug, Clone)]
pub struct Lane {
    pub(super) pair: (Did, Did),
    pub(super) mailbox: Hash,
    /// The order of a file and the index of a chunk, before which the mailbox has every chunk.
    pub(super) chunk: (u64, u64),
    next: u64,
    after: Option<Predecessor>,
    pub(super) offered: Vec<(u64, Message)>,
}

impl Lane {
    /// A walk from the head of the queue. `mailbox` is any stable name for the host.
    pub fn new(from: Did, to: Did, mailbox: Hash) -> Self {
        Self { pair: (from, to), mailbox, chunk: (0, 0), next: 0, after: None, offered: Vec::new() }
    }

    /// The lane as it will be once its last batch is [`deposited`].
    #[must_use]
    pub fn onward(&self) -> Self {
        let last = self.offered.last().map(|(order, message)| (order + 1, Some(message.link())));
        let (next, after) = last.unwrap_or((self.next, self.after));
        Self { next, after, offered: Vec::new(), ..*self }
    }
}

/// The next batch that the lane's mailbox lacks; empty when it holds everything.
pub fn next_deposit(db: &dyn Read, lane: &mut Lane) -> Result<Vec<Message>> {
    lane.offered.clear();
    let Some(pair) = PAIRS.get(db, &lane.pair)?.filter(|pair| pair.unsettled > 0) else {
        return Ok(Vec::new());
    };
    if lane.next <= pair.head {
        lane.next = pair.head;
        lane.after = None;
    }
    loop {
        let held = deposits(db, lane, lane.next, 1)?.pop();
        let end = held.as_ref().map_or(u64::MAX, |held| held.first);
        if lane.next < end {
            lane.offered = chain(db, lane.pair, lane.next..end, lane.after)?;
        }
        match held {
            Some(held) if lane.offered.is_empty() => {
                lane.next = held.last + 1;
                lane.after = Some(held.link);
            }
            _ => {
                return lane
                    .offered
                    .iter()
                    .map(|(order, message)| marked(db, lane, *order, message))
                    .collect();
            }
        }
    }
}

fn marked(db: &dyn Read, lane: &Lane, order: u64, message: &Message) -> Result<Message> {
    let mut message = message.clone();
    if message.content.is_job() && copies::is_tracked(db, lane.pair, order)? {
        message.content.is_fresh = Some(true);
    }
    Ok(message)
}

/// Notes that the mailbox synced the lane's last batch, and returns the entries that changed.
pub fn deposited(txn: &mut Txn<'_>, lane: &Lane, digest: Hash) -> Result<Vec<Entry>> {
    let (from, to) = lane.pair;
    let (Some((first, _)), Some((last, message))) = (lane.offered.first(), lane.offered.last()) else {
        return Ok(Vec::new());
    };
    if PAIRS.get(txn, &lane.pair)?.is_some_and(|pair| pair.head <= *last) {
        let deposit = Deposit { digest, first: *first, last: *last, link: message.link() };
        DEPOSITS.put(txn, &(from, to, *last, lane.mailbox), &deposit);
    }
    let mut changed = Vec::new();
    for (_, message) in &lane.offered {
        let key = (from, message.position.id(&from, &to));
        if let Some(entry) = ENTRIES.get(txn, &key)?
            && entry.state == State::Queued
            && entry.file.is_none()
            && !entry.is_cancelling
        {
            let entry = Entry { state: State::Stored, path: Some(Path::Mailbox), ..entry };
            ENTRIES.put(txn, &key, &entry);
            changed.push(entry);
        }
    }
    Ok(changed)
}

/// Up to `limit` envelopes believed to be at the lane's mailbox, from those that end at `start`.
pub fn deposits(db: &dyn Read, lane: &Lane, start: u64, limit: usize) -> Result<Vec<Deposit>> {
    let mut found = Vec::new();
    DEPOSITS.scan(db, &lane.pair, &start, |(.., mailbox), deposit| {
        found.extend((mailbox == lane.mailbox).then_some(deposit));
        Ok(found.len() < limit)
    })?;
    Ok(found)
}

/// Notes that the mailbox no longer has an envelope, so a new lane deposits what is unsettled of it.
pub fn forget_deposit(txn: &mut Txn<'_>, lane: &Lane, deposit: &Deposit) -> Result<()> {
    let (from, to) = lane.pair;
    DEPOSITS.delete(txn, &(from, to, deposit.last, lane.mailbox));
    copies::ENVELOPES.delete(txn, &(from, to, deposit.last, deposit.digest));
    copies::lose_track(txn, lane.pair, deposit.last + 1)
}

/// Notes that the mailbox holds `new` in the place of `old`.
pub(super) fn swap(txn: &mut Txn<'_>, lane: &Lane, old: &Sealed, new: &Sealed) -> Result<()> {
    let key = (lane.pair.0, lane.pair.1, old.last, lane.mailbox);
    if let Some(deposit) = DEPOSITS.get(txn, &key)?.filter(|deposit| deposit.digest == old.digest) {
        DEPOSITS.put(txn, &key, &Deposit { digest: new.digest, ..deposit });
    }
    Ok(())
}

pub(super) fn forget_settled(txn: &mut Txn<'_>, pair: (Did, Did), orders: Range<u64>) -> Result<()> {
    let mut settled = Vec::new();
    DEPOSITS.scan(txn, &pair, &orders.start, |key, deposit| {
        settled.extend((deposit.last < orders.end).then_some(key));
        Ok(deposit.last < orders.end)
    })?;
    settled.iter().for_each(|key| DEPOSITS.delete(txn, key));
    Ok(())
}
