//! Serving those endpoints: on the local address by a secret in the URL, and on the public one by a token.

use axum::{
    Router,
    extract::{Path, Request, State},
    response::Response,
    routing::any,
};
use keryx_node::{Agent, Code, bridge::Storage};
use serde::Deserialize;
use tokio::sync::watch;

use super::{Row, SPACE, key};
use crate::{
    a2a,
    api::Kind,
    http::{Failure, bearer, cut_off, is_secret, subtree, trace_in, unauthorized},
    mcp,
    state::Shared,
};

#[derive(Deserialize)]
struct EndpointPath {
    agent: String,
    kind: String,
    did: String,
    /// Only on the local address.
    #[serde(default)]
    secret: String,
    #[serde(default)]
    rest: String,
}

/// A stored endpoint, and the local agent in whose name it calls.
struct Found {
    agent: Agent,
    row: Row,
}

pub(crate) fn local_router() -> Router<Shared> {
    subtree("/connect/{agent}/{kind}/{did}/{secret}", any(by_secret))
}

pub(crate) fn public_router() -> Router<Shared> {
    subtree("/connect/{agent}/{kind}/{did}", any(by_token))
}

async fn by_secret(
    State(shared): State<Shared>,
    Path(path): Path<EndpointPath>,
    request: Request,
) -> Result<Response, Failure> {
    let found = find(&shared, &path).await.filter(|found| is_secret(&path.secret, &found.row.secret));
    let Some(found) = found else {
        return Err(Code::NotFound
            .because("this node has no such endpoint; `keryx connect` gives its URL")
            .into());
    };
    let url = found.row.to_connection(&shared, &found.agent).url;
    let front = front(&url, a2a::Entrance::Local(grant(&found.row)));
    Ok(serve(shared, found, front, path.rest, request).await)
}

async fn by_token(
    State(shared): State<Shared>,
    Path(path): Path<EndpointPath>,
    request: Request,
) -> Response {
    let given = bearer(request.headers()).to_owned();
    let has_token = |found: &Found| found.row.token.as_ref().is_some_and(|token| is_secret(&given, token));
    let Some(found) = find(&shared, &path).await.filter(has_token) else {
        return unauthorized("send `Authorization: Bearer TOKEN`, with the token that came with this URL");
    };
    let url = found.row.to_connection(&shared, &found.agent).shared_url.unwrap_or_default();
    let front = front(&url, a2a::Entrance::Shared(grant(&found.row)));
    serve(shared, found, front, path.rest, request).await
}

/// A card's URLs have no slash at the end, since clients append paths to them.
fn front(url: &str, entrance: a2a::Entrance) -> a2a::Front {
    a2a::Front { url: url.trim_end_matches('/').into(), entrance }
}

fn grant(row: &Row) -> a2a::Grant {
    a2a::Grant::new(SPACE, key(row.kind, row.to), &row.secret)
}

async fn find(shared: &Shared, path: &EndpointPath) -> Option<Found> {
    let agent = shared.node.agent(&path.agent).ok()?;
    let row = agent.storage().get(SPACE, &format!("{}/{}", path.kind, path.did)).await.ok()??;
    Some(Found { agent, row })
}

async fn serve(shared: Shared, found: Found, front: a2a::Front, rest: String, request: Request) -> Response {
    let Found { agent, row } = found;
    let agent = agent.traced(trace_in(request.headers()));
    let revocations = shared.revocations.subscribe();
    let storage = agent.storage();
    let response = match row.kind {
        Kind::Mcp => mcp::serve_http(&shared.mcp_hosts, &shared.node, agent, row.to, request).await,
        Kind::A2a => {
            a2a::serve(shared.a2a.clone(), a2a::Target::Peer(agent, row.to), front, rest, request).await
        }
    };
    cut_off(response, revoked(revocations, storage, row))
}

/// Returns once the endpoint has been removed, or made again with another secret.
async fn revoked(mut revocations: watch::Receiver<()>, storage: Storage, row: Row) {
    while revocations.changed().await.is_ok() {
        let stored = storage.get::<Row>(SPACE, &key(row.kind, row.to)).await;
        if !matches!(stored, Ok(Some(stored)) if stored.secret == row.secret) {
            return;
        }
    }
}
