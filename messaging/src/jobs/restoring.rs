//! Jobs after a restore. A backup knows neither of later jobs, nor of what has become of its own.

use keryx_identity::{Did, Timestamp};

use super::{List, Record, Side, TOTALS, record, records};
use crate::{
    Message, Result,
    store::{Read, Txn},
};

/// Records that are read at once.
const PAGE: usize = 256;

/// Notes that the agent no longer knows which of the calls that were sent until `now` it has run.
pub fn note_restore(txn: &mut Txn<'_>, agent: Did, now: Timestamp) -> Result<()> {
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    totals.restored = Some(now);
    TOTALS.put(txn, &agent, &totals);
    Ok(())
}

/// Whether that has been noted.
pub fn was_restored(db: &dyn Read, agent: Did) -> Result<bool> {
    Ok(TOTALS.get(db, &agent)?.is_some_and(|totals| totals.restored.is_some()))
}

/// Whether a call that arrives may be one that ran before a restore, and whose receipt never reached its sender.
pub fn may_have_run(db: &dyn Read, agent: Did, call: &Message, now: Timestamp) -> Result<bool> {
    if !call.content.is_job() || call.content.is_fresh == Some(true) {
        return Ok(false);
    }
    let restored = TOTALS.get(db, &agent)?.and_then(|totals| totals.restored);
    // A restore that lies in the future was dated by a wrong clock, and would hold up every job until then.
    Ok(restored.is_some_and(|restored| call.sent_at < restored && restored <= now))
}

/// Takes over what the `other` copy knows of jobs, as when a backup is restored over the node that wrote it.
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<()> {
    let theirs = TOTALS.get(other, &agent)?.unwrap_or_default();
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    // Unless it is the older of the two, it knows every call that was taken.
    if theirs.next >= totals.next {
        totals.restored = theirs.restored;
        TOTALS.put(txn, &agent, &totals);
    }
    let mut start = 0;
    loop {
        let page = records(other, agent, start, PAGE)?;
        let Some(last) = page.last() else { return Ok(()) };
        start = last.place + 1;
        page.into_iter().try_for_each(|job| take_over(txn, agent, job))?;
    }
}

fn take_over(txn: &mut Txn<'_>, agent: Did, mut job: Record) -> Result<()> {
    let id = job.status.id;
    let own = record(txn, agent, id, job.side)?;
    if own.as_ref().is_some_and(|own| own.ending.is_some() && !own.is_given_up) {
        return Ok(());
    }
    // One that is still in the inbox gets its record when it is put in its line.
    if job.side == Side::Serving && job.ending.is_none() {
        return Ok(());
    }
    let ended_at = job.ending.take().map(|ending| ending.at);
    match own {
        Some(own) => {
            job.place = own.place;
            own.unlist(txn, agent);
        }
        None => job.place = Record::next_place(txn, agent)?,
    }
    job.list_in(txn, agent, List::All, job.place);
    if job.is_cancelling {
        job.list_in(txn, agent, List::Cancelling, job.place);
    }
    job.save(txn, agent);
    ended_at.map_or(Ok(()), |at| job.end(txn, agent, at))
}
