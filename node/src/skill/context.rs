//! What a call carries along a chain of calls.

use std::{
    any::Any,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use keryx_identity::{Credential, Did, Timestamp, Trace, WebDid};
use keryx_messaging::{Code, Result};
use keryx_policy::{Act, Principal};
use serde_json::Value;
use tokio::time::Instant;

use super::handling::Holding;
use crate::{limits::Limits, web::RequestSigner};

const PREFIX: &str = "chain:";
/// However long a caller says it will wait.
pub(crate) const LONGEST_CALL: Duration = Duration::from_hours(24);

/// What a skill knows about the call that it serves.
#[derive(Clone)]
pub struct Context {
    pub(crate) caller: Did,
    pub(crate) deadline: Instant,
    pub(crate) chain: Arc<Chain>,
    pub(crate) trace: Option<Trace>,
    /// None where an agent works for itself.
    pub(crate) rights: Option<Arc<dyn Rights>>,
    /// For the run of a skill, if its agent or its request has labels.
    pub(crate) holding: Option<Arc<Holding>>,
}

/// What the caller of a skill may do. Admission decides that, and a skill's back end asks.
pub(crate) trait Rights: Any + Send + Sync {
    /// The name of the agent that is called.
    fn agent(&self) -> &str;
    fn caller(&self) -> &Principal;
    /// The decision alone: nothing is counted or logged.
    fn may(&self, act: Act<'_>) -> Result<()>;
    fn clear<'a>(&'a self, skill: &'a str, request: &'a Value, left: Duration) -> BoxFuture<'a, Result<()>>;
    fn clear_any<'a>(&'a self, way: &'a str, request: &'a Value, left: Duration)
    -> BoxFuture<'a, Result<()>>;
    fn clear_others<'a>(
        &'a self,
        skill: &'a str,
        request: &'a Value,
        left: Duration,
    ) -> BoxFuture<'a, Result<()>>;
    fn report(&self, progress: &Value, holding: Option<&Holding>);
    /// Whether the node's log may have this text of a skill's.
    fn may_log(&self, text: &str, holding: &Holding) -> bool;
    fn charge(&self);
    fn is_job(&self) -> bool;
    fn can_go_elsewhere(&self) -> bool;
    fn is_stranger(&self) -> bool;
    fn is_anonymous(&self) -> bool;
    fn request_signer(&self) -> Option<RequestSigner>;
    fn superseded(&self) -> BoxFuture<'static, ()>;
}

/// What is left to the calls that one call makes.
#[derive(Debug)]
pub(crate) struct Chain {
    hops: u32,
    tokens: u64,
    spent: AtomicU64,
    /// The chain that this is a share of.
    whole: Option<Arc<Self>>,
}

impl Chain {
    pub(crate) fn new(hops: u32, tokens: u64) -> Arc<Self> {
        Arc::new(Self { hops, tokens, spent: AtomicU64::new(0), whole: None })
    }

    /// For a call that serves no other.
    pub(crate) fn whole(limits: &Limits) -> Arc<Self> {
        Self::new(limits.hops, limits.chain_tokens)
    }

    /// For the serving side of a call that came with these hops and tokens, or from outside with none.
    pub(crate) fn next(limits: &Limits, given: Option<(u32, u64)>) -> Result<Arc<Self>> {
        let (hops, tokens) = given.unwrap_or((u32::MAX, u64::MAX));
        let hops = hops.min(limits.hops).checked_sub(1);
        let hops = hops.ok_or_else(|| {
            Code::BudgetExhausted.because("the chain of calls has no hop left (limits.hops)")
        })?;
        Ok(Self::new(hops, tokens.min(limits.chain_tokens)))
    }

    /// At most so many of its tokens. What the share spends, this has spent too.
    pub(crate) fn share(self: Arc<Self>, tokens: u64) -> Arc<Self> {
        Arc::new(Self { hops: self.hops, tokens, spent: AtomicU64::new(0), whole: Some(self) })
    }

    /// Its hops and model tokens.
    pub(crate) fn left(&self) -> (u32, u64) {
        let of_whole = self.whole.as_ref().map_or(u64::MAX, |whole| whole.left().1);
        (self.hops, self.tokens.saturating_sub(self.spent()).min(of_whole))
    }

    pub(crate) fn spent(&self) -> u64 {
        self.spent.load(Ordering::Relaxed)
    }

    pub(crate) fn spend(&self, tokens: u64) {
        let _ = self
            .spent
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |sum| Some(sum.saturating_add(tokens)));
        self.whole.iter().for_each(|whole| whole.spend(tokens));
    }
}

impl Context {
    /// The agent that called. It has proved that it holds this DID's key.
    pub fn caller(&self) -> Did {
        self.caller
    }

    /// The caller's domain name. It is checked, and so known, only if some rule is about the caller.
    pub fn caller_name(&self) -> Option<&WebDid> {
        self.rights.as_ref()?.caller().name.as_ref()
    }

    /// The credential of the caller's owner, likewise.
    pub fn credential(&self) -> Option<&Credential> {
        self.rights.as_ref()?.caller().credential.as_ref()
    }

    /// The trace that the caller has made the call part of.
    pub fn trace(&self) -> Option<Trace> {
        self.trace
    }

    /// The time until the caller stops waiting.
    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Says how far a [job](crate::Job) has come, as any JSON of up to 1,024 bytes. Each report replaces the last,
    /// so it can be called as often as is handy. In a live call it does nothing.
    pub fn progress(&self, progress: &Value) {
        if let Some(rights) = &self.rights {
            rights.report(progress, self.holding.as_deref());
        }
    }

    /// Whether the caller would try a replica, or the home, if it were told `unreachable`. A back end that is
    /// down should then say so at once, and not wait to come back.
    pub fn can_go_elsewhere(&self) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.can_go_elsewhere())
    }

    /// Whether the skill has labelled data for which logs are not cleared. An error's text must then stay out of them.
    pub fn keeps_from_logs(&self) -> bool {
        self.rights
            .as_ref()
            .zip(self.holding.as_ref())
            .is_some_and(|(rights, holding)| !rights.may_log("", holding))
    }

    /// A text of the skill's program as the node's log may have it.
    pub(crate) fn for_log(&self, text: String) -> String {
        match (&self.rights, &self.holding) {
            (Some(rights), Some(holding)) if !rights.may_log(&text, holding) => {
                "withheld, as it may have labelled data (`clearance.log` in the agent's policy)".into()
            }
            _ => text,
        }
    }

    /// Whether the call is a durable one.
    pub(crate) fn is_job(&self) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.is_job())
    }

    /// For a back end that runs another of its agent's skills: applies the policy, the limits and
    /// any approval, as if the caller had called that skill.
    pub async fn clear(&self, skill: &str, request: &Value) -> Result<()> {
        let Some(rights) = &self.rights else { return Ok(()) };
        rights.clear(skill, request, self.remaining()).await
    }

    /// For a back end that may run any of its agent's skills for this request: the caller must be allowed
    /// all of them, and a person must approve if any needs that. `way` names it to that person.
    pub async fn clear_any(&self, way: &str, request: &Value) -> Result<()> {
        let Some(rights) = &self.rights else { return Ok(()) };
        rights.clear_any(way, request, self.remaining()).await
    }

    /// Says that what the back end has last [cleared](Context::clear) has succeeded, so that any price is due.
    pub fn charge(&self) {
        if let Some(rights) = &self.rights {
            rights.charge();
        }
    }

    /// Signs as the agent that is called, or if that has no domain name as the node's default agent.
    pub fn request_signer(&self) -> Option<RequestSigner> {
        self.rights.as_ref()?.request_signer()
    }

    /// Whether the policy lets the caller call a skill, limits aside. Nothing is counted or logged.
    pub fn may_call(&self, skill: &str) -> bool {
        self.rights.as_ref().is_none_or(|rights| rights.may(Act::Skill(skill)).is_ok())
    }

    /// The same for every skill, as [`Context::clear_any`] demands.
    pub fn may_call_all(&self) -> bool {
        self.rights.as_ref().is_none_or(|rights| rights.may(Act::Everything).is_ok())
    }

    /// As [`Context::clear_any`], for a call that has been cleared and counted as one of `skill`.
    pub async fn clear_others(&self, skill: &str, request: &Value) -> Result<()> {
        let Some(rights) = &self.rights else { return Ok(()) };
        rights.clear_others(skill, request, self.remaining()).await
    }

    /// Whether the caller gets in only because anyone does.
    pub fn is_stranger(&self) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.is_stranger())
    }

    /// Whether the caller is an outsider who is known only by its address, which others may share.
    pub fn is_anonymous(&self) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.is_anonymous())
    }

    /// Ends once the node begins to stop, or the agent's settings change. A stream with no end of its own,
    /// such as a subscription, must end then: it would hold up the stop, or go on under the old settings.
    pub fn superseded(&self) -> BoxFuture<'static, ()> {
        match &self.rights {
            Some(rights) => rights.superseded(),
            None => Box::pin(std::future::pending()),
        }
    }

    /// The chain as text, for another process to give to [`Agent::resume`](crate::Agent::resume).
    pub fn chain(&self) -> String {
        let (hops, tokens) = self.chain.left();
        let chain = format!("{PREFIX}{hops}:{tokens}:{}", (Timestamp::now() + self.remaining()).as_millis());
        match &self.holding {
            Some(holding) if !holding.handling.labels.is_empty() || !holding.given.is_empty() => {
                format!("{chain}:{}", holding.share())
            }
            _ => chain,
        }
    }
}

impl Context {
    /// Reads what [`Context::chain`] wrote, for calls that `agent` makes.
    pub(crate) fn resume(agent: Did, trace: Option<Trace>, chain: &str) -> Result<Self> {
        let numbers = chain
            .strip_prefix(PREFIX)
            .unwrap_or("")
            .split(':')
            .map(str::parse)
            .collect::<Result<Vec<u64>, _>>();
        let Ok(&[hops, tokens, deadline, ref holding @ ..]) = numbers.as_deref() else {
            return Err(
                Code::InvalidInput.because("the chain of calls is not valid; pass KERYX_CHAIN on unchanged")
            );
        };
        let left = Timestamp::from_millis(deadline).since(Timestamp::now()).min(LONGEST_CALL);
        let chain = Chain::new(hops.try_into().unwrap_or(u32::MAX), tokens);
        let holding = holding.first().copied().map(Holding::find).transpose()?;
        Ok(Self { caller: agent, deadline: Instant::now() + left, chain, trace, rights: None, holding })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("caller", &self.caller)
            .field("chain", &self.chain)
            .finish_non_exhaustive()
    }
}
