//! An agent's jobs: the durable calls that it has made, and those made to it.

use std::collections::HashMap;

use futures::{
    StreamExt, TryStreamExt,
    future::{BoxFuture, join_all},
    stream::{self, BoxStream},
};
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Code, Error, MessageId, Result,
    jobs::{self, JobState, Record, Side},
    outbox::{self, State},
    store::Read,
};
use keryx_wire::MOST_JOBS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{agent::Agent, history::Direction};
use crate::{call::Cancellations, limits::Limits, mail::Couriers};

/// A durable call, as one of its two sides sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Job {
    /// The id of the durable call, which is the same on both sides.
    pub id: MessageId,
    /// `out` if this agent made the call, and `in` if it serves it.
    pub direction: Direction,
    /// The agent on the other side.
    pub peer: Did,
    /// The skill, if the call names one.
    pub skill: Option<String>,
    /// How far it has come.
    pub state: JobState,
    /// The skill's latest report, or the latest reply of its stream. Null if there is none.
    pub progress: Value,
    /// Why it failed or was cancelled, what it waits for, or why this may be out of date.
    pub reason: Option<String>,
    /// The code of its error, if it failed or was cancelled.
    pub code: Option<Code>,
    /// When the call was queued.
    pub sent_at: Timestamp,
    /// When its time runs out.
    pub expires_at: Timestamp,
}

/// Why each agent that could not be asked about its jobs could not.
type Problems = HashMap<Did, Error>;

impl Agent {
    /// Its jobs in both directions, oldest first. Those that have ended are remembered for 7 days, and at most
    /// 10,000 of them. The agents that run the others are asked how they stand.
    pub fn jobs(&self) -> BoxStream<'static, Result<Job>> {
        let pages = |agent| {
            let first = (agent, 0, Problems::new());
            stream::try_unfold(first, async |(agent, start, mut problems): (Self, u64, Problems)| {
                let did = agent.did();
                let records =
                    agent.core().store.read(move |db| jobs::records(db, did, start, MOST_JOBS)).await?;
                let Some(next) = records.last().map(|last| last.place + 1) else { return Ok(None) };
                let page = agent.look_at(records, &mut problems).await?;
                Ok::<_, Error>(Some((stream::iter(page).map(Ok), (agent, next, problems))))
            })
        };
        stream::iter(self.selves()).flat_map(pages).try_flatten().boxed()
    }

    /// One job, by the id of its durable call. If another agent runs it, that agent is asked how it stands.
    pub async fn job(&self, id: MessageId) -> Result<Job> {
        let (agent, record) = self.find_job(id).await?;
        agent.look_at(vec![record], &mut Problems::new()).await?.pop().ok_or_else(|| missing(id))
    }

    /// Cancels a job from either side, and succeeds once it will not run, or has been stopped.
    ///
    /// If the agent that runs it is out of reach, it fails with [`Code::OutcomeUnknown`], and the node goes on asking.
    pub async fn cancel_job(&self, id: MessageId) -> Result<Job> {
        let (agent, record) = self.find_job(id).await?;
        let mut asked = Ok(());
        if !record.status.state.has_ended() {
            asked = match record.side {
                Side::Serving => agent.core().server.cancel_job(agent.serving()?, id, Side::Serving).await,
                Side::Calling => agent.recall(id, record.peer).await,
            };
        }
        let job = Job::new(self.find_job(id).await?.1, &self.core().config.limits);
        match (job.state, asked) {
            (JobState::Cancelled, _) => Ok(job),
            (state, _) if state.has_ended() => {
                Err(Code::InvalidInput.because(format_args!("job {id} has already ended, as {state}")))
            }
            (_, Err(error)) if record.side == Side::Serving || error.code() == Code::NotUnderstood => {
                Err(error.about(format_args!("job {id} goes on")))
            }
            (_, asked) => {
                let cause = asked.as_ref().err().map_or("the call is still on its way", Error::message);
                Err(Code::OutcomeUnknown.because(format_args!(
                    "job {id} is not cancelled yet: {cause}. The node goes on asking, and \
                     `keryx job show {id}` will show how it ends"
                )))
            }
        }
    }

    /// Takes the call back if it has not arrived, and otherwise asks `peer` to cancel it.
    fn recall(&self, id: MessageId, peer: Did) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let state = self.serving()?;
            let did = state.did;
            let owner = state.clone();
            let noted = self.core().store.write_then(
                move |txn| jobs::set_cancelling(txn, did, id, true),
                move |()| owner.extension::<Cancellations>().0.notify_one(),
            );
            noted.await?;
            if self.cancel(id).await.is_ok() {
                return Ok(());
            }
            self.core().calls.cancel_job(state, peer, id).await
        })
    }

    /// With the former self that has the job, or else this one. Of a call to itself, it finds the serving side.
    async fn find_job(&self, id: MessageId) -> Result<(Self, Record)> {
        for agent in self.selves() {
            let did = agent.did();
            let read = move |db: &dyn Read| {
                Ok(jobs::record(db, did, id, Side::Serving)?.or(jobs::record(db, did, id, Side::Calling)?))
            };
            if let Some(record) = self.core().store.read(read).await? {
                return Ok((agent, record));
            }
        }
        Err(missing(id))
    }

    /// Brings records up to date. An agent among the `problems` is not asked again.
    fn look_at<'a>(
        &'a self,
        records: Vec<Record>,
        problems: &'a mut Problems,
    ) -> BoxFuture<'a, Result<Vec<Job>>> {
        Box::pin(async move {
            let core = self.core();
            let did = self.did();
            let mut questions: HashMap<Did, Vec<MessageId>> = HashMap::new();
            let mut undelivered = HashMap::new();
            for record in records.iter().filter(|record| is_elsewhere(record)) {
                let id = record.status.id;
                let entry = core.store.peek(move |db| outbox::entry(db, did, id)).await;
                if let Ok(entry) = &entry
                    && entry.state.is_unsettled()
                {
                    undelivered.insert(id, entry.state);
                }
                // A stored call may be running, as its receipt can be slow.
                let is_queued = entry.is_ok_and(|entry| entry.state == State::Queued);
                if !is_queued && !problems.contains_key(&record.peer) {
                    questions.entry(record.peer).or_default().push(id);
                }
            }
            let mut answers = Vec::new();
            for (peer, ids) in questions {
                answers.push(async move { (peer, core.calls.refresh_jobs(&self.state, peer, ids).await) });
            }
            for (peer, answer) in join_all(answers).await {
                problems.extend(answer.err().map(|error| (peer, error)));
            }
            let reread = move |db: &dyn Read| -> Result<Vec<Record>> {
                let latest = |old: Record| Ok(jobs::record(db, did, old.status.id, old.side)?.unwrap_or(old));
                records.into_iter().map(latest).collect()
            };
            let mut records = core.store.read(reread).await?;
            core.server.add_present_state(&self.state, &mut records).await?;
            let view = |record: Record| {
                let note = self.note_on(&record, undelivered.get(&record.status.id), problems);
                let job = Job::new(record, &core.config.limits);
                Job { reason: note.or(job.reason), ..job }
            };
            Ok(records.into_iter().map(view).collect())
        })
    }

    /// What the caller knows of a job besides the serving side's word.
    fn note_on(&self, record: &Record, delivery: Option<&State>, problems: &Problems) -> Option<String> {
        if !is_elsewhere(record) {
            return None;
        }
        let is_unheard_of = record.status.state == JobState::Waiting && record.status.waits_for.is_none();
        let note = match delivery {
            Some(state) if is_unheard_of => {
                Some(match self.state.extension::<Couriers>().problem(&record.peer) {
                    Some(problem) => format!("the call is {state}, and not yet delivered: {problem}"),
                    None => format!("the call is {state}, and not yet delivered"),
                })
            }
            _ => problems
                .get(&record.peer)
                .map(|error| format!("this may be out of date: {}", error.message())),
        };
        if !record.is_cancelling {
            return note;
        }
        Some(format!("it is being cancelled{}", note.map(|note| format!("; {note}")).unwrap_or_default()))
    }
}

impl Job {
    fn new(record: Record, limits: &Limits) -> Self {
        let Record { status, side, peer, skill, sent_at, expires, error_reply, .. } = record;
        let replied = error_reply.and_then(|body| {
            Error::deserialize(limits.parse_json("the reply", &body).ok()?.get("error")?).ok()
        });
        let error = status.error.or(replied);
        let code = error.as_ref().map(Error::code);
        let reason = match (error, status.state) {
            (Some(error), _) => Some(error.message().to_owned()),
            (None, JobState::Failed) => Some("its reply has the error".into()),
            (None, _) => status.waits_for.map(|what| format!("it waits for {what}")),
        };
        let progress =
            status.progress.and_then(|text| limits.parse_json("the progress", text.as_bytes()).ok());
        Self {
            id: status.id,
            direction: if side == Side::Calling { Direction::Out } else { Direction::In },
            peer,
            skill,
            state: if code == Some(Code::Cancelled) { JobState::Cancelled } else { status.state },
            progress: progress.unwrap_or_default(),
            reason,
            code,
            sent_at,
            expires_at: expires,
        }
    }
}

/// Whether the serving side may know more of it than this record does.
fn is_elsewhere(record: &Record) -> bool {
    record.side == Side::Calling && !record.status.state.has_ended()
}

fn missing(id: MessageId) -> Error {
    Code::NotFound
        .because(format_args!("the agent has no job {id}; `keryx job list` shows those that it has"))
}
