//! The token that an agents file gives its agent, so that a worker's secret can be made before the node first runs.

use keryx_node::{Agent, Code, Hash, Result, Timestamp};
use percent_encoding::utf8_percent_encode;

use super::{ESCAPED, Row, SPACE};
use crate::state::Shared;

const LABEL: &str = "from the agents file";
/// 128 bits, in hex.
const SHORTEST_SECRET: usize = 32;

/// The hash of the token that an agent is to have, if it is to have one.
pub(crate) struct Declared(Option<String>);

impl Declared {
    /// The error never quotes the token.
    pub(crate) fn new(agent: &str, token: Option<&str>) -> Result<Self> {
        let Some(token) = token else { return Ok(Self(None)) };
        let start = format!("{}.", utf8_percent_encode(agent, ESCAPED));
        let secret = token.strip_prefix(&start).unwrap_or_default();
        if secret.len() < SHORTEST_SECRET || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Code::InvalidInput.because(format_args!(
                "its token must be {start:?} and then at least {SHORTEST_SECRET} ASCII characters with no space; \
                 `echo \"{start}$(openssl rand -hex 32)\"` makes one"
            )));
        }
        Ok(Self(Some(Hash::of(token.as_bytes()).to_string())))
    }

    pub(crate) async fn differs(&self, agent: Option<&Agent>) -> Result<bool> {
        let Some(agent) = agent else { return Ok(self.0.is_some()) };
        Ok(held(agent).await? != self.0.as_slice())
    }

    /// Removes the token that an earlier file gave. Those of `token add` stay.
    pub(crate) async fn apply(self, shared: &Shared, agent: &Agent) -> Result<()> {
        let held = held(agent).await?;
        for hash in held.iter().filter(|hash| Some(*hash) != self.0.as_ref()) {
            agent.storage().remove(SPACE, hash).await?;
            shared.revocations.send_replace(());
        }
        if let Some(hash) = self.0
            && !held.contains(&hash)
        {
            let row = Row {
                hash: hash.clone(),
                label: Some(LABEL.into()),
                created: Timestamp::now(),
                is_declared: true,
                admin_of: None,
            };
            agent.storage().put(SPACE, &hash, None, row).await?;
        }
        Ok(())
    }
}

async fn held(agent: &Agent) -> Result<Vec<String>> {
    let rows = agent.storage().list::<Row>(SPACE).await?;
    Ok(rows.into_iter().filter(|row| row.is_declared).map(|row| row.hash).collect())
}
