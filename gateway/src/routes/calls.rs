//! Calls, questions and negotiations with other agents, and the routines learned from them.

use axum::{Json, response::Response};
use futures::{StreamExt, stream};
use keryx_node::{
    Call, Code, Result, Task,
    routines::{Control, Learning},
    support::parse_json,
};

use crate::{
    api::{AskRequest, CallRequest, NegotiateRequest, Protocol, TaskSpec},
    http::{Failure, JsonBody, Params, Reply, lines, list},
};

pub(super) async fn call(
    params: Params,
    JsonBody(asked): JsonBody<CallRequest>,
) -> Result<Response, Failure> {
    let agent = params.agent()?;
    let request = parse_json(params.node().limits(), "the request", asked.request.get().as_bytes())?;
    let call = match (&asked.skill, asked.protocol, &asked.task) {
        (Some(skill), None, None) => agent.call(asked.to, skill, request),
        (None, Some(protocol), None) => agent.call_protocol(asked.to, protocol, request),
        (None, None, Some(spec)) => agent.call_task(asked.to, &task(&params, spec)?, request),
        _ => {
            return Err(Code::InvalidInput
                .because("a call names one of a skill, a protocol and a task")
                .into());
        }
    };
    replies(&params, asked.conversation.into_iter().fold(call, Call::conversation)).await
}

pub(super) async fn ask(params: Params, JsonBody(asked): JsonBody<AskRequest>) -> Result<Response, Failure> {
    replies(
        &params,
        asked.conversation.into_iter().fold(params.agent()?.ask(asked.to, &asked.text), Call::conversation),
    )
    .await
}

pub(super) async fn negotiate(
    params: Params,
    JsonBody(asked): JsonBody<NegotiateRequest>,
) -> Reply<Protocol> {
    let document = params.within(params.agent()?.negotiate(asked.to, &task(&params, &asked.task)?)).await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn routines(params: Params) -> Result<Response, Failure> {
    Ok(list(params.agent()?.learning().await?))
}

pub(super) async fn routine(params: Params) -> Reply<Learning> {
    Ok(Json(params.agent()?.find_learning(&params.required::<String>("id")?).await?))
}

pub(super) async fn control(params: Params, JsonBody(control): JsonBody<Control>) -> Reply<Learning> {
    Ok(Json(params.agent()?.control_routine(&params.required::<String>("id")?, control).await?))
}

/// A line for each reply. Closing the connection cancels the call.
async fn replies(params: &Params, call: Call) -> Result<Response, Failure> {
    // The first reply decides the status, so that a plain call fails as a plain HTTP error.
    let mut replies = params.timeout()?.into_iter().fold(call, Call::timeout).stream();
    let first = replies.next().await.transpose()?;
    Ok(lines(stream::iter(first.map(Ok)).chain(replies)))
}

fn task(params: &Params, spec: &TaskSpec) -> Result<Task> {
    let schema = |what, text: &str| parse_json(params.node().limits(), what, text.as_bytes());
    let (input, output) =
        (schema("the task's input", spec.input.get())?, schema("the task's output", spec.output.get())?);
    match &spec.name {
        Some(name) => Task::named(name, &spec.description, input, output),
        None => Task::new(&spec.description, input, output),
    }
}
