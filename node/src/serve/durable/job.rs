//! One job, from its admission until it has its turn.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Blob, Hash};
use keryx_labels::{Chained, Labels};
use keryx_messaging::{
    Callee, Code, Content, Result,
    inbox::{self, Pending},
};
use keryx_policy::Act;
use keryx_wire::unexpected;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    LONGEST_RETRY,
    board::{Board, Claim, LEAST_BYTES, LINE_BYTES, Line, Obstacle},
    control::Ending,
};
use crate::{
    admission::{PRESENTATIONS, PendingApproval, Permit, Request, Source, Stage},
    agents::{AgentState, Profile},
    serve::Server,
    skill::{JobPlaces, Share, Skill},
    tasks::Backoff,
};

/// Until when each call waits for a person, so that a restart does not begin that anew.
const APPROVALS: &str = "policy.approvals";
/// No sender may give a call longer.
const LONGEST_TTL: Duration = Duration::from_hours(30 * 24);
/// A line's jobs at once if a model may answer them. More would only wait for the model, ahead of others' calls.
const MODEL_JOBS: usize = 4;

pub(super) struct Job {
    pub(super) server: Arc<Server>,
    /// Whose inbox has the call. After a change of key, its heir answers.
    pub(super) agent: Arc<AgentState>,
    pub(super) line: Arc<Line>,
    pub(super) claim: Claim,
    /// Without its body, which stays on disk until the job runs.
    pub(super) call: Pending,
    bytes: u32,
}

/// What a job holds while it runs, besides its place at its skill, which its permit has.
pub(super) struct Turn {
    _in_line: OwnedSemaphorePermit,
    _in_agent: OwnedSemaphorePermit,
    _share: Option<Share>,
    _busy: TaskTrackerToken,
}

/// Why a job has not got its turn.
enum Halt {
    Wait(Obstacle),
    End(Ending),
}

impl Job {
    pub(super) fn new(
        server: &Arc<Server>,
        agent: &Arc<AgentState>,
        line: &Arc<Line>,
        claim: Claim,
        mut call: Pending,
    ) -> Self {
        let bytes = call.mail.message.content.weight().clamp(LEAST_BYTES.into(), LINE_BYTES.into()) as u32;
        call.mail.message.content.body = Blob::default();
        Self { server: server.clone(), agent: agent.clone(), line: line.clone(), claim, call, bytes }
    }

    /// Gives the job a task of its own or answers why not, unless it must wait. `previous` is set once the job
    /// before it has begun, and is replaced by this job's.
    pub(super) async fn start(self, previous: &mut Option<CancellationToken>) -> Result<(), Obstacle> {
        let permit = self.admit().await;
        if !self.left().is_zero() {
            self.ensure_can_run(&permit).await?;
        }
        *self.line.obstacle.lock() = None;
        let admitted = async {
            let (permit, protocol) = self.check(permit).await?;
            self.join_approvals(&permit, protocol).await.map(|place| (permit, protocol, place))
        };
        let tasks = self.agent.tasks.clone();
        match admitted.await {
            Err(error) => self.end(Ending::Failed(error)).await,
            // Later calls do not wait behind one that waits for a person.
            Ok((permit, protocol, Some(place))) => tasks.spawn(self.run_if_approved(permit, protocol, place)),
            Ok((permit, protocol, None)) => match self.turn(&permit, protocol).await {
                Ok(turn) => {
                    let previous = previous.replace(self.claim.tracker.begun.clone());
                    tasks.spawn(self.run(permit, protocol, turn, previous));
                }
                Err(Halt::Wait(obstacle)) => return Err(obstacle),
                Err(Halt::End(ending)) => self.end(ending).await,
            },
        }
        Ok(())
    }

    async fn run_if_approved(self, permit: Permit, protocol: Option<Hash>, place: PendingApproval) {
        let tracker = &self.claim.tracker;
        let approved = async {
            *tracker.stage.lock() = Stage::NeedsApproval;
            permit.approved_first(place).await.map_err(Ending::Failed)?;
            *tracker.stage.lock() = Stage::Queued;
            // It keeps its approval while its skill is away.
            let mut retries = Backoff::new(LONGEST_RETRY);
            loop {
                match self.turn(&permit, protocol).await {
                    Ok(turn) => return Ok(turn),
                    Err(Halt::End(ending)) => return Err(ending),
                    Err(Halt::Wait(_)) => sleep(retries.next()).await,
                }
            }
        };
        match tracker.cancelled.run_until_cancelled(approved).await {
            Some(Ok(turn)) => self.run(permit, protocol, turn, None).await,
            Some(Err(ending)) => self.end(ending).await,
            None => {}
        }
    }

    async fn admit(&self) -> Result<Permit> {
        let server = &self.server;
        let heir = server.agents.heir(&self.agent);
        let mail = &self.call.mail;
        let mut profiles = heir.profile.subscribe();
        let is_served = profiles.wait_for(|profile| server.callee(profile, &mail.message.content).is_ok());
        let skills_arrive = *self.agent.extension::<Board>().skills_arrive.get_or_init(Instant::now);
        let _ = timeout_at(skills_arrive, is_served).await;
        let key = (self.agent.did, mail.from);
        let (_, presentation) =
            server.store.peek(move |db| PRESENTATIONS.get(db, &key)).await?.unwrap_or_default();
        let claims = server.trust.seen.claims(mail.from, presentation);
        server
            .admission
            .admit(Request { agent: self.agent.clone(), claims, path: mail.path, source: Source::Durable })
            .await
    }

    async fn ensure_can_run(&self, permit: &Result<Permit>) -> Result<(), Obstacle> {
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
            Ok(_) if permit.awaits_signatures(name).await => Err(Obstacle::Unsigned),
            Ok(served) if served.skill.ready().await.is_err() => Err(Obstacle::SkillIsAway),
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
                "the call may have run before the node stopped or was restored, and its skill is not idempotent, so it was not run again",
            ));
        }
        let mut permit = permit?;
        if let Some((carries, takes)) = self.call.mail.message.content.labels.as_deref() {
            permit.chained =
                Some(Chained { carries: Labels::new(carries)?, takes: Some(Labels::new(takes)?) }.into());
        }
        permit.enter().await?;
        if let (Err(_), Some(Callee::Skill(name))) = (&target, &self.call.mail.message.content.call) {
            // A skill that is hidden must not be told from one that does not exist.
            permit.ask_for(name).await?;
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
            .filter(|skill| profile.needs_approval(skill) && permit.may(Act::Skill(skill)).is_ok())
            .filter(|skill| permit.check_flows(&profile, Act::Skill(skill)).is_ok());
        let Some(skill) = skill else { return Ok(None) };
        if self.left().is_zero() {
            return Ok(None);
        }
        let did = self.agent.did;
        let order = self.call.order;
        let call =
            self.server.store.read(move |db| inbox::call(db, did, order)).await?.ok_or_else(unexpected)?;
        let request = self.server.config.limits.parse_json("the request", &call.mail.message.content.body)?;
        profile.skill(skill)?.protocol.check_request(&request)?;
        permit.has_quota(skill).await?;
        let id = self.call.mail.id(self.agent.did).to_string();
        let latest = permit.patience(self.left());
        let storage = self.server.agents.storage(permit.agent.did);
        let until =
            storage.update(APPROVALS, &id, Some(self.left()), move |first| first.or(Some(latest))).await?;
        permit.join_approvals(id, skill, &request, until.unwrap_or(latest), None).map(Some)
    }

    /// Waits before the job counts as started, so that a crash meanwhile leaves nothing unknown.
    async fn turn(&self, permit: &Permit, protocol: Option<Hash>) -> Result<Turn, Halt> {
        let profile = permit.agent.profile();
        let name = profile.skill_under(protocol).filter(|name| permit.may(Act::Skill(name)).is_ok());
        let skill = name.and_then(|name| profile.skill(name).ok()).map(|served| &served.skill);
        let weight = self.bytes.max(LINE_BYTES / Self::most_at_once(skill) as u32);
        let places = async {
            let in_line = self.line.room.clone().acquire_many_owned(weight).await.ok()?;
            let at_skill = match skill {
                Some(skill) => Some(skill.job_turn(permit.caller.did, self.left()).await?),
                None => None,
            };
            let in_agent =
                self.agent.extension::<Board>().room.clone().acquire_many_owned(self.bytes).await.ok()?;
            Some((in_line, at_skill, in_agent))
        };
        let places = tokio::select! {
            biased;
            places = timeout(self.left(), places) => places.ok().flatten(),
            // The wait may be long, and a caller that has lost its right must not get its skill started.
            error = Box::pin(permit.cut_off(name.map_or(Act::Enter, Act::Skill))) => {
                return Err(Halt::End(Ending::Failed(error)));
            }
        };
        let Some((in_line, at_skill, in_agent)) = places else { return Err(Halt::End(Ending::Expired)) };
        if self.left().is_zero() {
            return Err(Halt::End(Ending::Expired));
        }
        // Its turn may have come only because its program has left.
        if let Some(skill) = skill
            && skill.ready().await.is_err()
        {
            return Err(Halt::Wait(Obstacle::SkillIsAway));
        }
        let busy = self.server.drain.hold_or_wait().await;
        let share = at_skill.and_then(|JobPlaces { slots, share }| {
            *permit.turn.lock() = Some(slots);
            share
        });
        Ok(Turn { _in_line: in_line, _in_agent: in_agent, _share: share, _busy: busy })
    }

    /// How many of the line's jobs may run at once, if its skill's own concurrency allows that.
    fn most_at_once(skill: Option<&Skill>) -> usize {
        match skill {
            None => MODEL_JOBS,
            // Another protocol's requests may depend on those before them.
            Some(skill) if skill.is_tunnel => 1,
            Some(_) => (LINE_BYTES / LEAST_BYTES) as usize,
        }
    }

    pub(super) async fn end(&self, ending: Ending) {
        let mut backoff = Backoff::new(Duration::from_mins(1));
        // The reply exists only here until there is room for it.
        while let Err(error) = self.server.end_job(&self.agent, self.call.order, ending.clone()).await {
            tracing::warn!(agent = self.agent.name, %error, "the reply to a durable call cannot be queued yet");
            sleep(backoff.next()).await;
        }
    }

    pub(super) fn left(&self) -> Duration {
        let message = &self.call.mail.message;
        let past = message.sent_at.max(*self.line.last_sent.lock());
        message.expires.since(self.server.store.clock.earliest_after(past)).min(LONGEST_TTL)
    }
}

impl Server {
    /// The protocol that a call is under, unless it is in natural language.
    fn callee(&self, profile: &Profile, content: &Content) -> Result<Option<Hash>> {
        match &content.call {
            Some(Callee::Skill(name)) => {
                profile.skill(name).map(|served| Some(served.protocol.document.hash()))
            }
            Some(Callee::Protocol(hash)) if profile.has_model() || profile.interpreter().is_some() => {
                Ok(Some(*hash))
            }
            Some(Callee::Protocol(hash)) => profile.routine(hash).map(|_| Some(*hash)),
            Some(Callee::Words) => Ok(None),
            Some(_) => Err(Code::NotUnderstood.because("this node does not know that kind of call")),
            None => Err(Code::InvalidInput.because("the message is not a call")),
        }
    }
}
