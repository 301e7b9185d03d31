//! Changing an agent's profile.

use std::sync::Arc;

use keryx_identity::{Hash, cbor};
use keryx_messaging::{Result, store::Txn};

use super::{AgentState, Parts, Profile, Settings};
use crate::{
    audit::{self, Audit, Entry},
    core::Core,
    store::tables::AGENTS,
    tasks::stopping,
};

/// Builds the next profile, and puts it in force once its settings are synced.
pub(crate) async fn edit(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    change: impl FnOnce(&Core, &mut Parts) -> Result<()> + Send + 'static,
) -> Result<()> {
    let editing = agent.editing.clone().lock_owned().await;
    let (shared, state, current) = (core.clone(), agent.clone(), agent.profile());
    let before = (policy_hash(&current.settings), current.settings.audit);
    let build = core.tasks.blocking(move || {
        let mut parts = Parts::clone(&current);
        change(&shared, &mut parts)?;
        Profile::new(&shared, parts, &state.secrets().key, current.revision + 1)
    });
    let (next, state, room) = (build.await?, agent.clone(), core.config.limits.audit_bytes);
    let (settings, owner) = (next.settings.clone(), agent.clone());
    let save = move |txn: &mut Txn<'_>| {
        owner.ensure_serving()?;
        AGENTS.get(txn, &owner.did)?.ok_or_else(stopping)?;
        AGENTS.put(txn, &owner.did, &settings);
        log_settings(txn, &owner, &settings, before, room)
    };
    let shared = core.clone();
    let enforce = move |(): &()| {
        state.profile.send_replace(next);
        shared.documents.announce();
        drop(editing);
    };
    core.store.write_then(save, enforce).await
}

/// So that nobody turns the log off and on again unseen.
pub(super) fn log_settings(
    txn: &mut Txn<'_>,
    agent: &AgentState,
    settings: &Settings,
    before: (Hash, Audit),
    room: u64,
) -> Result<()> {
    let (policy, audit) = (policy_hash(settings), settings.audit);
    if before != (policy, audit) && (audit.is_on() || before.1.is_on()) {
        let entry = Entry { policy_sha256: Some(policy), audit: Some(audit), ..Entry::new("settings") };
        audit::append(txn, &agent.secrets().key, entry, room)?;
    }
    Ok(())
}

pub(super) fn policy_hash(settings: &Settings) -> Hash {
    Hash::of(&cbor::to_vec(&settings.policy))
}
