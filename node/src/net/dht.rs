//! Kademlia's routing table and wire protocol, with what peers tell it filtered first.
//!
//! Lookups are a [`Walk`](keryx_discovery::Walk) and not libp2p's own, which asks nearly twice the
//! peers that it needs, and three times that on disjoint paths.

use std::{
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_messaging::{Code, Result};
use libp2p::{
    Multiaddr, PeerId, StreamProtocol,
    core::Endpoint,
    kad,
    swarm::{
        ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
        THandlerOutEvent, ToSwarm,
    },
};

use super::{
    connections::Connections,
    lies::DhtMisbehaviour,
    records::Records,
    requests::{Answer, Event, Requests},
    wrapping::delegate_handlers,
};
use crate::address::{self, Peer, without_peer};

/// With a record of 8 KiB, 20 peers with this many addresses fit a packet.
pub(super) const ADDRESSES_PER_PEER: usize = 8;
const PACKET_BYTES: usize = 64 * 1024;
/// A newcomer to a full bucket has Kademlia dial the oldest peer there, to whom this node may be such a
/// newcomer in turn. Without a pause, each connection would cause others without end.
const CHALLENGE: Duration = Duration::from_mins(5);
/// Others go on naming a dead peer; for this long after a failed dial, lookups skip it at those addresses.
const SHUN: Duration = Duration::from_secs(60);

type Kademlia = kad::Behaviour<Records>;

type HandlerEvent = THandlerOutEvent<Kademlia>;

pub(super) type HandlerOrder = THandlerInEvent<Kademlia>;

pub(super) struct Dht {
    pub(super) kad: Kademlia,
    pub(super) protocol: StreamProtocol,
    pub(super) lies: DhtMisbehaviour,
    pub(super) requests: Requests,
    connections: Connections,
    failed: LruCache<PeerId, (Instant, Vec<Multiaddr>)>,
    challenged: Instant,
}

impl Dht {
    pub(super) fn new(
        local: PeerId,
        network: &str,
        records: Records,
        connections: Connections,
    ) -> Result<Self> {
        let protocol = StreamProtocol::try_from_owned(format!("/keryx/{network}/kad/1"));
        let protocol = protocol.map_err(|_| Code::InvalidInput.because("the network's name is not valid"))?;
        let mut config = kad::Config::new(protocol.clone());
        config
            .set_max_packet_size(PACKET_BYTES)
            .set_periodic_bootstrap_interval(None)
            // A record lasts until its signed expiry, and its agent or mailbox hosts republish it.
            .set_record_ttl(None)
            .set_publication_interval(None)
            .set_replication_interval(None)
            .set_provider_publication_interval(None)
            .set_caching(kad::Caching::Disabled)
            .set_kbucket_inserts(kad::BucketInserts::Manual);
        Ok(Self {
            kad: Kademlia::with_config(local, records, config),
            protocol,
            lies: DhtMisbehaviour::default(),
            requests: Requests::default(),
            challenged: Instant::now(),
            connections,
            failed: LruCache::new(1024),
        })
    }

    /// For when the failures may have been this node's own.
    pub(super) fn forgive_all(&mut self) {
        self.failed.clear();
    }

    pub(super) fn table_size(&mut self) -> usize {
        self.kad.kbuckets().map(|bucket| bucket.num_entries()).sum()
    }

    /// Puts a peer in the routing table, if its bucket has room or is due to be challenged.
    pub(super) fn admit(&mut self, peer: PeerId, addresses: Vec<Multiaddr>) {
        let is_shut = self.kad.kbucket(peer).is_some_and(|bucket| {
            bucket.num_entries() >= kad::K_VALUE.get()
                && bucket.iter().all(|entry| *entry.node.key.preimage() != peer)
        });
        if is_shut && self.challenged.elapsed() < CHALLENGE {
            return;
        }
        self.challenged = if is_shut { Instant::now() } else { self.challenged };
        for address in addresses {
            self.kad.add_address(&peer, address);
        }
    }

    /// Only Kademlia can make one, so it is given a query with nobody to ask.
    pub(super) fn new_query(&mut self) -> kad::QueryId {
        self.kad.put_record_to(kad::Record::new(Vec::new(), Vec::new()), std::iter::empty(), kad::Quorum::One)
    }

    /// Kademlia would dial any address from anyone.
    fn admitted(&self, from: PeerId, named: Vec<kad::KadPeer>) -> Vec<Peer> {
        let source = self.connections.scope(&from);
        let admitted = |peer: kad::KadPeer| {
            let addresses =
                peer.multiaddrs.into_iter().map(without_peer).filter(|address| source.admits(address));
            let addresses = address::best(addresses, ADDRESSES_PER_PEER);
            let failed = self.failed.peek(&peer.node_id).filter(|(when, _)| when.elapsed() < SHUN);
            let is_dead =
                failed.is_some_and(|(_, failed)| addresses.iter().all(|address| failed.contains(address)));
            (!is_dead).then_some(Peer { id: peer.node_id, addresses })
        };
        named.into_iter().take(kad::K_VALUE.get()).filter_map(admitted).collect()
    }

    fn shun(&mut self, peer: PeerId, addresses: impl Iterator<Item = Multiaddr>) {
        let mut failed: Vec<_> = addresses.map(without_peer).collect();
        failed.iter().for_each(|address| drop(self.kad.remove_address(&peer, address)));
        failed.extend(self.failed.remove(&peer).into_iter().flat_map(|(_, earlier)| earlier));
        failed.truncate(2 * ADDRESSES_PER_PEER);
        self.failed.insert(peer, (Instant::now(), failed));
    }
}

impl NetworkBehaviour for Dht {
    type ConnectionHandler = THandler<Kademlia>;
    type ToSwarm = Event;

    fn on_connection_handler_event(&mut self, peer: PeerId, connection: ConnectionId, event: HandlerEvent) {
        let (query, answer) = match event {
            HandlerEvent::FindNodeRes { closer_peers, query_id } => {
                (query_id, Some(Answer::Found { closer: self.admitted(peer, closer_peers), record: None }))
            }
            HandlerEvent::GetRecordRes { record, closer_peers, query_id } => {
                let closer = self.admitted(peer, closer_peers);
                let record = record.map(|record| record.value);
                (query_id, Some(Answer::Found { closer, record }))
            }
            HandlerEvent::PutRecordRes { query_id, .. } => (query_id, Some(Answer::Stored)),
            HandlerEvent::QueryError { query_id, .. } => (query_id, None),
            HandlerEvent::PutRecord { record, request_id } => {
                let source = self.connections.scope(&peer);
                let event =
                    match self.kad.store_mut().keep(record.key.as_ref(), record.value[..].into(), source) {
                        // Neither is signed, and either makes Kademlia acknowledge a record without storing it.
                        Ok(()) => HandlerEvent::PutRecord {
                            record: kad::Record { publisher: None, expires: None, ..record },
                            request_id,
                        },
                        // Kademlia's own refusal never closes its stream: the sender would wait ten
                        // seconds, and 32 refusals would block the connection.
                        Err(error) => {
                            tracing::debug!(%peer, %error, "refused a record");
                            HandlerEvent::GetRecord { key: record.key, request_id }
                        }
                    };
                return self.kad.on_connection_handler_event(peer, connection, event);
            }
            other => return self.kad.on_connection_handler_event(peer, connection, other),
        };
        self.requests.settle(query, peer, answer);
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        self.kad.on_swarm_event(event);
        self.requests.on_swarm_event(event);
        match event {
            FromSwarm::ConnectionEstablished(established) => drop(self.failed.remove(&established.peer_id)),
            FromSwarm::DialFailure(failure) => {
                match (failure.peer_id.filter(|peer| self.connections.best(peer).is_none()), failure.error) {
                    (Some(peer), DialError::Transport(tried)) => {
                        self.shun(peer, tried.iter().map(|(address, _)| address.clone()))
                    }
                    (Some(peer), DialError::WrongPeerId { address, .. }) => {
                        self.shun(peer, [address.clone()].into_iter())
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn handle_pending_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: Option<PeerId>,
        addresses: &[Multiaddr],
        role: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        self.kad.handle_pending_outbound_connection(id, peer, addresses, role)
    }

    delegate_handlers!(kad);

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Event, HandlerOrder>> {
        if let Some(action) = self.requests.next_action() {
            return Poll::Ready(action);
        }
        loop {
            let action = std::task::ready!(self.kad.poll(cx));
            // A small table starts Kademlia's own bootstrap, which no setting turns off.
            self.kad.iter_queries_mut().for_each(|mut query| query.finish());
            return Poll::Ready(match action {
                ToSwarm::GenerateEvent(kad::Event::RoutingUpdated { is_new_peer: true, peer, .. }) => {
                    ToSwarm::GenerateEvent(Event::Admitted(peer))
                }
                ToSwarm::NotifyHandler { event: HandlerOrder::FindNodeReq { .. }, .. } => continue,
                ToSwarm::NotifyHandler { peer_id, handler, mut event } => {
                    self.lies.falsify(&mut event);
                    ToSwarm::NotifyHandler { peer_id, handler, event }
                }
                ToSwarm::Dial { opts } => ToSwarm::Dial { opts },
                _ => continue,
            });
        }
    }
}
