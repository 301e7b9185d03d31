//! The node's language model, and what it may spend.

mod budget;
mod endpoint;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

pub use budget::ModelStatus;
pub(crate) use budget::Payer;
use budget::{Charge, Ledger};
pub use endpoint::Endpoint;
use futures::future::BoxFuture;
use keryx_messaging::{Code, Result};
pub use keryx_meta_protocol::model::{
    Api, Completion, Prompt, Tokens, Tool, ToolCall, ToolResult, ToolUse, Turn,
};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use crate::{config::Config, skill::Chain, store::Store};

/// A language model, for [`Builder::model`](crate::Builder::model). [`Endpoint`] is one.
///
/// ```
/// use futures::future::BoxFuture;
/// use keryx_node::model::{Completion, Model, Prompt, Tokens};
///
/// struct Polite;
///
/// impl Model for Polite {
///     fn name(&self) -> &str {
///         "polite"
///     }
///
///     fn complete<'a>(&'a self, _: &'a Prompt) -> BoxFuture<'a, keryx_node::Result<Completion>> {
///         let mut said = Completion::saying("Good morning.");
///         said.tokens = Some(Tokens::new(20, 3));
///         Box::pin(async { Ok(said) })
///     }
/// }
/// ```
pub trait Model: Send + Sync + 'static {
    /// What the node's status calls it.
    fn name(&self) -> &str;

    /// Answers a prompt. The node bounds the time, counts the tokens, and checks all that comes back.
    /// An error's code reaches the caller, and its sentence only the operator.
    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion>>;

    /// A secret that no skill's program may be given.
    fn key(&self) -> Option<&str> {
        None
    }
}

pub(crate) struct Models {
    config: Arc<Config>,
    store: Arc<Store>,
    model: Option<Box<dyn Model>>,
    turns: Semaphore,
    ledger: Mutex<Ledger>,
    /// Why the last call failed, if it did.
    problem: Mutex<Option<String>>,
}

/// Adds up the model calls made for one purpose.
#[derive(Default)]
pub(crate) struct Meter {
    calls: AtomicU32,
    tokens: AtomicU64,
}

impl Meter {
    pub(crate) fn add(&self, (calls, tokens): (u32, u64)) {
        // Peers report some of these.
        let _ = self
            .calls
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |sum| Some(sum.saturating_add(calls)));
        let _ = self
            .tokens
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |sum| Some(sum.saturating_add(tokens)));
    }

    pub(crate) fn read(&self) -> (u32, u64) {
        (self.calls.load(Ordering::Relaxed), self.tokens.load(Ordering::Relaxed))
    }
}

impl Models {
    pub(crate) async fn load(
        config: Arc<Config>,
        store: Arc<Store>,
        model: Option<Box<dyn Model>>,
    ) -> Result<Self> {
        let ledger = Mutex::new(store.read(Ledger::load).await?);
        let turns = Semaphore::new(config.limits.model_calls_at_once);
        Ok(Self { config, store, model, turns, ledger, problem: Mutex::default() })
    }

    pub(crate) fn is_present(&self) -> bool {
        self.model.is_some()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub(crate) fn status(&self) -> Option<ModelStatus> {
        let model = self.model.as_ref()?;
        Some(self.ledger.lock().status(model.name(), &self.config.limits))
    }

    /// Asks the model, within the payer's budget.
    pub(crate) async fn complete(
        self: &Arc<Self>,
        payer: Payer,
        meter: &Meter,
        chain: &Chain,
        mut prompt: Prompt,
    ) -> Result<Completion> {
        let model =
            self.model.as_ref().ok_or_else(|| Code::NotUnderstood.because("the agent has no model"))?;
        let limits = &self.config.limits;

        let _turn = self.turns.acquire().await;
        let mut charge = Charge::reserve(self, payer, chain.left().1, &mut prompt)?;
        let patience = Duration::from_secs(limits.model_timeout_secs);
        prompt.patience = Some(patience);
        let late = |_| {
            Code::Timeout
                .because(format_args!("it did not answer within {patience:?} (limits.model_timeout_secs)"))
        };
        let answer = timeout(patience, model.complete(&prompt)).await.map_err(late).flatten();
        *self.problem.lock() = answer.as_ref().err().map(|error| error.message().to_owned());
        let said = answer.map_err(|error| {
            tracing::warn!(model = model.name(), error = error.message(), "the model failed");
            // A provider bills a prompt that it was still working on, and not one that it refused.
            if error.code() != Code::Timeout {
                charge.tokens = 0;
            }
            error.code().because(match error.code() {
                Code::Timeout => "the agent's model did not answer in time (its limits.model_timeout_secs)",
                Code::RateLimited => "the agent's model is over its rate limit",
                Code::Overloaded => {
                    "the agent's model is not available now; its operator can see why in `keryx status`"
                }
                _ => "the agent's model failed; its operator can see why in `keryx status`",
            })
        })?;
        charge.tokens = said.cost(&prompt).total();
        meter.add((1, charge.tokens));
        chain.spend(charge.tokens);
        Ok(said)
    }
}
