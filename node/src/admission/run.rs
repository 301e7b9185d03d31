//! Running a skill for a caller that has been admitted.

use std::panic::AssertUnwindSafe;

use futures::{StreamExt, stream};
use keryx_messaging::{Code, Error, Result};
use serde_json::Value;

use super::permit::Permit;
use crate::{
    limits::Limits,
    skill::{Context, DeclaredError, Interruption, ServedSkill, SkillError, Slots},
};

/// Runs a skill on a request that fits its schema. The replies of a stream come as one array.
pub(crate) async fn run_skill(
    served: &ServedSkill,
    request: Value,
    context: Context,
    limits: &Limits,
) -> Result<Value> {
    let _turn = prepare(served, &request, &context).await?;
    let mut replies = std::pin::pin!(replies(served, request, context));
    if !served.skill.streams {
        return replies.next().await.unwrap_or_else(|| Err(failed(served, &"it gave no reply")));
    }
    let mut all = Vec::new();
    let mut bytes = 0;
    while let Some(reply) = replies.next().await.transpose()? {
        bytes += reply.to_string().len();
        limits.check_body("the stream of replies", bytes)?;
        all.push(reply);
    }
    Ok(Value::Array(all))
}

/// What comes before every run of a skill, whoever asks for it.
pub(crate) async fn prepare(served: &ServedSkill, request: &Value, context: &Context) -> Result<Slots> {
    let skill = &served.skill;
    let permit = Permit::of(context);
    let name = &skill.interface.name;
    let is_named = permit.is_some_and(|permit| permit.names(&skill.interface.name));
    if let Some(permit) = permit {
        let reason = context.holding.as_ref().and_then(|holding| holding.approval.as_deref());
        permit.clear(name, request, context.remaining(), reason).await?;
    }
    let turn = match (
        skill.ready_for(context).await,
        permit.and_then(|permit| permit.turn.lock().take_if(|_| is_named)),
    ) {
        (Err(error), _) => Err(error),
        (Ok(()), Some(taken)) => Ok(taken),
        (Ok(()), None) => {
            skill.turn((permit.and_then(|permit| permit.node), context.caller), context.remaining() / 2).await
        }
    };
    if is_named
        && turn.is_err()
        && let Some(permit) = permit
    {
        Box::pin(permit.refund(name)).await;
    }
    turn
}

/// Every failure but an [`Interruption`] becomes `skill_failed`: other codes would tell the caller that nothing ran.
pub(crate) fn replies(
    served: &ServedSkill,
    request: Value,
    context: Context,
) -> impl stream::Stream<Item = Result<Value>> {
    let name = &served.skill.interface.name;
    let billed =
        Permit::of(&context).is_some_and(|permit| permit.bill.earn(Some(name))).then(|| context.clone());
    let labelled = context.holding.is_some().then(|| context.clone());
    let started = stream::once(async move { served.skill.backend.call(request, context) }).flatten();
    let replies = AssertUnwindSafe(started).catch_unwind().map(move |reply| {
        let reply =
            reply.map_err(|_| failed(served, &"it panicked"))?.map_err(|error| of_backend(served, error))?;
        served.protocol.check_reply(&reply).map(|()| reply).map_err(|error| failed(served, &error.message()))
    });
    let replies = replies.map(move |reply| match &labelled {
        Some(context @ Context { holding: Some(holding), .. }) if let Some(permit) = Permit::of(context) => {
            permit.release(holding, reply)
        }
        _ => reply,
    });
    replies.inspect(move |reply| {
        if reply.is_err()
            && let Some(permit) = billed.as_ref().and_then(Permit::of)
        {
            permit.bill.refund(name);
        }
    })
}

fn of_backend(served: &ServedSkill, error: SkillError) -> Error {
    if let Some(Interruption(cause)) = error.downcast_ref() {
        return cause.clone().about(format_args!("the skill {}", served.skill.interface.name));
    }
    let failure = failed(served, &error);
    match error.downcast_ref::<DeclaredError>() {
        Some(declared) if served.skill.errors.contains(&declared.name) => {
            Error::declared(&declared.name, failure.message())
        }
        _ => failure,
    }
}

fn failed(served: &ServedSkill, cause: &dyn std::fmt::Display) -> Error {
    Code::SkillFailed.because(format_args!("the skill {} failed: {cause}", served.skill.interface.name))
}
