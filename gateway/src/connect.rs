//! Endpoints that stand for agents in MCP or A2A, and who may use each.

use axum::{
    Extension, Router,
    extract::{Path, Request, State},
    response::Response,
    routing::{MethodRouter, any},
};
use keryx_node::{Agent, Code, Did, Result};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    Shared,
    a2a::{self, Target},
    api::{Connect, Connection, Kind},
    http::{Failure, Origin, bearer, cut_off, is_secret, new_secret, trace_in, unauthorized},
    mcp, public,
};

const SPACE: &str = "connections";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    to: Did,
    kind: Kind,
    secret: String,
    /// For other machines, once it is shared.
    token: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    agent: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    did: String,
    #[serde(default)]
    secret: String,
    #[serde(default)]
    rest: String,
}

pub(crate) async fn add(shared: &Shared, agent: &Agent, asked: Connect) -> Result<Connection> {
    let Connect { to, kind, share, accept } = asked;
    let to = shared.node.key_of(&to).await?;
    if share && shared.public.is_none() {
        return Err(Code::InvalidInput.because("to share an endpoint, run the node with --public HOST:PORT"));
    }
    let asked = match kind {
        Kind::Mcp => mcp::review(&shared.node, agent, to, accept).await,
        Kind::A2a => a2a::prefetch(agent, to).await.map(|()| Vec::new()),
    };
    // The agent may yet come back, or allow this one.
    let (changes, problem) = match asked {
        Ok(changes) => (changes, None),
        Err(error) if !accept => (Vec::new(), Some(error.message().into())),
        Err(error) => return Err(error),
    };
    let fresh = Row { to, kind, secret: new_secret(), token: None };
    let change = move |row: Option<Row>| {
        let row = row.unwrap_or(fresh);
        Some(Row { token: row.token.or_else(|| share.then(new_secret)), ..row })
    };
    let row = agent.storage().update(SPACE, &key(kind, to), None, change).await?;
    let row = row.ok_or_else(|| Code::Internal.because("the connection was not stored"))?;
    Ok(Connection { changes, problem, ..row.shown(shared, agent) })
}

pub(crate) async fn list(shared: &Shared, agent: &Agent) -> Result<Vec<Connection>> {
    Ok(agent.storage().list::<Row>(SPACE).await?.iter().map(|row| row.shown(shared, agent)).collect())
}

pub(crate) async fn remove(shared: &Shared, agent: &Agent, to: Did) -> Result<Vec<Connection>> {
    let removed: Vec<_> =
        list(shared, agent).await?.into_iter().filter(|connection| connection.to == to).collect();
    for connection in &removed {
        agent.storage().remove(SPACE, &key(connection.kind, to)).await?;
    }
    shared.revocations.send_replace(());
    if !mcp::forget(&shared.node, agent, to).await? && removed.is_empty() {
        return Err(Code::NotFound.because(format_args!("{} has no endpoint for {to}", agent.name())));
    }
    Ok(removed)
}

pub(crate) fn local() -> Router<Shared> {
    below("/connect/{agent}/{kind}/{did}/{secret}", any(by_secret))
}

pub(crate) fn public() -> Router<Shared> {
    below("/connect/{agent}/{kind}/{did}", any(by_token)).merge(below("/a2a/{agent}", any(as_guest)))
}

fn below(path: &str, handler: MethodRouter<Shared>) -> Router<Shared> {
    let paths = ["", "/", "/{*rest}"].map(|rest| format!("{path}{rest}"));
    paths.iter().fold(Router::new(), |router, path| router.route(path, handler.clone()))
}

async fn by_secret(
    State(shared): State<Shared>,
    Path(place): Path<Place>,
    request: Request,
) -> Result<Response, Failure> {
    let found = find(&shared, &place).await.filter(|(_, row)| is_secret(&place.secret, &row.secret));
    let (agent, row) = found.ok_or_else(|| {
        Code::NotFound.because("this node has no such endpoint; `keryx connect` gives its URL")
    })?;
    let front = a2a::Front { url: row.shown(&shared, &agent).url, needs_token: false };
    Ok(serve(shared, (agent, row), front, place.rest, request).await)
}

async fn by_token(State(shared): State<Shared>, Path(place): Path<Place>, request: Request) -> Response {
    let given = bearer(request.headers()).to_owned();
    let found = find(&shared, &place).await;
    let Some((agent, row)) =
        found.filter(|(_, row)| row.token.as_ref().is_some_and(|token| is_secret(&given, token)))
    else {
        return unauthorized("send `Authorization: Bearer TOKEN`, with the token that came with this URL");
    };
    let front =
        a2a::Front { url: row.shown(&shared, &agent).shared_url.unwrap_or_default(), needs_token: true };
    serve(shared, (agent, row), front, place.rest, request).await
}

async fn as_guest(
    State(shared): State<Shared>,
    Path(place): Path<Place>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Response, Failure> {
    let (agent, guest) = public::guest(&shared.node, &place.agent, &origin, request.headers())?;
    let url = format!(
        "{}/a2a/{}",
        shared.public.as_deref().unwrap_or(""),
        utf8_percent_encode(agent.name(), CONTROLS)
    );
    Ok(a2a::serve(
        shared,
        Target::Guest(agent, guest),
        a2a::Front { url, needs_token: false },
        place.rest,
        request,
    )
    .await)
}

async fn serve(
    shared: Shared,
    (agent, row): (Agent, Row),
    front: a2a::Front,
    rest: String,
    request: Request,
) -> Response {
    let agent = agent.traced(trace_in(request.headers()));
    let mut changes = shared.revocations.subscribe();
    let storage = agent.storage();
    let response = match row.kind {
        Kind::Mcp => mcp::serve_http(shared.node.clone(), agent, row.to, request).await,
        Kind::A2a => a2a::serve(shared, Target::Peer(agent, row.to), front, rest, request).await,
    };
    cut_off(response, async move {
        while changes.changed().await.is_ok()
            && matches!(storage.get::<Row>(SPACE, &key(row.kind, row.to)).await, Ok(Some(now)) if now.secret == row.secret)
        {
        }
    })
}

async fn find(shared: &Shared, place: &Place) -> Option<(Agent, Row)> {
    let agent = shared.node.agent(&place.agent).ok()?;
    let row = agent.storage().get(SPACE, &format!("{}/{}", place.kind, place.did)).await.ok()??;
    Some((agent, row))
}

fn key(kind: Kind, to: Did) -> String {
    format!("{}/{to}", if kind == Kind::Mcp { mcp::KIND } else { a2a::KIND })
}

impl Row {
    fn shown(&self, shared: &Shared, agent: &Agent) -> Connection {
        let path =
            format!("/connect/{}/{}", utf8_percent_encode(agent.name(), CONTROLS), key(self.kind, self.to));
        Connection {
            to: self.to,
            kind: self.kind,
            url: format!("{}{path}/{}", shared.endpoint.url, self.secret),
            shared_url: self
                .token
                .as_ref()
                .and(shared.public.as_ref())
                .map(|public| format!("{public}{path}")),
            token: self.token.clone(),
            changes: Vec::new(),
            problem: None,
        }
    }
}
