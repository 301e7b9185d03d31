//! The endpoints that `keryx connect` makes. Each stands for a remote agent, in MCP or A2A.

mod serve;

use keryx_node::{Agent, Code, Did, Result};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
pub(crate) use serve::{local_router, public_router};

use crate::{
    a2a,
    api::{Connect, Connection, Kind},
    http::new_secret,
    mcp,
    state::Shared,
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

pub(crate) async fn add(shared: &Shared, agent: &Agent, asked: Connect) -> Result<Connection> {
    let Connect { to, kind, share, accept } = asked;
    let to = shared.node.key_of(&to).await?;
    if share && shared.public_url.is_none() {
        return Err(Code::InvalidInput.because("to share an endpoint, run the node with --public HOST:PORT"));
    }
    let checked = match kind {
        Kind::Mcp => mcp::review(&shared.node, agent, to, accept).await,
        Kind::A2a => a2a::prefetch(agent, to).await.map(|()| Vec::new()),
    };
    // The endpoint is made anyway, since the remote agent may come online or allow this one later.
    let (changes, problem) = match checked {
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
    Ok(Connection { changes, problem, ..row.to_connection(shared, agent) })
}

pub(crate) async fn list(shared: &Shared, agent: &Agent) -> Result<Vec<Connection>> {
    Ok(agent.storage().list::<Row>(SPACE).await?.iter().map(|row| row.to_connection(shared, agent)).collect())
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

fn key(kind: Kind, to: Did) -> String {
    format!("{}/{to}", if kind == Kind::Mcp { mcp::KIND } else { a2a::KIND })
}

impl Row {
    fn to_connection(&self, shared: &Shared, agent: &Agent) -> Connection {
        let path =
            format!("/connect/{}/{}", utf8_percent_encode(agent.name(), CONTROLS), key(self.kind, self.to));
        // A2A's JavaScript SDK finds the card by a relative URL, which would replace the last segment.
        let end = if self.kind == Kind::A2a { "/" } else { "" };
        let shared_url = match (&self.token, &shared.public_url) {
            (Some(_), Some(public_url)) => Some(format!("{public_url}{path}{end}")),
            _ => None,
        };
        Connection {
            to: self.to,
            kind: self.kind,
            url: format!("{}{path}/{}{end}", shared.endpoint.url, self.secret),
            shared_url,
            token: self.token.clone(),
            changes: Vec::new(),
            problem: None,
        }
    }
}
