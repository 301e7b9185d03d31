//! The routes of jobs.

use axum::{Json, extract::State};
use keryx_node::{Job, MessageId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    extract::{JsonBody, PathAgent, PathParam},
    table::{
        Scope::{Agent, AgentOrConsole},
        Table,
    },
};
use crate::{
    api::Done,
    http::{Replies, Reply, lines},
    state::Shared,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProgressReport {
    /// Any JSON. It replaces the last report, and is cut short if it has more than 1,024 bytes.
    progress: Value,
}

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(AgentOrConsole, "GET /v1/agents/{agent}/jobs", jobs, "List the durable calls that it has made or serves")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/jobs/{id}", job, "One job's state and progress")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/jobs/{id}", cancel, "Cancel a job, and stop its skill")
        .add(Agent, "POST /v1/agents/{agent}/serving/{id}/progress", report, "Say how far a job has come")
}

async fn jobs(PathAgent(agent): PathAgent) -> Replies<Job> {
    lines(agent.jobs())
}

async fn job(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Job> {
    Ok(Json(agent.job(id).await?))
}

async fn cancel(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Job> {
    Ok(Json(agent.cancel_job(id).await?))
}

async fn report(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<String>,
    JsonBody(report): JsonBody<ProgressReport>,
) -> Reply<Done> {
    shared.programs.context(agent.did(), &id)?.progress(&report.progress);
    Ok(Json(Done {}))
}
