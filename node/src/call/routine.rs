//! Running a JavaScript routine on a thread of its own, with its skill calls made on the runtime.

use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{RoutineError, Script};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::serve::{check_request, run_skill};
use crate::{Context, agent::Profile, core::Core};

/// Dropping the future fails the routine's next skill call, and its steps bound the rest.
pub(super) async fn run(
    core: &Core,
    profile: &Profile,
    script: &Script,
    request: Value,
    context: &Context,
) -> Result<Value> {
    let turn = core.routines.clone().acquire_owned().await.map_err(|_| gone())?;
    let (script, limits, names) =
        (script.clone(), core.config.limits.sandbox(), profile.skills.keys().cloned().collect());
    let (calls, mut called) = mpsc::channel::<(String, Value, oneshot::Sender<Result<Value>>)>(1);
    let sandbox = core.tasks.blocking(move || {
        let call_skill = move |name: &str, input| {
            let (reply, result) = oneshot::channel();
            calls.blocking_send((name.to_owned(), input, reply)).map_err(|_| gone())?;
            result.blocking_recv().map_err(|_| gone())?
        };
        let result = script.run(&request, names, limits, call_skill);
        drop(turn);
        result.map_err(|error| match error {
            // The routine made that request, and may have run other skills before it.
            RoutineError::Skill(error) => Code::SkillFailed.because(error.message()),
            error => Code::SkillFailed.because(error),
        })
    });
    let skills = async {
        while let Some((name, input, reply)) = called.recv().await {
            let call = async {
                let served = profile.skill(&name)?;
                check_request(&served.protocol, &input)
                    .map_err(|error| error.about(format_args!("the routine called {name}")))?;
                run_skill(served, input, context.clone(), &core.config.limits).await
            };
            let _ = reply.send(call.await);
        }
    };
    tokio::join!(sandbox, skills).0
}

fn gone() -> Error {
    Code::Cancelled.because("the call has ended")
}
