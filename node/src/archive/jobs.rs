//! Keeping what has become of jobs at the node that a restore replaces.

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Result, inbox,
    jobs::{self, Side},
    store::{Read, Txn},
};

/// Takes over the records, and drops the backup's calls that have been answered since.
/// The former node's outbox, which has those answers, must have been taken over.
pub(super) fn keep(txn: &mut Txn<'_>, former: &dyn Read, agent: Did) -> Result<()> {
    jobs::merge(txn, former, agent)?;
    let mut start = 0;
    while let Some(order) = inbox::next_call(txn, agent, start)? {
        start = order + 1;
        let Ok(Some(call)) = inbox::call(txn, agent, order) else { continue };
        let job = jobs::record(txn, agent, call.mail.id(agent), Side::Serving)?;
        if job.is_some_and(|job| job.status.state.has_ended()) {
            jobs::leave_line(txn, agent, call.mail.from, order, &call.mail.message);
            inbox::finish_call(txn, agent, &call, Timestamp::now())?;
        }
    }
    Ok(())
}
