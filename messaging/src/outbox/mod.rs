//! The sender's rules: a message is kept and offered again until its recipient's own receipt.

mod cancel;
mod copies;
mod deposits;
mod entry;
mod files;
mod merge;

use std::time::Duration;

pub use cancel::{
    Replacement, cancel, cancelled_chunks, close_live, conclude, next_replacement, replaced,
    sealed_replacement,
};
pub use copies::{Sealed, distrust, open_live, sealed, turned_away, unaccounted};
pub use deposits::{Deposit, Lane, deposited, deposits, forget_deposit, next_deposit};
pub use entry::{Draft, Entry};
use files::FILES;
pub use files::{File, chunk_deposited, chunk_deposits, forget_chunk, next_chunk, next_file, spools};
use keryx_identity::{Did, Hash, Timestamp, cbor};
pub use merge::{count, merge};
use minicbor::{Decode, Encode};

pub use crate::state::State;
use crate::{
    Code, Content, Error, Message, MessageId, Outcome, Parcel, Path, Position, Predecessor, Receipt, Result,
    StreamId, inbox, jobs, journal,
    store::{Read, Table, Txn},
};

/// How long an entry outlives its message's expiry, for late receipts, and how long a key lasts.
const MEMORY: Duration = Duration::from_hours(7 * 24);
/// A batch stops growing here, so that calls to the same peer wait behind little.
const BATCH_BYTES: u64 = 512 * 1024;

const TOTALS: Table<Did, Totals> = Table::of_agent(0x10);
const ENTRIES: Table<(Did, MessageId), Entry> = Table::of_agent(0x11);
/// The agent's entries in the order they were queued.
const LOG: Table<(Did, u64), MessageId> = Table::of_agent(0x12);
/// Unsettled messages, by sender, recipient and that same order.
const QUEUE: Table<(Did, Did, u64), Message> = Table::of_agent(0x13);
const PAIRS: Table<(Did, Did), Pair> = Table::of_agent(0x14);
const KEYS: Table<(Did, Hash), (MessageId, Hash, Timestamp)> = Table::of_agent(0x15);
const TIMERS: Table<(Timestamp, Did, MessageId), ()> = Table::of_agent(0x16);

#[derive(Default, Encode, Decode)]
#[cbor(map)]
struct Totals {
    #[n(0)]
    next_order: u64,
    #[n(1)]
    weight: u64,
    /// That of groups' packets, which have a quota of their own: an absent member must not hold up other mail.
    #[cbor(n(2), default)]
    packets: u64,
}

impl Totals {
    fn weight_of(&mut self, is_packet: bool) -> &mut u64 {
        if is_packet { &mut self.packets } else { &mut self.weight }
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Pair {
    #[n(0)]
    next: Position,
    /// Nothing unsettled lies before this. Scans start here, past the tombstones.
    #[n(1)]
    head: u64,
    #[n(2)]
    unsettled: u64,
    /// The recipient may have any message before this order. Absent in rows of format 1.
    #[n(3)]
    untracked: Option<u64>,
    /// Whether any message may be going over a live channel.
    #[cbor(n(4), default)]
    is_live: bool,
}

/// Queues a message. `run` must be secret and new at each start of the node: it names the streams,
/// so a node restored from a backup never reuses a position.
pub fn enqueue(
    txn: &mut Txn<'_>,
    from: Did,
    draft: Draft,
    run: &Hash,
    quota: u64,
    now: Timestamp,
) -> Result<Entry> {
    let Draft { to, to_name, mut content, ttl, key, spool } = draft;
    let keyed = key.map(|key| {
        // A second try has its own trace and budget, and is the same message.
        let said = cbor::to_vec(&Content { trace: None, chain: None, offer: None, ..content.clone() });
        (Hash::of(key.as_bytes()), Hash::tagged("keryx/draft", &[to.as_bytes(), &said]))
    });
    if let Some((key, fingerprint)) = keyed
        && let Some((id, first, _)) = KEYS.get(txn, &(from, key))?.filter(|(.., until)| *until > now)
    {
        if first != fingerprint {
            let cause = format!("this key already names message {id}, which has another body or recipient");
            return Err(Code::InvalidInput.because(cause));
        }
        // A refusal that says to retry must let the same command do so.
        let earlier = entry(txn, from, id)?;
        if !earlier.reason.as_ref().is_some_and(Error::retry) {
            return Ok(earlier);
        }
    }

    if let Some(parent) = content.reply_to {
        let sent = ENTRIES.get(txn, &(from, parent))?.and_then(|parent| parent.thread);
        content.thread = Some(sent.or(inbox::thread_of(txn, from, parent)?).unwrap_or(parent));
    }

    let mut totals = TOTALS.get(txn, &from)?.unwrap_or_default();
    let order = totals.next_order;
    let weight = content.weight();
    let is_packet = content.packet_of().is_some();
    totals.next_order += 1;
    *totals.weight_of(is_packet) += weight;
    if *totals.weight_of(is_packet) > quota {
        let cause = "the outbox is full (limits.outbox_bytes); wait for deliveries, or cancel messages";
        return Err(Code::StorageFull.because(cause));
    }
    let stream = Hash::tagged("keryx/stream", &[run.as_bytes(), from.as_bytes(), to.as_bytes()]);
    let first = Position { stream: StreamId::from_bytes(stream.short()), sequence: 0 };
    let new = Pair { next: first, head: order, unsettled: 0, untracked: Some(0), is_live: false };
    let mut pair = PAIRS.get(txn, &(from, to))?.unwrap_or(new);
    let position = if pair.next.stream == first.stream { pair.next } else { first };
    pair.next = Position { sequence: position.sequence + 1, ..position };
    pair.unsettled += 1;

    let id = position.id(&from, &to);
    let expires = now + ttl;
    let key = keyed.map(|(key, _)| key);
    let entry = Entry {
        id,
        to,
        order,
        state: State::Queued,
        path: None,
        reason: None,
        sent_at: now,
        expires,
        weight,
        key,
        thread: content.thread,
        file: spool.zip(content.file.as_ref().map(|manifest| manifest.size)),
        is_cancelling: false,
        to_name,
        is_packet,
    };
    if let Some((key, fingerprint)) = keyed {
        KEYS.put(txn, &(from, key), &(id, fingerprint, now + MEMORY));
    }
    TOTALS.put(txn, &from, &totals);
    PAIRS.put(txn, &(from, to), &pair);
    ENTRIES.put(txn, &(from, id), &entry);
    if !is_packet {
        LOG.put(txn, &(from, order), &id);
    }
    journal::record_sent(txn, from, id, to, entry.to_name.as_ref(), &content, now)?;
    let message = Message { position, after: None, sent_at: now, expires, content, cancelled: None };
    QUEUE.put(txn, &(from, to, order), &message);
    if message.content.is_job() {
        jobs::sent(txn, from, to, id, &message)?;
    }
    if let Some(spool) = spool {
        FILES.put(txn, &(from, to, order), &File { order, message, spool, accepted: false });
    }
    TIMERS.put(txn, &(expires, from, id), &());
    Ok(entry)
}

/// One entry.
pub fn entry(db: &dyn Read, from: Did, id: MessageId) -> Result<Entry> {
    let missing = || Code::NotFound.because(format_args!("the outbox has no message {id}"));
    remembered(db, from, id)?.ok_or_else(missing)
}

/// One entry, unless it has been forgotten.
pub(crate) fn remembered(db: &dyn Read, from: Did, id: MessageId) -> Result<Option<Entry>> {
    ENTRIES.get(db, &(from, id))
}

/// Up to `limit` entries, oldest first, from the one whose order is `start`.
pub fn entries(db: &dyn Read, from: Did, start: u64, limit: usize) -> Result<Vec<Entry>> {
    LOG.list(db, &from, &start, limit)?.into_iter().map(|(_, id)| entry(db, from, id)).collect()
}

/// The last `count` entries that were queued, oldest first.
pub fn latest(db: &dyn Read, from: Did, count: usize) -> Result<Vec<Entry>> {
    let end = next_order(db, from)?;
    // Packets have orders too, so it may have to look further back.
    let mut span = count as u64;
    loop {
        let ids = LOG.list(db, &from, &end.saturating_sub(span), usize::MAX)?;
        if ids.len() >= count || span >= end {
            let last = &ids[ids.len().saturating_sub(count)..];
            return last.iter().map(|(_, id)| entry(db, from, *id)).collect();
        }
        span = span.saturating_mul(2);
    }
}

/// How many messages and packets from one agent to another are unsettled.
pub fn unsettled(db: &dyn Read, from: Did, to: Did) -> Result<u64> {
    Ok(PAIRS.get(db, &(from, to))?.map_or(0, |pair| pair.unsettled))
}

/// The unsettled messages of one sender to one recipient.
pub struct Backlog {
    /// The sender.
    pub from: Did,
    /// How many there are.
    pub count: u64,
    /// When the first was queued.
    pub since: Timestamp,
}

/// The backlog of each sender and recipient that have one.
pub fn backlogs(db: &dyn Read) -> Result<Vec<Backlog>> {
    let mut all = Vec::new();
    PAIRS.scan(db, &(), &(), |(from, to), pair| {
        let first = if pair.unsettled > 0 { QUEUE.list(db, &(from, to), &pair.head, 1)?.pop() } else { None };
        all.extend(first.map(|(_, message)| Backlog { from, count: pair.unsettled, since: message.sent_at }));
        // A file leaves the queue once its manifest has been taken.
        let moving = next_file(db, from, to, 0)?.filter(|file| file.accepted);
        all.extend(moving.map(|file| Backlog { from, count: 1, since: file.message.sent_at }));
        Ok(true)
    })?;
    Ok(all)
}

/// Whether any message of the agent is unsettled.
pub fn is_waiting(db: &dyn Read, from: Did) -> Result<bool> {
    Ok(TOTALS.get(db, &from)?.is_some_and(|totals| totals.weight > 0))
}

/// Returns each sender and recipient with unsettled messages, and forgets the other pairs.
/// Only for the start of a run, before anything is queued.
pub fn resume(txn: &mut Txn<'_>) -> Result<Vec<(Did, Did)>> {
    let mut waiting = Vec::new();
    for (key @ (from, to), pair) in PAIRS.list(txn, &(), &(), usize::MAX)? {
        if pair.unsettled > 0 || next_file(txn, from, to, 0)?.is_some() {
            waiting.push(key);
            // Only the last run knew how far it had come.
            if pair.is_live || pair.untracked.is_none() {
                let untracked = Some(next_order(txn, from)?);
                PAIRS.put(txn, &key, &Pair { is_live: false, untracked, ..pair });
            }
        } else {
            PAIRS.delete(txn, &key);
        }
    }
    Ok(waiting)
}

/// The agent with each recipient that it has written to since [`resume`] last found nothing unsettled.
pub fn waiting(db: &dyn Read, from: Did) -> Result<Vec<(Did, Did)>> {
    Ok(PAIRS.list(db, &from, &(), usize::MAX)?.into_iter().map(|(pair, _)| pair).collect())
}

/// Whether `from` has this message for `to` in its outbox.
pub fn was_sent(db: &dyn Read, from: Did, to: Did, id: MessageId) -> Result<bool> {
    Ok(ENTRIES.get(db, &(from, id))?.is_some_and(|entry| entry.to == to))
}

/// The first unsettled messages, to offer over a live channel, and the order after theirs. Those before
/// the order `start` are left out, so the recipient must be known to have them.
pub fn batch(db: &dyn Read, from: Did, to: Did, start: u64) -> Result<(Vec<Message>, u64)> {
    let Some(pair) = PAIRS.get(db, &(from, to))?.filter(|pair| pair.unsettled > 0) else {
        return Ok((Vec::new(), start));
    };
    let batch = chain(db, (from, to), start.max(pair.head)..u64::MAX, None)?;
    let next = batch.last().map_or(start, |(order, _)| order + 1);
    Ok((batch.into_iter().map(|(_, message)| message).collect(), next))
}

/// One batch of the unsettled messages with orders in `range`, each linked to the one before.
fn chain(
    db: &dyn Read,
    pair: (Did, Did),
    range: std::ops::Range<u64>,
    mut after: Option<Predecessor>,
) -> Result<Vec<(u64, Message)>> {
    let mut batch = Vec::new();
    let mut weight = 0;
    QUEUE.scan(db, &pair, &range.start, |(.., order), message| {
        weight += message.content.weight();
        if order >= range.end || (weight > BATCH_BYTES && !batch.is_empty()) {
            return Ok(false);
        }
        let message = Message { after, ..message };
        after = Some(message.link());
        batch.push((order, message));
        Ok(batch.len() < Parcel::MAX_ITEMS && weight < BATCH_BYTES)
    })?;
    Ok(batch)
}

/// Applies the receipts of `to`, which came by `path`, and returns the entries that changed.
/// A receipt for anything that `from` did not send to `to` is ignored.
pub fn apply(txn: &mut Txn<'_>, from: Did, to: Did, receipts: &[Receipt], path: Path) -> Result<Vec<Entry>> {
    let mut changed = Vec::new();
    for receipt in receipts {
        let Some(mut entry) = ENTRIES.get(txn, &(from, receipt.position.id(&from, &to)))? else { continue };
        let (state, reason) = match &receipt.outcome {
            Outcome::Delivered => (State::Delivered, None),
            Outcome::Processed => (State::Processed, None),
            Outcome::Refused(reason) => (State::Refused, Some(reason.clone())),
            Outcome::Expired if entry.is_cancelling => (State::Cancelled, None),
            Outcome::Expired => (State::Expired, None),
            Outcome::Withdrawn => continue,
            Outcome::Receiving(_) => {
                let key = (from, to, entry.order);
                if let Some(file) = FILES.get(txn, &key)?.filter(|file| !file.accepted) {
                    FILES.put(txn, &key, &File { accepted: true, ..file });
                    dequeue(txn, from, &entry)?;
                    advance_head(txn, from, to)?;
                }
                continue;
            }
        };
        // Good news overrides any failure; bad news only settles what was open.
        if entry.state.reached(state) || (state.failed() && !entry.state.is_unsettled()) {
            continue;
        }
        entry.path = receipt.path.or(entry.path).or(Some(path));
        entry.reason = reason;
        changed.push(settle(txn, from, entry, state)?);
    }
    if !changed.is_empty() {
        advance_head(txn, from, to)?;
    }
    Ok(changed)
}

/// Runs up to `limit` timers that are due. Returns how many ran, and each sender and entry that expired.
pub fn sweep(txn: &mut Txn<'_>, now: Timestamp, limit: usize) -> Result<(usize, Vec<(Did, Entry)>)> {
    let due = TIMERS.due(txn, now, limit)?;
    let mut expired = Vec::new();
    for (timer @ (time, from, id), ()) in &due {
        TIMERS.delete(txn, timer);
        let Some(entry) = ENTRIES.get(txn, &(*from, *id))? else { continue };
        if *time > entry.expires {
            forget(txn, *from, &entry)?;
            continue;
        }
        TIMERS.put(txn, &(entry.expires + MEMORY, *from, *id), &());
        if entry.state.is_unsettled() {
            let entry = settle(txn, *from, entry, State::Expired)?;
            advance_head(txn, *from, entry.to)?;
            expired.push((*from, entry));
        }
    }
    Ok((due.len(), expired))
}

fn next_order(db: &dyn Read, from: Did) -> Result<u64> {
    Ok(TOTALS.get(db, &from)?.unwrap_or_default().next_order)
}

fn settle(txn: &mut Txn<'_>, from: Did, mut entry: Entry, state: State) -> Result<Entry> {
    if entry.state.is_unsettled() {
        let file = if entry.file.is_some() { FILES.get(txn, &(from, entry.to, entry.order))? } else { None };
        if file.as_ref().is_none_or(|file| !file.accepted) {
            dequeue(txn, from, &entry)?;
        }
        if entry.file.is_some() {
            files::forget(txn, (from, entry.to), entry.order)?;
        }
        if entry.is_cancelling {
            cancel::CANCELLING.delete(txn, &(from, entry.to, entry.order));
        }
        let mut totals = TOTALS.get(txn, &from)?.unwrap_or_default();
        let weight = totals.weight_of(entry.is_packet);
        *weight = weight.saturating_sub(entry.weight);
        TOTALS.put(txn, &from, &totals);
    }
    if entry.state.failed() {
        jobs::revived(txn, from, entry.id)?;
    }
    entry.state = state;
    ENTRIES.put(txn, &(from, entry.id), &entry);
    if let Some(failure) = entry.failure() {
        // There is no clock here. A refusal or a cancellation is dated to when the call was sent.
        let at = if state == State::Expired { entry.expires } else { entry.sent_at };
        jobs::given_up(txn, from, entry.id, failure, at)?;
    }
    Ok(entry)
}

fn dequeue(txn: &mut Txn<'_>, from: Did, entry: &Entry) -> Result<()> {
    QUEUE.delete(txn, &(from, entry.to, entry.order));
    if let Some(pair) = PAIRS.get(txn, &(from, entry.to))? {
        PAIRS.put(txn, &(from, entry.to), &Pair { unsettled: pair.unsettled.saturating_sub(1), ..pair });
    }
    Ok(())
}

fn advance_head(txn: &mut Txn<'_>, from: Did, to: Did) -> Result<()> {
    let Some(mut pair) = PAIRS.get(txn, &(from, to))? else { return Ok(()) };
    let first = if pair.unsettled > 0 { QUEUE.list(txn, &(from, to), &pair.head, 1)?.pop() } else { None };
    let head = match first {
        Some(((.., order), _)) => order,
        None => next_order(txn, from)?,
    };
    copies::forget_settled(txn, (from, to), pair.head..head)?;
    deposits::forget_settled(txn, (from, to), pair.head..head)?;
    pair.head = head;
    PAIRS.put(txn, &(from, to), &pair);
    Ok(())
}

fn forget(txn: &mut Txn<'_>, from: Did, entry: &Entry) -> Result<()> {
    if let Some(key) = entry.key
        && KEYS.get(txn, &(from, key))?.is_some_and(|(id, ..)| id == entry.id)
    {
        KEYS.delete(txn, &(from, key));
    }
    let unanswered = Code::OutcomeUnknown.because("the call was delivered, and no reply has come");
    jobs::given_up(txn, from, entry.id, unanswered, entry.expires + MEMORY)?;
    ENTRIES.delete(txn, &(from, entry.id));
    LOG.delete(txn, &(from, entry.order));
    if entry.is_packet { Ok(()) } else { journal::conclude(txn, from, entry.id, &entry.outcome()) }
}
