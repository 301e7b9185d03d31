//! The routes of receipts and statements.

use axum::{Json, extract::State};
use keryx_node::{Node, Period, Receipt, StatementLine, Timestamp, nicknames};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathAgent, Query},
    table::{
        Scope::{Admin, Agent},
        Table,
    },
};
use crate::{
    api::{Waive, Waived},
    http::{Replies, Reply, lines, list},
};

#[derive(Deserialize, JsonSchema)]
struct StatementQuery {
    /// Only from this time on (RFC 3339).
    since: Option<Timestamp>,
    /// Only up to this time.
    until: Option<Timestamp>,
    /// Whether each line carries its receipts.
    #[serde(default)]
    with_receipts: bool,
}

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(Agent, "GET /v1/agents/{agent}/receipts", receipts, "List the receipts for its priced calls, in both directions")
        .add(Agent, "GET /v1/agents/{agent}/statement", statement, "Sum those for each partner, direction and unit")
        .add(Admin, "POST /v1/agents/{agent}/receipts/waive", waive, "Stop holding a partner's unsigned receipts against it")
}

async fn receipts(PathAgent(agent): PathAgent, Query(period): Query<Period>) -> Replies<Receipt> {
    period.check()?;
    lines(agent.receipts(period))
}

async fn statement(
    PathAgent(agent): PathAgent,
    Query(query): Query<StatementQuery>,
) -> Replies<StatementLine> {
    list(agent.statement(Period { since: query.since, until: query.until }, query.with_receipts).await?)
}

async fn waive(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    JsonBody(asked): JsonBody<Waive>,
) -> Reply<Waived> {
    let partner = nicknames::who(node.home(), &asked.partner)?;
    Ok(Json(Waived { waived: agent.waive_receipts(partner).await? }))
}
