//! Waiting briefly for a change to be published, so that a script's next command on another node sees it.

use std::time::Duration;

use axum::Json;
use keryx_node::{Agent, AgentInfo, HostStatus, Node, Result};

use super::extract::Timeout;
use crate::http::Reply;

/// Enough for a working network. After it the route answers anyway, and the node goes on publishing.
const DEFAULT_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

pub(super) async fn wait_published(node: &Node, agent: &Agent, timeout: Timeout) -> Result<()> {
    let published = async {
        if has_network(node).await? {
            let _ = agent.published().await;
        }
        Ok(())
    };
    tokio::time::timeout(timeout.0.unwrap_or(DEFAULT_WAIT), published).await.unwrap_or(Ok(()))
}

/// The reply of a route that has changed an agent.
pub(super) async fn published_info(node: &Node, agent: &Agent, timeout: Timeout) -> Reply<AgentInfo> {
    wait_published(node, agent, timeout).await?;
    Ok(Json(agent.info().await?))
}

/// A node takes commands before its hosts have answered, so this waits until one does or all have failed.
async fn has_network(node: &Node) -> Result<bool> {
    loop {
        let status = node.status().await?;
        let may_answer = |host: &HostStatus| host.problem.is_none() && host.peer_id != status.peer_id;
        if status.routing_peers > 0 || !status.hosts.iter().any(may_answer) {
            return Ok(status.routing_peers > 0);
        }
        tokio::time::sleep(POLL).await;
    }
}
