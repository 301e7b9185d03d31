//! Changing an agent's profile.

use std::sync::Arc;

use keryx_identity::{Hash, cbor};
use keryx_messaging::{Result, store::Txn};

use super::{
    profile::{AGENTS, Parts, Profile, Settings},
    registry::Agents,
    state::AgentState,
};
use crate::{
    audit::{self, Audit, Entry},
    tasks::stopping,
};

impl Agents {
    /// Builds the next profile, and puts it in force once its settings are synced.
    pub(crate) async fn edit(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        change: impl FnOnce(&Agents, &mut Parts) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let editing = agent.editing.clone().lock_owned().await;
        let shared = self.clone();
        let state = agent.clone();
        let current = agent.profile();
        let before = (policy_hash(&current.settings), current.settings.audit);
        let build = self.tasks.blocking(move || {
            let mut parts = Parts::clone(&current);
            change(&shared, &mut parts)?;
            current.check_edit(&parts)?;
            Profile::new(&shared, parts, &state.secrets().key, current.revision + 1)
        });
        let next = build.await?;
        let state = agent.clone();
        let room = self.config.limits.audit_bytes;
        let settings = next.settings.clone();
        let owner = agent.clone();
        let save = move |txn: &mut Txn<'_>| {
            owner.ensure_serving()?;
            AGENTS.get(txn, &owner.did)?.ok_or_else(stopping)?;
            AGENTS.put(txn, &owner.did, &settings);
            log_settings(txn, &owner, &settings, before, room)
        };
        let shared = self.clone();
        let enforce = move |(): &()| {
            state.profile.send_replace(next);
            shared.edited.send_replace(());
            drop(editing);
        };
        self.store.write_then(save, enforce).await
    }
}

/// So that nobody turns the log off and on again unseen.
pub(crate) fn log_settings(
    txn: &mut Txn<'_>,
    agent: &AgentState,
    settings: &Settings,
    before: (Hash, Audit),
    room: u64,
) -> Result<()> {
    let policy = policy_hash(settings);
    let audit = settings.audit;
    if before != (policy, audit) && (audit.is_on() || before.1.is_on()) {
        audit::append(txn, &agent.secrets().key, Entry::settings(policy, audit), room)?;
    }
    Ok(())
}

pub(crate) fn policy_hash(settings: &Settings) -> Hash {
    Hash::of(&cbor::to_vec(&settings.policy))
}
