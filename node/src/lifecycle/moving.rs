//! Becoming the home of an agent.

use std::sync::Arc;

use futures::future::BoxFuture;
use keryx_identity::Did;
use keryx_messaging::{Code, Result, inbox, outbox};

use super::{activate, dismiss, load::load, purge, resume};
use crate::{
    agents::{AGENTS, AgentState, DEFAULT, Settings},
    core::Core,
};

/// The name that a node's own default agent takes when another is imported in its place.
const FORMER_DEFAULT: &str = "former-default";

/// Clears an imported agent's DID and name. The caller holds the registry's lock.
pub(crate) async fn make_way(core: &Arc<Core>, did: Did, name: &str) -> Result<()> {
    ensure_absent(core, did, name)?;
    if let Some(namesake) = core.agents.named(name).ok().filter(|agent| agent.did != did) {
        if name != DEFAULT || core.agents.named(FORMER_DEFAULT).is_ok() {
            return Err(Code::InvalidInput
                .because(format_args!("an agent named {name} exists; choose another name with --name")));
        }
        namesake.retire(format!("it was renamed to {FORMER_DEFAULT}"));
        let stored = core.store.write({
            let did = namesake.did;
            move |txn| AGENTS.get(txn, &did)
        });
        let settings = Settings { name: FORMER_DEFAULT.into(), ..stored.await?.unwrap_or_default() };
        dismiss(core, &namesake);
        start(core, namesake.did, settings, false).await?;
    }
    clear(core, did, name).await
}

/// Fails if this node answers to `address` with another key than `key`. A second there would serve no more calls,
/// and would displace the node that its file was made for.
pub(crate) fn ensure_unserved(core: &Core, key: Did, address: Did) -> Result<()> {
    let is_same = |agent: &Arc<AgentState>| {
        agent.did != key && agent.is_serving() && agent.profile().address() == address
    };
    let Some(same) = core.agents.all().into_iter().find(is_same) else { return Ok(()) };
    let name = &same.name;
    Err(Code::InvalidInput.because(if key == address {
        format!(
            "this node has a replica of that agent; make it the home with `keryx agent promote {name} FILE`"
        )
    } else {
        format!("this node has that agent already, as {name}; a replica's file is for another node")
    }))
}

/// Deletes this node's stopped copy of an agent that is to come back as `name`.
pub(crate) async fn clear(core: &Arc<Core>, did: Did, name: &str) -> Result<()> {
    ensure_absent(core, did, name)?;
    core.agents.get(&did).inspect(|same| dismiss(core, same));
    let home = core.home.clone();
    core.tasks.blocking(move || home.delete_group_secrets(did)).await?;
    core.store.write(move |txn| purge(txn, did)).await?;
    crate::history::erase(&core.store, did).await
}

fn ensure_absent(core: &Core, did: Did, name: &str) -> Result<()> {
    match core.agents.get(&did) {
        Some(same) if same.is_serving() || (same.name == DEFAULT && name != DEFAULT) => {
            Err(Code::InvalidInput
                .because(format_args!("this node has that agent already, as {}", same.name)))
        }
        _ => Ok(()),
    }
}

/// Stops an agent, and loads it again with `settings`, which say why it is not served.
pub(crate) async fn set_aside(core: &Arc<Core>, agent: &AgentState, settings: Settings) -> Result<()> {
    agent.retire(format!("it was renamed to {}", settings.name));
    dismiss(core, agent);
    start(core, agent.did, settings, false).await.map(drop)
}

/// Starts serving an agent whose rows and keys have been imported.
pub(crate) fn claim(
    core: &Arc<Core>,
    did: Did,
    settings: Settings,
) -> BoxFuture<'_, Result<Arc<AgentState>>> {
    Box::pin(async move { start(core, did, settings, true).await })
}

pub(super) async fn start(
    core: &Arc<Core>,
    did: Did,
    settings: Settings,
    claim: bool,
) -> Result<Arc<AgentState>> {
    let shared = core.clone();
    let stored = settings.clone();
    let now = core.store.clock.earliest();
    let agent = core.store.read(move |db| load(&shared, db, shared.home.secrets(did)?, settings)).await?;
    let save = core.store.write(move |txn| {
        AGENTS.put(txn, &did, &stored);
        outbox::distrust(txn, did)?;
        Ok([outbox::waiting(txn, did)?, inbox::debts(txn, now)?].concat())
    });
    let pairs = save.await?;
    activate(core, agent.clone(), claim);
    // It may keep the record that it had, and must register with its mailboxes all the same.
    core.agents.records_changed.send_replace(());
    resume(core, pairs);
    Ok(agent)
}
