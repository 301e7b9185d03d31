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
use keryx_policy::Act;
use keryx_wire::{Call, unexpected};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{
    admission::{PRESENTATIONS, PendingApproval, Permit, Request, Source},
    agents::{AgentState, Profile},
    call::Answer,
    mail::{DEFAULT_TTL, REPLY_TYPE},
    serve::{Server, call::Served},
    skill::Chain,
    tasks::Backoff,
};

/// Until when each call waits for a person, so that a restart does not begin that anew.
const APPROVALS: &str = "policy.approvals";
/// Later calls wait behind it.
const LONGEST_RUN: Duration = Duration::from_hours(1);

pub(super) struct Job {
    pub(super) server: Arc<Server>,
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
    /// The caller's key or credential, or the time, cannot be confirmed just now.
    Unconfirmed,
}

impl Job {
    /// Runs the call or answers why not, unless it must wait. With `is_away`, its skill is not asked again.
    pub(super) async fn start(self, skills_arrive: Instant, is_away: bool) -> Result<(), Obstacle> {
        let permit = self.admit(skills_arrive).await;
        if !self.left().is_zero() {
            self.ensure_can_run(&permit, is_away).await?;
        }
        let (permit, protocol) = match self.check(permit).await {
            Ok(admitted) => admitted,
            Err(error) => {
                self.reply(Err(error)).await;
                return Ok(());
            }
        };
        // Later calls do not wait behind one that waits for a person.
        match self.join_approvals(&permit, protocol).await {
            Ok(None) => Box::pin(self.work(permit, protocol)).await,
            Ok(Some(place)) => self.agent.clone().tasks.spawn(async move {
                match permit.approved_first(place).await {
                    Ok(()) => self.work(permit, protocol).await,
                    Err(error) => self.reply(Err(error)).await,
                }
            }),
            Err(error) => self.reply(Err(error)).await,
        }
        Ok(())
    }

    async fn admit(&self, skills_arrive: Instant) -> Result<Permit> {
        let server = &self.server;
        let heir = server.agents.heir(&self.agent);
        let mail = &self.call.mail;
        let mut profiles = heir.profile.subscribe();
        let is_served = profiles.wait_for(|profile| server.callee(profile, &mail.message.content).is_ok());
        let _ = timeout_at(skills_arrive, is_served).await;
        let key = (self.agent.did, mail.from);
        let (_, presentation) =
            server.store.read(move |db| PRESENTATIONS.get(db, &key)).await?.unwrap_or_default();
        let claims = server.trust.seen.claims(mail.from, presentation);
        server
            .admission
            .admit(Request { agent: self.agent.clone(), claims, path: mail.path, source: Source::Durable })
            .await
    }

    async fn ensure_can_run(&self, permit: &Result<Permit>, is_away: bool) -> Result<(), Obstacle> {
        let clock = &self.server.store.clock;
        let message = &self.call.mail.message;
        // It must neither run after its time nor fail before it.
        if clock.ensure_usable().is_err() || (clock.started_in_doubt() && message.expires <= clock.latest()) {
            return Err(Obstacle::Unconfirmed);
        }
        let may_enter = permit.as_ref().map_err(Clone::clone).and_then(|permit| permit.may(Act::Enter));
        if may_enter.is_err_and(|error| error.code() == Code::Unreachable) {
            return Err(Obstacle::Unconfirmed);
        }
        let (Ok(permit), Some(Callee::Skill(name))) = (permit, &message.content.call) else { return Ok(()) };
        let profile = permit.agent.profile();
        match permit.may(Act::Skill(name)).and(profile.skill(name)) {
            Ok(served) if is_away || served.skill.ready().await.is_err() => Err(Obstacle::SkillIsAway),
            Err(error) if error.code() == Code::Unreachable => Err(Obstacle::Unconfirmed),
            _ => Ok(()),
        }
    }

    /// Returns the protocol that the call is under too.
    async fn check(&self, permit: Result<Permit>) -> Result<(Permit, Option<Hash>)> {
        let profile = self.server.agents.heir(&self.agent).profile();
        let target = self.server.callee(&profile, &self.call.mail.message.content);
        if self.call.started
            && !target
                .as_ref()
                .is_ok_and(|protocol| protocol.is_some_and(|hash| profile.is_idempotent(&hash)))
        {
            return Err(Code::OutcomeUnknown.because(
                "the node stopped while the call ran, and its skill is not idempotent, so it was not run again",
            ));
        }
        let permit = permit?;
        permit.enter().await?;
        if let (Err(_), Some(Callee::Skill(name))) = (&target, &self.call.mail.message.content.call) {
            // A skill that is hidden must not be told from one that does not exist.
            permit.ask_for(name).await?;
        }
        if self.left().is_zero() && !self.call.started {
            return Err(too_late());
        }
        Ok((permit, target?))
    }

    async fn join_approvals(
        &self,
        permit: &Permit,
        protocol: Option<Hash>,
    ) -> Result<Option<PendingApproval>> {
        let profile = permit.agent.profile();
        let skill = profile
            .skill_under(protocol)
            .filter(|skill| profile.needs_approval(skill) && permit.may(Act::Skill(skill)).is_ok());
        let Some(skill) = skill else { return Ok(None) };
        let request =
            self.server.config.limits.parse_json("the request", &self.call.mail.message.content.body)?;
        profile.skill(skill)?.protocol.check_request(&request)?;
        permit.has_quota(skill).await?;
        let id = self.call.mail.id(self.agent.did).to_string();
        let latest = permit.patience(self.left());
        let storage = self.server.agents.storage(permit.agent.did);
        let until =
            storage.update(APPROVALS, &id, Some(self.left()), move |first| first.or(Some(latest))).await?;
        permit.join_approvals(id, skill, &request, until.unwrap_or(latest)).map(Some)
    }

    async fn work(&self, permit: Permit, protocol: Option<Hash>) {
        // Before it counts as started, so that a crash meanwhile leaves nothing unknown.
        let profile = permit.agent.profile();
        let skill = profile.skill_under(protocol).filter(|skill| permit.may(Act::Skill(skill)).is_ok());
        if let Some(served) = skill.and_then(|skill| profile.skill(skill).ok()) {
            match served.skill.turn((None, permit.caller.did), self.left()).await {
                Ok(turn) => *permit.turn.lock() = Some(turn),
                Err(_) => return self.reply(Err(too_late())).await,
            }
        }
        let _working = self.agent.working.read().await;
        let _busy = self.server.drain.hold_or_wait().await;
        self.reply(self.answer(permit, protocol).await).await;
    }

    async fn answer(&self, mut permit: Permit, protocol: Option<Hash>) -> Result<Value> {
        let server = &self.server;
        let mail = &self.call.mail;
        let did = self.agent.did;
        let started = self.call.clone();
        let profile = permit.agent.profile();
        let content = &mail.message.content;
        permit.trace = content.trace;
        let context = permit
            .into_context(self.left().min(LONGEST_RUN), Chain::next(&server.config.limits, content.chain)?);
        let start = server.store.write(move |txn| {
            inbox::start_call(txn, did, &started);
            Ok(())
        });
        start.await?;
        let mut asked = Call { protocol, body: content.body.clone(), ..Call::default() };
        let mut served = server.answer(&profile, &asked, &context, None).await?;
        if let (Served::Unknown, Some(protocol)) = (&served, protocol) {
            asked.document =
                Some(server.documents.find(protocol, Some(mail.from)).await?.text().as_bytes().into());
            served = server.answer(&profile, &asked, &context, None).await?;
        }
        let Served::Reply(result, notes) = served else { return Err(unexpected()) };
        Ok(json!(Answer { protocol, ..Answer::new(result, notes, mail.path) }))
    }

    async fn reply(&self, outcome: Result<Value>) {
        let body = outcome.and_then(|reply| self.server.config.limits.write_json("the reply", &reply));
        let body = body.unwrap_or_else(|error| json!({"error": error}).to_string().into_bytes().into());
        let mut backoff = Backoff::new(Duration::from_mins(1));
        // The reply exists only here until there is room for it.
        while let Err(error) = self.server.finish_call(&self.agent, &self.call, body.clone()).await {
            tracing::warn!(agent = self.agent.name, %error, "the reply to a durable call cannot be queued yet");
            tokio::time::sleep(backoff.next()).await;
        }
    }

    pub(super) fn left(&self) -> Duration {
        self.call.mail.message.expires.since(self.server.store.clock.earliest_after(self.past))
    }
}

fn too_late() -> keryx_messaging::Error {
    Code::Expired.because("the call's time ran out before its turn came; nothing ran")
}

impl Server {
    /// The protocol that a call is under, unless it is in natural language.
    fn callee(&self, profile: &Profile, content: &Content) -> Result<Option<Hash>> {
        match &content.call {
            Some(Callee::Skill(name)) => {
                profile.skill(name).map(|served| Some(served.protocol.document.hash()))
            }
            Some(Callee::Protocol(hash)) if self.models.is_present() || profile.interpreter().is_some() => {
                Ok(Some(*hash))
            }
            Some(Callee::Protocol(hash)) => profile.routine(hash).map(|_| Some(*hash)),
            Some(Callee::Words) => Ok(None),
            Some(_) => Err(Code::NotUnderstood.because("this node does not know that kind of call")),
            None => Err(Code::InvalidInput.because("the message is not a call")),
        }
    }

    async fn finish_call(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        call: &Arc<Pending>,
        body: keryx_identity::Blob,
    ) -> Result<()> {
        let did = agent.did;
        let caller = call.mail.from;
        let run = self.mail.run;
        let quota = self.config.limits.outbox_bytes;
        let content = Content {
            content_type: REPLY_TYPE.into(),
            body,
            reply_to: Some(call.mail.id(did)),
            ..Content::default()
        };
        let call = call.clone();
        let shared = self.clone();
        let owner = agent.clone();
        let now = self.store.clock.latest();
        let rule = move |txn: &mut Txn<'_>| {
            inbox::finish_call(txn, did, &call, now)?;
            let draft =
                Draft { to: caller, to_name: None, content, ttl: DEFAULT_TTL, key: None, spool: None };
            outbox::enqueue(txn, did, draft, &run, quota, now).map(drop)
        };
        let announce = move |(): &()| {
            owner.acknowledged.fetch_add(1, Ordering::Relaxed);
            shared.mail.wake(&owner, caller);
        };
        self.store.write_then(rule, announce).await
    }
}
