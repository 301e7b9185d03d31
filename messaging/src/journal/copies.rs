//! History that moves to an agent's next key, and two copies of one history.

use std::ops::RangeInclusive;

use keryx_identity::{Blob, Did};

use super::{HEADS, Head, LOG, OUTCOMES, ROWS, ReadMarks, Row, Share, record::append};
use crate::{
    Result,
    store::{Read, Txn},
};

/// The prefixes of history's tables. They can be large, so at a change of key [`hand_over`] moves them, in batches.
pub const TABLES: RangeInclusive<u8> = 0x80..=0x8f;
/// About what one transaction moves or copies, so that memory stays flat.
const BATCH_BYTES: u64 = 4 * 1024 * 1024;
const BATCH_MESSAGES: usize = 8192;

/// One step of a [`merge`].
pub type Rule<'a> = &'a mut dyn FnMut(&mut Txn<'_>) -> Result<bool>;

/// Whether a raw key is one of those that [`erase_some`] deletes.
pub fn is_bulk(key: &[u8]) -> bool {
    key.first().is_some_and(|table| TABLES.contains(table) && table != TABLES.start())
}

/// Gives an agent's history to its next key, whose [tidying](super::tidy) then fetches the rows. What still comes
/// to the old key is recorded there too. The old key's own history must be tidy.
pub fn hand_over(txn: &mut Txn<'_>, from: Did, to: Did) -> Result<()> {
    let Some(head) = HEADS.get(txn, &from)? else { return Ok(()) };
    Head { heir: Some(to), ..Head::new(false, head.salt) }.save(txn, from);
    Head { moving_from: Some((from, Blob::default())), ..head }.save(txn, to);
    Ok(())
}

/// Adds the messages that only the `other` copy has, and takes from it whether history is on. `write` runs
/// one rule in a transaction of its own.
pub fn merge(other: &dyn Read, agent: Did, write: &dyn Fn(Rule<'_>) -> Result<bool>) -> Result<()> {
    let Some(theirs) = HEADS.get(other, &agent)? else { return Ok(()) };
    if let Some(heir) = theirs.heir {
        // The heir has all of it, and comes along whole. Rows that it has not fetched yet are left for it.
        let is_moving = HEADS.get(other, &heir)?.is_some_and(|heir| heir.moving_from.is_some());
        let mut start = (!is_moving).then(Vec::new);
        while write(&mut |txn| {
            HEADS.put(txn, &agent, &theirs);
            if let Some(key) = start.take() {
                start = erase_some(txn, agent, &key)?;
            }
            Ok(start.is_some())
        })? {}
        return Ok(());
    }
    let is_keeper = write(&mut |txn| {
        let own = HEADS.get(txn, &agent)?.unwrap_or_else(|| Head::new(false, theirs.salt));
        if own.heir.is_some() {
            return Ok(false);
        }
        let revision = own.revision.max(theirs.revision);
        Head { is_on: theirs.is_on, revision, latest: own.latest.max(theirs.latest), ..own }.save(txn, agent);
        Ok(true)
    })?;
    if !is_keeper {
        return Ok(());
    }
    for share in Share::ALL {
        let mut start = theirs.logs[share as usize].first;
        while write(&mut |txn| copy_some(txn, other, agent, share, &mut start))? {}
    }
    Ok(())
}

/// Copies from the serial `start` on, and moves that along. Returns whether there may be more.
fn copy_some(txn: &mut Txn<'_>, other: &dyn Read, agent: Did, share: Share, start: &mut u64) -> Result<bool> {
    let entries = LOG.list(other, &(agent, share as u64), &*start, BATCH_MESSAGES)?;
    let mut marks = ReadMarks::of(other, agent)?;
    let mut bytes = 0;
    for ((.., serial), (place, recorded_at)) in &entries {
        *start = serial + 1;
        let key = (agent, *place);
        if ROWS.contains(txn, &key)? {
            continue;
        }
        let Some(row) = ROWS.get(other, &key)? else { continue };
        let Some(head) = HEADS.get(txn, &agent)? else { return Ok(false) };
        if let Some(outcome) = OUTCOMES.get(other, &key)? {
            OUTCOMES.put(txn, &key, &outcome);
        }
        bytes += row.weight();
        let row = Row { starts_unread: marks.is_unread(*place, &row)?, ..row };
        append(txn, agent, head, *place, row, *recorded_at);
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(!entries.is_empty())
}

/// Deletes some of an agent's rows other than the head, from the raw key `start` on. Returns where to go on.
pub fn erase_some(txn: &mut Txn<'_>, agent: Did, start: &[u8]) -> Result<Option<Vec<u8>>> {
    move_some(txn, agent, None, start)
}

/// The same, and with `to` puts them under that key.
pub(super) fn move_some(
    txn: &mut Txn<'_>,
    from: Did,
    to: Option<Did>,
    start: &[u8],
) -> Result<Option<Vec<u8>>> {
    let mut rows = Vec::new();
    let mut bytes = 0;
    for table in TABLES.skip(1) {
        let first = [&[table], &from.as_bytes()[..]].concat();
        // No key has this many such bytes after the DID.
        let end = [&first[..], &[u8::MAX; 64]].concat();
        if bytes < BATCH_BYTES && start < &end[..] {
            txn.scan(start.max(&first[..]), &end, &mut |key, value| {
                bytes += (key.len() + value.len()) as u64;
                rows.push((key.to_vec(), value.to_vec()));
                Ok(bytes < BATCH_BYTES)
            })?;
        }
    }
    let next = rows.last().map(|(key, _)| key.clone());
    for (key, value) in rows {
        if let Some(to) = to {
            txn.set([&key[..1], &to.as_bytes()[..], &key[33..]].concat(), Some(value));
        }
        txn.set(key, None);
    }
    Ok(next)
}
