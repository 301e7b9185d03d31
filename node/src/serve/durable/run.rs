//! Running a job that has its turn.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::join};
use keryx_identity::{Blob, Hash};
use keryx_messaging::{Callee, Code, Result, inbox, jobs};
use keryx_wire::{Call, unexpected};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    control::Ending,
    job::{Job, Turn},
    line,
};
use crate::{
    admission::{
        Permit, Stage, Tracker,
        run::{self, prepare},
    },
    call::Answer,
    limits::Limits,
    serve::call::Served,
    skill::{Chain, Context, ServedSkill},
};

/// How often a job's progress is synced at most. Whoever asks gets the latest from memory.
const SAVE_PROGRESS: Duration = Duration::from_secs(5);
/// Keeps a skill that says it is ready, and then is not, from being tried without pause.
const PAUSE: Duration = Duration::from_secs(1);

impl Job {
    /// Runs it once the job before it has begun, and queues its reply.
    pub(super) async fn run(
        self,
        permit: Permit,
        protocol: Option<Hash>,
        turn: Turn,
        previous: Option<CancellationToken>,
    ) {
        let agent = self.agent.clone();
        let working = agent.working.read().await;
        let outcome = tokio::select! {
            biased;
            () = self.claim.tracker.cancelled.cancelled() => return,
            outcome = Box::pin(self.answer(permit, protocol, previous)) => outcome,
            () = self.save_progress() => return,
        };
        let names_skill = matches!(self.call.mail.message.content.call, Some(Callee::Skill(_)));
        match outcome {
            Ok(body) => self.end(Ending::Done(body)).await,
            // Its program has gone since the job got its turn. Nothing ran, or the skill is idempotent.
            Err(error) if names_skill && error.code() == Code::Unreachable => {
                drop(working);
                self.wait_again(turn).await;
            }
            Err(error) => self.end(Ending::Failed(error)).await,
        }
    }

    async fn answer(
        &self,
        mut permit: Permit,
        protocol: Option<Hash>,
        previous: Option<CancellationToken>,
    ) -> Result<Blob> {
        let server = &self.server;
        let mail = &self.call.mail;
        let content = &mail.message.content;
        let tracker = &self.claim.tracker;
        permit.trace = content.trace;
        permit.job = Some(tracker.clone());
        let profile = permit.agent.profile();
        if let Some(Callee::Skill(name)) = &content.call
            && profile.skill(name).ok().map(|served| served.protocol.document.hash()) != protocol
        {
            return Err(Code::Unreachable.because("its skill has changed since it was admitted"));
        }
        let is_plain =
            matches!(content.call, Some(Callee::Skill(_))) && profile.skill_under(protocol).is_some();
        // A new program has changed the skill. Nothing ran, so the job is admitted anew.
        let postpone = |error: keryx_messaging::Error| match error.code() {
            Code::NotUnderstood if is_plain => Code::Unreachable.because(error.message()),
            _ => error,
        };
        let context = permit.into_context(self.left(), Chain::next(&server.config.limits, content.chain)?);
        // Before the wait for the previous job, so that the starts of many share one sync.
        let body = self.set_started(true).await?;
        if let Some(previous) = previous {
            previous.cancelled().await;
        }
        *tracker.stage.lock() = Stage::Running;
        if profile.skill_under(protocol).is_none() {
            // A model or a routine has no moment at which it is called.
            tracker.begun.cancel();
        }
        let mut asked = Call {
            protocol,
            body,
            offer: content.offer.clone(),
            repeat: self.call.started,
            ..Call::default()
        };
        let mut served = server.answer(&profile, &asked, &context, None).await.map_err(postpone)?;
        if let (Served::Unknown, Some(protocol)) = (&served, protocol) {
            asked.document =
                Some(server.documents.find(protocol, Some(mail.from)).await?.text().as_bytes().into());
            served = server.answer(&profile, &asked, &context, None).await?;
        }
        let Served::Reply(result, notes) = served else { return Err(unexpected()) };
        let answer = json!(Answer { protocol, ..Answer::new(result, notes, mail.path) });
        server.config.limits.write_json("the reply", &answer)
    }

    /// Returns the request, and fails if the job has ended.
    async fn set_started(&self, started: bool) -> Result<Blob> {
        let did = self.agent.did;
        let order = self.call.order;
        let written = self.server.store.write(move |txn| {
            let mut call =
                inbox::call(txn, did, order)?.ok_or_else(|| Code::Cancelled.because("it has ended"))?;
            call.started = started;
            inbox::save_call(txn, did, &call);
            Ok(call.mail.message.content.body)
        });
        written.await
    }

    /// Puts it back in its line.
    async fn wait_again(self, turn: Turn) {
        *self.claim.tracker.stage.lock() = Stage::Queued;
        self.claim.tracker.begun.cancel();
        // If this fails, the job still counts as started, which is safe.
        let _ = self.set_started(self.call.started).await;
        drop(turn);
        sleep(PAUSE).await;
        let Self { server, agent, line, claim, call, .. } = self;
        drop(claim);
        line::wake(&server, &agent, line.id, call.order, call.mail.message.sent_at);
    }

    async fn save_progress(&self) {
        let did = self.agent.did;
        let id = self.call.mail.id(did);
        let mut reports = self.claim.tracker.progress.subscribe();
        // The skill is polled first, and may have reported already.
        if reports.borrow().is_some() {
            reports.mark_changed();
        }
        while reports.changed().await.is_ok() {
            let progress = reports.borrow_and_update().clone();
            let _ = self.server.store.write(move |txn| jobs::progressed(txn, did, id, progress)).await;
            sleep(SAVE_PROGRESS).await;
        }
    }
}

/// Runs a job's skill. Each reply of a stream is the job's progress, and all of them are its result.
pub(in crate::serve) async fn run_tracked(
    served: &ServedSkill,
    request: Value,
    context: Context,
    limits: &Limits,
    tracker: Arc<Tracker>,
) -> Result<Value> {
    let _turn = prepare(served, &request, &context).await?;
    let mut replies = std::pin::pin!(run::replies(served, request, context));
    // The first poll calls the back end, so the next job cannot overtake this one.
    let (mut next, ()) = join(replies.next(), async { tracker.begun.cancel() }).await;
    if !served.skill.streams {
        let name = &served.skill.interface.name;
        return next.unwrap_or_else(|| {
            Err(Code::SkillFailed.because(format_args!("the skill {name} failed: it gave no reply")))
        });
    }
    let mut all = Vec::new();
    let mut bytes = 0;
    while let Some(reply) = next.transpose()? {
        tracker.report(&reply);
        bytes += reply.to_string().len();
        limits.check_body("the stream of replies", bytes)?;
        all.push(reply);
        next = replies.next().await;
    }
    Ok(Value::Array(all))
}
