//! The swarm task. It only dispatches, and never waits for a disk, a skill or a peer.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::StreamExt;
use keryx_io::scope::Scope;
use keryx_messaging::Path;
use libp2p::{
    PeerId, Swarm,
    connection_limits::ConnectionLimits,
    core::transport::ListenerId,
    identify, kad, mdns, ping,
    swarm::{ConnectionId, FromSwarm, ListenError, NetworkBehaviour, NewExternalAddrCandidate, SwarmEvent},
    upnp,
};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    Inbound,
    absences::Absences,
    behaviour::{Behaviour, BehaviourEvent},
    book::Book,
    budget::Source,
    commands::Command,
    connections::Connections,
    dials::Dials,
    forward::Forwarder,
    growth::Growth,
    probes::Probes,
    queries::Queries,
    reach::Reaching,
    refresh::Refresh,
    requests::Event,
    streams::Purpose,
    table::ADDRESSES_PER_PEER,
};
use crate::{
    address::{self, Peer, is_relayed, without_peer},
    tasks::Backoff,
};

const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(1);
const EXPIRY_SWEEP: Duration = Duration::from_hours(1);
/// How long peers are given to hear that the connections are closing.
const FAREWELL: Duration = Duration::from_millis(500);

pub(super) struct Driver {
    pub(super) swarm: Swarm<Behaviour>,
    pub(super) connections: Connections,
    pub(super) dials: Dials,
    pub(super) absences: Absences,
    pub(super) probes: Probes,
    pub(super) queries: Queries,
    pub(super) reaching: Reaching,
    /// On a relay.
    pub(super) forwarder: Option<Forwarder>,
    pub(super) book: Book,
    pub(super) inbound: mpsc::Sender<Inbound>,
    pub(super) most_incoming: u32,
    pub(super) growth: Growth,
    /// Marked when other peers may be closer to what we published.
    pub(super) grew: watch::Sender<u32>,
    pub(super) doubts: watch::Sender<()>,
    pub(super) listeners: HashSet<ListenerId>,
    pub(super) refresh: Refresh,
    pub(super) reseed: (Instant, Backoff),
    pub(super) swept: Instant,
}

impl Driver {
    pub(super) async fn run(mut self, mut commands: mpsc::Receiver<Command>, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut ticked = Instant::now();
        self.tick();
        loop {
            let pause =
                if self.queries.is_empty() && !self.refresh.is_soon() { IDLE_TICK } else { BUSY_TICK };
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_event(event),
                Some(command) = commands.recv() => command(&mut self),
                () = tokio::time::sleep_until((ticked + pause).into()) => {
                    ticked = Instant::now();
                    self.tick();
                }
                () = &mut stop => break,
            }
        }
        drop(commands);
        self.book.save();
        let _ = tokio::time::timeout(FAREWELL, self.disconnect()).await;
    }

    pub(super) fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(event) => return self.on_behaviour(event),
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                tracing::debug!(peer = %peer_id, address = %endpoint.get_remote_address(), "connected");
                // A peer that connects anew may have lost its older connections.
                self.probes.start(&mut self.swarm, self.connections.doubtful(Some(&peer_id)));
                self.connections.opened(peer_id, connection_id, &endpoint);
                self.absences.forget(&peer_id);
                if self.reaching.is_host(&peer_id) && address::is_websocket(endpoint.get_remote_address()) {
                    // That host may reach the peers that this node could not.
                    self.swarm.behaviour_mut().dht.forgive_all();
                }
                self.shed();
                return self.dials.connected(&peer_id);
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, cause, .. } => {
                tracing::debug!(peer = %peer_id, cause = cause.map(tracing::field::display), "disconnected");
                return self.connections.closed(&peer_id, connection_id);
            }
            SwarmEvent::OutgoingConnectionError { peer_id: Some(peer), connection_id, error } => {
                tracing::debug!(%peer, %error, "a dial failed");
                return self.dials.failed(&peer, connection_id, &error);
            }
            SwarmEvent::IncomingConnection { local_addr, .. } if is_relayed(&local_addr) => {
                return self.wake_relay_clients();
            }
            SwarmEvent::IncomingConnectionError { error: ListenError::LocalPeerId { .. }, .. } => {
                tracing::debug!("a node with this one's key has dialled it");
                return self.doubts.send_replace(());
            }
            SwarmEvent::NewListenAddr { listener_id, address } => {
                self.listeners.insert(listener_id);
                self.reaching.listening(listener_id, address, true)
            }
            SwarmEvent::ExpiredListenAddr { listener_id, address } => {
                if !is_relayed(&address) {
                    self.probes.start(&mut self.swarm, self.connections.doubtful(None));
                    self.swarm.behaviour_mut().dht.forgive_all();
                }
                self.reaching.listening(listener_id, address, false);
            }
            SwarmEvent::ListenerClosed { listener_id, addresses, .. } => {
                self.listeners.remove(&listener_id);
                self.reaching.listener_closed(listener_id, &addresses)
            }
            _ => return,
        }
        self.reaching.update(&mut self.swarm);
    }

    fn on_behaviour(&mut self, event: BehaviourEvent) {
        match event {
            BehaviourEvent::Streams(accepted) => {
                let Some(connection) = self.connections.get(&accepted.peer, accepted.connection) else {
                    return;
                };
                match (accepted.purpose, &self.forwarder) {
                    (Purpose::Link, _) => {
                        // Dropping the stream resets it, and the peer tries again.
                        let _ = self.inbound.try_send(Inbound {
                            peer: accepted.peer,
                            connection,
                            stream: accepted.stream,
                        });
                    }
                    // A host with no WebSocket has no such clients, and so forwards for nobody.
                    (Purpose::Forward, Some(forwarder))
                        if connection.path == Path::Direct && address::is_websocket(&connection.address) =>
                    {
                        forwarder.serve(accepted.stream, Source::of(&connection.address));
                    }
                    (Purpose::Forward, _) => {}
                }
            }
            BehaviourEvent::Dht(Event::Answer(query, peer, answer)) => {
                let dht = &mut self.swarm.behaviour_mut().dht;
                let source = self.connections.scope(&peer);
                self.queries.on_answer(dht, query, peer, source, answer);
            }
            BehaviourEvent::Dht(Event::Admitted(peer)) => {
                let arrived = self.connections.best(&peer).filter(|way| way.dialled.is_none()).map(|_| peer);
                let own = kad::KBucketKey::from(*self.swarm.local_peer_id());
                let dht = &mut self.swarm.behaviour_mut().dht;
                let closest = dht.table.closest(&own).take(kad::K_VALUE.get());
                let is_due = self.growth.is_due(closest.map(|(peer, _)| peer).collect(), arrived);
                let is_small = dht.table.len() <= kad::K_VALUE.get();
                if is_small {
                    self.refresh.small_table_grew();
                }
                if is_due || is_small {
                    self.grew.send_modify(|spurts| *spurts += u32::from(is_due));
                }
            }
            BehaviourEvent::Identify(identify::Event::Received { peer_id, connection_id, info }) => {
                self.on_identified(peer_id, connection_id, info);
            }
            BehaviourEvent::Ping(ping::Event { connection, result: Err(failure), .. })
                if !matches!(failure, ping::Failure::Unsupported) =>
            {
                self.swarm.close_connection(connection);
            }
            BehaviourEvent::Upnp(upnp::Event::NewExternalAddr { external_addr, .. }) => {
                self.reaching.mapped(external_addr, true)
            }
            BehaviourEvent::Upnp(upnp::Event::ExpiredExternalAddr { external_addr, .. }) => {
                self.reaching.mapped(external_addr, false)
            }
            BehaviourEvent::Upnp(problem) => tracing::warn!(?problem, "UPnP could not open a port"),
            BehaviourEvent::Mdns(mdns::Event::Discovered(found)) => {
                for (id, address) in found.into_iter().filter(|(_, address)| Scope::Private.admits(address)) {
                    self.greet(Peer { id, addresses: vec![without_peer(address)] });
                }
            }
            _ => {}
        }
    }

    fn on_identified(&mut self, peer: PeerId, id: ConnectionId, info: identify::Info) {
        for stale in self.connections.identified(&peer, id, &info.agent_version) {
            self.connections.closed(&peer, stale);
            self.swarm.close_connection(stale);
        }
        let Some(connection) = self.connections.get(&peer, id) else { return };
        let named = info
            .listen_addrs
            .into_iter()
            .filter(|address| connection.scope.admits(address) && !is_relayed(address));
        let addresses = address::best(named.map(without_peer), ADDRESSES_PER_PEER);
        self.reaching.learn_host(peer, &addresses);
        if connection.path == Path::Direct
            && let Some(dcutr) = self.swarm.behaviour_mut().dcutr.as_mut()
        {
            // It knows only what peers have seen, which says nothing of the transport not in use.
            for addr in &self.reaching.as_seen_at(&info.observed_addr) {
                dcutr.on_swarm_event(FromSwarm::NewExternalAddrCandidate(NewExternalAddrCandidate { addr }));
            }
        }
        // Behind a forwarded port, a peer may not know the address that works.
        let dialled = if addresses.is_empty() { connection.dialled } else { None };
        let addresses: Vec<_> = addresses.into_iter().chain(dialled).collect();
        let dht = &mut self.swarm.behaviour_mut().dht;
        if !info.protocols.contains(&dht.protocol) {
            self.book.forget(dht, &peer);
        } else if !addresses.is_empty() {
            self.book.learn(dht, peer, addresses);
        }
        self.reaching.update(&mut self.swarm);
    }

    /// Closes every port and connection, and allows no new one.
    pub(super) fn leave(&mut self) {
        *self.swarm.behaviour_mut().limits.limits_mut() = ConnectionLimits::default()
            .with_max_pending_incoming(Some(0))
            .with_max_pending_outgoing(Some(0))
            .with_max_established(Some(0));
        for listener in self.listeners.drain() {
            self.swarm.remove_listener(listener);
        }
        for peer in self.swarm.connected_peers().copied().collect::<Vec<_>>() {
            let _ = self.swarm.disconnect_peer_id(peer);
        }
    }

    /// libp2p's relay client hands over one incoming circuit each time that it is polled, and does not ask to be
    /// polled for the next. On a quiet connection the rest of a burst would wait until their callers gave up.
    fn wake_relay_clients(&mut self) {
        for relay in self.reaching.wanted_relays() {
            for connection in self.connections.ids(&relay) {
                self.swarm.behaviour_mut().streams.wake(relay, connection);
            }
        }
    }

    fn shed(&mut self) {
        if self.swarm.network_info().connection_counters().num_established_incoming() > self.most_incoming
            && let Some((peer, id)) = self.connections.surplus(self.most_incoming as usize)
        {
            tracing::debug!(%peer, "closed a connection, as there are too many (limits.connections)");
            self.connections.closed(&peer, id);
            self.swarm.close_connection(id);
        }
    }

    /// Connects to a peer only so that it is identified, and enters the table if it belongs there.
    fn greet(&mut self, peer: Peer) {
        if self.connections.best(&peer.id).is_none() {
            self.dials.start(&mut self.swarm, peer, oneshot::channel().0);
        }
    }

    fn tick(&mut self) {
        self.reaching.update(&mut self.swarm);
        self.probes.settle(&mut self.swarm);
        self.book.save();
        let dht = &mut self.swarm.behaviour_mut().dht;
        self.queries.tick(dht);
        for key in self.refresh.due(dht.table.buckets()) {
            self.queries.closest(dht, key, kad::K_VALUE.get(), oneshot::channel().0);
        }
        if self.swept.elapsed() > EXPIRY_SWEEP {
            self.swept = Instant::now();
            dht.kad.store_mut().expire();
        }
        if dht.table.len() > 0 {
            self.reseed.1.reset();
        } else if self.reseed.0 <= Instant::now() {
            self.reseed.0 = Instant::now() + self.reseed.1.next();
            self.book.seeds().into_iter().for_each(|peer| self.greet(peer));
        }
    }

    async fn disconnect(&mut self) {
        for peer in self.swarm.connected_peers().copied().collect::<Vec<_>>() {
            let _ = self.swarm.disconnect_peer_id(peer);
        }
        while self.connections.peer_count() > 0 {
            match self.swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { connection_id, .. } => {
                    self.swarm.close_connection(connection_id);
                }
                SwarmEvent::ConnectionClosed { peer_id, connection_id, .. } => {
                    self.connections.closed(&peer_id, connection_id);
                }
                _ => {}
            }
        }
        // QUIC sends its closing packets from tasks of its own.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
