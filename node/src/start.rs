//! Putting a node together from its services, and taking it down.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64},
    },
};

use futures::future::BoxFuture;
use keryx_identity::Hash;
use keryx_messaging::{Result, retry::SHARED_RETRIES};
use libp2p::identity::Keypair;
use tokio::sync::{Semaphore, watch};
use zeroize::Zeroizing;

use crate::{
    admission::{Admission, CallMetrics, Rates, Refusals},
    agents::{Agents, Index},
    archive::opening,
    bridge::{Bridge, Bridges},
    call::{Calls, Experience},
    config::Config,
    core::Core,
    discovery::{Directory, Documents, Posted, Publisher, Resolver, publisher},
    drain::Drain,
    groups::Groups,
    home::Home,
    hosts::Hosts,
    learn::{Conversations, Foreign, Learner, Tallies, lessons},
    lifecycle,
    link::{Links, Listener},
    mail::{AbsentNodes, Mail, Recent},
    mailbox::{Mailboxes, Watchers},
    model::{Model, Models, SearchModel},
    negotiation::{self, Negotiator, Timelines},
    net::Net,
    remote::Remote,
    replica::Replication,
    search::Searcher,
    serve::Server,
    session::{Balancer, MEMBER_LOOKUPS, Sessions},
    skill::Programs,
    store::Store,
    supervisor::Supervisor,
    tasks::Tasks,
    timekeeping::{self, Timekeeper},
    trust::{Holder, KeyStatuses, Seen, Trust, members},
    upkeep,
    web::Names,
    workers::Workers,
};

/// For outside servers to end. An MCP command gets 2 s, a signal, and 2 s more.
const CLOSING: std::time::Duration = std::time::Duration::from_secs(5);

/// Refusals that may be on their way to strangers at once; more are dropped.
const REFUSALS_AT_ONCE: usize = 32;

/// What a [`Builder`](crate::Builder) gives to one service each.
pub(crate) struct Plugins {
    pub(crate) model: Option<Box<dyn Model>>,
    pub(crate) learning_model: Option<Box<dyn Model>>,
    pub(crate) search_model: Option<Box<dyn SearchModel>>,
    pub(crate) negotiation: Box<dyn negotiation::Policy>,
    pub(crate) bridges: BTreeMap<String, Box<dyn Bridge>>,
    pub(crate) mailbox_for: Option<keryx_policy::Policy>,
    pub(crate) passphrase: Option<Zeroizing<String>>,
}

pub(crate) fn start(
    config: Config,
    mut plugins: Plugins,
    tasks: Tasks,
) -> BoxFuture<'static, Result<Arc<Core>>> {
    Box::pin(async move {
        let path = config.home.clone();
        let reserve = config.limits.disk_reserve_bytes;
        let frugal = config.hooks.frugal;
        let is_unlocked = config.hooks.unlocked;
        let seed = Zeroizing::new(config.hooks.node_seed());
        let passphrase = plugins.passphrase.take();
        let for_store = tasks.clone();
        let open = move || {
            let home = opening::open_home(&path, passphrase.as_deref().map(String::as_str))?;
            let store = opening::open_store(&home, reserve, frugal, for_store)?;
            if is_unlocked {
                home.unlock();
            }
            Ok((home.node_key(&seed)?, Arc::new(home), Arc::new(store)))
        };
        let (key, home, store) = tasks.blocking(open).await?;
        let assembled = Box::pin(assemble(config, plugins, key, home, store.clone(), tasks)).await;
        let (core, listen) = assembled.inspect_err(|_| store.close())?;
        if let Err(error) = lifecycle::load_all(&core).await {
            close(&core).await;
            return Err(error);
        }
        listen();
        core.tasks.spawn(core.documents.clone().keep_posted());
        core.tasks.spawn(core.directory.clone().keep_telling_of_uncatalogued());
        core.tasks.spawn(core.searcher.clone().keep_reading());
        core.tasks.spawn(core.trust.clone().keep_notices_published());
        core.tasks.spawn(core.agents.clone().watch_policy_files());
        if let Some(members) = &core.net.members {
            core.tasks.spawn(core.trust.clone().watch_members(members.clone()));
        }
        core.tasks.spawn(core.timekeeper.clone().keep_time());
        upkeep::start(&core);
        core.supervisor.start();
        Ok(core)
    })
}

pub(crate) fn close(core: &Arc<Core>) -> BoxFuture<'_, ()> {
    Box::pin(async move {
        core.tasks.close().await;
        let servers: Vec<_> = core
            .agents
            .all()
            .iter()
            .filter_map(|agent| Some(agent.profile().bridged.as_ref()?.server.clone()))
            .collect();
        let closing = futures::future::join_all(servers.iter().map(|server| server.close()));
        let _ = tokio::time::timeout(CLOSING, closing).await;
        let _ = core.learner.flush_counts().await;
        let _ = core.calls.experience.save(&core.store).await;
        let _ = timekeeping::save(&core.store).await;
        let core = core.clone();
        let closed = tokio::task::spawn_blocking(move || {
            core.store.close();
            core.home.unlock();
        });
        let _ = closed.await;
    })
}

/// Builds the services from the lowest layer up. Peers' requests wait until the returned function is called.
async fn assemble(
    mut config: Config,
    mut plugins: Plugins,
    key: Keypair,
    home: Arc<Home>,
    store: Arc<Store>,
    tasks: Tasks,
) -> Result<(Arc<Core>, impl FnOnce())> {
    timekeeping::resume(&store, config.trust_clock).await?;
    Hosts::recall_joined(&mut config, &store).await?;
    let config = Arc::new(config);
    let drain = Arc::new(Drain::default());
    let names = Names::new(&config.fetch_from, &config.proxy);
    for model in plugins.model.iter_mut().chain(&mut plugins.learning_model) {
        model.use_proxy(&config.proxy);
    }
    plugins.search_model.iter_mut().for_each(|model| model.use_proxy(&config.proxy));

    let members = members::load(&config, key.public().to_peer_id(), &store, &names).await?;
    let (net, inbound) = Net::start(&config, key, store.clone(), members, &tasks).await?;
    let net = Arc::new(net);
    let (links, from_itself) = Links::new(config.clone(), net.clone(), tasks.clone());
    let links = Arc::new(links);
    let hosts = Arc::new(Hosts::load(config.clone(), store.clone(), net.clone()).await?);

    let agents = Arc::new(Agents {
        config: config.clone(),
        home: home.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        programs: Programs::new(
            &config.limits,
            home.path(),
            plugins
                .model
                .iter()
                .chain(&plugins.learning_model)
                .filter_map(|model| model.key())
                .chain(plugins.search_model.iter().filter_map(|model| model.key())),
        ),
        bridges: Bridges {
            config: config.clone(),
            store: store.clone(),
            home: home.path().into(),
            kinds: plugins.bridges,
        },
        models: plugins
            .model
            .iter()
            .chain(&plugins.learning_model)
            .map(|model| model.name().into())
            .collect(),
        index: Index::default(),
        changing: Arc::default(),
        records_changed: watch::Sender::new(()),
        edited: watch::Sender::new(()),
    });
    let models =
        Arc::new(Models::load(config.clone(), store.clone(), plugins.model, plugins.learning_model).await?);
    let workers = Arc::new(Workers::new(config.clone()));
    let resolver =
        Arc::new(Resolver::new(config.clone(), store.clone(), tasks.clone(), net.clone(), agents.clone()));
    let timekeeper = Arc::new(Timekeeper {
        store: store.clone(),
        tasks: tasks.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
    });
    let directory =
        Arc::new(Directory::load(config.clone(), store.clone(), net.clone(), links.clone()).await?);
    let documents = Arc::new(Documents {
        config: config.clone(),
        store: store.clone(),
        net: net.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
        agents: agents.clone(),
        resolver: resolver.clone(),
        directory: directory.clone(),
        is_agreed: lessons::is_agreed,
        posted: Posted::default(),
    });
    let publisher = Arc::new(Publisher {
        config: config.clone(),
        home: home.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        net: net.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
        agents: agents.clone(),
        directory: directory.clone(),
        publishing: Semaphore::new(publisher::AT_ONCE),
    });
    let trust = Arc::new(Trust {
        config: config.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        net: net.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
        agents: agents.clone(),
        resolver: resolver.clone(),
        directory: directory.clone(),
        names,
        statuses: KeyStatuses::default(),
        holder: Holder::default(),
        seen: Seen::default(),
    });
    let sessions = Arc::new(Sessions {
        config: config.clone(),
        tasks: tasks.clone(),
        net: net.clone(),
        balancer: Balancer::default(),
        links: links.clone(),
        resolver: resolver.clone(),
        trust: trust.clone(),
        member_lookups: MEMBER_LOOKUPS.into(),
    });

    let admission = Arc::new(Admission {
        config: config.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        drain: drain.clone(),
        agents: agents.clone(),
        trust: trust.clone(),
        sessions: sessions.clone(),
        rates: Rates::default(),
        metrics: CallMetrics::default(),
        refused: Refusals::default(),
    });
    let replication = Arc::new(Replication {
        config: config.clone(),
        store: store.clone(),
        drain: drain.clone(),
        hosts: hosts.clone(),
        agents: agents.clone(),
        documents: documents.clone(),
        trust: trust.clone(),
        sessions: sessions.clone(),
        admission: admission.clone(),
    });
    let mail = Arc::new(Mail {
        config: config.clone(),
        home: home.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        net: net.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
        agents: agents.clone(),
        resolver: resolver.clone(),
        trust: trust.clone(),
        sessions: sessions.clone(),
        admission: admission.clone(),
        run: Hash::from_bytes(rand::random()),
        recent: Recent::default(),
        shared_retries: SHARED_RETRIES.into(),
        absent_nodes: AbsentNodes::new(),
        refusals: Arc::new(Semaphore::new(REFUSALS_AT_ONCE)),
        carrier: OnceLock::new(),
    });
    let groups = Arc::new(Groups::new(mail.clone()));
    let mailboxes = Arc::new(Mailboxes {
        config: config.clone(),
        store: store.clone(),
        net: net.clone(),
        publisher: publisher.clone(),
        trust: trust.clone(),
        only_for: plugins.mailbox_for,
        watchers: Watchers::default(),
        drops_mail: AtomicBool::new(false),
    });
    let negotiator = Arc::new(Negotiator {
        config: config.clone(),
        store: store.clone(),
        agents: agents.clone(),
        documents: documents.clone(),
        policy: plugins.negotiation,
        agreed: AtomicU64::new(0),
        timelines: Timelines::default(),
    });
    let experience = Arc::new(Experience::load(&store).await?);
    let searcher = Arc::new(Searcher::new(trust.clone(), experience.clone(), plugins.search_model));
    let calls = Arc::new(Calls {
        experience,
        config: config.clone(),
        store: store.clone(),
        drain: drain.clone(),
        net: net.clone(),
        trust: trust.clone(),
        sessions: sessions.clone(),
        negotiator: negotiator.clone(),
    });
    let learner = Arc::new(Learner {
        config: config.clone(),
        store: store.clone(),
        tasks: tasks.clone(),
        agents: agents.clone(),
        documents: documents.clone(),
        sessions: sessions.clone(),
        models: models.clone(),
        workers: workers.clone(),
        negotiator: negotiator.clone(),
        calls: calls.clone(),
        conversations: Conversations::default(),
        foreign: Foreign::default(),
        tallies: Tallies::default(),
        studies: Arc::default(),
    });
    let server = Arc::new(Server {
        config: config.clone(),
        store: store.clone(),
        drain: drain.clone(),
        agents: agents.clone(),
        resolver: resolver.clone(),
        documents: documents.clone(),
        trust: trust.clone(),
        admission: admission.clone(),
        mail: mail.clone(),
        negotiator: negotiator.clone(),
        learner: learner.clone(),
    });
    let supervisor = Arc::new(Supervisor {
        config: config.clone(),
        tasks: tasks.clone(),
        net: net.clone(),
        links: links.clone(),
        hosts: hosts.clone(),
        timekeeper: timekeeper.clone(),
        mail: mail.clone(),
    });

    let core = Arc::new(Core {
        config,
        home,
        store,
        tasks,
        drain,
        net,
        links,
        hosts,
        agents,
        timekeeper,
        resolver,
        directory,
        documents,
        publisher,
        trust,
        sessions,
        models,
        workers,
        admission,
        replication,
        mail,
        groups,
        mailboxes,
        negotiator,
        calls,
        searcher,
        learner,
        server,
        remote: Remote::default(),
        supervisor,
    });
    let listener = Listener {
        config: core.config.clone(),
        tasks: core.tasks.clone(),
        drain: core.drain.clone(),
        id: core.net.id,
        handler: core.clone(),
    };
    Ok((core, move || listener.start(inbound, from_itself)))
}
