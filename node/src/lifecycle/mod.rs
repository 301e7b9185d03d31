//! Starting and ending the agents of a node: at its start, and as they are added, moved, given new keys and removed.

mod load;
pub(crate) mod moving;
pub(crate) mod removal;
pub(crate) mod rotation;

use std::sync::Arc;

use futures::future::BoxFuture;
use keryx_identity::{Did, Hash};
use keryx_messaging::{
    Code, Result, history, outbox,
    store::{Txn, rows_of},
};
use keryx_text::check_name;
use load::load;
pub(crate) use removal::GIVEN_UP;
#[cfg(test)]
pub(crate) use removal::REMOVED;

use crate::{
    agents::{
        AGENTS, AgentState, DEFAULT, Parts, Profile, Settings,
        edit::{log_settings, policy_hash},
    },
    audit::Audit,
    core::Core,
    home::Secrets,
};

/// An agent's tasks need several times their idle memory for their first reads, so they do not all start at once.
const STARTED_AT_ONCE: usize = 32;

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
    let mut agents = loaded.await?;
    let waiting = core.store.write(outbox::resume).await?;
    // A former agent's calls are answered by its heir.
    agents.sort_by_key(|agent| agent.profile().settings.successor.is_some());
    agents.iter().for_each(|agent| register(core, agent));
    for some in agents.chunks(STARTED_AT_ONCE) {
        some.iter().for_each(|agent| start_tasks(core, agent, false));
        // Reads take turns, so this waits for the first reads of those tasks.
        core.store.read(|_| Ok(())).await?;
    }
    resume(core, waiting);
    ensure_default(core).await
}

fn resume(core: &Arc<Core>, pairs: Vec<(Did, Did)>) {
    for (from, to) in pairs {
        core.agents.serving(&from).inspect(|agent| core.mail.wake(agent, to));
    }
}

async fn ensure_default(core: &Arc<Core>) -> Result<()> {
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

/// `claim` says that this node is the agent's home from now on, whatever its records say.
fn activate(core: &Arc<Core>, agent: Arc<AgentState>, claim: bool) {
    register(core, &agent);
    start_tasks(core, &agent, claim);
}

fn register(core: &Core, agent: &Arc<AgentState>) {
    if let Some(reason) = agent.profile().settings.moved.clone().or_else(|| core.net.standby()) {
        agent.retire(reason);
    }
    core.agents.insert(agent);
}

fn start_tasks(core: &Arc<Core>, agent: &Arc<AgentState>, claim: bool) {
    agent.tasks.spawn(core.server.clone().run_durable_calls(agent.clone()));
    core.groups.start(agent);
    if agent.profile().is_replica() {
        agent.tasks.spawn(core.replication.clone().follow(agent.clone()));
    }
    agent.tasks.spawn(core.publisher.clone().keep_published(agent.clone(), claim));
}

fn dismiss(core: &Core, agent: &AgentState) {
    core.mail.recent.clear();
    core.agents.remove(agent);
}

pub(crate) fn create(
    core: &Arc<Core>,
    secrets: Secrets,
    parts: Parts,
) -> BoxFuture<'_, Result<Arc<AgentState>>> {
    Box::pin(async move {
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
            Profile::new(&core.agents, parts, &secrets.key, 0)?,
            None,
            core.tasks.child(),
        );
        // The key first: a crash in between leaves a stray file, and never an agent without its key.
        let shared = core.clone();
        let did = agent.did;
        core.tasks.blocking(move || shared.home.save_secrets(&secrets)).await?;
        let created = agent.clone();
        let save = move |txn: &mut Txn<'_>| {
            AGENTS.put(txn, &did, &settings);
            history::turn(txn, did, true, Hash::from_bytes(rand::random()))?;
            log_settings(txn, &created, &settings, (policy_hash(&settings), Audit::Off), u64::MAX)
        };
        let shared = core.clone();
        let admitted = agent.clone();
        let start_serving = move |(): &()| {
            activate(&shared, admitted, false);
            drop(changing);
        };
        core.store.write_then(save, start_serving).await.map(|()| agent)
    })
}

/// Leaves the bulk of its history to [`crate::history::erase`].
fn purge(txn: &mut Txn<'_>, did: Did) -> Result<()> {
    let mut keys = Vec::new();
    rows_of(txn, did, |key, _| {
        if !history::is_bulk(key) {
            keys.push(key.to_vec());
        }
        Ok(())
    })?;
    keys.into_iter().for_each(|key| txn.set(key, None));
    Ok(())
}
