//! The node's agents: loading them at the start, and making them.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use keryx_identity::{Did, Signed};
use keryx_messaging::{
    Code, Result, outbox,
    store::{Read, Txn, rows_of},
};
use keryx_meta_protocol::{Routine, Script};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::{
    AgentState, Parts, Profile, Protocol, Settings,
    edit::{log_settings, policy_hash},
    list_names, removal,
};
use crate::{
    bridge::Bridged,
    call,
    config::check_name,
    core::Core,
    discovery::{Known, documents, publisher},
    home::Secrets,
    mail,
    net::Scope,
    policy::invite,
    skill::file,
    store::tables::{AGENT_TABLES, AGENTS, DOCUMENTS, OWN_RECORDS},
    text,
};

/// The agent that every node has.
pub(crate) const DEFAULT: &str = "default";

#[derive(Default)]
pub(crate) struct Agents {
    maps: RwLock<Maps>,
    /// Held while an agent is made, moved or removed, so that names stay unique.
    pub(crate) changing: Arc<tokio::sync::Mutex<()>>,
    pub(crate) records_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Maps {
    by_name: BTreeMap<String, Arc<AgentState>>,
    by_did: HashMap<Did, Arc<AgentState>>,
}

impl Agents {
    pub(crate) fn get(&self, did: &Did) -> Option<Arc<AgentState>> {
        self.maps.read().by_did.get(did).cloned()
    }

    pub(crate) fn serving(&self, did: &Did) -> Option<Arc<AgentState>> {
        self.get(did).filter(|agent| agent.is_serving())
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<AgentState>> {
        let maps = self.maps.read();
        maps.by_name.get(name).cloned().ok_or_else(|| {
            let names = list_names(maps.by_name.keys().map(String::as_str));
            Code::NotFound.because(format_args!("this node has no agent named {name:?}; its agents: {names}"))
        })
    }

    /// The agent itself, unless it is a former one and its successor is served here.
    pub(crate) fn heir(&self, agent: &Arc<AgentState>) -> Arc<AgentState> {
        let is_heir =
            |other: &&Arc<AgentState>| other.is_serving() && other.profile().ancestors.contains(&agent.did);
        let heir = agent
            .profile()
            .settings
            .successor
            .and_then(|_| self.maps.read().by_did.values().find(is_heir).cloned());
        heir.unwrap_or_else(|| agent.clone())
    }

    pub(crate) fn with_policy_files(&self) -> Vec<(Arc<AgentState>, PathBuf)> {
        let file = |agent: &Arc<AgentState>| {
            let path = agent.profile.borrow().settings.policy.file.as_ref()?.0.clone();
            agent.is_serving().then(|| (agent.clone(), path.into()))
        };
        self.maps.read().by_did.values().filter_map(file).collect()
    }

    /// The default agent first, then by name.
    pub(crate) fn all(&self) -> Vec<Arc<AgentState>> {
        let mut all: Vec<_> = self.maps.read().by_name.values().cloned().collect();
        all.sort_by_key(|agent| agent.name != DEFAULT);
        all
    }
}

pub(crate) async fn load_all(core: &Arc<Core>) -> Result<()> {
    removal::delete_keys(core).await?;
    let shared = core.clone();
    let loaded = core.store.read(move |db| {
        AGENTS
            .list(db, &(), &(), usize::MAX)?
            .into_iter()
            .map(|(did, settings)| load(&shared, db, shared.home.secrets(did)?, settings))
            .collect::<Result<Vec<_>>>()
    });
    let (mut agents, waiting) = (loaded.await?, core.store.write(outbox::resume).await?);
    // A former agent's calls are answered by its heir.
    agents.sort_by_key(|agent| agent.profile().settings.successor.is_some());
    agents.into_iter().for_each(|agent| admit(core, agent, false));
    resume(core, waiting);
    ensure_default(core).await
}

pub(super) fn resume(core: &Arc<Core>, pairs: Vec<(Did, Did)>) {
    for (from, to) in pairs {
        core.agents.serving(&from).inspect(|agent| mail::wake(core, agent, to));
    }
}

pub(super) async fn ensure_default(core: &Arc<Core>) -> Result<()> {
    if core.agents.named(DEFAULT).is_err() {
        let mut settings = Settings { name: DEFAULT.into(), ..Settings::default() };
        settings.policy.hears_strangers = true;
        let parts = Parts { settings, ..Parts::default() };
        if let Err(error) = create(core, core.config.hooks.secrets(DEFAULT), parts).await {
            // An import may have taken the name meanwhile.
            core.agents.named(DEFAULT).map_err(|_| error)?;
        }
    }
    Ok(())
}

pub(super) fn load(
    core: &Core,
    db: &dyn Read,
    secrets: Secrets,
    settings: Settings,
) -> Result<Arc<AgentState>> {
    mail::files::delete_strays(&core.home, db, secrets.key.did())?;
    let mut parts = Parts::default();
    if let Some((path, last_good)) = &settings.skills_file {
        let path = Path::new(path);
        // A file that has since been broken or moved must not take the agent off the network.
        parts.from_file =
            text::read(path).and_then(|source| file::parse(core, &source, path)).unwrap_or_else(|error| {
                let earlier = file::parse(core, last_good, path);
                let outcome = if earlier.is_ok() {
                    "serves its skills as they were when it was added or updated"
                } else {
                    "serves no skills"
                };
                tracing::warn!(
                    agent = settings.name,
                    error = error.message(),
                    "the skills file cannot be used"
                );
                parts.warning = Some(format!("{outcome}: {}", error.message()));
                earlier.unwrap_or_default()
            });
    }
    match settings.bridge.as_ref().map(|bridge| Bridged::open(core, secrets.key.did(), bridge)).transpose() {
        Ok(bridged) => parts.bridged = bridged,
        Err(error) => parts.warning = Some(format!("does not stand for its server: {}", error.message())),
    }
    for (hash, source) in &settings.protocols {
        let text = DOCUMENTS.get(db, hash)?.ok_or_else(|| {
            Code::Internal.because(format_args!("the database has lost the document {hash}"))
        })?;
        let imports =
            settings.imports.get(hash).into_iter().flatten().map(|text| documents::parse(text.as_bytes()));
        let routine = source.as_deref().map(|source| Routine::Script(Script::new(source)));
        parts.added.insert(
            *hash,
            Protocol::new(documents::parse(&text)?, imports.collect::<Result<_>>()?, routine)?,
        );
    }
    parts.settings = settings;
    invite::upgrade_on_load(core, db, secrets.key.did(), &mut parts.settings.policy)?;
    // At once, so that an edit made while the node was off holds for the first caller.
    if let Some((path, _)) = parts.settings.policy.file.clone() {
        let policy = &mut parts.settings.policy;
        let _ = text::read(path.as_ref()).and_then(|source| policy.set_file(core.home.path(), path, source));
    }
    let record = OWN_RECORDS.get(db, &secrets.key.did())?.and_then(|bytes| Signed::from_trusted(bytes).ok());
    let known = record
        .and_then(|record| Known::new(record, Scope::Loopback).ok())
        .filter(|known| known.record.network == core.config.network);
    let profile = Profile::new(core, parts, &secrets.key, 0)?;
    Ok(AgentState::new(secrets, profile, known, core.tasks.child()))
}

/// `claim` says that this node is the agent's home from now on, whatever its records say.
pub(super) fn admit(core: &Arc<Core>, agent: Arc<AgentState>, claim: bool) {
    if let Some(reason) = agent.profile().settings.moved.clone().or_else(|| core.net.standby()) {
        agent.retire(reason);
    }
    let mut maps = core.agents.maps.write();
    maps.by_name.insert(agent.name.clone(), agent.clone());
    maps.by_did.insert(agent.did, agent.clone());
    agent.tasks.spawn(call::run_durable(core.clone(), agent.clone()));
    agent.tasks.spawn(publisher::run(core.clone(), agent.clone(), claim));
}

pub(super) fn dismiss(core: &Core, agent: &AgentState) {
    core.recent.clear();
    let mut maps = core.agents.maps.write();
    maps.by_name.remove(&agent.name);
    maps.by_did.remove(&agent.did);
}

pub(crate) async fn create(core: &Arc<Core>, secrets: Secrets, parts: Parts) -> Result<Arc<AgentState>> {
    let settings = parts.settings.clone();
    check_name("an agent", &settings.name)?;
    let changing = core.agents.changing.clone().lock_owned().await;
    if core.agents.named(&settings.name).is_ok() {
        return Err(Code::InvalidInput.because(format_args!(
            "an agent named {} exists; change it with `keryx agent update`",
            settings.name
        )));
    }
    let agent = AgentState::new(
        secrets.clone(),
        Profile::new(core, parts, &secrets.key, 0)?,
        None,
        core.tasks.child(),
    );
    // The key first: a crash in between leaves a stray file, and never an agent without its key.
    let (shared, did) = (core.clone(), agent.did);
    core.tasks.blocking(move || shared.home.save_secrets(&secrets)).await?;
    let created = agent.clone();
    let save = move |txn: &mut Txn<'_>| {
        AGENTS.put(txn, &did, &settings);
        log_settings(txn, &created, &settings, (policy_hash(&settings), crate::Audit::Off), u64::MAX)
    };
    let (shared, admitted) = (core.clone(), agent.clone());
    let admit = move |(): &()| {
        admit(&shared, admitted, false);
        drop(changing);
    };
    core.store.write_then(save, admit).await.map(|()| agent)
}

pub(super) fn purge(txn: &mut Txn<'_>, did: Did) -> Result<()> {
    let mut keys = Vec::new();
    rows_of(txn, did, &AGENT_TABLES, |key, _| {
        keys.push(key.to_vec());
        Ok(())
    })?;
    keys.into_iter().for_each(|key| txn.set(key, None));
    Ok(())
}
