//! Answering a call: protocol, schema, routine, schema again.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use keryx_identity::{Blob, Hash};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Routine,
    json::{self, JsonError},
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::routine;
use crate::{
    Context, Limits,
    agent::{Profile, Protocol, Served},
    core::Core,
    link::{
        Caller, Responder,
        wire::{Answer, Call, Reply},
    },
};

/// However long a caller says it will wait.
const LONGEST_CALL: Duration = Duration::from_hours(24);

pub(crate) async fn serve(
    core: &Arc<Core>,
    caller: &Caller,
    profile: &Arc<Profile>,
    call: Call,
    responder: &Responder,
) -> Result<Reply> {
    let limits = &core.config.limits;
    if call.hops >= limits.hops {
        return Err(Code::BudgetExhausted
            .because(format_args!("the chain of calls is longer than {} (limits.hops)", limits.hops)));
    }
    if call.repeat && !profile.is_idempotent(&call.protocol) {
        return Err(Code::OutcomeUnknown
            .because("the connection broke after the call was sent, and its skill is not idempotent"));
    }
    let wait = Duration::from_millis(call.timeout_ms).min(LONGEST_CALL);
    let context = Context { caller: caller.did, deadline: Instant::now() + wait, hops: call.hops + 1 };
    let reply = answer(core, profile, call.protocol, &call.body, context, Some(responder)).await?;
    reply.map_or(Ok(Reply::Done), |reply| encode(limits, &reply))
}

/// Returns the reply, or `None` once the replies of a stream have all gone to `responder`.
pub(super) async fn answer(
    core: &Arc<Core>,
    profile: &Profile,
    protocol: Hash,
    body: &[u8],
    context: Context,
    responder: Option<&Responder>,
) -> Result<Option<Value>> {
    let (limits, (protocol, routine)) = (&core.config.limits, profile.routine(&protocol)?);
    let (request, deadline) = (read_request(limits, protocol, body)?, context.deadline);
    let answer = async {
        match routine {
            Routine::Mapping { skill } => {
                let served = profile.skill(skill)?;
                let Some(responder) = responder.filter(|_| served.skill.streams) else {
                    return run_skill(served, request, context, limits).await.map(Some);
                };
                let mut replies = std::pin::pin!(replies(served, request, context));
                while let Some(reply) = replies.next().await {
                    responder.item(encode(limits, &reply?)?).await?;
                }
                Ok(None)
            }
            Routine::Script(script) => {
                let reply = Box::pin(routine::run(core, profile, script, request, &context)).await?;
                check_reply(protocol, &reply)
                    .map(|()| Some(reply))
                    .map_err(|error| error.about("the routine"))
            }
        }
    };
    let late = |_| {
        Code::Timeout.because("the agent did not finish by the call's deadline, and its work was stopped")
    };
    timeout_at(deadline, answer).await.map_err(late)?
}

/// Runs a skill on a request that fits its schema. The replies of a stream come as one array.
pub(super) async fn run_skill(
    served: &Served,
    request: Value,
    context: Context,
    limits: &Limits,
) -> Result<Value> {
    let mut replies = std::pin::pin!(replies(served, request, context));
    if !served.skill.streams {
        return replies.next().await.unwrap_or_else(|| Err(failed(served, &"it gave no reply")));
    }
    let (mut all, mut bytes) = (Vec::new(), 0);
    while let Some(reply) = replies.next().await.transpose()? {
        bytes += reply.to_string().len();
        limits.check_body("the stream of replies", bytes)?;
        all.push(reply);
    }
    Ok(Value::Array(all))
}

pub(super) fn check_request(protocol: &Protocol, request: &Value) -> Result<()> {
    let problem = match &protocol.schemas {
        Some((schema, _)) => schema.check(request).err().map(|violation| violation.to_string()),
        None => (!request.is_string()).then(|| "under a prose-only protocol it is a string".into()),
    };
    problem.map_or(Ok(()), |problem| {
        Err(Code::SchemaViolation.because(format_args!("the request was refused: {problem}")))
    })
}

fn check_reply(protocol: &Protocol, reply: &Value) -> Result<()> {
    let problem = match &protocol.schemas {
        Some((_, schema)) => schema.check(reply).err().map(|violation| violation.to_string()),
        None => (!reply.is_string())
            .then(|| "under a prose-only protocol it must be a string; use JSON.stringify".into()),
    };
    problem.map_or(Ok(()), |problem| {
        Err(Code::SkillFailed.because(format_args!("its reply breaks the protocol: {problem}")))
    })
}

/// Every failure becomes `skill_failed`: other codes would tell the caller that nothing ran.
fn replies(served: &Served, request: Value, context: Context) -> impl stream::Stream<Item = Result<Value>> {
    let started = stream::once(async move { served.skill.backend.call(request, context) }).flatten();
    AssertUnwindSafe(started).catch_unwind().map(move |reply| {
        let reply =
            reply.map_err(|_| failed(served, &"it panicked"))?.map_err(|error| failed(served, &error))?;
        check_reply(&served.protocol, &reply)
            .map(|()| reply)
            .map_err(|error| failed(served, &error.message()))
    })
}

fn failed(served: &Served, cause: &dyn std::fmt::Display) -> Error {
    Code::SkillFailed.because(format_args!("the skill {} failed: {cause}", served.skill.interface.name))
}

fn read_request(limits: &Limits, protocol: &Protocol, body: &[u8]) -> Result<Value> {
    let request = parse_json(limits, "the request", body)?;
    check_request(protocol, &request).map(|()| request)
}

/// Parses a body within the limits on size and nesting.
pub fn parse_json(limits: &Limits, what: &str, body: &[u8]) -> Result<Value> {
    limits.check_body(what, body.len())?;
    json::parse(body, limits.json_depth).map_err(|error| json_error(what, error))
}

fn encode(limits: &Limits, reply: &Value) -> Result<Reply> {
    Ok(Reply::Answer(Answer { body: to_body(limits, "the reply", reply)?, model_calls: 0 }))
}

pub(super) fn to_body(limits: &Limits, what: &str, value: &Value) -> Result<Blob> {
    json::check_depth(value, limits.json_depth).map_err(|error| json_error(what, error))?;
    let body = serde_json::to_vec(value).map_err(|error| Code::InvalidInput.because(error))?;
    limits.check_body(what, body.len()).map(|()| body.into())
}

fn json_error(what: &str, error: JsonError) -> Error {
    match error {
        JsonError::TooDeep(_) => {
            Code::TooLarge.because(format_args!("{what} was refused: {error} (limits.json_depth)"))
        }
        _ => Code::InvalidInput.because(format_args!("{what} was refused: {error}")),
    }
}
