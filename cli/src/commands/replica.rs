//! `keryx agent replicate`, `agent replicas` and `agent promote`.

use std::path::Path;

use keryx_gateway::api::Promotion;
use keryx_node::{AgentInfo, Code, Did, Replica, Result};

use super::{Invocation, home, owner};
use crate::{
    client::transfer::Direction,
    input::carried,
    output::{Outcome, inline},
    passphrase,
};

pub(super) async fn replicate(it: &Invocation, name: &str, file: &Path) -> Outcome {
    let archive = home::archive(it, file)?;
    let replica: Replica = it.timed(it.client()?.post(&["agents", name, "replicas"], &archive)).one().await?;
    it.output.item(&replica, |replica| {
        format!(
            "Wrote a replica of {name} ({}) to {}.\nIt holds the secret of the replica's own key, {}, {}. \
             Import it on one other node with `keryx agent import`, and then delete it.",
            replica.did,
            file.display(),
            replica.key,
            home::protection(it)
        )
    })
}

pub(super) async fn replicas(it: &Invocation, name: &str, revoke: Option<Did>) -> Outcome {
    let Some(key) = revoke else {
        let none = format!("There are none. Make one with `keryx agent replicate {name} FILE`.");
        return it.print_all(it.client()?.get(&["agents", name, "replicas"]), &none, describe).await;
    };
    let client = it.client()?;
    let revoked = it.timed(client.delete(&["agents", name, "replicas", &key.to_string()])).one().await?;
    it.output.item(&revoked, owner::revoked)
}

/// Asks for a passphrase only once the node has found that it needs one.
pub(super) async fn promote(it: &Invocation, name: &str, file: &Path, force: bool) -> Result<AgentInfo> {
    let attempt = async |is_needed| {
        let passphrase = passphrase::text(&it.passphrase(is_needed)?).map(Into::into);
        let promotion = Promotion { file: carried(file, Direction::ToNode)?, passphrase, force };
        it.timed(it.client()?.post(&["agents", name, "promote"], &promotion)).one().await
    };
    match attempt(false).await {
        Err(error) if error.code() == Code::Refused && it.passphrase_file.is_none() => attempt(true).await,
        promoted => promoted,
    }
}

pub(super) fn describe(replica: &Replica) -> String {
    let node = replica.peer_id.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let state = replica.problem.as_deref().map_or("follows the home".into(), inline);
    format!("{}{node}  ({state})", replica.key)
}
