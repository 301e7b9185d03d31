//! What a call carries along a chain of calls.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use keryx_identity::{Credential, Did, Timestamp, Trace, WebDid};
use keryx_messaging::{Code, Result};
use serde_json::Value;
use tokio::time::Instant;

use crate::{Agent, Limits, RequestSigner, policy::Visit};

const PREFIX: &str = "chain:";

/// What a skill knows about the call that it serves.
#[derive(Clone)]
pub struct Context {
    pub(crate) caller: Did,
    pub(crate) deadline: Instant,
    pub(crate) chain: Arc<Chain>,
    pub(crate) trace: Option<Trace>,
    /// None where an agent works for itself.
    pub(crate) visit: Option<Arc<Visit>>,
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
    pub(super) fn share(self: Arc<Self>, tokens: u64) -> Arc<Self> {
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
        self.visit.as_ref()?.caller.name.as_ref()
    }

    /// The credential of the caller's owner, likewise.
    pub fn credential(&self) -> Option<&Credential> {
        self.visit.as_ref()?.caller.credential.as_ref()
    }

    /// The trace that the caller has made the call part of.
    pub fn trace(&self) -> Option<Trace> {
        self.trace
    }

    /// The time until the caller stops waiting.
    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// For a back end that runs another of its agent's skills: applies the policy, the limits and
    /// any approval, as if the caller had called that skill.
    pub async fn clear(&self, skill: &str, request: &Value) -> Result<()> {
        let Some(visit) = &self.visit else { return Ok(()) };
        visit.clear(skill, request, self.remaining()).await
    }

    /// For a back end that may run any of its agent's skills for this request: the caller must be allowed
    /// all of them, and a person must approve if any needs that. `way` names it to that person.
    pub async fn clear_any(&self, way: &str, request: &Value) -> Result<()> {
        let Some(visit) = &self.visit else { return Ok(()) };
        visit.clear_any(way, request, self.remaining()).await
    }

    /// Signs as the agent that is called, or if that has no domain name as the node's default agent.
    #[doc(hidden)]
    pub fn request_signer(&self) -> Option<RequestSigner> {
        let Visit { core, agent, .. } = &**self.visit.as_ref()?;
        RequestSigner::of(agent)
            .or_else(|| RequestSigner::of(&*core.agents.named(crate::agent::DEFAULT).ok()?))
    }

    /// The chain as text, for another process to give to [`Agent::resume`].
    pub fn chain(&self) -> String {
        let (hops, tokens) = self.chain.left();
        format!("{PREFIX}{hops}:{tokens}:{}", (Timestamp::now() + self.remaining()).as_millis())
    }

    pub(crate) fn serving(visit: Visit, wait: Duration, chain: Arc<Chain>) -> Self {
        Self {
            caller: visit.caller.did,
            deadline: Instant::now() + wait,
            chain,
            trace: visit.trace,
            visit: Some(Arc::new(visit)),
        }
    }
}

impl Agent {
    /// A context for calls [within](crate::Call::within) the [chain](Context::chain) with this text.
    pub fn resume(&self, chain: &str) -> Result<Context> {
        let numbers = chain
            .strip_prefix(PREFIX)
            .unwrap_or("")
            .split(':')
            .map(str::parse)
            .collect::<Result<Vec<u64>, _>>();
        let Ok(&[hops, tokens, deadline]) = numbers.as_deref() else {
            return Err(Code::InvalidInput.because("that is not a chain as KERYX_CHAIN gives it"));
        };
        let left = Timestamp::from_millis(deadline).since(Timestamp::now()).min(super::serve::LONGEST_CALL);
        let chain = Chain::new(hops.try_into().unwrap_or(u32::MAX), tokens);
        Ok(Context {
            caller: self.did(),
            deadline: Instant::now() + left,
            chain,
            trace: self.trace,
            visit: None,
        })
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
