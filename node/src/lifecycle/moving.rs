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
    let same = core.agents.get(&did);
    let namesake = core.agents.named(name).ok().filter(|agent| agent.did != did);
    if let Some(same) =
        same.as_ref().filter(|same| same.is_serving() || (same.name == DEFAULT && name != DEFAULT))
    {
        return Err(
            Code::InvalidInput.because(format_args!("this node has that agent already, as {}", same.name))
        );
    }
    if let Some(namesake) = namesake {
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
    same.inspect(|same| dismiss(core, same));
    let home = core.home.clone();
    core.tasks.blocking(move || home.delete_group_secrets(did)).await?;
    core.store.write(move |txn| purge(txn, did)).await?;
    crate::history::erase(&core.store, did).await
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
