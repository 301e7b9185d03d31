//! How an anonymous caller on the public address reaches an agent.

use axum::http::HeaderMap;
use keryx_node::{Agent, Code, Guest, Node, Result};

use crate::http::{Origin, trace_in};

/// Finds an agent that is open to anyone. One that is not open gives the same error as one that does not
/// exist, so that outsiders cannot list a node's agents by guessing.
pub(crate) fn admit(node: &Node, name: &str, origin: &Origin, headers: &HeaderMap) -> Result<(Agent, Guest)> {
    let not_found = |_| Code::NotFound.because("no agent of this name is open to anyone");
    let agent = node.agent(name).map_err(not_found)?.traced(trace_in(headers));
    let guest = agent.guest(&origin.to_string()).map_err(not_found)?;
    Ok((agent, guest))
}
