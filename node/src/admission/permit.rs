//! A request that has been admitted: its caller's rights, its limits, approval, and the audit log.

use std::{any::Any, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_identity::{Hash, Timestamp, Trace};
use keryx_labels::Chained;
use keryx_messaging::{Code, Error, Path, Result, inbox};
use keryx_policy::{Account, Act, Principal};
use keryx_text::{check_name, list_names};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Admission,
    approvals::{Approvals, PendingApproval},
    calls::Serving,
    flows::Flows,
    tracker::Tracker,
};
use crate::{
    agents::{AgentState, DEFAULT},
    audit::Entry,
    billing::Bill,
    skill::{Chain, Context, Holding, Rights, Slots},
    trust::{Claims, REFRESH},
    web::RequestSigner,
};

/// An approval ends this long before its call's deadline, so that the caller hears why.
const ANSWER: Duration = Duration::from_millis(250);

/// It holds the caller's rights, counts its calls, and is cut off by a revocation or a change of rules.
/// When a call ends, it writes the audit entry and the metrics.
pub(crate) struct Permit {
    pub(crate) admission: Arc<Admission>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) caller: Arc<Principal>,
    pub(crate) trace: Option<Trace>,
    /// Where a live call comes from.
    pub(crate) node: Option<libp2p::PeerId>,
    /// At the named skill, for a call that has waited for it beforehand.
    pub(crate) turn: Mutex<Option<Slots>>,
    pub(crate) claims: Arc<Claims>,
    pub(crate) path: Path,
    /// For mail, what to do with it.
    pub(crate) mail: Option<inbox::SenderStatus>,
    /// For a durable call, where its progress goes.
    pub(crate) job: Option<Arc<Tracker>>,
    /// Whether the caller has another node of the agent to try.
    pub(crate) can_go_elsewhere: bool,
    pub(crate) bill: Bill,
    /// What the call says of labels, if a skill, a routine or a model has made it.
    pub(crate) chained: Option<Box<Chained>>,
    pub(super) flows: Mutex<Flows>,
    progress: Mutex<CallState>,
}

#[derive(Default)]
struct CallState {
    /// From when a call is let in until it ends.
    serving: Option<Serving>,
    /// The number of its first entry in the audit log.
    entry: Option<u64>,
    /// The skill that the request named, until that runs.
    named: Option<String>,
    /// The rule under which it was counted, until a skill runs on that count.
    paid: Option<Hash>,
    /// When it was last counted.
    charged: Option<Timestamp>,
    /// Whether a person has approved the named skill beforehand.
    approved: bool,
    /// The last other skill that it has reached.
    reached: Option<String>,
}

impl Permit {
    pub(crate) fn new(
        admission: &Arc<Admission>,
        agent: Arc<AgentState>,
        claims: Arc<Claims>,
        caller: Arc<Principal>,
        path: Path,
    ) -> Self {
        Self {
            admission: admission.clone(),
            agent,
            caller,
            trace: None,
            node: None,
            turn: Mutex::default(),
            claims,
            path,
            mail: None,
            job: None,
            bill: Bill::default(),
            can_go_elsewhere: false,
            chained: None,
            flows: Mutex::default(),
            progress: Mutex::default(),
        }
    }

    /// The context of the skills that run under it.
    pub(crate) fn into_context(self, wait: Duration, chain: Arc<Chain>) -> Context {
        Context {
            caller: self.caller.did,
            deadline: Instant::now() + wait,
            chain,
            trace: self.trace,
            rights: Some(Arc::new(self)),
            holding: None,
        }
    }

    /// The permit that a context was made of. There is none where an agent works for itself.
    pub(crate) fn of(context: &Context) -> Option<&Self> {
        let rights: &dyn Any = context.rights.as_deref()?;

        rights.downcast_ref()
    }

    /// The decision alone: nothing is counted or logged.
    pub(crate) fn may(&self, act: Act<'_>) -> Result<()> {
        self.agent.profile().access().check(&self.caller, act).map(drop)
    }

    /// For what is not a call. Only a refusal is logged.
    pub(crate) async fn enter(&self) -> Result<()> {
        self.enter_to(Act::Enter).await
    }

    pub(crate) async fn enter_to(&self, act: Act<'_>) -> Result<()> {
        match self.may(act) {
            Ok(()) => Ok(()),
            Err(error) => Err(self.refuse("contact", error).await),
        }
    }

    /// Refuses, and logs, a call of a skill that is not on the caller's card. The answer comes from the rules
    /// alone, so it does not tell whether the agent has that skill. Nothing is counted.
    pub(crate) async fn ask_for(&self, skill: &str) -> Result<()> {
        check_name("a skill", skill)?;
        let rights = self.agent.profile().rights_for(skill);
        let Err(error) = rights.into_iter().try_for_each(|act| self.may(act)) else { return Ok(()) };
        self.admission.metrics.count(error.code().as_str());
        self.note_refusal(Some(skill), &error);
        let entry =
            || Entry { skill: Some(skill.into()), ..self.entry("call").decided::<()>(&Err(error.clone())) };
        let _ = self.log(entry, None).await;
        Err(error)
    }

    /// An error that lists the skills which the caller may call.
    pub(crate) fn not_understood(&self, cause: impl std::fmt::Display) -> Error {
        let profile = self.agent.profile();
        let names = profile.tools().map(|(name, _)| name.as_str());
        let offered: Vec<_> = names.filter(|name| profile.offers(&self.caller, name)).collect();
        Code::NotUnderstood
            .because(format_args!("{cause}; its typed skills: {}", list_names(offered.into_iter())))
    }

    /// Lets a call in and counts it.
    pub(crate) async fn begin(&self, act: Act<'_>, protocol: Option<Hash>, request: &[u8]) -> Result<()> {
        let outcome = match act {
            Act::Skill(skill) if self.is_tunnel(skill) => self.may(Act::Enter).map(|()| (None, None)),
            _ => match self.check_flows(&self.agent.profile(), act) {
                Ok(()) => self.count(act, None).await,
                // One that may not call a skill must not learn of its labels.
                Err(refusal) => self.may(act).and(Err(refusal)),
            },
        };
        let skill = if let Act::Skill(skill) = act { Some(skill.to_owned()) } else { None };
        let entry = self
            .log(
                || Entry { skill: skill.clone(), protocol, ..self.entry("call").decided(&outcome) },
                Some(request),
            )
            .await;
        if let Err(error) = &outcome {
            self.admission.metrics.count(error.code().as_str());
            self.note_refusal(skill.as_deref(), error);
        }
        let mut progress = self.progress.lock();
        progress.paid = outcome?.0;
        progress.entry = entry?;
        progress.serving.get_or_insert_with(|| Serving::begin(&self.admission, skill.as_deref()));
        progress.named = skill;
        Ok(())
    }

    /// Lets a skill run, for the call itself or for its routine, model or bridge. A tunnel gets in with
    /// any skill's right, and its bridge must clear whatever comes through it. With a `reason`, a person must approve.
    pub(crate) async fn clear(
        &self,
        skill: &str,
        request: &Value,
        left: Duration,
        reason: Option<&str>,
    ) -> Result<()> {
        let is_named = self.progress.lock().named.take_if(|named| named == skill).is_some();
        let approved = if is_named {
            let is_tunnel = self.is_tunnel(skill);
            let mut progress = self.progress.lock();
            progress.paid = None;
            is_tunnel || std::mem::take(&mut progress.approved)
        } else {
            self.reach(Act::Skill(skill), skill, request).await?;
            false
        };

        self.cover(skill, is_named, left).await?;
        if reason.is_some() || (!approved && self.agent.profile.borrow().needs_approval(skill)) {
            Box::pin(self.ask_person(skill, request, left, reason)).await?;
        }
        Ok(())
    }

    /// Whether the request named this skill, and it has yet to be cleared.
    pub(crate) fn names(&self, skill: &str) -> bool {
        self.progress.lock().named.as_deref() == Some(skill)
    }

    /// Gives back what a call of this skill took from the rate and the quota, since it did not run.
    pub(crate) async fn refund(&self, skill: &str) {
        let profile = self.agent.profile();
        let verdict = profile.access().check(&self.caller, Act::Skill(skill)).ok();
        if !self.is_tunnel(skill)
            && let Some(account) = verdict.and_then(|verdict| Account::of(verdict, &self.caller))
        {
            let charged = self.progress.lock().charged.unwrap_or_else(Timestamp::now);
            self.admission.refund(&account, &self.agent, charged).await;
        }
    }

    /// Fails if the quota would leave no room for this call.
    pub(crate) async fn has_quota(&self, skill: &str) -> Result<()> {
        let profile = self.agent.profile();
        let Some(account) =
            Account::of(profile.access().check(&self.caller, Act::Skill(skill))?, &self.caller)
        else {
            return Ok(());
        };
        self.admission.draw_quota(&account, self.agent.did, false).await.map(drop)
    }

    pub(crate) fn join_approvals(
        &self,
        id: String,
        skill: &str,
        request: &Value,
        until: Timestamp,
        reason: Option<&str>,
    ) -> Result<PendingApproval> {
        tracing::info!(agent = self.agent.name, skill, caller = %self.caller.did, "a call waits for `keryx approval`");
        self.agent.extension::<Approvals>().join(id, &self.caller, skill, request, until, reason)
    }

    /// Until when a call that has this long left may wait for a person.
    pub(crate) fn patience(&self, left: Duration) -> Timestamp {
        Timestamp::now()
            + left.saturating_sub(ANSWER).min(Duration::from_secs(self.admission.config.limits.approval_secs))
    }

    /// For a durable call, which waits before it counts as started.
    pub(crate) async fn approved_first(&self, place: PendingApproval) -> Result<()> {
        let skill = place.skill.clone();
        tokio::select! {
            word = self.await_person(place) => word?,
            error = self.cut_off(Act::Skill(&skill)) => return Err(error),
        }
        self.progress.lock().approved = true;
        Ok(())
    }

    /// Logs how a call that was let in has ended. Its reply stands even if the log is not written.
    pub(crate) async fn end(&self, outcome: Result<Option<&Value>, &Error>) {
        let Some(entry) = self.ending(outcome) else { return };
        let _ = Box::pin(self.admission.record(&self.agent, entry)).await;
    }

    /// Ends once the caller may no longer do this: it is revoked or denied, or its credential or its
    /// rule has run out.
    pub(crate) async fn cut_off(&self, act: Act<'_>) -> Error {
        let mut notices = self.admission.trust.statuses.changed.subscribe();
        let mut profile = self.agent.profile.subscribe();
        loop {
            if let Err(error) = self.check_again(act).await {
                return error.about("the call was stopped");
            }
            tokio::select! {
                _ = notices.changed() => {}
                _ = profile.changed() => {}
                () = tokio::time::sleep(REFRESH / 5) => {}
            }
        }
    }

    /// Notes and logs that labelled data was not let through to a skill, or from it.
    pub(crate) async fn refuse_flow(&self, skill: Option<&str>, refusal: Error) -> Error {
        tracing::info!(agent = self.agent.name, caller = %self.caller.did, cause = refusal.message(), "refused a flow");
        self.note_refusal(skill, &refusal);
        let entry = || Entry {
            skill: skill.map(Into::into),
            ..self.entry("skill").decided::<()>(&Err(refusal.clone()))
        };
        let _ = self.log(entry, None).await;
        refusal
    }

    pub(crate) fn entry(&self, event: &str) -> Entry {
        Entry { call: self.progress.lock().entry, ..Entry::about(event, &self.caller, self.path) }
    }

    /// Counts the call as ended, and returns the entry for the audit log if that has its beginning.
    fn ending(&self, outcome: Result<Option<&Value>, &Error>) -> Option<Entry> {
        let serving = self.progress.lock().serving.take()?;
        serving.end(
            &self.admission,
            (&self.agent.name, self.caller.did),
            self.trace,
            outcome.err().map(Error::code),
        );
        let call = Some(self.progress.lock().entry.take()?);
        let bodies = self.agent.profile().settings.audit;
        let reply = outcome.ok().flatten().map(|reply| self.reply_for_audit(reply));
        Some(Entry { call, ..self.entry("reply").ended(outcome.err()).with_reply(bodies, reply) })
    }

    /// For what a back end runs itself, and gives to the caller.
    async fn clear_flows(&self, act: Act<'_>, name: &str) -> Result<()> {
        match self.check_flows(&self.agent.profile(), act) {
            // The rules refuse it next, and say no more than that.
            Err(refusal) if self.may(act).is_ok() => Err(self.refuse_flow(Some(name), refusal).await),
            _ => Ok(()),
        }
    }

    async fn reach(&self, act: Act<'_>, skill: &str, request: &Value) -> Result<()> {
        let paid = self.progress.lock().paid.take();
        let outcome = self.count(act, paid).await.inspect_err(|error| self.note_refusal(Some(skill), error));
        let entry = || Entry { skill: Some(skill.into()), ..self.entry("skill").decided(&outcome) };
        let body = self.is_audited().then(|| request.to_string());
        self.log(entry, body.as_ref().map(String::as_bytes)).await.and(outcome)?;
        self.progress.lock().reached = Some(skill.into());
        Ok(())
    }

    async fn check_again(&self, act: Act<'_>) -> Result<()> {
        let profile = self.agent.profile();
        let caller = self.claims.vet(&self.admission.trust, &profile.policy).await?;
        let is_tunnel = matches!(act, Act::Skill(skill) if self.is_tunnel(skill));
        let act = if is_tunnel { Act::Enter } else { act };
        let reached = self.progress.lock().reached.clone();
        if profile.labels.is_in_use && self.may(act).is_ok() {
            let direct = if is_tunnel { reached.as_deref().map_or(act, Act::Skill) } else { act };
            self.check_flows(&profile, direct)?;
        }
        let mut acts = [act].into_iter().chain(reached.as_deref().map(Act::Skill));
        // A domain that is down for a moment ends nothing that it has let in.
        acts.find_map(|act| profile.access().check(&caller, act).err().filter(|error| !error.retry()))
            .map_or(Ok(()), Err)
    }

    /// Charges the matching rule's rate and quota, unless that rule is `paid`, which has been charged already.
    /// Returns the rule's id and origin.
    async fn count(&self, act: Act<'_>, paid: Option<Hash>) -> Result<(Option<Hash>, Option<String>)> {
        let profile = self.agent.profile();
        let verdict @ (rule, _) = profile.access().check(&self.caller, act)?;
        if paid != Some(rule.id)
            && let Some(account) = Account::of(verdict, &self.caller)
        {
            self.progress.lock().charged = Some(Timestamp::now());
            self.admission.charge(&account, &self.agent).await?;
        }
        Ok((Some(rule.id), self.is_audited().then(|| rule.origin.clone())))
    }

    pub(crate) async fn ask_person(
        &self,
        skill: &str,
        request: &Value,
        left: Duration,
        reason: Option<&str>,
    ) -> Result<()> {
        let id = format!("{:012x}", rand::random::<u64>() >> 16);
        let place = self.join_approvals(id, skill, request, self.patience(left), reason)?;
        self.admission.drain.unless_begun(self.await_person(place)).await
    }

    async fn await_person(&self, mut place: PendingApproval) -> Result<()> {
        let decided = if self.agent.profile().is_replica() {
            let waiting = keryx_wire::Waiting {
                id: place.id.clone(),
                caller: self.caller.did,
                name: self.caller.name.clone(),
                credential: self.caller.credential.as_ref().and(self.claims.presentation.credential.clone()),
                skill: place.skill.clone(),
                request: place.request.as_bytes().into(),
                patience_ms: place.patience.as_millis() as u64,
                reason: place.reason.clone(),
            };
            Box::pin(self.admission.wait_here_or_at_home(&self.agent, &mut place, waiting)).await
        } else {
            place.wait().await
        };
        let outcome = decided.map(|()| ((), None));
        let entry = || Entry { skill: Some(place.skill.clone()), ..self.entry("approval").decided(&outcome) };
        self.log(entry, Some(place.request.as_bytes())).await.and(outcome).map(drop)
    }

    pub(super) async fn refuse(&self, event: &str, error: Error) -> Error {
        tracing::info!(agent = self.agent.name, caller = %self.caller.did, "refused a caller that is not allowed");
        self.note_refusal(None, &error);
        let _ = self.log(|| self.entry(event).decided::<()>(&Err(error.clone())), None).await;
        error
    }

    fn note_refusal(&self, skill: Option<&str>, error: &Error) {
        self.admission.refused.note(&self.agent.name, self.caller.did, skill, error);
    }

    fn is_tunnel(&self, skill: &str) -> bool {
        self.agent.profile.borrow().is_tunnel(skill)
    }

    pub(crate) fn is_audited(&self) -> bool {
        self.agent.profile.borrow().settings.audit.is_on()
    }

    async fn log(&self, entry: impl FnOnce() -> Entry, request: Option<&[u8]>) -> Result<Option<u64>> {
        if !self.is_audited() {
            return Ok(None);
        }
        let entry = entry();
        let is_first = entry.event == "call";
        let request = request.map(|body| self.request_for_audit(entry.skill.as_deref(), is_first, body));
        let entry = entry.with_request(self.agent.profile().settings.audit, request.as_deref());
        Box::pin(self.admission.record(&self.agent, entry)).await
    }
}

impl Rights for Permit {
    fn superseded(&self) -> BoxFuture<'static, ()> {
        let drain = self.admission.drain.clone();
        let mut profile = self.agent.profile.subscribe();
        Box::pin(async move {
            tokio::select! {
                () = drain.begins() => {}
                _ = profile.changed() => {}
            }
        })
    }

    fn agent(&self) -> &str {
        &self.agent.name
    }

    fn caller(&self) -> &Principal {
        &self.caller
    }

    fn may(&self, act: Act<'_>) -> Result<()> {
        Self::may(self, act)
    }

    fn clear<'a>(&'a self, skill: &'a str, request: &'a Value, left: Duration) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.clear_flows(Act::Skill(skill), skill).await?;
            Self::clear(self, skill, request, left, None).await
        })
    }

    fn clear_any<'a>(
        &'a self,
        way: &'a str,
        request: &'a Value,
        left: Duration,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.clear_flows(Act::Everything, way).await?;
            self.reach(Act::Everything, way, request).await?;
            self.cover_any(way, left).await?;
            if !self.agent.profile().policy.approval.is_empty() {
                self.ask_person(way, request, left, None).await?;
            }
            Ok(())
        })
    }

    fn clear_others<'a>(
        &'a self,
        skill: &'a str,
        request: &'a Value,
        left: Duration,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.may(Act::Everything)?;
            self.clear_flows(Act::Everything, skill).await?;
            let profile = self.agent.profile();
            if !profile.policy.approval.is_empty() && !profile.needs_approval(skill) {
                self.ask_person(skill, request, left, None).await?;
            }
            Ok(())
        })
    }

    fn report(&self, progress: &Value, holding: Option<&Holding>) {
        if let Some(job) = &self.job
            && holding.is_none_or(|holding| self.check_release(holding, progress).is_ok())
        {
            job.report(progress);
        }
    }

    fn may_log(&self, text: &str, holding: &Holding) -> bool {
        self.log_may_have(text, holding)
    }

    fn charge(&self) {
        self.bill.earn(None);
    }

    fn is_job(&self) -> bool {
        self.job.is_some()
    }

    fn can_go_elsewhere(&self) -> bool {
        self.can_go_elsewhere
    }

    fn is_stranger(&self) -> bool {
        !self.agent.profile().access().knows(&self.caller.aliases)
    }

    fn is_anonymous(&self) -> bool {
        self.path == Path::Https && self.claims.presentation.name.is_none()
    }

    fn request_signer(&self) -> Option<RequestSigner> {
        self.agent.request_signer().or_else(|| self.admission.agents.named(DEFAULT).ok()?.request_signer())
    }
}

/// A call that is dropped before its end was cancelled.
impl Drop for Permit {
    fn drop(&mut self) {
        if self.progress.get_mut().serving.is_some()
            && let Some(entry) = self.ending(Err(&Code::Cancelled.because("")))
        {
            let admission = self.admission.clone();
            let agent = self.agent.clone();
            self.admission.tasks.spawn(async move { drop(admission.record(&agent, entry).await) });
        }
    }
}
