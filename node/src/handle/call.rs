//! A call, as a program sets it up and reads its replies.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_identity::{Did, Hash, Price};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Document;
use keryx_wire::ConversationId;
use serde_json::Value;
use tokio::time::Instant;

use super::agent::Agent;
use crate::{
    call::{Answer, Running, Target, running::collect},
    learn::Task,
    session::Placement,
    skill::{Chain, Context, Holding},
};

const SKILL_TIMEOUT: Duration = Duration::from_secs(30);
/// For whatever a model may answer.
const MODEL_TIMEOUT: Duration = Duration::from_mins(3);

/// A call that has not been made yet. Await it for its reply, or [stream](Call::stream) its replies.
/// Dropping either cancels it.
#[derive(Debug)]
#[must_use = "a call is made only when it is awaited or streamed"]
pub struct Call {
    agent: Agent,
    to: Did,
    target: Target,
    request: Value,
    timeout: Option<Duration>,
    budget: Option<u64>,
    /// The deadline and the chain of the call that it serves.
    within: Option<(Instant, Arc<Chain>)>,
    holding: Option<Arc<Holding>>,
    signed: bool,
    max_price: Option<Price>,
    conversation: Option<ConversationId>,
    placement: Option<Placement>,
}

impl Agent {
    /// Calls another agent's skill. The first call negotiates its Protocol Document.
    pub fn call(&self, to: Did, skill: &str, request: Value) -> Call {
        Call::new(self, to, Target::Skill(skill.into()), request)
    }

    /// Calls another agent under a Protocol Document. Under a prose-only one, `request` is a string.
    /// If the agent does not know the document and this node has it, it is sent along.
    pub fn call_protocol(&self, to: Did, protocol: Hash, request: Value) -> Call {
        Call::new(self, to, Target::Protocol(protocol, None), request)
    }

    /// Has another agent do a task that is in this one's own shape. A model answers at first. Once the
    /// task repeats, the two negotiate, and a routine takes over.
    pub fn call_task(&self, to: Did, task: &Task, request: Value) -> Call {
        Call::new(self, to, Target::Task(Arc::clone(&task.0)), request)
    }

    /// Negotiates a task's document with another agent now, and returns the one that both ratified.
    pub async fn negotiate(&self, to: Did, task: &Task) -> Result<Document> {
        self.core().learner.negotiate_task(self.serving()?, to, &task.0).await
    }

    /// A context for calls [within](Call::within) the [chain](Context::chain) with this text.
    pub fn resume(&self, chain: &str) -> Result<Context> {
        Context::resume(self.did(), self.trace, chain)
    }

    /// Asks another agent in natural language, or answers its [question](Answer::question).
    pub fn ask(&self, to: Did, text: &str) -> Call {
        Call::new(self, to, Target::Words, text.into())
    }
}

impl Call {
    fn new(agent: &Agent, to: Did, target: Target, request: Value) -> Self {
        Self {
            agent: agent.clone(),
            to,
            target,
            request,
            timeout: None,
            budget: None,
            within: None,
            holding: agent.holding.clone(),
            signed: false,
            max_price: None,
            conversation: None,
            placement: None,
        }
    }

    /// Bounds the whole call, the other side's work included. The default is 30 seconds for a skill,
    /// and otherwise 3 minutes. For a stream, the default bounds only the wait for each reply.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout.min(Duration::from_hours(24 * 365)));
        self
    }

    /// Makes it part of the call that a skill is serving: it ends by that call's deadline, takes one
    /// of its hops, draws on its model budget, and is in its trace. A [timeout](Self::timeout) or a
    /// [budget](Self::budget) of its own can only narrow that. It also carries the labels of the data that the skill has.
    pub fn within(mut self, context: &Context) -> Self {
        self.within = Some((context.deadline, context.chain.clone()));
        self.holding = self.holding.or_else(|| context.holding.clone());
        self.agent.trace = self.agent.trace.or(context.trace);
        self
    }

    /// Bounds the model tokens of this call, and of all that are made for it.
    pub fn budget(mut self, tokens: u64) -> Self {
        self.budget = Some(tokens);
        self
    }

    /// Asks for a reply that is signed together with the request, as [`Answer::proof`]. The replies of
    /// a stream then come as one array. A task cannot be signed, as this side may reshape it.
    pub fn signed(mut self) -> Self {
        self.signed = true;
        self
    }

    /// The most that it may cost, in place of what the agent's policy pays. With neither, a priced skill refuses it.
    pub fn max_price(mut self, limit: Price) -> Self {
        self.max_price = Some(limit);
        self
    }

    /// Makes it the next round of a [conversation](Answer::conversation).
    pub fn conversation(mut self, id: ConversationId) -> Self {
        self.conversation = Some(id);
        self
    }

    /// Has only this [replica](Answer::replica) answer, or the home if it is the agent's own DID.
    #[doc(hidden)]
    pub fn only_at(mut self, key: Did) -> Self {
        self.placement = Some(Placement::Only(key));
        self
    }

    /// The same, unless that node is down.
    #[doc(hidden)]
    pub fn preferably_at(mut self, key: Did) -> Self {
        self.placement = Some(Placement::Prefer(key));
        self
    }

    /// Each reply as it comes. The other side produces them only as fast as they are read.
    pub fn stream(self) -> BoxStream<'static, Result<Answer>> {
        if matches!(self.target, Target::Task(_)) || self.conversation.is_some() {
            return stream::once(self.into_future()).boxed();
        }
        // The agent's handle keeps the node running.
        let next = async |(agent, running): (Agent, Result<Running>)| {
            let mut running = running?;
            Ok(running.next().await?.map(|answer| (answer, (agent, Ok(running)))))
        };
        stream::try_unfold(self.begin(), next).boxed()
    }

    fn begin(self) -> (Agent, Result<Running>) {
        let Self {
            agent,
            to,
            target,
            request,
            timeout,
            budget,
            within,
            holding,
            signed,
            max_price,
            conversation,
            placement,
        } = self;
        let (deadline, chain) = within.unzip();
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let usual = if matches!(target, Target::Skill(_)) { SKILL_TIMEOUT } else { MODEL_TIMEOUT };
        let given = timeout.into_iter().chain(left).min();
        let timeout = given.unwrap_or(usual);
        let running = agent.serving().and_then(|state| {
            if signed && matches!(target, Target::Task(_)) {
                return Err(Code::InvalidInput
                    .because("the reply to a task cannot be signed; call a skill or a protocol"));
            }
            let mut running = Running::new(&agent.core().calls, state, to, target, request, timeout);
            running.chained =
                (chain.is_some() || holding.is_some()).then(|| Holding::chained(holding.as_deref()).into());
            running.holding = holding;
            running.chain = budget.into_iter().fold(chain.unwrap_or(running.chain), Chain::share);
            running.limits_silence = given.is_none();
            running.signed = signed;
            running.purchase.limit = max_price;
            running.conversation = conversation;
            running.placement = placement;
            running.trace = agent.trace;
            Ok(running)
        });
        (agent, running)
    }
}

impl IntoFuture for Call {
    type Output = Result<Answer>;
    type IntoFuture = BoxFuture<'static, Result<Answer>>;

    /// The replies of a skill that streams come as one array.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (agent, running) = self.begin();
            let running = running?;
            match (&running.target, running.conversation) {
                (_, Some(id)) => Box::pin(agent.core().learner.continue_conversation(running, id)).await,
                (Target::Task(task), None) => agent.core().learner.call_task(task.clone(), running).await,
                _ => collect(running).await,
            }
        })
    }
}
