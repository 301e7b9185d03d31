//! What an agent has sent and received, as conversations.
//!
//! The transaction that queues or takes a message only appends it. [`tidy`] then indexes many at a time, and
//! drops what is past the limits. So [`find()`], [`conversations`], [`mark_read`] and [`delete`] must come after that.

#[cfg(test)]
mod tests;

use keryx_identity::{Did, Timestamp};

pub use crate::journal::*;
use crate::{
    MessageId, Result,
    inbox::{self, Mail},
    outbox,
    store::{Read, Txn},
};

/// Records a [group's message](Mail::of_group), unless it is there. Returns whether history is on.
pub fn record_in_group(
    txn: &mut Txn<'_>,
    agent: Did,
    mail: &Mail,
    is_unread: bool,
    now: Timestamp,
) -> Result<bool> {
    record_of_group(txn, agent, &mail.for_journal(agent), is_unread, now)
}

/// Records a file of the inbox whose last chunk has just been synced.
pub fn record_file(txn: &mut Txn<'_>, agent: Did, id: MessageId, now: Timestamp) -> Result<()> {
    let Some(mail) = inbox::waiting(txn, agent, id)? else { return Ok(()) };
    record_received(txn, agent, &mail.for_journal(agent), now)
}

/// What has become of a message to one other agent, if that is known.
pub fn outcome(db: &dyn Read, agent: Did, place: Place, row: &Row) -> Result<Option<Outcome>> {
    if !row.is_sent || row.in_group.is_some() {
        return Ok(None);
    }
    match outbox::remembered(db, row.own, row.id)? {
        Some(entry) => Ok(Some(entry.outcome())),
        None => last_outcome(db, agent, place),
    }
}
