//! A skill whose calls go to programs.

use std::sync::Arc;

use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{Backend, Capacity, Context, DeclaredError, Interruption, Skill, SkillError};
use serde_json::{Value, json};

use super::{
    offer::Wanted,
    pool::Pool,
    route::{Route, Running},
};
use crate::api::{SkillReply, SkillSpec, Work};

struct Runner {
    route: Arc<Route>,
    skill: String,
    /// The pool resizes it for as long as some skill holds it.
    _capacity: Option<Arc<Capacity>>,
}

pub(super) fn skill(pool: &Arc<Pool>, spec: &SkillSpec) -> Skill {
    let capacity = spec.concurrency.map(|_| pool.state.lock().capacity(&spec.name));
    let route = Route::new(pool, Wanted::Skill(Box::new(spec.clone())));
    let runner = Runner { route, skill: spec.name.clone(), _capacity: capacity.clone() };
    let schema = |schema: &Option<Value>| schema.clone().unwrap_or_else(|| json!({}));
    let skill = Skill::with_backend(&spec.name, &spec.description, runner)
        .input(schema(&spec.input))
        .output(schema(&spec.output))
        .idempotent(spec.idempotent)
        .errors(&spec.errors)
        .streams(spec.stream)
        .price(spec.price.clone())
        .labels(&spec.labels)
        .clearance(&spec.clearance)
        .untrusted(spec.untrusted == Some(true))
        .read_only(spec.read_only == Some(true))
        .model(spec.model != Some(false))
        .approval(spec.approval);
    match capacity {
        Some(capacity) => skill.capacity(&capacity),
        None => skill,
    }
}

impl Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let route = self.route.clone();
        let skill = self.skill.clone();
        let start = async move {
            let call = |id| Work::Call {
                id,
                skill: skill.clone(),
                request: request.clone(),
                caller: context.caller(),
                timeout: context.remaining().as_secs_f64(),
                trace: context.trace(),
                keep_from_logs: context.keeps_from_logs(),
            };
            let (first, running) = route.run(&context, None, call).await.map_err(Interruption)?;
            let first = stream::iter(result_of(first)?.map(Ok));
            Ok::<_, SkillError>(first.chain(stream::try_unfold(running, next_result)))
        };
        stream::once(start).try_flatten().boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(Box::pin(async { self.route.ready().await.map_err(|error| error.message().into()) }))
    }

    fn ready_by<'a>(&'a self, context: &'a Context) -> Option<BoxFuture<'a, keryx_node::Result<()>>> {
        Some(Box::pin(self.route.ready_by(context)))
    }
}

/// A stream that has begun stays with its program: another would repeat what the caller has.
async fn next_result(mut running: Running) -> Result<Option<(Value, Running)>, SkillError> {
    if running.is_finished() {
        return Ok(None);
    }
    let reply = running.reply().await.map_err(Interruption)?;
    Ok(result_of(reply)?.map(|result| (result, running)))
}

fn result_of(SkillReply { result, error, error_name, .. }: SkillReply) -> Result<Option<Value>, SkillError> {
    match (error, error_name) {
        (Some(message), Some(name)) => Err(DeclaredError::new(&name, &message).into()),
        (Some(message), None) => Err(message.into()),
        (None, _) => Ok(result),
    }
}
