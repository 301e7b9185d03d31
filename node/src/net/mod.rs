//! libp2p: the swarm task, and the handle through which the rest of the node uses it.

mod absences;
mod behaviour;
mod book;
mod budget;
mod checked;
pub(crate) mod circuits;
mod commands;
mod connections;
mod dht;
mod dialer;
mod dials;
mod driver;
pub(crate) mod forward;
mod gate;
mod growth;
mod handshakes;
mod known;
mod lies;
mod listen;
pub(crate) mod members;
mod nat;
mod probes;
mod pumped;
mod punching;
mod queries;
mod reach;
mod records;
mod refresh;
mod relay;
mod requests;
pub(crate) mod standby;
mod streams;
mod table;
mod trial;
pub(crate) mod websocket;
mod wire;
mod wrapping;

#[cfg(test)]
pub(crate) use records::DHT;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use absences::Absences;
use behaviour::Dialers;
use book::Book;
pub(crate) use book::PEERS;
pub(crate) use budget::{AddressBudget, Share, Source};
use checked::Dns;
use circuits::Circuits;
use commands::Commands;
pub(crate) use connections::Connection;
use connections::Connections;
use dht::Dht;
use dialer::Dialer;
use dials::Dials;
use driver::Driver;
use forward::{Forwarded, Forwarder};
use futures::{StreamExt, future::Either, stream::FuturesUnordered};
use growth::Growth;
use keryx_identity::{Blob, Hash, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Error, Result};
pub(crate) use known::KnownRecord;
use libp2p::{Multiaddr, PeerId, Stream, identity::Keypair, multiaddr::Protocol, swarm::SwarmEvent};
use lies::DhtMisbehaviour;
pub(crate) use members::{EXPELLED, Members};
use probes::Probes;
use queries::Queries;
pub(crate) use queries::{Lookup, LookupKind};
pub use reach::Reachability;
use reach::{Reach, Reaching};
pub(crate) use records::HeldRecord;
use records::Records;
use refresh::Refresh;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::{
    address::{self, Peer},
    config::{Config, Service},
    hooks::Misbehaviour,
    store::Store,
    tasks::{Backoff, Tasks},
};

/// A direct dial gets this head start on one through a relay.
const HEAD_START: Duration = Duration::from_millis(300);
/// Kademlia allows 32 streams on a connection, and in a small network every query uses the same one.
const QUERIES_AT_ONCE: usize = 12;
/// How long the first lookups wait for the node's first peer.
const JOINING: Duration = Duration::from_secs(3);

/// A link stream that a peer opened.
pub(crate) struct Inbound {
    pub(crate) peer: PeerId,
    pub(crate) connection: Connection,
    pub(crate) stream: Stream,
}

pub(crate) struct Net {
    pub(crate) id: PeerId,
    /// Random, and new at each start.
    pub(crate) run: u64,
    pub(crate) started: Timestamp,
    pub(crate) connections: Connections,
    /// In a private network.
    pub(crate) members: Option<Arc<Members>>,
    pub(crate) reach: watch::Receiver<Reach>,
    /// Changes when a small network gains a peer, or a large one has grown severalfold. It counts the latter.
    pub(crate) grew: watch::Receiver<u32>,
    pub(crate) absences: Absences,
    /// Marked when another node may have published this one's agents.
    pub(crate) doubts: watch::Sender<()>,
    /// Whether it has left the network to a copy of itself.
    is_standby: AtomicBool,
    home: PathBuf,
    commands: Commands,
    dialer: Dialer,
    /// Users' lookups have their own share, so that publishing many agents never delays one.
    lookups: Semaphore,
    upkeep: Semaphore,
    joining_until: Instant,
}

impl Net {
    /// Opens the ports and starts the swarm task.
    pub(crate) async fn start(
        config: &Config,
        key: Keypair,
        store: Arc<Store>,
        members: Option<Arc<Members>>,
        tasks: &Tasks,
    ) -> Result<(Self, mpsc::Receiver<Inbound>)> {
        let id = key.public().to_peer_id();
        let connections = Connections::default();

        let records = Records::load(config, id, store.clone()).await?;
        let dht = Dht::new(id, &config.network, records, connections.clone())?;
        let (inbound, accepted) = mpsc::channel(1024);
        let (commands, queue) = Commands::new();
        let absences = Absences::default();
        let circuits = Circuits {
            commands: commands.clone(),
            connections: connections.clone(),
            absences: absences.clone(),
        };
        let dialer = Dialer { dns: Dns::default(), proxy: config.proxy.clone() };
        config.hosts.values().for_each(|host| dialer.dns.trust(&address::with_fallback(&host.addresses)));
        let reaching = Reaching::new(config, connections.clone());
        let forwarded = Forwarded {
            commands: commands.clone(),
            connections: connections.clone(),
            reach: reaching.subscribe(),
        };
        let dialers = Dialers { direct: dialer.clone(), circuits, forwarded };
        let run = rand::random();
        let mut driver = Driver {
            swarm: behaviour::build(config, &key, dht, dialers, members.clone(), run)?,
            connections: connections.clone(),
            dials: Dials::default(),
            absences: absences.clone(),
            probes: Probes::default(),
            queries: Queries::new(id),
            refresh: Refresh::new(id),
            reaching,
            forwarder: config.serves(Service::Relay).then(|| Forwarder::new(config, tasks)),
            book: Book::load(config, store).await?,
            inbound,
            most_incoming: config.limits.connections,
            growth: Growth::default(),
            grew: watch::Sender::new(0),
            doubts: watch::Sender::new(()),
            listeners: HashSet::new(),
            reseed: (Instant::now(), Backoff::new(Duration::from_mins(1))),
            swept: Instant::now(),
        };
        driver.book.iter().for_each(|(peer, addresses)| driver.reaching.learn_host(*peer, addresses));

        let home = std::path::absolute(&config.home).unwrap_or_else(|_| config.home.clone());
        let is_standby = standby::is_marked(&home);
        let mut silent = Vec::new();
        if is_standby {
            tracing::warn!("{}", standby::explanation(&home));
            driver.leave();
        } else {
            silent = listen::open(&mut driver, config).await?;
        }
        let listening = async {
            while !silent.is_empty() {
                let event = driver.swarm.select_next_some().await;
                if let SwarmEvent::NewListenAddr { listener_id, .. } = &event {
                    silent.retain(|id| id != listener_id);
                }
                driver.on_event(event);
            }
        };
        // With every interface down there is no address yet, and the node starts all the same.
        let _ = tokio::time::timeout(Duration::from_secs(1), listening).await;
        driver.reaching.update(&mut driver.swarm);

        let has_way_in =
            config.mdns || config.hosts.keys().any(|host| *host != id) || driver.book.iter().next().is_some();
        let net = Self {
            id,
            run,
            started: Timestamp::now(),
            doubts: driver.doubts.clone(),
            is_standby: AtomicBool::new(is_standby),
            home,
            connections,
            members,
            reach: driver.reaching.subscribe(),
            grew: driver.grew.subscribe(),
            absences,
            commands,
            dialer,
            lookups: Semaphore::new(QUERIES_AT_ONCE),
            upkeep: Semaphore::new(QUERIES_AT_ONCE),
            joining_until: Instant::now() + if has_way_in { JOINING } else { Duration::ZERO },
        };
        let stop = tasks.clone();
        tasks.spawn_unstoppable(async move { driver.run(queue, stop.stopped()).await });
        Ok((net, accepted))
    }

    /// Why this node is off the network, if it is.
    pub(crate) fn standby(&self) -> Option<String> {
        self.is_standby.load(Ordering::SeqCst).then(|| standby::explanation(&self.home))
    }

    /// Leaves the network to a copy of this node, for the rest of this run.
    pub(crate) async fn leave(&self) -> Result<()> {
        if !self.is_standby.swap(true, Ordering::SeqCst) {
            tracing::warn!("{}", standby::explanation(&self.home));
        }
        self.commands.tell(Driver::leave).await
    }

    /// Whether a node can be reached without a dial: it is this one, or is connected.
    pub(crate) fn is_linked(&self, node: &PeerId) -> bool {
        *node == self.id || self.connections.best(node).is_some()
    }

    /// Returns once there is a new connection to the peer, direct if that is quick.
    pub(crate) async fn dial(&self, peer: &Peer) -> Result<()> {
        let (relayed, direct) = peer.addresses.iter().cloned().partition::<Vec<_>, _>(address::is_relayed);
        let direct = self.commands.dial(Peer { id: peer.id, addresses: direct });
        let through_relays = || self.dial_relayed(peer.id, &relayed);
        let mut direct = std::pin::pin!(direct);
        if relayed.is_empty() {
            return direct.await;
        }
        match tokio::time::timeout(HEAD_START, &mut direct).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => through_relays().await,
            Err(_) => match futures::future::select(direct, std::pin::pin!(through_relays())).await {
                Either::Left((Ok(()), _)) | Either::Right((Ok(()), _)) => Ok(()),
                Either::Left((Err(_), relayed)) => relayed.await,
                Either::Right((Err(error), direct)) => direct.await.map_err(|_| error),
            },
        }
    }

    /// Asks each of the peer's relays for one circuit, however many addresses that relay has.
    async fn dial_relayed(&self, id: PeerId, addresses: &[Multiaddr]) -> Result<()> {
        let mut relays: BTreeMap<PeerId, Vec<Multiaddr>> = BTreeMap::new();
        for relay in addresses.iter().filter_map(address::relay_of) {
            relays.entry(relay.id).or_default().extend(relay.addresses);
        }
        let mut dials = FuturesUnordered::new();
        for (relay, addresses) in relays {
            dials.push(self.dial_through(Peer { id: relay, addresses }, id));
        }
        let mut result = Err(Code::Unreachable.because("its record names no usable relay"));
        while result.is_err()
            && let Some(dialled) = dials.next().await
        {
            result = dialled;
        }
        result
    }

    async fn dial_through(&self, relay: Peer, id: PeerId) -> Result<()> {
        if !self.connections.has_direct(&relay.id) {
            self.commands
                .dial(relay.clone())
                .await
                .map_err(|error| error.about("its relay did not answer"))?;
        }
        let circuit = |way: Multiaddr| way.with(Protocol::P2p(relay.id)).with(Protocol::P2pCircuit);
        let addresses = relay.addresses.iter().take(1).cloned().map(circuit).collect();
        self.commands.dial(Peer { id, addresses }).await
    }

    pub(crate) async fn open_stream(&self, peer: PeerId, connection: &Connection) -> Result<Stream> {
        self.commands.open(peer, connection.id, streams::LINK).await
    }

    /// The `count` live peers closest to a key, nearest first. This node is not among them.
    pub(crate) async fn closest(&self, key: &[u8], count: usize, for_user: bool) -> Result<Vec<Peer>> {
        self.joined().await;
        let _turn = if for_user { &self.lookups } else { &self.upkeep }.acquire().await;
        let key = key.to_vec();
        self.commands
            .ask(move |driver, reply| {
                driver.queries.closest(&mut driver.swarm.behaviour_mut().dht, key, count, reply)
            })
            .await
    }

    /// Looks a record up, and reports each copy as it comes.
    pub(crate) async fn lookup(
        &self,
        key: Hash,
        kind: LookupKind,
        mut report: impl FnMut(Lookup),
    ) -> Result<()> {
        self.joined().await;
        let _turn = if kind == LookupKind::Upkeep { &self.upkeep } else { &self.lookups }.acquire().await;
        let (reports, mut reported) = mpsc::channel(64);
        self.commands
            .tell(move |driver| driver.queries.get(&mut driver.swarm.behaviour_mut().dht, key, kind, reports))
            .await?;
        while let Some(lookup) = reported.recv().await {
            report(lookup);
        }
        Ok(())
    }

    /// Keeps a record here and offers it to `peers`. Returns how many of them hold it.
    pub(crate) async fn put(&self, key: Hash, bytes: Blob, source: Scope, peers: Vec<Peer>) -> Result<usize> {
        let _turn = if peers.is_empty() { None } else { Some(self.upkeep.acquire().await) };
        self.commands
            .ask(move |driver, reply| {
                let dht = &mut driver.swarm.behaviour_mut().dht;
                let _ = dht.kad.store_mut().keep(key.as_bytes(), bytes.clone(), source);
                driver.queries.put(dht, key, bytes, peers, reply);
            })
            .await
    }

    /// Lets the proxy resolve the names of a peer that the operator gave, and of its relays, since this machine may not be able to.
    pub(crate) fn trust_websockets(&self, peer: &Peer) {
        let websockets: Vec<_> =
            peer.addresses.iter().filter(|one| address::is_websocket(one)).cloned().collect();
        self.dialer.dns.trust(&websockets);
        peer.addresses.iter().filter_map(address::relay_of).for_each(|relay| self.trust_websockets(&relay));
    }

    pub(crate) async fn add_host(&self, peer: Peer) -> Result<()> {
        self.dialer.dns.trust(&address::with_fallback(&peer.addresses));
        self.commands
            .tell(move |driver| {
                driver.reaching.add_host(peer.id, peer.addresses);
                driver.reaching.update(&mut driver.swarm);
            })
            .await
    }

    pub(crate) async fn holds(&self, key: Hash) -> Result<bool> {
        self.commands
            .ask(move |driver, reply| {
                let _ = reply
                    .send(driver.swarm.behaviour_mut().dht.kad.store_mut().find(key.as_bytes()).is_some());
            })
            .await
    }

    pub(crate) async fn misbehave(&self, misbehaviour: &Misbehaviour) -> Result<()> {
        let lies = DhtMisbehaviour::new(misbehaviour)?;
        let is_stale = misbehaviour.serves_stale;
        self.commands
            .tell(move |driver| {
                let dht = &mut driver.swarm.behaviour_mut().dht;
                dht.lies = lies;
                dht.kad.store_mut().is_stale = is_stale;
            })
            .await
    }

    pub(crate) async fn disconnect(&self, peer: PeerId) -> Result<()> {
        self.commands.tell(move |driver| driver.swarm.disconnect_peer_id(peer).unwrap_or(())).await
    }

    /// Uses a peer's relay from now on: `always`, or when this node cannot be dialled.
    pub(crate) async fn offer_relay(&self, peer: PeerId, always: bool) -> Result<()> {
        self.commands
            .tell(move |driver| {
                driver.reaching.offer_relay(peer, always);
                driver.reaching.update(&mut driver.swarm);
            })
            .await
    }

    /// Whether this node can be dialled, and the relays that it wants.
    pub(crate) async fn reachability(&self) -> Result<(Reachability, BTreeSet<PeerId>)> {
        self.commands
            .ask(|driver, reply| {
                drop(reply.send((driver.reaching.reachability(), driver.reaching.wanted_relays())))
            })
            .await
    }

    pub(crate) async fn table_size(&self) -> Result<usize> {
        self.commands
            .ask(|driver, reply| reply.send(driver.swarm.behaviour().dht.table.len()).unwrap_or(()))
            .await
    }

    /// Every peer in the routing table, unless it has `count` or more.
    pub(crate) async fn peers_if_fewer_than(&self, count: usize) -> Result<Vec<PeerId>> {
        self.commands
            .ask(move |driver, reply| {
                let table = &driver.swarm.behaviour().dht.table;
                drop(reply.send(table.peers().filter(|_| table.len() < count).collect()));
            })
            .await
    }

    /// A query on an empty table would report at once that there is nothing.
    async fn joined(&self) {
        if Instant::now() < self.joining_until {
            let _ = tokio::time::timeout_at(self.joining_until.into(), self.grew.clone().changed()).await;
        }
    }
}

pub(crate) fn no_peers() -> Error {
    Code::Unreachable
        .because("no peer of this network answers; start the node with --join, and see `keryx status`")
}
