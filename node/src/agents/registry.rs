//! The node's agents, by name and by DID.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use keryx_identity::Did;
use keryx_messaging::{Code, Result};
use keryx_text::list_names;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::state::AgentState;
use crate::{
    bridge::{Bridges, Storage},
    config::Config,
    home::Home,
    skill::Programs,
    store::Store,
    tasks::Tasks,
};

/// The agent that every node has.
pub(crate) const DEFAULT: &str = "default";

pub(crate) struct Agents {
    pub(crate) config: Arc<Config>,
    pub(crate) home: Arc<Home>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) programs: Programs,
    pub(crate) bridges: Bridges,
    /// Whether the node has a model, which each card says.
    /// The names of the node's models, first the one that answers.
    pub(crate) models: Vec<String>,
    pub(crate) index: Index,
    /// Held while an agent is made, moved or removed, so that names stay unique.
    pub(crate) changing: Arc<tokio::sync::Mutex<()>>,
    /// Marked when any agent has signed a new record.
    pub(crate) records_changed: watch::Sender<()>,
    /// Marked when any agent's settings have changed, and when one comes or goes.
    pub(crate) edited: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct Index(RwLock<Maps>);

#[derive(Default)]
struct Maps {
    by_name: BTreeMap<String, Arc<AgentState>>,
    by_did: HashMap<Did, Arc<AgentState>>,
}

impl Agents {
    pub(crate) fn insert(&self, agent: &Arc<AgentState>) {
        let mut maps = self.index.0.write();
        maps.by_name.insert(agent.name.clone(), agent.clone());
        maps.by_did.insert(agent.did, agent.clone());
        self.edited.send_replace(());
    }

    pub(crate) fn remove(&self, agent: &AgentState) {
        let mut maps = self.index.0.write();
        maps.by_name.remove(&agent.name);
        maps.by_did.remove(&agent.did);
        self.edited.send_replace(());
    }

    pub(crate) fn storage(&self, agent: Did) -> Storage {
        Storage::new(&self.store, &self.config.limits, agent)
    }

    pub(crate) fn get(&self, did: &Did) -> Option<Arc<AgentState>> {
        self.index.0.read().by_did.get(did).cloned()
    }

    pub(crate) fn serving(&self, did: &Did) -> Option<Arc<AgentState>> {
        self.get(did).filter(|agent| agent.is_serving())
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<AgentState>> {
        let maps = self.index.0.read();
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
            .and_then(|_| self.index.0.read().by_did.values().find(is_heir).cloned());
        heir.unwrap_or_else(|| agent.clone())
    }

    pub(crate) fn with_policy_files(&self) -> Vec<(Arc<AgentState>, PathBuf)> {
        let file = |agent: &Arc<AgentState>| {
            let profile = agent.profile();
            let path = profile.settings.policy.file.as_ref()?.0.clone();
            // A replica's is a file of its home.
            (agent.is_serving() && !profile.is_replica()).then(|| (agent.clone(), path.into()))
        };
        self.index.0.read().by_did.values().filter_map(file).collect()
    }

    /// The default agent first, then by name.
    pub(crate) fn all(&self) -> Vec<Arc<AgentState>> {
        let mut all: Vec<_> = self.index.0.read().by_name.values().cloned().collect();
        all.sort_by_key(|agent| agent.name != DEFAULT);
        all
    }
}
