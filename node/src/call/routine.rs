//! Running a JavaScript routine on a worker, with its skill calls made here.

use std::{sync::Arc, time::Duration};

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    RoutineError, Script,
    worker::{Job, Report},
};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::serve::{check_request, run_skill};
use crate::{Context, agent::Profile, core::Core};

/// On top of the routine's own time: for starting a process, and for its own clock to stop it first.
const ALLOWANCE: Duration = Duration::from_secs(2);

pub(super) async fn run(
    core: &Arc<Core>,
    profile: &Profile,
    script: &Script,
    request: Value,
    context: &Context,
) -> Result<Value> {
    let call_skill = async |name: String, input: Value| {
        let served = profile.skill(&name)?;
        check_request(&served.protocol, &input)
            .map_err(|error| error.about(format_args!("the routine called {name}")))?;
        run_skill(served, input, context.clone(), &core.config.limits).await
    };
    let (request, skills) = (Some(request.to_string()), profile.skills.keys().cloned().collect());
    let job = Job { source: script.source().into(), request, skills, limits: core.config.limits.sandbox() };
    // Whatever failed, the routine may have run a skill before it.
    execute(core, job, call_skill).await?.map_err(|cause| Code::SkillFailed.because(cause))
}

/// Loads a routine without calling it.
pub(crate) async fn check(core: &Arc<Core>, script: &Script) -> Result<()> {
    let job = Job {
        source: script.source().into(),
        request: None,
        skills: Vec::new(),
        limits: core.config.limits.sandbox(),
    };
    execute(core, job, async |_, _| Ok(Value::Null))
        .await?
        .map(drop)
        .map_err(|cause| Code::InvalidInput.because(cause))
}

/// Dropping the future drops the worker, which ends the routine.
async fn execute<F>(
    core: &Arc<Core>,
    job: Job,
    call_skill: impl Fn(String, Value) -> F,
) -> Result<Result<Value, String>>
where
    F: Future<Output = Result<Value>>,
{
    let (mut worker, mut time_left) = (core.workers.take(core).await?, job.limits.time + ALLOWANCE);
    let mut message = serde_json::json!(job);
    loop {
        let started = Instant::now();
        let report = match timeout(time_left, worker.exchange(&message)).await {
            Ok(Some(report)) => report,
            Ok(None) => return Ok(Err("the routine's worker crashed".into())),
            // The engine checks its limits only between steps, and one step can be very slow.
            Err(_) => return Ok(Err(RoutineError::<String>::Steps.to_string())),
        };
        time_left = time_left.saturating_sub(started.elapsed());
        match report {
            Report::Call(name, input) => {
                message = serde_json::json!(
                    call_skill(name, input).await.map_err(|error| error.message().to_owned())
                )
            }
            Report::Done(outcome) => {
                core.workers.put_back(worker);
                return Ok(outcome);
            }
        }
    }
}
