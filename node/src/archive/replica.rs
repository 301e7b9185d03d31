//! Writing the file that a new replica is imported from. It is an export of an agent that no node has served yet.

use std::{path::PathBuf, sync::Arc};

use keryx_discovery::Replicas;
use keryx_identity::{Delegation, Did, Hash, Timestamp};
use keryx_messaging::{Code, Result, store::Txn};

use super::{
    Passphrase, check_place,
    format::{Kind, Writer},
    rows_with_documents, sealing_for,
};
use crate::{
    agents::{AGENTS, AgentState, Following, Parts, Shared, edit::policy_hash},
    audit::{self, Entry},
    core::Core,
    home::Secrets,
};

/// Returns the replica's key.
pub(crate) async fn write(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    path: PathBuf,
    passphrase: Passphrase,
) -> Result<Did> {
    check_place(&core.home, &path)?;
    let sealing = sealing_for(core, passphrase).await?;
    let secrets = Secrets::generate();
    let key = secrets.key.did();
    let create = core.tasks.blocking(move || {
        let owner = Hash::of(key.as_bytes());
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(Code::InvalidInput.because(format_args!(
                "{} exists, and each replica needs a file of its own; choose another name",
                path.display()
            )));
        }
        Writer::create(&path, Kind::Agent, owner, sealing)
    });
    let writer = create.await?;
    let expires = Timestamp::now() + Delegation::LIFETIME;
    // Listed first, so that no file holds a delegation that the operator cannot see and revoke.
    core.agents.edit(agent, move |_, parts| enlist(parts, key, expires)).await?;
    let written = fill(core, agent, writer, secrets, expires).await;
    if written.is_err() {
        let unlist = core.agents.edit(agent, move |_, parts| {
            parts.settings.leading.get_or_insert_default().replicas.keys.remove(&key);
            Ok(())
        });
        let _ = unlist.await;
    }
    written.map(|()| key)
}

fn enlist(parts: &mut Parts, key: Did, expires: Timestamp) -> Result<()> {
    let settings = &mut parts.settings;
    if settings.successor.is_some() {
        return Err(Code::InvalidInput
            .because("this key has been replaced; replicate the agent that has the new one"));
    }
    let keys = &mut settings.leading.get_or_insert_default().replicas.keys;
    if keys.len() >= Replicas::MOST {
        return Err(Code::InvalidInput.because(format_args!(
            "an agent has at most {} replicas; revoke one with `keryx agent replicas {} --revoke KEY`",
            Replicas::MOST,
            settings.name
        )));
    }
    keys.insert(key, expires);
    Ok(())
}

async fn fill(
    core: &Arc<Core>,
    agent: &AgentState,
    mut writer: Writer,
    secrets: Secrets,
    expires: Timestamp,
) -> Result<()> {
    let key = secrets.key.did();
    let profile = agent.profile();
    let version = agent.version(&profile);
    let delegation = Delegation::issue(&agent.secrets().key, key, expires);
    let home = core.home.clone();
    let copy = core.store.read(move |db| {
        let mut parts = Parts::default();
        let facts = Shared::of(&profile).apply(&mut parts)?;
        let mut settings = parts.settings;
        settings.following = Some(Following { delegation, version, home: facts });
        settings.name.clone_from(&profile.settings.name);
        settings.skills_file.clone_from(&profile.settings.skills_file);
        settings.bridge.clone_from(&profile.settings.bridge);

        // Never committed: it only puts the rows where an export finds them.
        let mut rows = Txn::new(db);
        AGENTS.put(&mut rows, &key, &settings);
        if settings.audit.is_on() {
            let first = Entry::settings(policy_hash(&settings), settings.audit);
            audit::append(&mut rows, &secrets.key, first, u64::MAX)?;
        }
        writer.bytes(home.path(), &home.secrets_path(key), &secrets.encode())?;
        rows_with_documents(&rows, key, |key, value| writer.row(key, value))?;
        writer.finish()
    });
    copy.await
}
