//! The jobs that an agent has asked others to run.

use keryx_identity::{Did, Timestamp};

use super::{JobState, LISTS, List, MAX_PROGRESS, Record, Side, Status, begin, page, record};
use crate::{
    Code, Content, Error, Message, MessageId, Result,
    store::{Read, Txn},
};

/// How the body of a reply with an error starts, in every release.
const ERROR_START: &[u8] = br#"{"error":"#;
/// A longer error is left to the inbox.
const LONGEST_ERROR_REPLY: usize = 4096;
/// A peer's word on what a job waits for is one short phrase.
const LONGEST_WAIT_TEXT: usize = 256;

/// Notes a call that has been queued.
pub(crate) fn sent(txn: &mut Txn<'_>, agent: Did, to: Did, id: MessageId, call: &Message) -> Result<()> {
    begin(txn, agent, to, Side::Calling, id, call)
}

/// Ends the job that a message answers, if it answers one.
pub(crate) fn answered(
    txn: &mut Txn<'_>,
    agent: Did,
    from: Did,
    reply: &Content,
    now: Timestamp,
) -> Result<()> {
    let Some(id) = reply.reply_to else { return Ok(()) };
    if reply.content_type != Content::REPLY {
        return Ok(());
    }
    let Some(mut job) = record(txn, agent, id, Side::Calling)?.filter(|job| job.peer == from) else {
        return Ok(());
    };
    let has_failed = reply.body.starts_with(ERROR_START);
    // A node that was restored answers again, and no longer knows the result.
    if has_failed && job.status.state == JobState::Done {
        return Ok(());
    }
    if !has_failed {
        super::invoices::keep(txn, agent, from, id, reply);
    }
    job.is_given_up = false;
    job.status.state = if has_failed { JobState::Failed } else { JobState::Done };
    job.status.error = None;
    job.status.progress = bounded(reply.progress.clone(), MAX_PROGRESS);
    job.error_reply = (has_failed && reply.body.len() <= LONGEST_ERROR_REPLY).then(|| reply.body.clone());
    job.end(txn, agent, now)
}

/// Ends the job with this id, if there is one, since its call was not delivered or got no reply.
pub(crate) fn given_up(
    txn: &mut Txn<'_>,
    agent: Did,
    id: MessageId,
    why: Error,
    now: Timestamp,
) -> Result<()> {
    let Some(mut job) = unfinished(txn, agent, id)? else { return Ok(()) };
    job.is_given_up = true;
    job.status.state = if why.code() == Code::Cancelled { JobState::Cancelled } else { JobState::Failed };
    job.status.error = Some(why);
    job.end(txn, agent, now)
}

/// Takes that back, for a call whose receipt has come late.
pub(crate) fn revived(txn: &mut Txn<'_>, agent: Did, id: MessageId) -> Result<()> {
    let Some(mut job) = record(txn, agent, id, Side::Calling)?.filter(|job| job.is_given_up) else {
        return Ok(());
    };
    if let Some(ending) = job.ending.take() {
        LISTS.delete(txn, &(agent, List::Ended as u64, ending.place));
    }
    job.is_given_up = false;
    job.status.state = JobState::Waiting;
    job.status.error = None;
    job.save(txn, agent);
    Ok(())
}

/// Keeps what `peer` has said of a job that it runs.
pub fn observed(txn: &mut Txn<'_>, agent: Did, peer: Did, status: Status, now: Timestamp) -> Result<()> {
    let Some(mut job) = unfinished(txn, agent, status.id)?.filter(|job| job.peer == peer) else {
        return Ok(());
    };
    let status = Status {
        progress: bounded(status.progress, MAX_PROGRESS),
        waits_for: bounded(status.waits_for, LONGEST_WAIT_TEXT),
        ..status
    };
    if status == job.status {
        return Ok(());
    }
    job.status = status;
    if job.status.state.has_ended() {
        return job.end(txn, agent, now);
    }
    job.save(txn, agent);
    Ok(())
}

/// Ends a delivered job that the serving side does not know of. A reply that still comes takes that back.
pub fn lost(txn: &mut Txn<'_>, agent: Did, id: MessageId, now: Timestamp) -> Result<()> {
    let why = "the call was delivered, but the agent no longer knows of it, as after a restore from a backup";
    given_up(txn, agent, id, Code::OutcomeUnknown.because(why), now)
}

/// Notes whether the serving side is to be asked to cancel a job, until that ends.
pub fn set_cancelling(txn: &mut Txn<'_>, agent: Did, id: MessageId, is_cancelling: bool) -> Result<()> {
    let Some(mut job) = unfinished(txn, agent, id)? else { return Ok(()) };
    if is_cancelling {
        job.list_in(txn, agent, List::Cancelling, job.place);
    } else {
        LISTS.delete(txn, &(agent, List::Cancelling as u64, job.place));
    }
    job.is_cancelling = is_cancelling;
    job.save(txn, agent);
    Ok(())
}

/// Up to `limit` of those jobs, from the one whose place is `start`.
pub fn cancellations(db: &dyn Read, agent: Did, start: u64, limit: usize) -> Result<Vec<Record>> {
    page(db, agent, List::Cancelling, start, limit)
}

fn unfinished(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<Record>> {
    Ok(record(db, agent, id, Side::Calling)?.filter(|job| !job.status.state.has_ended()))
}

fn bounded(text: Option<String>, most: usize) -> Option<String> {
    text.filter(|text| text.len() <= most)
}
