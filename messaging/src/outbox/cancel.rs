//! Taking a message back. It is `cancelled` only once it can never reach the inbox.
//!
//! Until then a placeholder stands in its place in the queue, so that later messages keep their order.
//! Either the recipient steps over the placeholder, or every mailbox swaps it in for a copy that
//! nobody has fetched.

use std::collections::BTreeSet;

use keryx_identity::{Did, Hash, Timestamp};

use super::{
    ENTRIES, Entry, FILES, Lane, PAIRS, Pair, QUEUE, State, advance_head, chain,
    copies::{self, ENVELOPES, Sealed},
    deposits, entry, files, settle,
};
use crate::{
    Code, Message, MessageId, Outcome, Receipt, Result, inbox,
    mailbox::Swap,
    store::{Read, Table, Txn},
};

/// The messages that are being cancelled, by sender, recipient and order.
pub(super) const CANCELLING: Table<(Did, Did, u64), MessageId> = Table::of_agent(0x1b);

/// An envelope with a cancelled message, and what its mailbox should hold instead.
#[derive(Debug, Clone)]
pub struct Replacement {
    /// The envelope to take back.
    pub old: Sealed,
    batch: Vec<(u64, Message)>,
}

impl Replacement {
    /// The messages of the new envelope.
    pub fn messages(&self) -> Vec<Message> {
        self.batch.iter().map(|(_, message)| message.clone()).collect()
    }
}

/// Starts to cancel a message, and finishes if no copy of it has left the node.
pub fn cancel(txn: &mut Txn<'_>, from: Did, id: MessageId, now: Timestamp) -> Result<Entry> {
    let mut cancelled = entry(txn, from, id)?;
    if !cancelled.state.is_unsettled() {
        return Err(Code::InvalidInput.because(format_args!("message {id} is already {}", cancelled.state)));
    }
    if cancelled.is_cancelling {
        return Ok(cancelled);
    }
    let to = cancelled.to;
    let key = (from, to, cancelled.order);
    let message = match FILES.get(txn, &key)? {
        Some(file) => {
            FILES.delete(txn, &key);
            // Or the part that has arrived would take up the recipient's quota until it expired.
            let notice = Receipt { position: file.message.position, outcome: Outcome::Withdrawn, path: None };
            inbox::owe(txn, from, to, &[notice], now)?;
            if file.accepted {
                requeue(txn, (from, to), cancelled.order)?;
            }
            Some(file.message)
        }
        None => QUEUE.get(txn, &key)?,
    };
    let message =
        message.ok_or_else(|| Code::Internal.because(format_args!("message {id} is not queued")))?;
    QUEUE.put(txn, &key, &message.placeholder());
    CANCELLING.put(txn, &key, &id);
    cancelled.is_cancelling = true;
    ENTRIES.put(txn, &(from, id), &cancelled);
    conclude(txn, (from, to))?;
    entry(txn, from, id)
}

/// Notes that the live channel is out of use, and that no message from the order `offered` on has gone
/// over it. Returns the entries that are thereby cancelled.
pub fn close_live(txn: &mut Txn<'_>, from: Did, to: Did, offered: u64) -> Result<Vec<Entry>> {
    copies::close_live(txn, (from, to), offered)?;
    conclude(txn, (from, to))
}

/// The chunks of cancelled files at the lane's mailbox: each one's file and index, and its digest.
pub fn cancelled_chunks(db: &dyn Read, lane: &Lane) -> Result<Vec<((u64, u64), Hash)>> {
    let orders = cancelling(db, lane.pair)?;
    if orders.is_empty() {
        return Ok(Vec::new());
    }
    let mut chunks = files::chunk_deposits(db, lane)?;
    chunks.retain(|((order, _), _)| orders.contains(order));
    Ok(chunks)
}

/// The first envelope at the lane's mailbox that would deliver a cancelled message.
pub fn next_replacement(db: &dyn Read, lane: &Lane) -> Result<Option<Replacement>> {
    let stale = stale_envelopes(db, lane.pair, &cancelling(db, lane.pair)?)?;
    let Some(old) = stale.into_iter().find(|envelope| envelope.mailbox == lane.mailbox) else {
        return Ok(None);
    };
    // No larger than the old batch, so it is never cut short.
    let mut batch = chain(db, lane.pair, old.first..old.last + 1, old.after)?;
    // The next envelope waits for the old one's last message, even if that has left the queue.
    if batch.last().is_none_or(|(order, _)| *order < old.last) {
        let after = batch.last().map_or(old.after, |(_, message)| Some(message.link()));
        let moving = FILES.get(db, &(lane.pair.0, lane.pair.1, old.last))?;
        let last = moving.map_or_else(|| Message::placeholder_for(old.link), |file| file.message);
        batch.push((old.last, Message { after, ..last }));
    }
    Ok(Some(Replacement { old, batch }))
}

/// Like [`sealed`](super::sealed), for the new envelope of a replacement.
pub fn sealed_replacement(
    txn: &mut Txn<'_>,
    lane: &Lane,
    replacement: &Replacement,
    digest: Hash,
) -> Result<Option<Sealed>> {
    copies::note(txn, lane.pair, lane.mailbox, &replacement.batch, digest)
}

/// Notes what the mailbox did with a replacement, and returns the entries that are thereby cancelled.
pub fn replaced(
    txn: &mut Txn<'_>,
    lane: &Lane,
    old: &Sealed,
    new: &Sealed,
    swap: Swap,
) -> Result<Vec<Entry>> {
    match swap {
        Swap::Unseen => copies::turned_away(txn, lane, old),
        Swap::Seen | Swap::Gone => copies::unaccounted(txn, lane, old)?,
    }
    match swap {
        Swap::Unseen | Swap::Seen => deposits::swap(txn, lane, old, new)?,
        Swap::Gone => copies::turned_away(txn, lane, new),
    }
    conclude(txn, lane.pair)
}

/// Whether the sender has asked to cancel the message, whatever came of it.
pub(super) fn was_asked(db: &dyn Read, from: Did, id: MessageId) -> Result<bool> {
    Ok(ENTRIES.get(db, &(from, id))?.is_none_or(|entry| entry.is_cancelling))
}

/// Settles the messages that are being cancelled, and of which no copy is left.
pub fn conclude(txn: &mut Txn<'_>, pair @ (from, to): (Did, Did)) -> Result<Vec<Entry>> {
    let rows = CANCELLING.list(txn, &pair, &(), usize::MAX)?;
    let stale = stale_envelopes(txn, pair, &rows.iter().map(|((.., order), _)| *order).collect())?;
    let mut cancelled = Vec::new();
    for ((.., order), id) in rows {
        if copies::is_tracked(txn, pair, order)? && !stale.iter().any(|envelope| envelope.delivers(order)) {
            cancelled.push(settle(txn, from, entry(txn, from, id)?, State::Cancelled)?);
        }
    }
    if !cancelled.is_empty() {
        advance_head(txn, from, to)?;
    }
    Ok(cancelled)
}

fn cancelling(db: &dyn Read, pair: (Did, Did)) -> Result<BTreeSet<u64>> {
    Ok(CANCELLING.list(db, &pair, &(), usize::MAX)?.into_iter().map(|((.., order), _)| order).collect())
}

/// The envelopes that would deliver any of the messages with these orders.
fn stale_envelopes(db: &dyn Read, pair: (Did, Did), orders: &BTreeSet<u64>) -> Result<Vec<Sealed>> {
    let mut stale = Vec::new();
    let Some(lowest) = orders.first() else { return Ok(stale) };
    ENVELOPES.scan(db, &pair, lowest, |_, envelope| {
        if orders.range(envelope.first..=envelope.last).any(|order| envelope.delivers(*order)) {
            stale.push(envelope);
        }
        Ok(true)
    })?;
    Ok(stale)
}

/// Makes room in the queue for the placeholder of a file whose manifest had left it.
fn requeue(txn: &mut Txn<'_>, key: (Did, Did), order: u64) -> Result<()> {
    if let Some(pair) = PAIRS.get(txn, &key)? {
        PAIRS.put(txn, &key, &Pair { head: pair.head.min(order), unsettled: pair.unsettled + 1, ..pair });
    }
    copies::lose_track(txn, key, order + 1)
}
