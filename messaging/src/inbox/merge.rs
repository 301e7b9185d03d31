//! Two copies of one inbox, as when a backup is restored over the node that wrote it.

use keryx_identity::Did;

use super::{
    BY_ID, MAIL, Mail, TOTALS,
    calls::{CALLS, REPLIES},
    charges,
    files::TRANSFERS,
    groups::PACKETS,
    intake::CURSORS,
    weight,
};
use crate::{
    MessageId, Outcome, Result, journal,
    store::{Read, Txn, mail_rows_of},
};

/// The tables whose rows mean the same in any copy: timers, threads and owed receipts.
const INDEPENDENT_TABLES: [u8; 3] = [0x25, 0x26, 0x27];

/// What [`merge`] changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Merged {
    /// How many messages and calls it added.
    pub added: u64,
    /// The files that were still arriving here, and are whole in the other copy.
    pub completed: Vec<MessageId>,
}

/// How many messages and calls the inbox has ever taken.
pub fn count(db: &dyn Read, agent: Did) -> Result<u64> {
    Ok(TOTALS.get(db, &agent)?.unwrap_or_default().next_order)
}

/// Whether the inbox holds a message, a file, a call, or a reply that is [kept](super::kept_reply) apart.
pub fn holds_mail(db: &dyn Read, agent: Did) -> Result<bool> {
    let mut has_reply = false;
    REPLIES.scan(db, &agent, &(), |_, reply| {
        has_reply = reply.is_some();
        Ok(!has_reply)
    })?;
    Ok(has_reply || weight(db, agent)? > 0)
}

/// Adds what the `other` copy holds and this one has never taken, after this one's own messages and
/// whatever its quota. What either has taken is not taken again.
///
/// Messages that wait behind a gap are left out: they have no receipt, so their senders offer them again.
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<Merged> {
    let mut merged = Merged::default();
    let mut held = BY_ID.list(other, &agent, &(), usize::MAX)?;
    held.sort_by_key(|(_, order)| *order);
    for (key @ (_, id), order) in held {
        if BY_ID.get(txn, &key)?.is_none() {
            merged.added += u64::from(add(txn, other, agent, order)?);
        } else if TRANSFERS.get(txn, &key)?.is_some() && TRANSFERS.get(other, &key)?.is_none() {
            TRANSFERS.delete(txn, &key);
            merged.completed.push(id);
        }
    }
    for (key, cursor) in CURSORS.list(other, &agent, &(), usize::MAX)? {
        if CURSORS.get(txn, &key)?.is_none_or(|own| own.next < cursor.next) {
            CURSORS.put(txn, &key, &cursor);
        }
    }
    for (key, reply) in REPLIES.list(other, &agent, &(), usize::MAX)? {
        if REPLIES.get(txn, &key)?.flatten().is_none() {
            REPLIES.put(txn, &key, &reply);
        }
    }
    if TOTALS.get(other, &agent)?.is_some() {
        mail_rows_of(other, agent, |key, value| {
            if key.first().is_some_and(|table| INDEPENDENT_TABLES.contains(table)) {
                txn.set(key.to_vec(), Some(value.to_vec()));
            }
            Ok(())
        })?;
    }
    Ok(merged)
}

/// Copies the message or call with this order, unless it was acknowledged here. Returns whether it did.
fn add(txn: &mut Txn<'_>, other: &dyn Read, agent: Did, order: u64) -> Result<bool> {
    let call = CALLS.get(other, &(agent, order))?;
    let packet = PACKETS.get(other, &(agent, order))?;
    let mail = MAIL.get(other, &(agent, order))?.or(packet.clone());
    let Some(mail) = mail.as_ref().or(call.as_ref().map(|(mail, _)| mail)) else { return Ok(false) };
    if was_delivered(txn, agent, mail)? {
        return Ok(false);
    }
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    let place = (agent, totals.next_order);
    match &call {
        Some(call) => CALLS.put(txn, &place, call),
        None if packet.is_some() => PACKETS.put(txn, &place, mail),
        None => MAIL.put(txn, &place, mail),
    }
    let key = (agent, mail.id(agent));
    BY_ID.put(txn, &key, &totals.next_order);
    if let Some(have) = TRANSFERS.get(other, &key)? {
        TRANSFERS.put(txn, &key, &have);
    }
    let (as_message, as_file) = charges(&mail.message.content);
    totals.next_order += 1;
    totals.taken[usize::from(mail.stranger)] += as_message;
    totals.files += as_file;
    TOTALS.put(txn, &agent, &totals);
    Ok(true)
}

fn was_delivered(db: &dyn Read, agent: Did, mail: &Mail) -> Result<bool> {
    // It has no place in a stream, so only history can tell.
    if let Some(in_group) = &mail.in_group {
        return journal::has_in_group(db, agent, in_group);
    }
    let position = mail.message.position;
    let cursor = CURSORS.get(db, &(agent, mail.from, position.stream))?.unwrap_or_default();
    Ok(position.sequence < cursor.next && cursor.outcome(position.sequence) == Some(Outcome::Delivered))
}
