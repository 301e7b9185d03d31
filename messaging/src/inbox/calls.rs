//! Durable calls that wait to be run. "Started" is synced first, so none runs twice unnoticed.

use keryx_identity::{Did, Timestamp};

use super::{Mail, processed};
use crate::{
    Result,
    store::{Read, Table, Txn},
};

/// By agent and order, with whether the call has been started.
pub(super) const CALLS: Table<(Did, u64), (Mail, bool)> = Table::new(0x29);

/// A durable call in the inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pending {
    /// Its place in the inbox.
    pub order: u64,
    /// The call.
    pub mail: Mail,
    /// Whether an earlier run of the node started it, so that it may have had its effect.
    pub started: bool,
}

/// The first call whose order is at least `start`.
pub fn next_call(db: &dyn Read, agent: Did, start: u64) -> Result<Option<Pending>> {
    Ok(CALLS.list(db, &agent, &start, 1)?.pop().map(|((_, order), (mail, started))| Pending {
        order,
        mail,
        started,
    }))
}

/// Notes that a call is about to run.
pub fn start_call(txn: &mut Txn<'_>, agent: Did, call: &Pending) {
    CALLS.put(txn, &(agent, call.order), &(call.mail.clone(), true));
}

/// Removes a call. Its reply must be queued in the same transaction.
pub fn finish_call(txn: &mut Txn<'_>, agent: Did, call: &Pending, now: Timestamp) -> Result<()> {
    CALLS.delete(txn, &(agent, call.order));
    processed(txn, agent, call.order, &call.mail, now)
}
