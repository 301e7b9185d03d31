//! An agent has one home. This is how a node gives one up, and how it becomes one.

use std::sync::Arc;

use keryx_identity::Did;
use keryx_messaging::{Code, Result, inbox, outbox, store::Txn};

use super::{
    AgentState, DEFAULT, Settings,
    registry::{admit, dismiss, load, purge, resume},
};
use crate::{core::Core, store::tables::AGENTS};

/// The name that a node's own default agent takes when another is imported in its place.
const FORMER_DEFAULT: &str = "former-default";

/// Stops serving an agent, now and after any restart.
pub(crate) async fn give_up(core: &Core, agent: &Arc<AgentState>, reason: String) -> Result<()> {
    let (did, moved, agent) = (agent.did, Some(reason.clone()), agent.clone());
    let rule = move |txn: &mut Txn<'_>| {
        AGENTS
            .get(txn, &did)?
            .into_iter()
            .for_each(|settings| AGENTS.put(txn, &did, &Settings { moved: moved.clone(), ..settings }));
        Ok(())
    };
    core.store.write_then(rule, move |()| agent.retire(reason)).await
}

/// Clears an imported agent's DID and name. The caller holds the registry's lock.
pub(crate) async fn make_way(core: &Arc<Core>, did: Did, name: &str) -> Result<()> {
    let (same, namesake) =
        (core.agents.get(&did), core.agents.named(name).ok().filter(|agent| agent.did != did));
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
    core.store.write(move |txn| purge(txn, did)).await
}

/// Starts serving an agent whose rows and keys have been imported.
pub(crate) async fn claim(core: &Arc<Core>, did: Did, settings: Settings) -> Result<Arc<AgentState>> {
    start(core, did, settings, true).await
}

pub(super) async fn start(
    core: &Arc<Core>,
    did: Did,
    settings: Settings,
    claim: bool,
) -> Result<Arc<AgentState>> {
    let (shared, stored, now) = (core.clone(), settings.clone(), core.store.clock.earliest());
    let agent = core.store.read(move |db| load(&shared, db, shared.home.secrets(did)?, settings)).await?;
    let save = core.store.write(move |txn| {
        AGENTS.put(txn, &did, &stored);
        Ok([outbox::waiting(txn, did)?, inbox::debts(txn, now)?].concat())
    });
    let pairs = save.await?;
    admit(core, agent.clone(), claim);
    resume(core, pairs);
    Ok(agent)
}
