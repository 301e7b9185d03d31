//! Calls, questions and negotiations with other agents, and the routines learned from them.

use axum::Json;
use futures::{StreamExt, stream};
use keryx_node::{
    Answer, Call, Code, Context, Located, Result, Task,
    routines::{Control, Learning},
};

use super::params::{JsonBody, Params};
use crate::{
    api::{
        AskRequest, CallRequest, Done, McpRequest, NegotiateRequest, Protocol, Served, SkillReply, TaskSpec,
        Work,
    },
    http::{Replies, Reply, lines, list},
    mcp::{self, Event},
};

pub(super) async fn call(params: Params, JsonBody(asked): JsonBody<CallRequest>) -> Replies<Answer> {
    let agent = params.agent()?.traced(asked.trace);
    let request = params.node().limits().parse_json("the request", asked.request.get().as_bytes())?;
    let to = match (params.node().locate(&asked.to).await?, &asked.skill) {
        (Located::Network(did), _) => did,
        (place, Some(skill)) if !asked.signed && asked.protocol.is_none() && asked.task.is_none() => {
            let client = params.anp()?;
            let client = crate::anp::Client { trace: asked.trace.or(client.trace), ..client };
            return list(vec![Answer::from_outside(
                params.within(client.call_at(&place, skill, request)).await?,
            )]);
        }
        _ => params.node().key_of(&asked.to).await?,
    };
    let call = match (&asked.skill, asked.protocol, &asked.task) {
        (Some(skill), None, None) => agent.call(to, skill, request),
        (None, Some(protocol), None) => agent.call_protocol(to, protocol, request),
        (None, None, Some(spec)) => agent.call_task(to, &task(&params, spec)?, request),
        _ => {
            return Err(Code::InvalidInput
                .because("a call names one of a skill, a protocol and a task")
                .into());
        }
    };
    let call = bounded(
        &params,
        asked.conversation.into_iter().fold(call, Call::conversation),
        asked.within,
        (asked.budget, asked.signed),
    )?;
    if asked.collect { list(vec![call.await?]) } else { replies(call).await }
}

pub(super) async fn ask(params: Params, JsonBody(asked): JsonBody<AskRequest>) -> Replies<Answer> {
    let call = asked.conversation.into_iter().fold(
        params.agent()?.traced(asked.trace).ask(params.node().key_of(&asked.to).await?, &asked.text),
        Call::conversation,
    );
    replies(bounded(&params, call, asked.within, (asked.budget, asked.signed))?).await
}

pub(super) async fn mcp(params: Params, JsonBody(asked): JsonBody<McpRequest>) -> Replies<Event> {
    lines(mcp::answer(params.node(), &params.agent()?, asked).map(Ok))
}

pub(super) async fn serve(params: Params, JsonBody(served): JsonBody<Served>) -> Replies<Work> {
    let work = params.shared.programs.attach(params.agent()?, served).await?;
    super::agents::settle(&params, &params.agent()?).await?;
    lines(work)
}

pub(super) async fn reply(params: Params, JsonBody(reply): JsonBody<SkillReply>) -> Reply<Done> {
    params.shared.programs.reply(params.agent()?.did(), &params.required::<String>("id")?, reply).await?;
    Ok(Json(Done {}))
}

pub(super) async fn negotiate(
    params: Params,
    JsonBody(asked): JsonBody<NegotiateRequest>,
) -> Reply<Protocol> {
    let document = params
        .within(
            params.agent()?.negotiate(params.node().key_of(&asked.to).await?, &task(&params, &asked.task)?),
        )
        .await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn routines(params: Params) -> Replies<Learning> {
    list(params.agent()?.learning().await?)
}

pub(super) async fn routine(params: Params) -> Reply<Learning> {
    Ok(Json(params.agent()?.find_learning(&params.required::<String>("id")?).await?))
}

pub(super) async fn control(params: Params, JsonBody(control): JsonBody<Control>) -> Reply<Learning> {
    Ok(Json(params.agent()?.control_routine(&params.required::<String>("id")?, control).await?))
}

fn bounded(
    params: &Params,
    call: Call,
    within: Option<String>,
    (budget, signed): (Option<u64>, bool),
) -> Result<Call> {
    let context = within.map(|id| served_call(params, &id)).transpose()?;
    let timeout = params
        .timeout()?
        .filter(|timeout| context.as_ref().is_none_or(|context| *timeout < context.remaining()));
    let call = timeout.into_iter().fold(context.iter().fold(call, Call::within), Call::timeout);
    Ok(budget.into_iter().fold(if signed { call.signed() } else { call }, Call::budget))
}

/// By its id, or by its chain as text.
pub(super) fn served_call(params: &Params, within: &str) -> Result<Context> {
    let agent = params.agent()?;
    if within.contains(':') {
        agent.resume(within)
    } else {
        params.shared.programs.context(agent.did(), within)
    }
}

/// A line for each reply. Closing the connection cancels the call.
async fn replies(call: Call) -> Replies<Answer> {
    // The first reply decides the status, so that a plain call fails as a plain HTTP error.
    let mut replies = call.stream();
    let first = replies.next().await.transpose()?;
    lines(stream::iter(first.map(Ok)).chain(replies))
}

fn task(params: &Params, spec: &TaskSpec) -> Result<Task> {
    let schema = |what, text: &str| params.node().limits().parse_json(what, text.as_bytes());
    let input = schema("the task's input", spec.input.get())?;
    let output = schema("the task's output", spec.output.get())?;
    match &spec.name {
        Some(name) => Task::named(name, &spec.description, input, output),
        None => Task::new(&spec.description, input, output),
    }
}
