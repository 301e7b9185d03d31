//! A host of revision 2026-07-28, each of whose requests stands alone.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use keryx_node::{Code, Hash};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Front, Messages, notification, respond,
    subscription::{Start, subscribe},
    with_instructions,
};
use crate::{
    http::new_secret,
    json::{digest, set, take},
    mcp::{
        Event, Fault,
        client::ANSWER_TIME,
        event::{self, Events, cut_short},
        host::Host,
        no_method,
        rpc::{self, CAPABILITIES, LISTEN, LOG_LEVEL, MODERN, Outcome, REVISION, UNSUPPORTED_REVISION},
    },
    tunnel::INVALID_PARAMS,
};

const REMOVED: [&str; 7] = [
    "initialize",
    "ping",
    rpc::SET_LEVEL,
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/list",
    "tasks/result",
];
const CACHEABLE: [&str; 6] = [
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];
/// The older revisions' code for a resource that does not exist.
const NO_RESOURCE: i32 = -32002;
/// Starts a `requestState` that is the node's, and not a server's.
const OURS: &str = "keryx:";
/// The key of the one request for input in such a round.
const INPUT: &str = "input";
/// Each holds a call open at its server.
const MOST_PAUSED: usize = 128;

/// Calls whose legacy server has asked a question, until the host comes back with its answer.
#[derive(Clone, Default)]
pub(super) struct Paused(Arc<Mutex<HashMap<String, PausedCall>>>);

struct PausedCall {
    /// Of the request that the host must repeat.
    request: Hash,
    question: Value,
    events: Events,
    _expiry: AbortOnDropHandle<()>,
}

/// One request on its way.
struct Passing {
    front: Front,
    host: Host,
    paused: Paused,
    id: Value,
    method: String,
    request: Hash,
    progress_token: Value,
    events: Events,
}

pub(super) fn is_modern(method: &str, params: &Value) -> bool {
    method == "server/discover" || params["_meta"].get(REVISION).is_some()
}

/// Whether a request has what every one must have.
pub(super) fn check(params: &Value) -> Result<(), Fault> {
    let meta = &params["_meta"];
    let (Some(revision), true) = (meta[REVISION].as_str(), meta[CAPABILITIES].is_object()) else {
        return Err(Fault::new(
            INVALID_PARAMS,
            format_args!("`_meta` must have {REVISION} and {CAPABILITIES}"),
        ));
    };
    if revision != MODERN {
        let data = Some(json!({"supported": [MODERN], "requested": revision}));
        let cause = format!("use revision {MODERN}, or begin with `initialize`");
        return Err(Fault { data, ..Fault::new(UNSUPPORTED_REVISION, cause) });
    }
    Ok(())
}

/// The response is the last message. `host_id` is for a transport that has only one host.
pub(super) fn request(
    front: &Front,
    paused: &Paused,
    host_id: Option<String>,
    id: Value,
    method: String,
    params: Value,
) -> Messages {
    let meta = &params["_meta"];
    let host = Host {
        is_legacy: false,
        id: host_id,
        capabilities: meta[CAPABILITIES].clone(),
        log_level: meta[LOG_LEVEL].as_str().map(Into::into),
    };
    let progress_token = meta["progressToken"].clone();
    let request = digest(json!([method, params["name"], params["uri"], params["arguments"]]));
    let events = match method.as_str() {
        _ if REMOVED.contains(&method.as_str()) => {
            return respond(id, async move { Err(no_method(&method)) });
        }
        "server/discover" => event::later(discover(front.clone())),
        "tools/list" => event::later(list_tools(front.clone(), host.clone())),
        LISTEN => subscribe(front, host.clone(), params, Start::Fail),
        _ if params["requestState"].as_str().is_some_and(|state| state.starts_with(OURS)) => {
            event::later(paused.clone().resume(front.clone(), host.clone(), request, params))
        }
        _ => front.events(&host, &method, params),
    };
    let passing = Passing {
        front: front.clone(),
        host,
        paused: paused.clone(),
        id,
        method,
        request,
        progress_token,
        events,
    };
    stream::unfold(Some(passing), async |passing| Some(passing?.next().await)).boxed()
}

async fn discover(front: Front) -> Result<Events, Fault> {
    let hello = front.hello(false).await;
    let result = json!({
        "supportedVersions": [MODERN],
        "capabilities": hello.capabilities,
        "_meta": {rpc::SERVER_INFO: hello.server},
    });
    Ok(event::once(Ok(with_instructions(result, hello.instructions))))
}

async fn list_tools(front: Front, host: Host) -> Result<Events, Fault> {
    Ok(event::once(Ok(json!({"tools": front.catalog(&host).await?.tools}))))
}

impl Passing {
    /// The next message, and itself unless that is the response.
    async fn next(mut self) -> (Value, Option<Self>) {
        let outcome = loop {
            match self.events.next().await {
                Some(Event::Result(result)) => break Ok(result),
                Some(Event::Failure(fault)) => break Err(fault),
                None => break Err(cut_short()),
                Some(Event::Question { id, method, params }) => {
                    let question = rpc::request(id, &method, params);
                    if rpc::ASKING.contains(&self.method.as_str()) {
                        let events = std::mem::replace(&mut self.events, stream::empty().boxed());
                        break self.paused.pause(self.request, question, events);
                    }
                    let _ = self.front.answer(&self.host, &question["id"], Err(no_method(&method))).await;
                }
                // It is about a question, which this host was never sent as a request.
                Some(Event::Notification(told)) if told.method == rpc::CANCELLED => {}
                Some(event) => {
                    let level = self.host.log_level.as_deref();
                    let Some(mut message) = notification(event, &self.progress_token, level) else {
                        continue;
                    };
                    if self.method == LISTEN {
                        rpc::meta(&mut message["params"])[rpc::SUBSCRIPTION] = self.id.clone();
                    }
                    return (message, Some(self));
                }
            }
        };
        (rpc::response(&self.id, modern_outcome(&self.method, outcome)), None)
    }
}

impl Paused {
    /// Gives the result that asks the host.
    fn pause(&self, request: Hash, question: Value, events: Events) -> Outcome {
        let mut all = self.0.lock();
        if all.len() >= MOST_PAUSED {
            return Err(Code::OutcomeUnknown
                .because(format_args!("the call was stopped, as {MOST_PAUSED} others already wait for input"))
                .into());
        }
        let state = format!("{OURS}{}", new_secret());
        let mut asked = json!({"method": question["method"], "params": question["params"]});
        take(&mut asked["params"], "elicitationId");
        let result =
            json!({"resultType": "input_required", "inputRequests": {INPUT: asked}, "requestState": state});
        let table = Arc::downgrade(&self.0);
        let key = state.clone();
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(ANSWER_TIME).await;
            if let Some(table) = table.upgrade() {
                table.lock().remove(&key);
            }
        });
        all.insert(state, PausedCall { request, question, events, _expiry: AbortOnDropHandle::new(expiry) });
        Ok(result)
    }

    async fn resume(
        self,
        front: Front,
        host: Host,
        request: Hash,
        mut params: Value,
    ) -> Result<Events, Fault> {
        let state = params["requestState"].as_str().unwrap_or_default();
        let call = {
            let mut all = self.0.lock();
            let is_same_request = all.get(state).is_some_and(|call| call.request == request);
            if is_same_request { all.remove(state) } else { None }
        };
        let gone = || {
            Fault::new(
                INVALID_PARAMS,
                "no call of this request waits under that `requestState`; begin it again",
            )
        };
        let PausedCall { question, events, .. } = call.ok_or_else(gone)?;
        let Some(answer) = take(&mut params["inputResponses"], INPUT) else {
            return Ok(event::once(self.pause(request, question, events)));
        };
        // If the server has stopped waiting, the call's own outcome says what came of that.
        let _ = front.answer(&host, &question["id"], Ok(answer)).await;
        Ok(events)
    }
}

fn modern_outcome(method: &str, outcome: Outcome) -> Outcome {
    let mut result = outcome.map_err(|fault| match fault.code {
        NO_RESOURCE if method == "resources/read" => Fault { code: INVALID_PARAMS, ..fault },
        _ => fault,
    })?;
    if result["resultType"].is_null() {
        set(&mut result, "resultType", "complete");
    }
    if result["resultType"] == "complete" {
        if CACHEABLE.contains(&method) {
            // What a caller gets depends on who it is.
            set(&mut result, "cacheScope", "private");
            if result["ttlMs"].is_null() {
                set(&mut result, "ttlMs", 0);
            }
        } else if method == rpc::CALL && result["content"].is_null() {
            set(&mut result, "content", json!([]));
        }
    }
    Ok(result)
}
