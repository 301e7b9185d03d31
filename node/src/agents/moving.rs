//! Giving an agent up, as when it is exported or another node serves it.

use std::{path::Path, sync::Arc};

use keryx_identity::Did;
use keryx_messaging::{Result, store::Txn};

use super::{
    profile::{AGENTS, Settings},
    registry::Agents,
    state::AgentState,
};

/// How the reason begins for which an agent is not served, until its export is known to be on disk.
const EXPORT_BEGUN: &str = "its export did not finish";
/// How the reason begins for which an exported agent is not served.
pub(crate) const EXPORTED: &str = "it was exported";

impl Agents {
    /// Stops serving an agent, now and after any restart.
    pub(crate) async fn give_up(&self, agent: &Arc<AgentState>, reason: String) -> Result<()> {
        let agent = agent.clone();
        self.store.write_then(note_move(agent.did, reason.clone()), move |()| agent.retire(reason)).await
    }
}

impl AgentState {
    /// Stops serving it, as it is about to be written to `file`. Its mail still counts as being only here.
    pub(crate) async fn begin_export(self: &Arc<Self>, agents: &Agents, file: &Path) -> Result<()> {
        let begun =
            note_move(self.did, format!("{EXPORT_BEGUN} writing {}; export it again", file.display()));
        let agent = self.clone();
        let reason = exported_to(file);
        agents.store.write_then(begun, move |()| agent.retire(reason)).await
    }

    pub(crate) async fn finish_export(&self, agents: &Agents, file: &Path) -> Result<()> {
        agents.store.write(note_move(self.did, exported_to(file))).await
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
