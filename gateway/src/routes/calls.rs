//! Calls, questions and negotiations with other agents, and the routines learned from them.

use axum::{Extension, Json, extract::State};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{
    Agent, Answer, Call, Code, Context, ConversationId, Did, Error, Hash, Limits, Located, Node, Result,
    Task,
    routines::{Control, Learning},
};

use super::{
    extract::{JsonBody, PathAgent, PathParam, Timeout, Traceparent},
    publishing::wait_published,
    search::providers_among,
};
use crate::{
    anp,
    api::{
        AskRequest, CallRequest, Done, Leaving, McpRequest, NegotiateRequest, Protocol, Served, SkillReply,
        TaskSpec, Work,
    },
    http::{Replies, Reply, lines, list},
    mcp::{self, Event},
    state::Shared,
    tokens::Access,
};

/// What a call and an ask have in common.
struct CallOptions {
    conversation: Option<ConversationId>,
    within: Option<String>,
    timeout: Timeout,
    budget: Option<u64>,
    signed: bool,
    max_price: Option<keryx_node::Price>,
}

pub(super) async fn call(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    Traceparent(trace): Traceparent,
    JsonBody(asked): JsonBody<CallRequest>,
) -> Replies<Answer> {
    let node = &shared.node;
    let agent = agent.traced(asked.trace);
    let request = node.limits().parse_json("the request", asked.request.get().as_bytes())?;
    let to = match (&asked.to, &asked.among, asked.protocol) {
        (Some(to), None, _) => to,
        (None, Some(among), Some(protocol))
            if asked.skill.is_none() && asked.task.is_none() && asked.conversation.is_none() =>
        {
            let mut providers = timeout.run(providers_among(node, &agent, protocol, among)).await?;
            let mut failure = no_provider(protocol, among);
            while let Some(to) = timeout.run(async { Ok(providers.next().await) }).await? {
                let call = agent.call_protocol(to, protocol, request.clone());
                match answers(CallOptions::of(&asked, timeout).apply(call, &shared, &agent)?, asked.collect)
                    .await
                {
                    // Nothing has run, so the next may have it.
                    Err(error) if error.code() == Code::Unreachable => failure = error,
                    answers => {
                        let name = move |error: Error| error.about(format_args!("the provider {to}"));
                        return lines(
                            answers.map_err(name)?.map_ok(move |answer| served_by(answer, to)).map_err(name),
                        );
                    }
                }
            }
            return Err(failure.into());
        }
        _ => {
            let cause =
                "a call has either `to`, or `among` and a protocol; a conversation's next round needs `to`";
            return Err(Code::InvalidInput.because(cause).into());
        }
    };
    let to = match (node.locate(to).await?, &asked.skill) {
        (Located::Network(did), _) => did,
        (place, Some(skill)) if !asked.signed && asked.protocol.is_none() && asked.task.is_none() => {
            let parent =
                asked.within.as_ref().map(|within| parent_call(&shared, &agent, within)).transpose()?;
            agent.check_unlabelled(parent.as_ref(), "to an agent outside the network")?;
            let client = anp::Client::for_agent(node, &shared.fetcher, &agent, asked.trace.or(trace));
            let result = timeout.run(client.call_at(&place, skill, request)).await?;
            return list(vec![Answer::from_outside(result)]);
        }
        _ => node.key_of(to).await?,
    };
    let call = match (&asked.skill, asked.protocol, &asked.task) {
        (Some(skill), None, None) => agent.call(to, skill, request),
        (None, Some(protocol), None) => agent.call_protocol(to, protocol, request),
        (None, None, Some(spec)) => agent.call_task(to, &task(node.limits(), spec)?, request),
        _ => {
            return Err(Code::InvalidInput
                .because("a call names one of a skill, a protocol and a task")
                .into());
        }
    };
    lines(answers(CallOptions::of(&asked, timeout).apply(call, &shared, &agent)?, asked.collect).await?)
}

fn served_by(mut answer: Answer, agent: Did) -> Answer {
    answer.served_by = Some(agent);
    answer
}

fn no_provider(protocol: Hash, among: &[String]) -> Error {
    let (whom, advice) = match among {
        [] => (
            "this one's contacts and its owner's agents".into(),
            "; `among` names others, and `anyone` strangers too",
        ),
        among => (among.join(", "), ""),
    };
    Code::NotFound.because(format_args!(
        "no agent that is online and lets this one in serves {protocol}, among {whom}{advice}"
    ))
}

pub(super) async fn ask(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<AskRequest>,
) -> Replies<Answer> {
    let AskRequest { to, text, conversation, within, trace, budget, signed, max_price } = asked;
    let agent = agent.traced(trace);
    let call = agent.ask(shared.node.key_of(&to).await?, &text);
    let options = CallOptions { conversation, within, timeout, budget, signed, max_price };
    lines(answers(options.apply(call, &shared, &agent)?, false).await?)
}

pub(super) async fn mcp(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    Extension(access): Extension<Access>,
    JsonBody(asked): JsonBody<McpRequest>,
) -> Replies<Event> {
    lines(mcp::answer(&node, &agent, access.is_admin(), asked).map(Ok))
}

pub(super) async fn serve(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(served): JsonBody<Served>,
) -> Replies<Work> {
    let work = shared.programs.attach(agent.clone(), served).await?;
    wait_published(&shared.node, &agent, timeout).await?;
    lines(work)
}

pub(super) async fn leave(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    JsonBody(leaving): JsonBody<Leaving>,
) -> Reply<Done> {
    shared.programs.leave(&agent, &leaving.program).await?;
    Ok(Json(Done {}))
}

pub(super) async fn reply(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<String>,
    JsonBody(reply): JsonBody<SkillReply>,
) -> Reply<Done> {
    shared.programs.reply(agent.did(), &id, reply).await?;
    Ok(Json(Done {}))
}

pub(super) async fn negotiate(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<NegotiateRequest>,
) -> Reply<Protocol> {
    let to = node.key_of(&asked.to).await?;
    let task = task(node.limits(), &asked.task)?;
    let document = timeout.run(agent.negotiate(to, &task)).await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn routines(PathAgent(agent): PathAgent) -> Replies<Learning> {
    list(agent.learning().await?)
}

pub(super) async fn routine(
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<String>,
) -> Reply<Learning> {
    Ok(Json(agent.find_learning(&id).await?))
}

pub(super) async fn control(
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<String>,
    JsonBody(control): JsonBody<Control>,
) -> Reply<Learning> {
    Ok(Json(agent.control_routine(&id, control).await?))
}

impl CallOptions {
    fn of(asked: &CallRequest, timeout: Timeout) -> Self {
        let (within, max_price) = (asked.within.clone(), asked.max_price.clone());
        Self {
            conversation: asked.conversation,
            within,
            timeout,
            budget: asked.budget,
            signed: asked.signed,
            max_price,
        }
    }

    fn apply(self, mut call: Call, shared: &Shared, agent: &Agent) -> Result<Call> {
        if let Some(conversation) = self.conversation {
            call = call.conversation(conversation);
        }
        let parent = self.within.map(|within| parent_call(shared, agent, &within)).transpose()?;
        if let Some(parent) = &parent {
            call = call.within(parent);
        }
        // A timeout may shorten the deadline that a call inherits, but never extend it.
        if let Some(timeout) = self.timeout.0
            && parent.is_none_or(|parent| timeout < parent.remaining())
        {
            call = call.timeout(timeout);
        }
        if let Some(limit) = self.max_price {
            call = call.max_price(limit);
        }
        if self.signed {
            call = call.signed();
        }
        if let Some(budget) = self.budget {
            call = call.budget(budget);
        }
        Ok(call)
    }
}

/// The call that the agent is serving, which `within` names by its id or by its `KERYX_CHAIN`.
pub(super) fn parent_call(shared: &Shared, agent: &Agent, within: &str) -> Result<Context> {
    if within.contains(':') { agent.resume(within) } else { shared.programs.context(agent.did(), within) }
}

/// A line for each reply. Closing the connection cancels the call.
async fn answers(call: Call, collect: bool) -> Result<BoxStream<'static, Result<Answer>>> {
    if collect {
        return Ok(stream::iter([Ok(call.await?)]).boxed());
    }
    // The first reply decides the status, so that a plain call fails as a plain HTTP error.
    let mut replies = call.stream();
    let first = replies.next().await.transpose()?;
    Ok(stream::iter(first.map(Ok)).chain(replies).boxed())
}

pub(super) fn task(limits: &Limits, spec: &TaskSpec) -> Result<Task> {
    let schema = |what, text: &str| limits.parse_json(what, text.as_bytes());
    let input = schema("the task's input", spec.input.get())?;
    let output = schema("the task's output", spec.output.get())?;
    match &spec.name {
        Some(name) => Task::named(name, &spec.description, input, output),
        None => Task::new(&spec.description, input, output),
    }
}
