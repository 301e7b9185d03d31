//! Tokens that can be revoked: those that act as one agent, and those of an operator. Only their hashes are stored.

mod declared;

pub(crate) use declared::Declared;
use keryx_node::{Agent, Code, Hash, Node, Result, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{NewToken, Token},
    console::SessionId,
    http::{is_secret, new_secret},
    state::Shared,
};

const SPACE: &str = "tokens";
/// Enough of a hash to tell tokens apart.
const ID_CHARACTERS: usize = 12;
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
    /// As `Agent`, for one run of a skill's program. It cannot replace the agent's skills or its handler.
    Program {
        agent: Agent,
        ended: CancellationToken,
    },
    /// As `Admin`, by a token that is listed under this agent.
    Operator {
        agent: Agent,
        hash: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Row {
    hash: String,
    label: Option<String>,
    created: Timestamp,
    /// Whether an agents file gave it.
    #[serde(default)]
    is_declared: bool,
    /// The node on which it can do everything. The row moves with its agent, and that right must not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    admin_of: Option<String>,
}

impl Access {
    pub(crate) async fn of(shared: &Shared, token: &str) -> Option<Self> {
        if is_secret(token, &shared.endpoint.token) {
            return Some(Self::Admin);
        }
        if let Some(session) = shared.console.find(token) {
            return Some(Self::Console(session));
        }
        if let Some((agent, ended)) = shared.node.program_token(token) {
            return Some(Self::Program { agent, ended });
        }
        let name = percent_decode_str(token.split_once('.')?.0).decode_utf8().ok()?;
        let agent = shared.node.agent(&name).ok()?;
        let hash = Hash::of(token.as_bytes()).to_string();
        let row = agent.storage().get::<Row>(SPACE, &hash).await.ok()??;
        match row.admin_of {
            None => Some(Self::Agent { agent, hash }),
            Some(node) if node == shared.node.peer_id() => Some(Self::Operator { agent, hash }),
            Some(_) => None,
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        matches!(self, Self::Admin | Self::Operator { .. })
    }

    /// What the log calls it.
    pub(crate) fn token_id(&self) -> String {
        match self {
            Self::Admin => "api.token".into(),
            Self::Console(_) => "console".into(),
            Self::Program { .. } => "program".into(),
            Self::Agent { hash, .. } | Self::Operator { hash, .. } => id_of(hash),
        }
    }

    /// Ends once the token has been removed, or the session has ended.
    pub(crate) async fn revoked(self, shared: Shared) {
        let (agent, hash) = match self {
            Self::Admin => return std::future::pending().await,
            Self::Console(session) => return shared.console.ended(&session).await,
            Self::Program { ended, .. } => return ended.cancelled().await,
            Self::Agent { agent, hash } | Self::Operator { agent, hash } => (agent, hash),
        };
        let mut changes = shared.revocations.subscribe();
        while !matches!(agent.storage().get::<Row>(SPACE, &hash).await, Ok(None))
            && changes.changed().await.is_ok()
        {}
    }
}

pub(crate) async fn add(node: &Node, agent: &Agent, new: NewToken) -> Result<Token> {
    let token = format!("{}.{}", utf8_percent_encode(agent.name(), ESCAPED), new_secret());
    let row = Row {
        hash: Hash::of(token.as_bytes()).to_string(),
        label: new.label,
        is_declared: false,
        created: Timestamp::now(),
        admin_of: new.admin.then(|| node.peer_id()),
    };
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

fn id_of(hash: &str) -> String {
    hash.chars().take(ID_CHARACTERS).collect()
}

impl Row {
    fn to_token(&self, agent: &Agent) -> Token {
        Token {
            id: id_of(&self.hash),
            agent: agent.name().into(),
            label: self.label.clone(),
            created: self.created,
            admin: self.admin_of.is_some(),
            token: None,
        }
    }
}
