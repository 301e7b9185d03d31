//! The Model Context Protocol, both ways: servers become agents, and agents become servers.
//!
//! A host's request goes through `front`, `remote`, the tunnel, `bridge` and `client`. It stays JSON all the way.
//! The typed messages of `rmcp`, the official crate, would drop the fields and methods that it does not know.

mod bridge;
mod catalog;
mod client;
mod convert;
mod event;
pub(crate) mod exposure;
mod front;
mod headers;
mod host;
mod lines;
mod network;
mod remote;
mod rpc;
mod strict;
mod template;

pub(crate) use bridge::{McpBridge, inspect};
use event::Events;
pub use event::{Event, Notification};
pub use front::serve_stdio;
pub(crate) use front::{Hosts, serve_http};
use keryx_node::{Agent, Node};
use network::Assistant;
pub(crate) use remote::{forget, review, warnings};
use serde_json::{Value, json};

pub use crate::tunnel::Fault;
use crate::{api::McpRequest, tunnel};

pub(crate) const KIND: &str = "mcp";
const TUNNEL: &str = "keryx.mcp";
/// Its result is a [`Catalog`](catalog::Catalog).
const DESCRIBE: &str = "keryx/describe";
/// Gives a [question](Event::Question)'s `id`, and its `result` or `error`.
const ANSWER: &str = "keryx/answer";
/// Says that a host has gone.
const CLOSE: &str = "keryx/close";

/// Answers for a remote agent, or with the network's own tools.
pub(crate) fn answer(node: &Node, agent: &Agent, is_operator: bool, request: McpRequest) -> Events {
    let McpRequest { to, method, params } = request;
    let trace = params.get("_meta").and_then(|meta| meta[crate::http::TRACEPARENT].as_str()?.parse().ok());
    let node = node.clone();
    let agent = agent.clone().traced(trace);
    event::later(async move {
        let Some(to) = to else {
            let assistant = Assistant { node, agent, is_operator };
            return Ok(event::once(network::answer(&assistant, &method, params.into()).await));
        };
        remote::answer(&node, &agent, node.key_of(&to).await?, &method, params.into()).await
    })
}

/// Whether a request is made without its host having asked for anything just now.
pub fn is_in_background(request: &McpRequest) -> bool {
    [rpc::LISTEN, CLOSE].contains(&request.method.as_str())
}

/// Reads a line as a server's or a host's would be read, and gives it back as it would be passed on.
#[cfg(feature = "unstable")]
pub fn reread_message(line: &[u8]) -> Option<Value> {
    Some(match rpc::Message::parse(&keryx_node::Limits::default(), line).ok()? {
        rpc::Message::Request { id, method, params } => rpc::request(id, &method, params),
        rpc::Message::Notification(Notification { method, params }) => rpc::notification(&method, params),
        rpc::Message::Response { id, outcome } => rpc::response(&id, outcome),
    })
}

fn own_info() -> Value {
    json!({"name": "keryx", "version": env!("CARGO_PKG_VERSION")})
}

/// A tool's result that is one text.
fn text_result(text: String, is_error: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
}

fn no_method(method: &str) -> Fault {
    Fault::new(tunnel::NO_METHOD, format_args!("the method {method:?} is not served"))
}

fn no_tool(name: &Value) -> Fault {
    Fault::new(tunnel::INVALID_PARAMS, format_args!("there is no tool {name}"))
}
