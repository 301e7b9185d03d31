//! The jobs that an agent runs. Those of one caller to one skill form a line, which stays on disk.

use keryx_identity::{Did, Hash, Timestamp};

use super::{JobState, Side, begin, record, skill_of};
use crate::{
    Code, Error, Message, MessageId, Result,
    store::{Read, Table, Txn},
};

/// By agent, line, time and order in the inbox. Each job has two rows: one at [`QUEUED`], and one at its expiry.
const LINES: Table<(Did, Hash, Timestamp, u64), ()> = Table::of_agent(0x67);
/// No call that was taken expires at this time.
const QUEUED: Timestamp = Timestamp::from_millis(0);

/// How a job has ended.
#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// Absent if it has a result.
    pub error: Option<Error>,
    /// Its last report, if it made any in this run of the node.
    pub progress: Option<String>,
}

/// Names a line. All of a caller's calls that name no skill share one.
pub fn line(caller: Did, skill: Option<&str>) -> Hash {
    Hash::tagged("keryx/line", &[caller.as_bytes(), skill.unwrap_or_default().as_bytes()])
}

/// Names a call's line.
pub fn line_of(caller: Did, call: &Message) -> Hash {
    line(caller, skill_of(call))
}

/// Puts the call with this order in its line. Doing so again changes nothing.
pub fn arrived(txn: &mut Txn<'_>, agent: Did, caller: Did, order: u64, call: &Message) -> Result<()> {
    let line = line_of(caller, call);
    LINES.put(txn, &(agent, line, QUEUED, order), &());
    LINES.put(txn, &(agent, line, call.expires, order), &());
    begin(txn, agent, caller, Side::Serving, call.position.id(&caller, &agent), call)
}

/// Takes the call with this order out of its line.
pub fn leave_line(txn: &mut Txn<'_>, agent: Did, caller: Did, order: u64, call: &Message) {
    let line = line_of(caller, call);
    LINES.delete(txn, &(agent, line, QUEUED, order));
    LINES.delete(txn, &(agent, line, call.expires, order));
}

/// The order of the line's first job from the order `start` on.
pub fn next_in_line(db: &dyn Read, agent: Did, line: Hash, start: u64) -> Result<Option<u64>> {
    Ok(LINES.first_key(db, &(agent, line, QUEUED), &start)?.map(|(.., order)| order))
}

/// The orders of up to `limit` of the line's jobs whose time has run out.
pub fn expired(db: &dyn Read, agent: Did, line: Hash, now: Timestamp, limit: usize) -> Result<Vec<u64>> {
    let mut orders = Vec::new();
    LINES.scan(db, &(agent, line), &Timestamp::from_millis(1), |(.., expires, order), ()| {
        if expires <= now {
            orders.push(order);
        }
        Ok(expires <= now && orders.len() < limit)
    })?;
    Ok(orders)
}

/// Keeps a running job's report, so that it outlasts a crash.
pub fn progressed(txn: &mut Txn<'_>, agent: Did, id: MessageId, progress: Option<String>) -> Result<()> {
    if let Some(mut job) = record(txn, agent, id, Side::Serving)?
        && !job.status.state.has_ended()
    {
        job.status.progress = progress;
        job.save(txn, agent);
    }
    Ok(())
}

/// Ends a job, and returns its last progress. The call must leave the inbox in the same transaction.
pub fn served(
    txn: &mut Txn<'_>,
    agent: Did,
    caller: Did,
    order: u64,
    call: &Message,
    outcome: Outcome,
    now: Timestamp,
) -> Result<Option<String>> {
    leave_line(txn, agent, caller, order, call);
    let Some(mut job) = record(txn, agent, call.position.id(&caller, &agent), Side::Serving)? else {
        return Ok(outcome.progress);
    };
    job.status.state = match outcome.error.as_ref().map(Error::code) {
        None => JobState::Done,
        Some(Code::Cancelled) => JobState::Cancelled,
        Some(_) => JobState::Failed,
    };
    job.status.error = outcome.error;
    let progress = outcome.progress.or(job.status.progress.take());
    job.status.progress.clone_from(&progress);
    job.end(txn, agent, now).map(|()| progress)
}
