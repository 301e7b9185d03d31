//! The MCP server that a host talks to, in any revision. It passes each request on.

mod http;
mod legacy;
mod modern;
mod stdio;
mod subscription;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, AbortHandle, BoxStream},
};
pub(crate) use http::{Hosts, serve_http};
use keryx_node::Address;
use parking_lot::Mutex;
use serde_json::{Value, json};
pub use stdio::serve_stdio;

use super::{
    ANSWER, CLOSE, DESCRIBE, Event, Notification,
    catalog::Catalog,
    event::{self, Events},
    host::Host,
    own_info,
    rpc::{self, Outcome, bad_response},
};
use crate::api::McpRequest;

/// From the least to the most severe.
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// For telling the server's node what the host does not wait for.
const TELLING: Duration = Duration::from_secs(2);

/// JSON-RPC messages for a host.
type Messages = BoxStream<'static, Value>;

/// The way to the agent that answers.
#[derive(Clone)]
struct Front {
    to: Option<Address>,
    forward: Arc<dyn Fn(McpRequest) -> Events + Send + Sync>,
}

/// A host's requests that have not been answered, by their ids.
#[derive(Clone, Default)]
struct Running(Arc<Mutex<HashMap<Value, AbortHandle>>>);

struct Tracked {
    running: Running,
    id: Value,
}

impl Front {
    fn events(&self, host: &Host, method: &str, mut params: Value) -> Events {
        host.put_in(&mut params);
        let params = if let Value::Object(params) = params { params } else { Default::default() };
        (self.forward)(McpRequest { to: self.to.clone(), method: method.into(), params })
    }

    async fn request(&self, host: &Host, method: &str, params: Value) -> Outcome {
        event::outcome(self.events(host, method, params)).await
    }

    async fn catalog(&self, host: &Host) -> Result<Catalog, super::Fault> {
        let described = self.request(host, DESCRIBE, json!({})).await?;
        crate::json::read(&described).map_err(|_| bad_response("its list of tools cannot be read"))
    }

    /// What a host is told first. A host drops a server whose greeting fails, so one that is away is greeted for.
    async fn hello(&self, is_legacy: bool) -> Catalog {
        let Ok(mut catalog) = self.catalog(&Host::default()).await else {
            let capabilities = json!({"tools": {"listChanged": is_legacy}});
            return Catalog { server: own_info(), capabilities, ..Catalog::default() };
        };
        if is_legacy && catalog.legacy_capabilities.is_object() {
            catalog.capabilities = catalog.legacy_capabilities.take();
        }
        let capabilities = catalog.capabilities.as_object().into_iter().flatten();
        let kept =
            capabilities.filter(|(_, settings)| settings.is_object()).filter_map(|(name, settings)| {
                let settings = match name.as_str() {
                    "tools" | "resources" | "prompts" | "completions" if !catalog.is_interactive => json!({}),
                    _ if !catalog.is_interactive => return None,
                    "tasks" if !is_legacy => return None,
                    _ => settings.clone(),
                };
                Some((name.clone(), settings))
            });
        catalog.capabilities = kept.collect();
        if !(catalog.server["name"].is_string() && catalog.server["version"].is_string()) {
            catalog.server = own_info();
        }
        catalog
    }

    /// Only a host with capabilities can have a session to itself.
    async fn close(&self, host: &Host) {
        if host.has_capabilities() {
            let _ = tokio::time::timeout(TELLING, self.request(host, CLOSE, json!({}))).await;
        }
    }

    /// If the answer cannot be carried, as when it is too large, the server gets that error.
    async fn answer(&self, host: &Host, question: &Value, outcome: Outcome) -> Outcome {
        let answered = self.request(host, ANSWER, rpc::response(question, outcome)).await;
        if let Err(fault) = &answered {
            let _ = self.request(host, ANSWER, rpc::response(question, Err(fault.clone()))).await;
        }
        answered
    }
}

impl Running {
    /// Ends the messages if the host cancels the request.
    fn track(&self, id: &Value, messages: Messages) -> Messages {
        let (messages, abort) = stream::abortable(messages);
        self.0.lock().insert(id.clone(), abort);
        let tracked = Tracked { running: self.clone(), id: id.clone() };
        let messages = messages.map(move |message| {
            let _until_dropped = &tracked;
            message
        });
        messages.boxed()
    }

    fn cancel(&self, id: &Value) {
        if let Some(abort) = self.0.lock().get(id) {
            abort.abort();
        }
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.running.0.lock().remove(&self.id);
    }
}

/// The notification that an event is for a host, if it is one that the host wants.
fn notification(event: Event, progress_token: &Value, least_level: Option<&str>) -> Option<Value> {
    let rank = |level: Option<&str>| LOG_LEVELS.iter().position(|known| level == Some(*known));
    match event {
        Event::Progress(mut params) if params.is_object() && !progress_token.is_null() => {
            params["progressToken"] = progress_token.clone();
            Some(rpc::notification(rpc::PROGRESS, params))
        }
        Event::Notification(Notification { method, params }) => {
            let is_wanted = method != "notifications/message"
                || rank(params["level"].as_str()) >= Some(rank(least_level)?);
            // Another node chose the method.
            (is_wanted && method.starts_with("notifications/")).then(|| rpc::notification(&method, params))
        }
        _ => None,
    }
}

/// One response, and nothing before it.
fn respond(id: Value, outcome: impl Future<Output = Outcome> + Send + 'static) -> Messages {
    stream::once(async move { rpc::response(&id, outcome.await) }).boxed()
}

fn with_instructions(mut result: Value, instructions: Option<String>) -> Value {
    if let Some(instructions) = instructions {
        result["instructions"] = instructions.into();
    }
    result
}
