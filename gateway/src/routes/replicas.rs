//! The routes of replicas.

use axum::{Json, extract::State};
use keryx_node::{AgentInfo, Did, Node, Replica};

use super::{
    agents::absolute,
    extract::{JsonBody, PathAgent, PathParam, Timeout},
    publishing::{published_info, wait_published},
    table::{
        Scope::{Admin, AgentOrConsole},
        Table,
    },
};
use crate::{
    api::{Archive, Promotion, Revoked},
    http::{Replies, Reply, list},
};

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(AgentOrConsole, "GET /v1/agents/{agent}/replicas", all, "List its replicas")
        .add(Admin, "POST /v1/agents/{agent}/replicas", add, "Write the file of a new replica")
        .add(Admin, "DELETE /v1/agents/{agent}/replicas/{did}", revoke, "Revoke one replica, for good")
        .add(Admin, "POST /v1/agents/{agent}/promote", promote, "Make this replica's node the agent's home")
}

async fn all(PathAgent(agent): PathAgent) -> Replies<Replica> {
    list(agent.replicas())
}

async fn add(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(archive): JsonBody<Archive>,
) -> Reply<Replica> {
    let replica = agent.replicate(absolute("file", &archive.file)?, archive.passphrase.as_deref()).await?;
    wait_published(&node, &agent, timeout).await?;
    Ok(Json(replica))
}

async fn revoke(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(key): PathParam<Did>,
    timeout: Timeout,
) -> Reply<Revoked> {
    let holders = agent.revoke_replica(key).await?;
    wait_published(&node, &agent, timeout).await?;
    Ok(Json(Revoked { did: key, by: agent.did(), holders }))
}

async fn promote(
    State(node): State<Node>,
    PathAgent(replica): PathAgent,
    timeout: Timeout,
    JsonBody(Promotion { file, passphrase, force }): JsonBody<Promotion>,
) -> Reply<AgentInfo> {
    let agent = node.promote(replica.name(), absolute("file", &file)?, passphrase.as_deref(), force).await?;
    published_info(&node, &agent, timeout).await
}
