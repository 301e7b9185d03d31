//! Kademlia's wire protocol, with what peers tell it filtered first.
//!
//! Lookups are a [`Walk`](keryx_discovery::Walk) and not libp2p's own, which asks nearly twice the
//! peers that it needs, and three times that on disjoint paths.

use std::{
    num::NonZeroUsize,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_messaging::{Code, Result};
use libp2p::{
    Multiaddr, PeerId, StreamProtocol,
    core::Endpoint,
    kad::{self, store::RecordStore},
    swarm::{
        ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, NotifyHandler, THandler,
        THandlerInEvent, THandlerOutEvent, ToSwarm,
    },
};

use super::{
    connections::Connections,
    lies::DhtMisbehaviour,
    records::Records,
    requests::{Answer, Event, Requests},
    table::{ADDRESSES_PER_PEER, Admission, Table},
    wrapping::delegate_handlers,
};
use crate::address::{self, Peer, without_peer};

const PACKET_BYTES: usize = 64 * 1024;
/// Others go on naming a dead peer; for this long after a failed dial, lookups skip it at those addresses.
const SHUN: Duration = Duration::from_secs(60);

type Kademlia = kad::Behaviour<Records>;

type HandlerEvent = THandlerOutEvent<Kademlia>;

pub(super) type HandlerOrder = THandlerInEvent<Kademlia>;

pub(super) struct Dht {
    pub(super) kad: Kademlia,
    pub(super) table: Table,
    pub(super) protocol: StreamProtocol,
    pub(super) lies: DhtMisbehaviour,
    pub(super) requests: Requests,
    connections: Connections,
    failed: LruCache<PeerId, (Instant, Vec<Multiaddr>)>,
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
            // Its own routing table stays empty.
            .set_kbucket_size(NonZeroUsize::MIN)
            .set_kbucket_inserts(kad::BucketInserts::Manual);
        Ok(Self {
            kad: Kademlia::with_config(local, records, config),
            protocol,
            lies: DhtMisbehaviour::default(),
            requests: Requests::default(),
            table: Table::new(local, Instant::now()),
            connections,
            failed: LruCache::new(1024),
        })
    }

    /// For when the failures may have been this node's own.
    pub(super) fn forgive_all(&mut self) {
        self.failed.clear();
    }

    /// Puts a peer in the routing table, if its bucket has room or is due to be challenged.
    pub(super) fn admit(&mut self, peer: Peer) {
        let id = peer.id;
        match self.table.admit(peer, |peer| self.connections.best(peer).is_some(), Instant::now()) {
            Admission::Entered => self.requests.push(ToSwarm::GenerateEvent(Event::Admitted(id))),
            Admission::Challenges(oldest) => self.requests.push(ToSwarm::Dial { opts: oldest.into() }),
            Admission::Unchanged => {}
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

    /// The peers closest to a key, for the peer that `asks`.
    fn closer(&self, key: Vec<u8>, asks: PeerId) -> Vec<kad::KadPeer> {
        let named = |(node_id, addresses): (PeerId, &[Multiaddr])| kad::KadPeer {
            node_id,
            multiaddrs: addresses
                .iter()
                .filter_map(|address| address.clone().with_p2p(node_id).ok())
                .collect(),
            connection_ty: kad::ConnectionType::NotConnected,
        };
        let key = kad::KBucketKey::new(key);
        self.table
            .closest(&key)
            .filter(|(peer, _)| *peer != asks)
            .take(kad::K_VALUE.get())
            .map(named)
            .collect()
    }

    fn respond(&mut self, peer_id: PeerId, connection: ConnectionId, mut event: HandlerOrder) {
        self.lies.falsify(&mut event);
        self.requests.push(ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::One(connection),
            event,
        });
    }

    fn shun(&mut self, peer: PeerId, addresses: impl Iterator<Item = Multiaddr>) {
        let mut failed: Vec<_> = addresses.map(without_peer).collect();
        self.table.drop_addresses(&peer, &failed);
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
            HandlerEvent::FindNodeReq { key, request_id } => {
                let closer_peers = self.closer(key, peer);
                return self.respond(
                    peer,
                    connection,
                    HandlerOrder::FindNodeRes { closer_peers, request_id },
                );
            }
            HandlerEvent::GetRecord { key, request_id } => {
                let record = self.kad.store_mut().get(&key).map(std::borrow::Cow::into_owned);
                let closer_peers = self.closer(key.to_vec(), peer);
                let response = HandlerOrder::GetRecordRes { record, closer_peers, request_id };
                return self.respond(peer, connection, response);
            }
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
            FromSwarm::ConnectionEstablished(established) => {
                let (peer, endpoint) = (established.peer_id, established.endpoint);
                self.failed.remove(&peer);
                let is_direct_dial = endpoint.is_dialer() && !endpoint.is_relayed();
                self.table
                    .seen(&peer, is_direct_dial.then(|| without_peer(endpoint.get_remote_address().clone())));
                if is_direct_dial {
                    let failed: Vec<_> =
                        established.failed_addresses.iter().cloned().map(without_peer).collect();
                    self.table.drop_addresses(&peer, &failed);
                }
            }
            FromSwarm::DialFailure(failure) => {
                let Some(peer) = failure.peer_id.filter(|peer| self.connections.best(peer).is_none()) else {
                    return;
                };
                match failure.error {
                    DialError::Transport(tried) => {
                        self.shun(peer, tried.iter().map(|(address, _)| address.clone()))
                    }
                    DialError::WrongPeerId { address, .. } => self.shun(peer, [address.clone()].into_iter()),
                    _ => return,
                }
                if let Some(newcomer) = self.table.failed(&peer) {
                    self.requests.push(ToSwarm::GenerateEvent(Event::Admitted(newcomer)));
                }
            }
            _ => {}
        }
    }

    fn handle_pending_outbound_connection(
        &mut self,
        _: ConnectionId,
        peer: Option<PeerId>,
        _: &[Multiaddr],
        _: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        Ok(peer.map(|peer| self.table.addresses(&peer).to_vec()).unwrap_or_default())
    }

    delegate_handlers!(kad);

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Event, HandlerOrder>> {
        if let Some(action) = self.requests.next_action() {
            return Poll::Ready(action);
        }
        loop {
            // What is left to Kademlia is to acknowledge records, and to tell connections of its mode.
            if let ToSwarm::NotifyHandler { peer_id, handler, event } = std::task::ready!(self.kad.poll(cx)) {
                return Poll::Ready(ToSwarm::NotifyHandler { peer_id, handler, event });
            }
        }
    }
}
