//! Ending a job, cancelling one, and telling how jobs stand.

use std::sync::{Arc, atomic::Ordering};

use keryx_identity::{Blob, Did};
use keryx_messaging::{
    Code, Content, Error, MessageId, Result, inbox,
    jobs::{self, JobState, Outcome, Record, Side, Status},
    outbox::{self, Draft},
    store::{Read, Txn},
};
use keryx_wire::{Ask, MOST_JOBS, Reply, unexpected};
use serde_json::json;

use super::board::{Board, Obstacle};
use crate::{
    admission::{Caller, Request, Source, Stage},
    agents::AgentState,
    mail::DEFAULT_TTL,
    serve::{Server, receipts::invoice_of_job},
};

/// Why a job ends.
#[derive(Clone)]
pub(super) enum Ending {
    /// With the body of its reply.
    Done(Blob),
    Failed(Error),
    /// Its time ran out while it waited.
    Expired,
    CancelledBy(Side),
}

impl Ending {
    fn reply(self, has_started: bool) -> Result<Blob> {
        let effect = if has_started { "it had started, and may have had its effect" } else { "nothing ran" };
        Err(match self {
            Self::Done(body) => return Ok(body),
            Self::Failed(error) => error,
            Self::Expired if has_started => Code::OutcomeUnknown
                .because("the call may have run before the node stopped or was restored, and its time has run out since"),
            Self::Expired => {
                Code::Expired.because("the call's time ran out before its turn came; nothing ran")
            }
            Self::CancelledBy(Side::Calling) => {
                Code::Cancelled.because(format_args!("its caller cancelled the job; {effect}"))
            }
            Self::CancelledBy(Side::Serving) => {
                Code::Cancelled.because(format_args!("the serving agent cancelled the job; {effect}"))
            }
        })
    }
}

impl Server {
    /// Answers a caller about its own jobs. Of any other id it learns nothing.
    pub(crate) async fn answer_about_jobs(self: &Arc<Self>, caller: Caller, ask: Ask) -> Result<Reply> {
        // As for the jobs themselves, which a key that has been replaced still has.
        let request = Request { source: Source::Durable, ..caller.request() };
        self.admission.admit(request).await?;
        let agent = &caller.agent;
        let ids = match ask {
            Ask::Jobs(ids) if ids.len() <= MOST_JOBS => ids,
            Ask::Jobs(_) => return Err(Code::TooLarge.because("a request asks about at most 128 jobs")),
            Ask::CancelJob(id) => {
                if !self.jobs_of(agent, caller.did, vec![id]).await?.is_empty() {
                    self.cancel_job(agent, id, Side::Calling).await?;
                }
                vec![id]
            }
            _ => return Err(unexpected()),
        };
        let mut records = self.jobs_of(agent, caller.did, ids).await?;
        self.add_present_state(agent, &mut records).await?;
        Ok(Reply::Jobs(records.into_iter().map(|record| record.status).collect()))
    }

    /// Ends a job that the agent serves, and stops its skill. One that has ended stays as it is.
    pub(crate) async fn cancel_job(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        id: MessageId,
        by: Side,
    ) -> Result<()> {
        let did = agent.did;
        let Some(order) = self.store.read(move |db| inbox::order_of(db, did, id)).await? else {
            return Ok(());
        };
        self.end_job(agent, order, Ending::CancelledBy(by)).await
    }

    /// Completes the records of the jobs that the agent serves with what only memory knows.
    pub(crate) async fn add_present_state(
        &self,
        agent: &Arc<AgentState>,
        records: &mut [Record],
    ) -> Result<()> {
        let did = agent.did;
        let owner = agent.clone();
        let is_open = |record: &Record| record.side == Side::Serving && !record.status.state.has_ended();
        let open: Vec<Record> = records.iter().filter(|record| is_open(record)).cloned().collect();
        if open.is_empty() {
            return Ok(());
        }
        let read = move |db: &dyn Read| -> Result<Vec<Status>> {
            open.into_iter().map(|record| present_state(db, did, owner.extension(), record)).collect()
        };
        let statuses = self.store.read(read).await?;
        for (record, status) in records.iter_mut().filter(|record| is_open(record)).zip(statuses) {
            record.status = status;
        }
        Ok(())
    }

    /// Takes the call out of the inbox, queues its reply and stops whatever still works on it.
    /// Of several endings, the first counts.
    pub(super) async fn end_job(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        order: u64,
        ending: Ending,
    ) -> Result<()> {
        let did = agent.did;
        let run = self.mail.run;
        let seller = self.agents.heir(agent);
        let quota = self.config.limits.outbox_bytes;
        let now = self.store.clock.latest();
        let progress = agent.extension::<Board>().tracker(order).and_then(|tracker| tracker.latest());
        let rule = move |txn: &mut Txn<'_>| -> Result<Option<Did>> {
            let Some(call) = inbox::call(txn, did, order)? else { return Ok(None) };
            let caller = call.mail.from;
            let reply = ending.reply(call.started);
            let outcome = Outcome { error: reply.as_ref().err().cloned(), progress };
            inbox::finish_call(txn, did, &call, now)?;
            let content = Content {
                content_type: Content::REPLY.into(),
                invoice: if reply.is_ok() { invoice_of_job(txn, &seller, &call)? } else { None },
                body: reply.unwrap_or_else(|error| json!({"error": error}).to_string().into_bytes().into()),
                reply_to: Some(call.mail.id(did)),
                progress: jobs::served(txn, did, caller, order, &call.mail.message, outcome, now)?,
                ..Content::default()
            };
            let draft =
                Draft { to: caller, to_name: None, content, ttl: DEFAULT_TTL, key: None, spool: None };
            outbox::enqueue(txn, did, draft, &run, quota, now).map(|_| Some(caller))
        };
        let server = self.clone();
        let owner = agent.clone();
        let announce = move |caller: &Option<Did>| {
            let Some(caller) = caller else { return };
            if let Some(tracker) = owner.extension::<Board>().tracker(order) {
                tracker.cancelled.cancel();
            }
            owner.acknowledged.fetch_add(1, Ordering::Relaxed);
            server.mail.wake(&owner, *caller);
        };
        self.store.write_then(rule, announce).await.map(drop)
    }

    async fn jobs_of(&self, agent: &AgentState, caller: Did, ids: Vec<MessageId>) -> Result<Vec<Record>> {
        let did = agent.did;
        let read = move |db: &dyn Read| {
            let mut records = Vec::new();
            for id in ids {
                records.extend(jobs::record(db, did, id, Side::Serving)?.filter(|job| job.peer == caller));
            }
            Ok(records)
        };
        self.store.read(read).await
    }
}

fn present_state(db: &dyn Read, agent: Did, board: &Board, record: Record) -> Result<Status> {
    let id = record.status.id;
    let tracker = inbox::order_of(db, agent, id)?.and_then(|order| board.tracker(order));
    let stage = tracker.as_ref().map(|tracker| *tracker.stage.lock()).unwrap_or_default();
    if stage == Stage::Running {
        let progress = tracker.and_then(|tracker| tracker.latest());
        return Ok(Status { state: JobState::Running, progress, ..record.status });
    }
    let line = jobs::line(record.peer, record.skill.as_deref());
    let obstacle = board.lines.lock().get(&line).and_then(|line| *line.obstacle.lock());
    let waits_for = match (stage, obstacle) {
        (Stage::NeedsApproval, _) => "a person's approval",
        (_, Some(Obstacle::SkillIsAway)) => "its skill's program or server",
        (_, Some(Obstacle::Unconfirmed)) => "a check of its caller, or of the clock",
        (_, Some(Obstacle::Unsigned)) => "its caller's signature on earlier receipts",
        (_, None) => "its turn",
    };
    Ok(Status { waits_for: Some(waits_for.into()), ..record.status })
}
