//! The peers that the operator named: staying connected to each, and using what it serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use keryx_discovery::AgentRecord;
use keryx_identity::Hash;
use keryx_messaging::{Code, Error, Result};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    config::{Config, HostConfig},
    core::Core,
    link::{Link, wire::Request},
    mail,
    net::{Peer, Scope, address},
    store::{
        Store,
        tables::{JOINED, OFFERED_MAILBOXES},
    },
    tasks::Backoff,
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Keeps a link that carries nothing else from being closed as idle.
const HEARTBEAT: Duration = Duration::from_mins(1);
/// A host that has restarted ignores its former QUIC connections, where TCP would reset them, and they take ten
/// seconds to time out. So a host on QUIC is pinged after this much silence.
const QUIC_SILENCE: Duration = Duration::from_secs(2);
/// If that ping takes this long, the host is dialled again. Each false alarm doubles it, to spare a busy host.
const FIRST_SUSPICION: Duration = Duration::from_secs(1);
/// By then QUIC has timed out by itself.
const LAST_SUSPICION: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Default)]
pub(crate) struct HostState {
    pub(crate) connected: bool,
    /// Whether this run has heard what the host offers, or failed to.
    pub(crate) tried: bool,
    pub(crate) problem: Option<Error>,
}

pub(crate) struct Hosts {
    states: Mutex<BTreeMap<PeerId, HostState>>,
    /// The hosts that this node's records name as mailboxes.
    pub(crate) mailboxes: watch::Sender<BTreeSet<PeerId>>,
}

impl Hosts {
    pub(crate) async fn load(config: &mut Config, store: &Store) -> Result<Self> {
        let network = Hash::of(config.network.as_bytes());
        if config.hosts.is_empty() {
            let joined = store.read(move |db| JOINED.get(db, &network)).await?.unwrap_or_default();
            let joined = joined.iter().filter_map(|contact| Peer::from_contact(contact, Scope::Loopback));
            config.hosts.extend(joined.map(|peer| (peer.id, HostConfig::joined(peer))));
        }
        let offered = store.read(|db| OFFERED_MAILBOXES.get(db, &())).await?.unwrap_or_default();
        let offered = offered.iter().filter_map(|bytes| PeerId::from_bytes(bytes).ok());
        let mut mailboxes: BTreeSet<_> =
            config.hosts.iter().filter(|(_, host)| host.mailbox).map(|(peer, _)| *peer).collect();
        let room = AgentRecord::MAX_MAILBOXES.saturating_sub(mailboxes.len());
        mailboxes
            .extend(offered.filter(|peer| config.hosts.get(peer).is_some_and(|host| host.joined)).take(room));
        let states = config.hosts.keys().map(|peer| (*peer, HostState::default())).collect();
        Ok(Self { states: Mutex::new(states), mailboxes: watch::Sender::new(mailboxes) })
    }

    pub(crate) fn states(&self) -> BTreeMap<PeerId, HostState> {
        self.states.lock().clone()
    }

    pub(crate) fn connected(&self, core: &Core) -> Vec<PeerId> {
        self.states.lock().keys().copied().filter(|host| core.net.connections.has_direct(host)).collect()
    }

    /// Waits until this run has heard from each host, or failed to.
    pub(crate) async fn all_tried(&self, core: &Core) {
        let _ = core.progress.subscribe().wait_for(|()| self.states().values().all(|host| host.tried)).await;
    }

    /// Shows a problem in the status, and logs it unless it is the one already shown.
    pub(crate) fn report(&self, peer: PeerId, problem: Option<Error>) {
        let mut states = self.states.lock();
        let state = states.entry(peer).or_default();
        if let Some(problem) = problem.as_ref().filter(|problem| state.problem.as_ref() != Some(problem)) {
            tracing::warn!(host = %peer, problem = ?problem.message(), "a host cannot be used; trying again");
        }
        state.problem = problem;
    }

    fn set_connected(&self, core: &Core, peer: PeerId, connected: bool) {
        let mut states = self.states.lock();
        let state = states.entry(peer).or_default();
        (state.connected, state.tried) = (connected, true);
        core.progress.send_replace(());
    }
}

pub(crate) fn start(core: &Arc<Core>) {
    for (peer, host) in &core.config.hosts {
        core.tasks.spawn(supervise(core.clone(), *peer, host.clone()));
    }
}

/// Connects to the peers that an invitation names. A node with no host of its own joins their hosts.
pub(crate) async fn meet(core: &Arc<Core>, hosts: Vec<Peer>, home: Option<Peer>) -> Result<()> {
    let joins = {
        let mut states = core.hosts.states.lock();
        let joins = states.is_empty() && core.config.serve.is_empty();
        states.extend(hosts.iter().filter(|_| joins).map(|peer| (peer.id, HostState::default())));
        joins
    };
    if joins {
        let (network, contacts) =
            (Hash::of(core.config.network.as_bytes()), hosts.iter().map(Peer::contact).collect());
        let save = core.store.write(move |txn| {
            JOINED.put(txn, &network, &contacts);
            Ok(())
        });
        save.await?;
        for peer in &hosts {
            core.net.add_host(peer.clone()).await?;
            core.tasks.spawn(supervise(core.clone(), peer.id, HostConfig::joined(peer.clone())));
        }
    }
    for peer in hosts.into_iter().chain(home) {
        let shared = core.clone();
        core.tasks.spawn(async move { drop(shared.links.get(&shared, &peer).await) });
    }
    Ok(())
}

impl HostConfig {
    fn joined(peer: Peer) -> Self {
        Self { addresses: peer.addresses, joined: true, ..Self::default() }
    }
}

async fn supervise(core: Arc<Core>, id: PeerId, host: HostConfig) {
    let mut backoff = Backoff::new(LONGEST_RETRY);
    let mut was_connected = false;
    while core.net.standby().is_none() {
        let peer = Peer { id, addresses: host.addresses.clone() };
        let problem = match core.links.get(&core, &peer).await {
            Ok(link) => {
                // A copy of this node may have displaced the last connection. A mailbox would say so itself.
                if std::mem::replace(&mut was_connected, true) && !core.hosts.mailboxes.borrow().contains(&id)
                {
                    core.net.doubts.send_replace(());
                }
                let started = tokio::time::Instant::now();
                let ended = attend(&core, &host, &link).await;
                // A host that accepts and then fails at once must not be hammered.
                if started.elapsed() > Duration::from_secs(1) {
                    backoff.reset();
                }
                ended.err()
            }
            Err(error) => Some(error),
        };
        if core.net.standby().is_none() {
            core.hosts.report(id, problem);
        }
        core.hosts.set_connected(&core, id, false);
        tokio::time::sleep(backoff.next()).await;
    }
}

/// Uses a host for as long as the link to it lasts.
async fn attend(core: &Arc<Core>, host: &HostConfig, link: &Arc<Link>) -> Result<()> {
    let (peer, offers) = (link.peer, &link.hello);
    tracing::info!(host = %peer, relay = offers.relay, mailbox = offers.mailbox, "connected to a host");
    crate::timekeeping::greet_host(core, link).await;
    if offers.relay && (host.relay || host.joined) && peer != core.net.id {
        core.net.offer_relay(peer, host.relay).await?;
    }
    if host.joined && !host.mailbox {
        follow_offer(core, peer, offers.mailbox).await?;
    }
    let lacking = [(host.relay && !offers.relay, "relay"), (host.mailbox && !offers.mailbox, "mailbox")];
    let lacking = lacking.iter().find(|(lacks, _)| *lacks).map(|(_, service)| {
        Code::Refused
            .because(format_args!("it serves no {service}; its operator can add `--serve {service}`"))
    });
    core.hosts.report(peer, lacking);
    core.hosts.set_connected(core, peer, true);

    let keeps_mail = offers.mailbox && core.hosts.mailboxes.borrow().contains(&peer);
    let work = async {
        if keeps_mail {
            return mail::collect(core, link).await;
        }
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            link.request(Request::Ping).await?;
        }
    };
    tokio::select! {
        ended = work => ended,
        ended = watch_for_restart(core, host, link) => ended,
        () = link.closed() => Err(Code::Unreachable.because("the connection closed")),
    }
}

/// A new connection to a restarted host closes the old ones, and so ends the link.
async fn watch_for_restart(core: &Core, host: &HostConfig, link: &Arc<Link>) -> Result<()> {
    if !core.net.connections.best(&link.peer).is_some_and(|connection| address::is_quic(&connection.address))
    {
        return std::future::pending().await;
    }
    let peer = Peer { id: link.peer, addresses: host.addresses.clone() };
    let mut suspicion = FIRST_SUSPICION;
    loop {
        while link.silence() < QUIC_SILENCE {
            tokio::time::sleep(QUIC_SILENCE.saturating_sub(link.silence())).await;
        }
        let mut ping = std::pin::pin!(link.request(Request::Ping));
        if let Ok(answer) = tokio::time::timeout(suspicion, &mut ping).await {
            answer?;
            suspicion = FIRST_SUSPICION.max(suspicion.mul_f64(0.9));
            continue;
        }
        let redial = async {
            while core.net.dial(&peer).await.is_err() {
                tokio::time::sleep(Backoff::SHORTEST).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            answer = ping => answer?,
            never = redial => never,
        };
        suspicion = LAST_SUSPICION.min(2 * suspicion);
    }
}

/// Takes or drops the mailbox of a joined peer, as it offers one or has stopped.
pub(crate) async fn follow_offer(core: &Core, peer: PeerId, offered: bool) -> Result<()> {
    let changed = core.hosts.mailboxes.send_if_modified(|mailboxes| match offered {
        true => mailboxes.len() < AgentRecord::MAX_MAILBOXES && mailboxes.insert(peer),
        false => mailboxes.remove(&peer),
    });
    if !changed {
        return Ok(());
    }
    let mailboxes = core.hosts.mailboxes.subscribe();
    let save = core.store.write(move |txn| {
        OFFERED_MAILBOXES.put(
            txn,
            &(),
            &mailboxes.borrow().iter().map(|peer| peer.to_bytes().into()).collect(),
        );
        Ok(())
    });
    save.await
}
