//! The node's language model, and what it may spend.

mod budget;
mod endpoint;
mod failure;
mod provider;
mod search;
mod server;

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
use keryx_io::proxy::Proxy;
use keryx_messaging::{Code, Result};
pub use keryx_meta_protocol::model::{
    Api, Completion, Prompt, Tokens, Tool, ToolCall, ToolResult, ToolUse, Turn,
};
use parking_lot::Mutex;
pub use provider::{Provider, Settings};
pub use search::{Embeddings, SearchModel};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use crate::{config::Config, skill::Chain, store::Store};

/// The first cap on a reply. Nearly all fit, and only so much of a budget is then set aside for each.
const USUAL_REPLY: u32 = 4096;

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

    /// A setting that its calls have shown to be wrong since this was last asked, for `keryx doctor`.
    fn advice(&self) -> Option<String> {
        None
    }

    /// What [`Model::complete`] would send to its provider, for `keryx agent preview`. The default is the prompt itself.
    fn preview<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move { Ok(json!(prompt)) })
    }

    /// Takes its node's proxy settings, before its first call.
    #[doc(hidden)]
    fn use_proxy(&mut self, _proxy: &Proxy) {}
}

/// What a model is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Answering a caller, or negotiating with it.
    Answering,
    /// Writing routines and examples, and checking routines.
    Learning,
}

pub(crate) struct Models {
    config: Arc<Config>,
    store: Arc<Store>,
    model: Option<Box<dyn Model>>,
    /// Without one, the other also learns.
    learning_model: Option<Box<dyn Model>>,
    turns: Semaphore,
    ledger: Mutex<Ledger>,
    /// Why the last call failed, if it did.
    problem: Mutex<Option<String>>,
}

/// Where the cost of a model call is counted.
#[derive(Clone, Copy)]
pub(crate) struct Bill<'a> {
    pub(crate) payer: Payer,
    pub(crate) meter: &'a Meter,
    pub(crate) chain: &'a Chain,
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
        learning_model: Option<Box<dyn Model>>,
    ) -> Result<Self> {
        if model.is_none() && learning_model.is_some() {
            return Err(Code::InvalidInput.because("a learning model needs a model that answers; give both"));
        }
        let ledger = Mutex::new(store.read(Ledger::load).await?);
        let turns = Semaphore::new(config.limits.model_calls_at_once);
        Ok(Self { config, store, model, learning_model, turns, ledger, problem: Mutex::default() })
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub(crate) fn status(&self) -> Option<ModelStatus> {
        let model = self.model.as_ref()?;
        Some(self.ledger.lock().status(model.name(), &self.config.limits))
    }

    /// The model for a role, and the other one's if the role has none of its own.
    pub(crate) fn of(&self, role: Role) -> Option<&dyn Model> {
        match (role, &self.learning_model) {
            (Role::Learning, Some(model)) => Some(&**model),
            _ => self.model.as_deref(),
        }
    }

    /// The roles that have a model of their own.
    pub(crate) fn roles(&self) -> impl Iterator<Item = Role> {
        let answering = self.model.as_ref().map(|_| Role::Answering);
        answering.into_iter().chain(self.learning_model.as_ref().map(|_| Role::Learning))
    }

    /// What the model that answers would be sent.
    pub(crate) async fn preview(&self, mut prompt: Prompt) -> Result<Value> {
        let model =
            self.of(Role::Answering).ok_or_else(|| Code::NotUnderstood.because("the agent has no model"))?;
        prompt.max_tokens = USUAL_REPLY.min(self.config.limits.model_reply_tokens);
        model.preview(&prompt).await
    }

    /// Asks the model, within the payer's budget. A prompt with `max_tokens` starts at that cap.
    pub(crate) async fn complete(
        &self,
        bill: Bill<'_>,
        role: Role,
        mut prompt: Prompt,
    ) -> Result<Completion> {
        let model = self.of(role).ok_or_else(|| Code::NotUnderstood.because("the agent has no model"))?;
        let longest = self.config.limits.model_reply_tokens;
        let _turn = self.turns.acquire().await;
        let cap = if prompt.max_tokens == 0 { USUAL_REPLY } else { prompt.max_tokens }.min(longest);
        prompt.max_tokens = cap;
        let said = self.complete_once(model, bill, &mut prompt).await?;
        // Thinking counts towards the cap, so the same cap would cut the reply off again.
        let has_more_room = cap < longest && prompt.max_tokens == cap;
        if !said.cut_off || !has_more_room {
            return Ok(said);
        }
        prompt.max_tokens = longest;
        Ok(self.complete_once(model, bill, &mut prompt).await.unwrap_or(said))
    }

    async fn complete_once(
        &self,
        model: &dyn Model,
        bill: Bill<'_>,
        prompt: &mut Prompt,
    ) -> Result<Completion> {
        let mut charge = Charge::reserve(self, bill.payer, bill.chain.left().1, prompt)?;
        let patience = Duration::from_secs(self.config.limits.model_timeout_secs);
        prompt.patience = Some(patience);
        let late = |_| {
            Code::Timeout
                .because(format_args!("it did not answer within {patience:?} (limits.model_timeout_secs)"))
        };
        let answer = timeout(patience, model.complete(prompt)).await.map_err(late).flatten();
        *self.problem.lock() = answer.as_ref().err().map(|error| error.message().to_owned());
        let said = answer.map_err(|error| {
            tracing::warn!(model = model.name(), error = error.message(), "the model failed");
            // A provider bills a prompt that its model has read, and not one that it turned away.
            if !matches!(error.code(), Code::Timeout | Code::Refused) {
                charge.tokens = 0;
            }
            failure::for_caller(error.code())
        })?;
        charge.tokens = said.cost(prompt).total();
        bill.meter.add((1, charge.tokens));
        bill.chain.spend(charge.tokens);
        Ok(said)
    }
}
