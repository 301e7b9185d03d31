//! What an agent remembers of its jobs: the durable calls that it has made, and those made to it.
//!
//! Each rule runs in the transaction that moves the call or its reply, so a record never disagrees with the mail.

mod calling;
mod invoices;
mod restoring;
mod serving;

use std::time::Duration;

pub(crate) use calling::{answered, given_up, revived, sent};
pub use calling::{cancellations, lost, observed, set_cancelling};
pub use invoices::{INVOICES, Invoiced};
use keryx_identity::{Blob, Did, Timestamp};
use minicbor::{Decode, Encode};
pub use restoring::{may_have_run, merge, note_restore, was_restored};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use serving::{Outcome, arrived, expired, leave_line, line, line_of, next_in_line, progressed, served};

use crate::{
    Callee, Error, Message, MessageId, Result,
    store::{Read, Table, Txn},
};

/// The most bytes of a job's progress, as JSON text: enough for a count and a sentence.
pub const MAX_PROGRESS: usize = 1024;
/// An ended job is remembered as long as its reply can be on its way.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
/// The most ended jobs of one agent that are remembered. They take a few megabytes.
const MOST_ENDED: u64 = 10_000;
/// As for any name. A peer may send a longer one, which names no skill.
const LONGEST_SKILL: usize = 128;

/// By agent, id and [`Side`]. An agent that calls itself has both sides.
const RECORDS: Table<(Did, MessageId, u64), Record> = Table::of_agent(0x64);
/// By agent, [`List`] and place in that.
const LISTS: Table<(Did, u64, u64), (MessageId, Side)> = Table::of_agent(0x65);
const TOTALS: Table<Did, Totals> = Table::of_agent(0x66);

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// It is on its way, or waits for its turn, its program or a person.
    #[n(0)]
    Waiting,
    /// Its skill runs.
    #[n(1)]
    Running,
    /// It has a result.
    #[n(2)]
    Done,
    /// It has ended with an error.
    #[n(3)]
    Failed,
    /// One of the two sides has cancelled it.
    #[n(4)]
    Cancelled,
}

impl JobState {
    /// Whether the job is over.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Which end of a job an agent is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Side {
    /// It made the call.
    #[n(0)]
    Calling,
    /// It runs the call.
    #[n(1)]
    Serving,
}

/// How a job stands. The serving side tells the caller this when it asks.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Status {
    /// The id of the durable call.
    #[n(0)]
    pub id: MessageId,
    /// How far it has come.
    #[n(1)]
    pub state: JobState,
    /// The skill's latest report, as JSON text.
    #[n(2)]
    pub progress: Option<String>,
    /// Why it failed or was cancelled.
    #[n(3)]
    pub error: Option<Error>,
    /// What it waits for.
    #[n(4)]
    pub waits_for: Option<String>,
}

/// One side's memory of a job.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Record {
    /// How it last stood. The serving side stores only that it waits or has ended.
    #[n(0)]
    pub status: Status,
    /// Whose record this is.
    #[n(1)]
    pub side: Side,
    /// The agent on the other side.
    #[n(2)]
    pub peer: Did,
    /// The skill, if the call names one.
    #[n(3)]
    pub skill: Option<String>,
    /// When the call was queued.
    #[n(4)]
    pub sent_at: Timestamp,
    /// When its time runs out.
    #[n(5)]
    pub expires: Timestamp,
    /// The body of a reply that holds an error. Only that says whether the job failed or was cancelled.
    #[n(6)]
    pub error_reply: Option<Blob>,
    /// Whether the caller has asked to cancel it.
    #[n(7)]
    pub is_cancelling: bool,
    /// Its place among the agent's jobs.
    #[n(8)]
    pub place: u64,
    #[n(9)]
    ending: Option<Ending>,
    /// Whether it has ended only in that the caller stopped waiting.
    #[n(10)]
    is_given_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
struct Ending {
    /// Its place among the jobs that have ended.
    #[n(0)]
    place: u64,
    #[n(1)]
    at: Timestamp,
}

#[derive(Clone, Copy)]
enum List {
    All = 0,
    Ended = 1,
    Cancelling = 2,
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
struct Totals {
    #[n(0)]
    next: u64,
    /// The places in [`List::Ended`] that are still remembered start here.
    #[n(1)]
    first_ended: u64,
    #[n(2)]
    next_ended: u64,
    /// When a restore last made the agent forget calls that it may have run.
    #[n(3)]
    restored: Option<Timestamp>,
}

/// One record.
pub fn record(db: &dyn Read, agent: Did, id: MessageId, side: Side) -> Result<Option<Record>> {
    RECORDS.get(db, &(agent, id, side as u64))
}

/// Up to `limit` records, oldest first, from the one whose place is `start`.
pub fn records(db: &dyn Read, agent: Did, start: u64, limit: usize) -> Result<Vec<Record>> {
    page(db, agent, List::All, start, limit)
}

/// Whether [`forget_old`] has anything to do.
pub fn has_old(db: &dyn Read, agent: Did, now: Timestamp) -> Result<bool> {
    let first = TOTALS.get(db, &agent)?.unwrap_or_default().first_ended;
    Ok(page(db, agent, List::Ended, first, 1)?.first().is_some_and(|record| record.is_old(now)))
}

/// Forgets the jobs that ended long ago, and the earliest of too many.
pub fn forget_old(txn: &mut Txn<'_>, agent: Did, now: Timestamp) -> Result<()> {
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    while totals.first_ended < totals.next_ended {
        let key = (agent, List::Ended as u64, totals.first_ended);
        if let Some((id, side)) = LISTS.get(txn, &key)?
            && let Some(oldest) = record(txn, agent, id, side)?
        {
            if totals.next_ended - totals.first_ended <= MOST_ENDED && !oldest.is_old(now) {
                break;
            }
            RECORDS.delete(txn, &(agent, id, side as u64));
            LISTS.delete(txn, &(agent, List::All as u64, oldest.place));
        }
        LISTS.delete(txn, &key);
        totals.first_ended += 1;
    }
    TOTALS.put(txn, &agent, &totals);
    Ok(())
}

impl Record {
    fn is_old(&self, now: Timestamp) -> bool {
        self.ending.is_some_and(|ending| ending.at + KEPT_FOR <= now)
    }

    fn save(&self, txn: &mut Txn<'_>, agent: Did) {
        RECORDS.put(txn, &(agent, self.status.id, self.side as u64), self);
    }

    fn list_in(&self, txn: &mut Txn<'_>, agent: Did, list: List, place: u64) {
        LISTS.put(txn, &(agent, list as u64, place), &(self.status.id, self.side));
    }

    fn next_place(txn: &mut Txn<'_>, agent: Did) -> Result<u64> {
        let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
        totals.next += 1;
        TOTALS.put(txn, &agent, &totals);
        Ok(totals.next - 1)
    }

    /// Takes it off the lists of those that have ended or are being cancelled.
    fn unlist(&self, txn: &mut Txn<'_>, agent: Did) {
        LISTS.delete(txn, &(agent, List::Cancelling as u64, self.place));
        if let Some(ending) = self.ending {
            LISTS.delete(txn, &(agent, List::Ended as u64, ending.place));
        }
    }

    /// Saves a record whose status says how it has ended.
    fn end(mut self, txn: &mut Txn<'_>, agent: Did, now: Timestamp) -> Result<()> {
        if self.is_cancelling {
            self.is_cancelling = false;
            LISTS.delete(txn, &(agent, List::Cancelling as u64, self.place));
        }
        if self.ending.is_none() {
            let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
            self.ending = Some(Ending { place: totals.next_ended, at: now });
            self.list_in(txn, agent, List::Ended, totals.next_ended);
            totals.next_ended += 1;
            TOTALS.put(txn, &agent, &totals);
        }
        self.status.waits_for = None;
        self.save(txn, agent);
        // By number alone, as `now` may be ahead of the true time.
        forget_old(txn, agent, Timestamp::default())
    }
}

fn begin(txn: &mut Txn<'_>, agent: Did, peer: Did, side: Side, id: MessageId, call: &Message) -> Result<()> {
    if RECORDS.contains(txn, &(agent, id, side as u64))? {
        return Ok(());
    }
    let record = Record {
        status: Status { id, state: JobState::Waiting, progress: None, error: None, waits_for: None },
        side,
        peer,
        skill: skill_of(call).map(Into::into),
        sent_at: call.sent_at,
        expires: call.expires,
        error_reply: None,
        is_cancelling: false,
        place: Record::next_place(txn, agent)?,
        ending: None,
        is_given_up: false,
    };
    record.list_in(txn, agent, List::All, record.place);
    record.save(txn, agent);
    Ok(())
}

fn skill_of(call: &Message) -> Option<&str> {
    let Some(Callee::Skill(name)) = &call.content.call else { return None };
    Some(&name[..name.floor_char_boundary(LONGEST_SKILL)])
}

fn page(db: &dyn Read, agent: Did, list: List, start: u64, limit: usize) -> Result<Vec<Record>> {
    let rows = LISTS.list(db, &(agent, list as u64), &start, limit)?;
    rows.into_iter().filter_map(|(_, (id, side))| record(db, agent, id, side).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{Content, Position, StreamId};

    #[test]
    fn ended_jobs_are_forgotten_by_number_and_by_age_and_a_waiting_one_never() {
        let now = Timestamp::from_millis(1_800_000_000_000);
        let agent = Did::from_bytes([1; 32]);
        let caller = Did::from_bytes([2; 32]);
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        for order in 0..MOST_ENDED + 3 {
            let call = Message {
                position: Position { stream: StreamId::from_bytes([3; 16]), sequence: order },
                after: None,
                sent_at: now,
                expires: now + KEPT_FOR,
                content: Content { call: Some(Callee::Words), ..Content::default() },
                cancelled: None,
            };
            arrived(&mut txn, agent, caller, order, &call).unwrap();
            if order > 0 {
                served(&mut txn, agent, caller, order, &call, Outcome::default(), now).unwrap();
            }
        }
        let places = |txn: &Txn<'_>| -> Vec<u64> {
            records(txn, agent, 0, 2).unwrap().iter().map(|record| record.place).collect()
        };
        assert_eq!(places(&txn), [0, 3]);
        assert!(!has_old(&txn, agent, now).unwrap());
        assert!(has_old(&txn, agent, now + KEPT_FOR).unwrap());
        forget_old(&mut txn, agent, now + KEPT_FOR).unwrap();
        assert_eq!(places(&txn), [0]);
    }
}
