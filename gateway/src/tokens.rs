//! Tokens that act as one agent and can do nothing else. Only their hashes are stored.

use keryx_node::{Agent, Code, Hash, Result, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    api::Token,
    console::SessionId,
    http::{is_secret, new_secret},
    state::Shared,
};

const SPACE: &str = "tokens";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// What a request's token allows.
#[derive(Clone)]
pub(crate) enum Access {
    Admin,
    /// Only what the console shows and does.
    Console(SessionId),
    Agent {
        agent: Agent,
        hash: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Row {
    hash: String,
    label: Option<String>,
    created: Timestamp,
}

impl Access {
    pub(crate) async fn of(shared: &Shared, token: &str) -> Option<Self> {
        if is_secret(token, &shared.endpoint.token) {
            return Some(Self::Admin);
        }
        if let Some(session) = shared.console.find(token) {
            return Some(Self::Console(session));
        }
        let name = percent_decode_str(token.split_once('.')?.0).decode_utf8().ok()?;
        let agent = shared.node.agent(&name).ok()?;
        let hash = Hash::of(token.as_bytes()).to_string();
        agent.storage().get::<Row>(SPACE, &hash).await.ok()??;
        Some(Self::Agent { agent, hash })
    }

    /// Ends once the token has been removed, or the session has ended.
    pub(crate) async fn revoked(self, shared: Shared) {
        let (agent, hash) = match self {
            Self::Admin => return std::future::pending().await,
            Self::Console(session) => return shared.console.ended(&session).await,
            Self::Agent { agent, hash } => (agent, hash),
        };
        let mut changes = shared.revocations.subscribe();
        while !matches!(agent.storage().get::<Row>(SPACE, &hash).await, Ok(None))
            && changes.changed().await.is_ok()
        {}
    }
}

pub(crate) async fn add(agent: &Agent, label: Option<String>) -> Result<Token> {
    let token = format!("{}.{}", utf8_percent_encode(agent.name(), ESCAPED), new_secret());
    let row = Row { hash: Hash::of(token.as_bytes()).to_string(), label, created: Timestamp::now() };
    let listed = row.to_token(agent);
    let key = row.hash.clone();
    agent.storage().put(SPACE, &key, None, row).await?;
    Ok(Token { token: Some(token), ..listed })
}

pub(crate) async fn list(agent: &Agent) -> Result<Vec<Token>> {
    let mut rows = agent.storage().list::<Row>(SPACE).await?;
    rows.sort_by_key(|row| row.created);
    Ok(rows.iter().map(|row| row.to_token(agent)).collect())
}

pub(crate) async fn remove(shared: &Shared, agent: &Agent, id: &str) -> Result<Token> {
    let rows = agent.storage().list::<Row>(SPACE).await?;
    let row = rows.iter().find(|row| row.to_token(agent).id == id).ok_or_else(|| {
        Code::NotFound.because(format_args!("{} has no token with the id {id:?}", agent.name()))
    })?;
    agent.storage().remove(SPACE, &row.hash).await?;
    shared.revocations.send_replace(());
    Ok(row.to_token(agent))
}

impl Row {
    fn to_token(&self, agent: &Agent) -> Token {
        Token {
            id: self.hash.chars().take(12).collect(),
            agent: agent.name().into(),
            label: self.label.clone(),
            created: self.created,
            token: None,
        }
    }
}
