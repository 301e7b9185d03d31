//! Two copies of one outbox, as when a backup is restored over the node that wrote it.

use keryx_identity::Did;

use super::{ENTRIES, TOTALS};
use crate::{
    Result,
    store::{Read, Txn, mail_rows_of},
};

/// The first bytes of the outbox's tables.
const TABLES: std::ops::Range<u8> = 0x10..0x20;

/// How many messages the agent has ever queued.
pub fn count(db: &dyn Read, from: Did) -> Result<u64> {
    Ok(TOTALS.get(db, &from)?.unwrap_or_default().next_order)
}

/// Takes the `other` copy in this one's place, if that is what this one has become. So what was sent since is
/// still sent, and what was cancelled since is not.
///
/// Otherwise it changes nothing, and returns how many unsettled messages only the other has.
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, from: Did) -> Result<u64> {
    if count(other, from)? == 0 {
        return Ok(0);
    }
    if !follows(other, txn, from)? {
        let mut left = 0;
        ENTRIES.scan(other, &from, &(), |key, entry| {
            left += u64::from(entry.state.is_unsettled() && ENTRIES.get(txn, &key)?.is_none());
            Ok(true)
        })?;
        return Ok(left);
    }
    let is_outbox = |key: &[u8]| key.first().is_some_and(|table| TABLES.contains(table));
    let mut own = Vec::new();
    mail_rows_of(txn, from, |key, _| {
        own.extend(is_outbox(key).then(|| key.to_vec()));
        Ok(())
    })?;
    own.into_iter().for_each(|key| txn.set(key, None));
    mail_rows_of(other, from, |key, value| {
        if is_outbox(key) {
            txn.set(key.to_vec(), Some(value.to_vec()));
        }
        Ok(())
    })?;
    Ok(0)
}

/// Whether `later` accounts for each message of `earlier`, and has taken back no outcome.
fn follows(later: &dyn Read, earlier: &dyn Read, from: Did) -> Result<bool> {
    let mut latest_send = None;
    ENTRIES.scan(later, &from, &(), |_, entry| {
        latest_send = latest_send.max(Some(entry.sent_at));
        Ok(true)
    })?;
    let mut follows = count(later, from)? >= count(earlier, from)?;
    ENTRIES.scan(earlier, &from, &(), |key, entry| {
        follows &= match ENTRIES.get(later, &key)? {
            Some(since) => entry.state.is_unsettled() || !since.state.is_unsettled(),
            // An entry is forgotten some time after it has expired.
            None => !entry.state.is_unsettled() || latest_send > Some(entry.expires),
        };
        Ok(follows)
    })?;
    Ok(follows)
}
