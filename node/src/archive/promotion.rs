//! Making a replica's node the agent's home, from a backup of the lost home or from an export.
//!
//! The file has the agent's key and mail. The replica has the later settings and counts, and this node's skills.

use std::{path::PathBuf, sync::Arc};

use keryx_identity::{Delegation, Did, Timestamp};
use keryx_messaging::{Code, Result, store::Txn};
use keryx_policy::Count;

use super::{
    Passphrase,
    agent::{check_nothing_is_lost, unpack},
    carry::free_name,
    format::{Item, Kind, Reader},
    restore::renew_agent,
};
use crate::{
    admission::QUOTAS,
    agents::{AGENTS, AgentState, Profile, Settings},
    bridge::{RESTORED, Storage},
    core::Core,
    home::{Secrets, plain_secret},
    lifecycle::moving,
};

const PROMOTED: &str = "its node has become the agent's home. It has the audit log and the receipts of its time \
                        as a replica; export what you need, and remove it";

pub(crate) async fn promote(
    core: &Arc<Core>,
    name: &str,
    path: PathBuf,
    passphrase: Passphrase,
    force: bool,
) -> Result<Arc<AgentState>> {
    let replica = core.agents.named(name)?;
    let did = replica.profile().address();
    if did == replica.did {
        return Err(Code::InvalidInput.because(format_args!(
            "{name} is not a replica here; to bring a whole node back, use `keryx restore`"
        )));
    }
    let shared = core.clone();
    let read = core.tasks.blocking(move || {
        let mut reader = Reader::open(&path, Kind::Backup)
            .or_else(|error| Reader::open(&path, Kind::Agent).or(Err(error)))?;
        reader.unlock(shared.home.sealing(), passphrase.as_deref().map(String::as_str))?;
        let secrets = find_agent(&mut reader, did)?.ok_or_else(|| {
            Code::InvalidInput.because(format_args!(
                "{} does not hold the key of {did}; use a backup of the agent's home, from after any change of its key",
                path.display()
            ))
        })?;
        Ok((secrets, reader.rewind()?))
    });
    let (mut secrets, reader) = read.await?;
    if !force {
        core.replication.ensure_heir(&replica).await?;
    }

    let _changing = core.agents.changing.lock().await;
    if !core.agents.named(name).is_ok_and(|now| Arc::ptr_eq(&now, &replica)) {
        return Err(Code::InvalidInput.because(format_args!("{name} has been promoted or removed meanwhile")));
    }
    if core.agents.get(&did).is_some_and(|same| !same.is_serving()) {
        core.store.read(move |db| check_nothing_is_lost(db, &std::collections::BTreeMap::new(), did)).await?;
    }
    moving::clear(core, did, name).await?;
    let is_backup = reader.kind == Kind::Backup;
    if is_backup {
        // As in a restore: the agent may have been rekeyed since, because this very backup was stolen.
        secrets.prekeys.rekey(Timestamp::now());
    }
    let key = secrets.key.clone();
    let shared = core.clone();
    let stored = core.tasks.blocking(move || unpack(&shared, reader, &secrets)).await?;

    let _editing = replica.editing.lock().await;
    let profile = replica.profile();
    let settings = merge(stored, &profile);
    let own_key = replica.did;
    let home = settings.clone();
    let mut former = profile.settings.clone();
    // In one transaction, so that a crash leaves the replica or the home.
    let swap = core.store.write(move |txn: &mut Txn<'_>| {
        if is_backup {
            RESTORED.put(txn, &(), &Timestamp::now());
            renew_agent(txn, &key)?;
        }
        Storage::take_over::<Count>(txn, own_key, did, QUOTAS)?;
        former.name = free_name(txn, &former.name, "replica")?;
        former.moved = Some(PROMOTED.into());
        former.skills_file = None;
        former.bridge = None;
        AGENTS.put(txn, &own_key, &former);
        AGENTS.put(txn, &did, &home);
        Ok(former)
    });
    let former = swap.await?;
    moving::set_aside(core, &replica, former).await?;
    core.documents.announce();
    let agent = moving::claim(core, did, settings).await?;
    let from_code = profile.from_code.clone();
    let keep_skills = core.agents.edit(&agent, move |_, parts| {
        parts.from_code = from_code;
        Ok(())
    });
    keep_skills.await?;
    // Its delegation would otherwise hold for days, with a key that nobody looks after.
    let replication = core.replication.clone();
    let home = agent.clone();
    core.tasks.spawn(async move { drop(replication.publish_revocation(&home, own_key).await) });
    Ok(agent)
}

/// Reads the whole file before anything is changed.
fn find_agent(reader: &mut Reader, did: Did) -> Result<Option<Secrets>> {
    let mut secrets = None;
    let mut has_settings = false;
    while let Some(item) = reader.next()? {
        match item {
            Item::Piece(name, 0, bytes) if name.starts_with("keys/") => {
                // A backup has key files, and an export has the secret alone.
                let secret = plain_secret(&bytes).unwrap_or(&bytes);
                secrets = secrets.or(Secrets::decode(secret).filter(|secrets| secrets.key.did() == did));
            }
            Item::Row(key, _) => has_settings |= AGENTS.key_of(&key) == Some(did),
            Item::Piece(..) | Item::End(_) => {}
        }
    }
    Ok(if has_settings { secrets } else { None })
}

/// The file's settings, with the replica's where those are later or belong to this node.
fn merge(stored: Settings, replica: &Profile) -> Settings {
    let own = replica.settings.clone();
    let mut leading = stored.leading.clone().unwrap_or_default();
    let mut settings = match own.following.clone() {
        Some(following) if following.version.revision >= leading.replicas.revision => {
            let expires = Timestamp::now() + Delegation::LIFETIME;
            for key in stored.replicas().filter(|key| !following.home.replicas.contains(key)) {
                leading.dismiss(key);
            }
            leading.replicas.keys = following.home.replicas.into_iter().map(|key| (key, expires)).collect();
            leading.replicas.revision = following.version.revision;
            Settings {
                following: None,
                credential: following.home.presentation.credential,
                naming: stored.naming,
                lineage: stored.lineage,
                on_message: stored.on_message,
                ..own
            }
        }
        _ => Settings { name: own.name, skills_file: own.skills_file, bridge: own.bridge, ..stored },
    };
    leading.dismiss(replica.card.signer());
    settings.leading = Some(leading);
    settings.moved = None;
    settings
}
