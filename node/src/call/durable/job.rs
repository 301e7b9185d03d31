//! One durable call, from its admission to its reply.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use keryx_identity::{Hash, Timestamp};
use keryx_messaging::{
    Callee, Code, Content, Result,
    inbox::{self, Pending},
    outbox::{self, Draft},
    store::Txn,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{
    Context, Incoming,
    agent::{AgentState, DEFAULT_TTL, Profile},
    bridge::Storage,
    call::{
        Answer, Chain,
        serve::{self, Served, to_body},
    },
    core::Core,
    discovery::documents,
    link::wire::{Call, unexpected},
    mail,
    policy::{Act, Place, Visit},
    store::tables::PAPERS,
    tasks::Backoff,
};

/// Until when each call waits for a person, so that a restart does not begin that anew.
const APPROVALS: &str = "policy.approvals";
/// Later calls wait behind it.
const LONGEST_RUN: Duration = Duration::from_hours(1);

pub(super) struct Job {
    pub(super) core: Arc<Core>,
    /// Whose inbox has the call. After a change of key, its heir answers.
    pub(super) agent: Arc<AgentState>,
    pub(super) call: Arc<Pending>,
    /// A time that has passed, by the caller's word.
    pub(super) past: Timestamp,
}

/// Why a call must wait. It has until it expires.
pub(super) enum Obstacle {
    /// The skill's program or server is not there.
    SkillIsAway,
    /// The caller's standing, or the time, cannot be confirmed just now.
    Unconfirmed,
}

impl Job {
    /// Runs the call or answers why not, unless it must wait. With `is_away`, its skill is not asked again.
    pub(super) async fn start(self, skills_arrive: Instant, is_away: bool) -> Result<(), Obstacle> {
        let visit = self.open_visit(skills_arrive).await;
        if !self.left().is_zero() {
            self.ensure_can_run(&visit, is_away).await?;
        }
        let (visit, protocol) = match self.admit(visit).await {
            Ok(admitted) => admitted,
            Err(error) => {
                self.reply(Err(error)).await;
                return Ok(());
            }
        };
        // Later calls do not wait behind one that waits for a person.
        match self.join_approvals(&visit, protocol).await {
            Ok(None) => Box::pin(self.work(visit, protocol)).await,
            Ok(Some(place)) => self.agent.clone().tasks.spawn(async move {
                match visit.approved_first(place).await {
                    Ok(()) => self.work(visit, protocol).await,
                    Err(error) => self.reply(Err(error)).await,
                }
            }),
            Err(error) => self.reply(Err(error)).await,
        }
        Ok(())
    }

    async fn open_visit(&self, skills_arrive: Instant) -> Result<Visit> {
        let core = &self.core;
        let heir = core.agents.heir(&self.agent);
        let mail = &self.call.mail;
        let mut profiles = heir.profile.subscribe();
        let is_served = profiles.wait_for(|profile| callee(core, profile, &mail.message.content).is_ok());
        let _ = timeout_at(skills_arrive, is_served).await;
        let key = (self.agent.did, mail.from);
        let (_, papers) = core.store.read(move |db| PAPERS.get(db, &key)).await?.unwrap_or_default();
        Visit::open(core, &heir, core.seen.claims(mail.from, papers), mail.path).await
    }

    async fn ensure_can_run(&self, visit: &Result<Visit>, is_away: bool) -> Result<(), Obstacle> {
        let clock = &self.core.store.clock;
        let message = &self.call.mail.message;
        // It must neither run after its time nor fail before it.
        if clock.ensure_usable().is_err() || (clock.started_in_doubt() && message.expires <= clock.latest()) {
            return Err(Obstacle::Unconfirmed);
        }
        let may_enter = visit.as_ref().map_err(Clone::clone).and_then(|visit| visit.may(Act::Enter));
        if may_enter.is_err_and(|error| error.code() == Code::Unreachable) {
            return Err(Obstacle::Unconfirmed);
        }
        let (Ok(visit), Some(Callee::Skill(name))) = (visit, &message.content.call) else { return Ok(()) };
        let profile = visit.agent.profile();
        match visit.may(Act::Skill(name)).and(profile.skill(name)) {
            Ok(served) if is_away || served.skill.ready().await.is_err() => Err(Obstacle::SkillIsAway),
            Err(error) if error.code() == Code::Unreachable => Err(Obstacle::Unconfirmed),
            _ => Ok(()),
        }
    }

    /// Returns the protocol that the call is under too.
    async fn admit(&self, visit: Result<Visit>) -> Result<(Visit, Option<Hash>)> {
        let profile = self.core.agents.heir(&self.agent).profile();
        let target = callee(&self.core, &profile, &self.call.mail.message.content);
        if self.call.started
            && !target
                .as_ref()
                .is_ok_and(|protocol| protocol.is_some_and(|hash| profile.is_idempotent(&hash)))
        {
            return Err(Code::OutcomeUnknown.because(
                "the node stopped while the call ran, and its skill is not idempotent, so it was not run again",
            ));
        }
        let visit = visit?;
        visit.enter().await?;
        if let (Err(_), Some(Callee::Skill(name))) = (&target, &self.call.mail.message.content.call) {
            // A skill that is hidden must not be told from one that does not exist.
            visit.ask_for(name).await?;
        }
        if self.left().is_zero() && !self.call.started {
            return Err(too_late());
        }
        Ok((visit, target?))
    }

    async fn join_approvals(&self, visit: &Visit, protocol: Option<Hash>) -> Result<Option<Place>> {
        let profile = visit.agent.profile();
        let skill = profile
            .skill_under(protocol)
            .filter(|skill| profile.needs_approval(skill) && visit.may(Act::Skill(skill)).is_ok());
        let Some(skill) = skill else { return Ok(None) };
        let request =
            serve::parse_json(&self.core.config.limits, "the request", &self.call.mail.message.content.body)?;
        profile.skill(skill)?.protocol.check_request(&request)?;
        visit.has_quota(skill).await?;
        let (id, latest) = (self.call.mail.id(self.agent.did).to_string(), visit.patience(self.left()));
        let storage = Storage::new(&self.core, visit.agent.did);
        let until =
            storage.update(APPROVALS, &id, Some(self.left()), move |first| first.or(Some(latest))).await?;
        visit.join_approvals(id, skill, &request, until.unwrap_or(latest)).map(Some)
    }

    async fn work(&self, visit: Visit, protocol: Option<Hash>) {
        // Before it counts as started, so that a crash meanwhile leaves nothing unknown.
        let profile = visit.agent.profile();
        let skill = profile.skill_under(protocol).filter(|skill| visit.may(Act::Skill(skill)).is_ok());
        if let Some(served) = skill.and_then(|skill| profile.skill(skill).ok()) {
            match served.skill.turn((None, visit.caller.did), self.left()).await {
                Ok(turn) => *visit.turn.lock() = Some(turn),
                Err(_) => return self.reply(Err(too_late())).await,
            }
        }
        let _working = self.agent.working.read().await;
        let _busy = self.core.drain.hold_or_wait().await;
        self.reply(self.answer(visit, protocol).await).await;
    }

    async fn answer(&self, mut visit: Visit, protocol: Option<Hash>) -> Result<Value> {
        let (core, mail, did, started) = (&self.core, &self.call.mail, self.agent.did, self.call.clone());
        let (profile, content) = (visit.agent.profile(), &mail.message.content);
        visit.trace = content.trace;
        let context = Context::serving(
            visit,
            self.left().min(LONGEST_RUN),
            Chain::next(&core.config.limits, content.chain)?,
        );
        let start = core.store.write(move |txn| {
            inbox::start_call(txn, did, &started);
            Ok(())
        });
        start.await?;
        let mut asked = Call { protocol, body: content.body.clone(), ..Call::default() };
        let mut served = serve::answer(&profile, &asked, &context, None).await?;
        if let (Served::Unknown, Some(protocol)) = (&served, protocol) {
            asked.document =
                Some(documents::find(core, protocol, Some(mail.from)).await?.text().as_bytes().into());
            served = serve::answer(&profile, &asked, &context, None).await?;
        }
        let Served::Reply(result, notes) = served else { return Err(unexpected()) };
        Ok(json!(Answer { protocol, ..Answer::new(result, notes, mail.path) }))
    }

    async fn reply(&self, outcome: Result<Value>) {
        let body = outcome.and_then(|reply| to_body(&self.core.config.limits, "the reply", &reply));
        let body = body.unwrap_or_else(|error| json!({"error": error}).to_string().into_bytes().into());
        let mut backoff = Backoff::new(Duration::from_mins(1));
        // The reply exists only here until there is room for it.
        while let Err(error) = finish(&self.core, &self.agent, &self.call, body.clone()).await {
            tracing::warn!(agent = self.agent.name, %error, "the reply to a durable call cannot be queued yet");
            tokio::time::sleep(backoff.next()).await;
        }
    }

    pub(super) fn left(&self) -> Duration {
        self.call.mail.message.expires.since(self.core.store.clock.earliest_after(self.past))
    }
}

fn too_late() -> keryx_messaging::Error {
    Code::Expired.because("the call's time ran out before its turn came; nothing ran")
}

/// The protocol that a call is under, unless it is in natural language.
fn callee(core: &Core, profile: &Profile, content: &Content) -> Result<Option<Hash>> {
    match &content.call {
        Some(Callee::Skill(name)) => profile.skill(name).map(|served| Some(served.protocol.document.hash())),
        Some(Callee::Protocol(hash)) if core.config.model.is_some() || profile.interpreter().is_some() => {
            Ok(Some(*hash))
        }
        Some(Callee::Protocol(hash)) => profile.routine(hash).map(|_| Some(*hash)),
        Some(Callee::Words) => Ok(None),
        Some(Callee::Unknown) => {
            Err(Code::NotUnderstood.because("this node does not know that kind of call"))
        }
        None => Err(Code::InvalidInput.because("the message is not a call")),
    }
}

async fn finish(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    call: &Arc<Pending>,
    body: keryx_identity::Blob,
) -> Result<()> {
    let (did, caller, run, quota) = (agent.did, call.mail.from, core.run, core.config.limits.outbox_bytes);
    let content = Content {
        content_type: Incoming::REPLY.into(),
        body,
        reply_to: Some(call.mail.id(did)),
        ..Content::default()
    };
    let (call, shared, owner, now) = (call.clone(), core.clone(), agent.clone(), core.store.clock.latest());
    let rule = move |txn: &mut Txn<'_>| {
        inbox::finish_call(txn, did, &call, now)?;
        let draft = Draft { to: caller, content, ttl: DEFAULT_TTL, key: None, spool: None };
        outbox::enqueue(txn, did, draft, &run, quota, now).map(drop)
    };
    let announce = move |(): &()| {
        owner.acknowledged.fetch_add(1, Ordering::Relaxed);
        mail::wake(&shared, &owner, caller);
    };
    core.store.write_then(rule, announce).await
}
