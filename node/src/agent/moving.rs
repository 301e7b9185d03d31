//! An agent has one home. This is how a node gives one up, and how it becomes one.

use std::{path::Path, sync::Arc};

use keryx_identity::Did;
use keryx_messaging::{Code, Result, inbox, outbox, store::Txn};

use super::{
    AgentState, DEFAULT, EXPORTED, Settings,
    registry::{admit, dismiss, load, purge, resume},
};
use crate::{core::Core, store::tables::AGENTS};

/// The name that a node's own default agent takes when another is imported in its place.
const FORMER_DEFAULT: &str = "former-default";
/// How the reason begins for which an agent is not served, until its export is known to be on disk.
const EXPORT_BEGUN: &str = "its export did not finish";

/// Stops serving an agent, now and after any restart.
pub(crate) async fn give_up(core: &Core, agent: &Arc<AgentState>, reason: String) -> Result<()> {
    let agent = agent.clone();
    core.store.write_then(note_move(agent.did, reason.clone()), move |()| agent.retire(reason)).await
}

impl AgentState {
    /// Stops serving it, as it is about to be written to `file`. Its mail still counts as being only here.
    pub(crate) async fn begin_export(self: &Arc<Self>, core: &Core, file: &Path) -> Result<()> {
        let begun =
            note_move(self.did, format!("{EXPORT_BEGUN} writing {}; export it again", file.display()));
        let agent = self.clone();
        let reason = exported_to(file);
        core.store.write_then(begun, move |()| agent.retire(reason)).await
    }

    pub(crate) async fn finish_export(&self, core: &Core, file: &Path) -> Result<()> {
        core.store.write(note_move(self.did, exported_to(file))).await
    }
}

impl Settings {
    /// Whether an export holds all of the agent's mail.
    pub(crate) fn is_exported(&self) -> bool {
        self.moved.as_ref().is_some_and(|reason| reason.starts_with(EXPORTED))
    }

    /// Whether the agent was stopped for an export, which may not have been finished.
    pub(crate) fn is_in_export(&self) -> bool {
        self.is_exported() || self.moved.as_ref().is_some_and(|reason| reason.starts_with(EXPORT_BEGUN))
    }
}

fn exported_to(file: &Path) -> String {
    format!("{EXPORTED} to {}; import that file on the node that should serve it", file.display())
}

fn note_move(did: Did, reason: String) -> impl FnOnce(&mut Txn<'_>) -> Result<()> + Send + 'static {
    move |txn| {
        if let Some(settings) = AGENTS.get(txn, &did)? {
            AGENTS.put(txn, &did, &Settings { moved: Some(reason), ..settings });
        }
        Ok(())
    }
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
        outbox::distrust(txn, did)?;
        Ok([outbox::waiting(txn, did)?, inbox::debts(txn, now)?].concat())
    });
    let pairs = save.await?;
    admit(core, agent.clone(), claim);
    // It may keep the record that it had, and must register with its mailboxes all the same.
    core.agents.records_changed.send_replace(());
    resume(core, pairs);
    Ok(agent)
}
