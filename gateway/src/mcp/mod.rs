//! The Model Context Protocol, both ways: servers become agents, and agents become servers.

mod bridge;
mod catalog;
mod convert;
pub(crate) mod exposure;
mod failure;
mod front;
mod http_client;
mod lines;
mod network;
mod process;
mod remote;
mod sessions;
mod template;
mod upstream;

pub(crate) use bridge::{McpBridge, inspect};
pub(crate) use front::serve_http;
pub use front::serve_stdio;
use futures::stream::BoxStream;
use keryx_node::{Agent, Node};
pub(crate) use remote::{forget, review, warnings};
use serde_json::{Value, json};

pub use crate::tunnel::{Event, Fault};
use crate::{api::McpRequest, tunnel};

pub(crate) const KIND: &str = "mcp";
const TUNNEL: &str = "keryx.mcp";
/// Our own method. Its result is a [`Catalog`](catalog::Catalog).
const DESCRIBE: &str = "keryx/describe";
const CALL: &str = "tools/call";

/// Answers for a remote agent, or with the network's own tools.
pub(crate) fn answer(node: &Node, agent: &Agent, request: McpRequest) -> BoxStream<'static, Event> {
    let McpRequest { to, method, params } = request;
    let trace = params.get("_meta").and_then(|meta| meta[crate::http::TRACEPARENT].as_str()?.parse().ok());
    let node = node.clone();
    let agent = agent.clone().traced(trace);
    tunnel::later(async move {
        match to {
            Some(to) => remote::answer(&node, &agent, node.key_of(&to).await?, &method, params.into()).await,
            None => Ok(tunnel::once(network::answer(&node, &agent, &method, params.into()).await)),
        }
    })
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
