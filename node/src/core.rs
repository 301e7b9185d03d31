//! The state that all of a running node's tasks share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use keryx_discovery::Directory;
use keryx_identity::{Address, Hash};
use keryx_messaging::{Result, channel::Local};
use parking_lot::Mutex;
use tokio::sync::{RwLock, Semaphore, watch};

use crate::{
    agent::{self, Agents},
    call::Workers,
    config::Config,
    discovery::{Resolver, directory, documents, publisher},
    drain::Drain,
    home::{Home, Secrets},
    hosts::{self, Hosts},
    learn::{
        Foreign,
        conversations::Conversations,
        lessons::{self, Tallies},
    },
    link::{self, Links},
    mail::{Recent, host::Watchers},
    model::Models,
    net::Net,
    nicknames::Nicknames,
    observe::{Calls, Refusals, Timelines},
    policy::{self, Rates},
    skill::Gate,
    store::Store,
    tasks::Tasks,
    timekeeping,
    trust::{
        Seen, Standings,
        holder::{self, Holder},
        members,
    },
    upkeep,
    web::Names,
};

/// Refusals that may be on their way to strangers at once; more are dropped.
const REFUSALS_AT_ONCE: usize = 32;

pub(crate) struct Core {
    pub(crate) config: Config,
    pub(crate) home: Home,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Net,
    pub(crate) links: Links,
    pub(crate) hosts: Hosts,
    pub(crate) agents: Agents,
    pub(crate) resolver: Resolver,
    pub(crate) directory: Mutex<Directory>,
    pub(crate) documents: documents::Posted,
    pub(crate) watchers: Watchers,
    pub(crate) recent: Recent,
    pub(crate) names: Names,
    pub(crate) standings: Standings,
    pub(crate) holder: Holder,
    pub(crate) seen: Seen,
    pub(crate) rates: Rates,
    /// Secret, and new at each start. It names the outbox's streams.
    pub(crate) run: Hash,
    pub(crate) programs: Arc<Gate>,
    pub(crate) workers: Workers,
    pub(crate) models: Models,
    pub(crate) conversations: Conversations,
    pub(crate) foreign: Foreign,
    pub(crate) tallies: Tallies,
    pub(crate) refusals: Arc<Semaphore>,
    /// Turns at publishing an agent again.
    pub(crate) publishing: Semaphore,
    pub(crate) negotiations: AtomicU64,
    pub(crate) timelines: Timelines,
    pub(crate) calls: Calls,
    pub(crate) refused: Refusals,
    pub(crate) drain: Drain,
    /// Shared by all that is learning or checking a routine, so that a testnet can wait for it.
    pub(crate) studies: Arc<RwLock<()>>,
    /// In a testnet, its mailbox misbehaves.
    pub(crate) drops_mail: AtomicBool,
    /// Marked whenever an agent may have become published.
    pub(crate) progress: watch::Sender<()>,
}

impl Core {
    pub(crate) async fn start(mut config: Config, tasks: Tasks) -> Result<Arc<Self>> {
        let (path, reserve, for_store) =
            (config.home.clone(), config.limits.disk_reserve_bytes, tasks.clone());
        let (seed, frugal) = (zeroize::Zeroizing::new(config.hooks.node_seed()), config.hooks.frugal);
        let passphrase = config.passphrase.take();
        let open = move || {
            let home = Home::open(&path)?.unseal(passphrase.as_deref().map(String::as_str))?;
            let store = home.store(reserve, frugal, for_store)?;
            Ok((home.node_key(&seed)?, home, Arc::new(store)))
        };
        let (key, home, store) = tasks.blocking(open).await?;
        let names = Names::new(&config.fetch_from);
        let loaded = async {
            timekeeping::resume(&store, config.trust_clock).await?;
            let parts = (
                Hosts::load(&mut config, &store).await?,
                directory::load(&config, &store).await?,
                Models::load(&config.limits, &store).await?,
            );
            Ok((parts, Net::start(&config, key, store.clone(), &names, &tasks).await?))
        };
        let ((hosts, directory, models), (net, inbound)) =
            loaded.await.inspect_err(|_: &keryx_messaging::Error| store.close())?;
        let core = Arc::new(Self {
            home,
            store,
            tasks,
            net,
            hosts,
            links: Links::default(),
            agents: Agents::default(),
            resolver: Resolver::default(),
            directory: Mutex::new(directory),
            documents: documents::Posted::default(),
            watchers: Watchers::default(),
            recent: Recent::default(),
            names,
            standings: Standings::default(),
            holder: Holder::default(),
            seen: Seen::default(),
            rates: Rates::default(),
            run: Hash::from_bytes(rand::random()),
            programs: Gate::new(config.limits.concurrent_runs),
            workers: Workers::new(config.limits.concurrent_runs),
            models,
            conversations: Conversations::default(),
            foreign: Foreign::default(),
            tallies: Tallies::default(),
            refusals: Arc::new(Semaphore::new(REFUSALS_AT_ONCE)),
            publishing: Semaphore::new(publisher::AT_ONCE),
            negotiations: AtomicU64::new(0),
            timelines: Timelines::default(),
            calls: Calls::default(),
            refused: Refusals::default(),
            drain: Drain::default(),
            studies: Arc::default(),
            drops_mail: AtomicBool::new(false),
            progress: watch::Sender::new(()),
            config,
        });
        if let Err(error) = agent::load_all(&core).await {
            core.close().await;
            return Err(error);
        }
        core.tasks.spawn(link::accept(core.clone(), inbound));
        core.tasks.spawn(documents::keep_posted(core.clone()));
        core.tasks.spawn(holder::keep_published(core.clone()));
        core.tasks.spawn(policy::file::watch(core.clone()));
        core.net.members.iter().for_each(|all| core.tasks.spawn(members::keep(core.clone(), all.clone())));
        core.tasks.spawn(timekeeping::run(core.clone()));
        upkeep::start(&core);
        hosts::start(&core);
        Ok(core)
    }

    /// An agent of this node, as the channel code wants it.
    pub(crate) fn local<'a>(&'a self, secrets: &'a Secrets) -> Local<'a> {
        Local { network: &self.config.network, key: &secrets.key, prekeys: secrets.prekeys.chains() }
    }

    /// The address itself, or for a nickname what that stands for.
    pub(crate) fn spell_out(&self, address: &Address) -> Result<Address> {
        Nicknames::spell_out(self.home.path(), address.clone())
    }

    pub(crate) async fn close(self: &Arc<Self>) {
        self.tasks.close().await;
        let _ = lessons::flush(self).await;
        let _ = timekeeping::save(&self.store).await;
        let core = self.clone();
        let closed = tokio::task::spawn_blocking(move || {
            core.store.close();
            core.home.unlock();
        });
        let _ = closed.await;
    }
}
