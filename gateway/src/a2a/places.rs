//! Keeping a task, and a context, at the node where it began, when an agent has replicas.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use keryx_node::{Agent, Answer, Call, Did, Result};
use serde_json::{Value, json};

use super::{Request, TUNNEL};
use crate::tunnel;

/// For each id that a replica has given out, that replica's key. Any other id is the home's.
const PLACES: &str = "a2a.places";
/// From when the id was first seen. Few servers keep a task for longer.
const KEPT: Duration = Duration::from_hours(30 * 24);

/// Carries a request to the agent's server, at the node that has what the request names.
pub(super) fn call(agent: Agent, to: Did, request: Request) -> BoxStream<'static, Result<Value>> {
    let start = async move {
        let call = place(tunnel::call(&agent, to, TUNNEL, json!(request)), &agent, to, &request).await?;
        let noted = call.stream().and_then(move |answer| note(agent.clone(), to, answer));
        Result::<_>::Ok(noted)
    };
    stream::once(start).try_flatten().boxed()
}

async fn place(call: Call, agent: &Agent, to: Did, request: &Request) -> Result<Call> {
    let context =
        [&request.message()["contextId"], &request.params["contextId"]].into_iter().find_map(Value::as_str);
    let Some(id) = request.task_id().or(context) else { return Ok(call) };
    Ok(match agent.storage().get::<Did>(PLACES, &format!("{to} {id}")).await? {
        Some(replica) => call.only_at(replica),
        None if request.task_id().is_some() => call.only_at(to),
        // The client may have made this context up just now.
        None => call.preferably_at(to),
    })
}

/// A client gets an id only once its place is stored.
async fn note(agent: Agent, to: Did, answer: Answer) -> Result<Value> {
    let Some(replica) = answer.replica else { return Ok(answer.result) };
    let storage = agent.storage().charged_to(to);
    for id in ids(&answer.result["result"]) {
        let key = format!("{to} {id}");
        if storage.get::<Did>(PLACES, &key).await?.is_none() {
            storage.put(PLACES, &key, Some(KEPT), replica).await?;
        }
    }
    Ok(answer.result)
}

/// The tasks and contexts that the result of a message names.
fn ids(result: &Value) -> Vec<&str> {
    let mut ids = vec![&result["task"]["id"]];
    for kind in ["task", "message", "statusUpdate", "artifactUpdate"] {
        ids.extend([&result[kind]["taskId"], &result[kind]["contextId"]]);
    }
    ids.into_iter().filter_map(Value::as_str).collect()
}
