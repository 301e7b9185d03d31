//! How this node can be reached: its own addresses, what others see of them, and its relays.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use keryx_io::scope::Scope;
use keryx_messaging::Path;
use libp2p::{
    Multiaddr, PeerId, Swarm, autonat::NatStatus, core::transport::ListenerId, kad, multiaddr::Protocol,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{behaviour::Behaviour, connections::Connections};
use crate::{
    address::{self, is_relayed, is_websocket, without_peer},
    config::{Config, Service},
    tasks::Backoff,
};

const OWN_ADDRESSES: usize = 12;
/// For each host, so that several relays and mailboxes fit a record.
const HOST_ADDRESSES: usize = 4;

/// What goes into records. It changes only when they must.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reach {
    pub(crate) direct: Vec<Multiaddr>,
    /// The relays that hold a reservation now.
    pub(crate) relays: BTreeSet<PeerId>,
    /// The addresses of each peer that the operator named.
    pub(crate) hosts: BTreeMap<PeerId, Vec<Multiaddr>>,
}

impl Reach {
    /// Every address of this node, direct ones first.
    pub(crate) fn addresses(&self) -> Vec<Multiaddr> {
        let through = |relay: &PeerId| {
            let addresses = self.hosts.get(relay).cloned().unwrap_or_default();
            let relay = Protocol::P2p(*relay);
            addresses.into_iter().map(move |address| address.with(relay.clone()).with(Protocol::P2pCircuit))
        };
        self.direct.iter().cloned().chain(self.relays.iter().flat_map(through)).collect()
    }
}

struct Relay {
    /// The operator asked for it, or it was once needed. Letting go again would only churn records.
    wanted: bool,
    listener: Option<ListenerId>,
    reserved: bool,
    retry: Instant,
    backoff: Backoff,
}

pub(super) struct Reaching {
    published: watch::Sender<Reach>,
    listens: bool,
    serves_relay: bool,
    announced: Vec<Multiaddr>,
    listening: BTreeSet<Multiaddr>,
    /// Forwarded by the router.
    mapped: BTreeSet<Multiaddr>,
    nat: NatStatus,
    /// What libp2p has been told to advertise.
    external: Vec<Multiaddr>,
    given: BTreeMap<PeerId, Vec<Multiaddr>>,
    learned: BTreeMap<PeerId, Vec<Multiaddr>>,
    relays: BTreeMap<PeerId, Relay>,
    connections: Connections,
}

impl Reaching {
    pub(super) fn new(config: &Config, connections: Connections) -> Self {
        Self {
            published: watch::Sender::default(),
            listens: config.listens(),
            serves_relay: config.serves(Service::Relay),
            announced: config.announce.clone(),
            listening: BTreeSet::new(),
            mapped: BTreeSet::new(),
            nat: NatStatus::Unknown,
            external: Vec::new(),
            given: config.hosts.iter().map(|(peer, host)| (*peer, host.addresses.clone())).collect(),
            learned: BTreeMap::new(),
            relays: BTreeMap::new(),
            connections,
        }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Reach> {
        self.published.subscribe()
    }

    pub(super) fn reachability(&self) -> Reachability {
        match &self.nat {
            _ if !self.listens => Reachability::NotListening,
            _ if self.only_loopback() => Reachability::Local,
            NatStatus::Unknown => Reachability::Unknown,
            NatStatus::Private => Reachability::BehindNat,
            NatStatus::Public(address) if Scope::of(address) == Some(Scope::Public) => Reachability::Public,
            NatStatus::Public(_) => Reachability::Local,
        }
    }

    pub(super) fn listening(&mut self, listener: ListenerId, address: Multiaddr, up: bool) {
        if let Some(relay) = self.relays.values_mut().find(|relay| relay.listener == Some(listener)) {
            // A reservation's addresses expire one by one; it ends when its listener closes.
            relay.reserved |= up;
            relay.backoff.reset();
        } else if up && !is_relayed(&address) {
            self.listening.insert(address);
        } else {
            self.listening.remove(&address);
        }
    }

    pub(super) fn listener_closed(&mut self, listener: ListenerId, addresses: &[Multiaddr]) {
        self.listening.retain(|address| !addresses.contains(address));
        if let Some(relay) = self.relays.values_mut().find(|relay| relay.listener == Some(listener)) {
            relay.listener = None;
            relay.reserved = false;
            relay.retry = Instant::now() + relay.backoff.next();
        }
    }

    pub(super) fn mapped(&mut self, address: Multiaddr, up: bool) {
        if up {
            self.mapped.insert(address);
        } else {
            self.mapped.remove(&address);
        }
    }

    fn only_loopback(&self) -> bool {
        self.announced.is_empty()
            && self.listening.iter().all(|address| Scope::of(address) == Some(Scope::Loopback))
    }

    /// This node's ports at the IP address that a peer saw: right if a NAT preserves ports.
    pub(super) fn as_seen_at(&self, observed: &Multiaddr) -> BTreeSet<Multiaddr> {
        let ip = match observed.iter().next() {
            Some(ip) if Scope::Private.admits(observed) => ip,
            _ => return BTreeSet::new(),
        };
        let same_family = |own: &Protocol<'_>| (own.tag() == ip.tag()).then(|| ip.clone());
        self.listening
            .iter()
            .filter(|own| Scope::Private.admits(own) && !is_websocket(own))
            .filter_map(|own| own.replace(0, same_family))
            .collect()
    }

    /// Notes where a named peer says it listens: the operator may have given only its LAN address.
    pub(super) fn learn_host(&mut self, peer: PeerId, addresses: &[Multiaddr]) {
        if self.given.contains_key(&peer) {
            self.learned.insert(peer, addresses.to_vec());
        }
    }

    pub(super) fn is_host(&self, peer: &PeerId) -> bool {
        self.given.contains_key(peer)
    }

    pub(super) fn add_host(&mut self, peer: PeerId, addresses: Vec<Multiaddr>) {
        self.given.insert(peer, addresses);
    }

    /// Notes that a peer offers a relay, which is then used if `always`, or else when needed.
    pub(super) fn offer_relay(&mut self, peer: PeerId, always: bool) {
        let backoff = Backoff::new(Duration::from_secs(30));
        let new = Relay { wanted: always, listener: None, reserved: false, retry: Instant::now(), backoff };
        self.relays.entry(peer).or_insert(new).retry = Instant::now();
    }

    pub(super) fn wanted_relays(&self) -> BTreeSet<PeerId> {
        self.relays.iter().filter(|(_, relay)| relay.wanted).map(|(peer, _)| *peer).collect()
    }

    /// Acts on whatever has changed.
    pub(super) fn update(&mut self, swarm: &mut Swarm<Behaviour>) {
        // Read rather than awaited: AutoNAT reports no change from one public address to another.
        let tested = swarm.behaviour().autonat.as_ref().map(|nat| nat.0.nat_status());
        self.nat = match tested {
            Some(status) if !self.only_loopback() => status,
            _ => NatStatus::Unknown,
        };
        let seen = match &self.nat {
            NatStatus::Public(address) => Some(without_peer(address.clone())),
            _ => None,
        };
        // A peer on this machine sees a loopback address that says nothing new.
        let seen = seen.filter(|address| Scope::of(address) != Some(Scope::Loopback));
        let outside = self.announced.iter().chain(&self.mapped).cloned().chain(seen);
        let direct = address::best(outside.clone().chain(self.listening.iter().cloned()), OWN_ADDRESSES);
        // A relay must name an address of its own in each reservation.
        self.advertise(swarm, if self.serves_relay { direct.clone() } else { outside.collect() });

        let shut_in = self.nat == NatStatus::Private && self.announced.is_empty() && self.mapped.is_empty();
        // Left alone, Kademlia would keep LAN nodes clients and make relayed ones servers.
        let mode = if self.listens && !shut_in { kad::Mode::Server } else { kad::Mode::Client };
        if swarm.behaviour().dht.kad.mode() != mode {
            swarm.behaviour_mut().dht.kad.set_mode(Some(mode));
        }
        let hosts =
            self.given.iter().map(|(peer, given)| (*peer, self.host_addresses(peer, given))).collect();
        let reaches = if shut_in { None } else { direct.iter().filter_map(Scope::of).max() };
        self.reserve(swarm, &hosts, reaches);

        let relays = self.relays.iter().filter(|(_, relay)| relay.reserved).map(|(peer, _)| *peer).collect();
        let reach = Reach { direct, relays, hosts };
        self.published.send_if_modified(|published| std::mem::replace(published, reach.clone()) != reach);
    }

    fn host_addresses(&self, peer: &PeerId, given: &[Multiaddr]) -> Vec<Multiaddr> {
        let learned = self.learned.get(peer).into_iter().flatten().filter(|address| !given.contains(address));
        address::first(given.iter().chain(learned).cloned().collect(), HOST_ADDRESSES)
    }

    fn advertise(&mut self, swarm: &mut Swarm<Behaviour>, external: Vec<Multiaddr>) {
        if external == self.external {
            return;
        }
        self.external
            .iter()
            .filter(|old| !external.contains(old))
            .for_each(|old| swarm.remove_external_address(old));
        external.iter().for_each(|address| swarm.add_external_address(address.clone()));
        if let Some(nat) = swarm.behaviour_mut().autonat.as_mut() {
            // Their ports may differ from those it listens on.
            self.announced
                .iter()
                .chain(&self.mapped)
                // A peer dials back an IP address, for which there is seldom a certificate.
                .filter(|address| !is_websocket(address))
                .for_each(|address| nat.0.probe_address(address.clone()));
        }
        self.external = external;
        let peers: Vec<_> = swarm.connected_peers().copied().collect();
        swarm.behaviour_mut().identify.push(peers);
    }

    /// A relay is needed when it can be reached from farther away than this node can.
    fn reserve(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        hosts: &BTreeMap<PeerId, Vec<Multiaddr>>,
        reaches: Option<Scope>,
    ) {
        for (peer, relay) in &mut self.relays {
            let Some(addresses) = hosts.get(peer) else { continue };
            relay.wanted |= addresses.iter().filter_map(Scope::of).max() > reaches;
            let best = self.connections.best(peer);
            // A network that lets only WebSocket out lets nothing in, whatever this node's addresses are.
            let by_websocket = best.as_ref().and_then(|best| best.dialled.as_ref()).is_some_and(is_websocket);
            relay.wanted |= by_websocket && !self.nat.is_public() && self.announced.is_empty();
            let connected = best.is_some_and(|connection| connection.path == Path::Direct);
            if relay.wanted
                && connected
                && let Some(address) = addresses.first()
                && relay.listener.is_none()
                && relay.retry <= Instant::now()
            {
                relay.listener = swarm
                    .listen_on(address.clone().with(Protocol::P2p(*peer)).with(Protocol::P2pCircuit))
                    .ok();
            }
        }
    }
}

/// Whether other nodes can dial this one, as its peers have found by trying.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reachability {
    /// No peer has tried yet.
    Unknown,
    /// From the internet.
    Public,
    /// From this machine or its LAN.
    Local,
    /// Not at all, so it needs a relay.
    BehindNat,
    /// It only dials out.
    NotListening,
}
