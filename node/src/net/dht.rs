//! Kademlia, with what peers tell it filtered first: it would dial any address from anyone.

use std::{
    collections::HashMap,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_messaging::{Code, Result};
use libp2p::{
    Multiaddr, PeerId, StreamProtocol,
    core::{Endpoint, transport::PortUse},
    kad,
    swarm::{
        ConnectionDenied, ConnectionId, DialError, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
        THandlerOutEvent, ToSwarm,
    },
};

use super::{
    address::{self, without_peer},
    connections::Connections,
    lies::Lies,
    records::Records,
};

/// With a record of 8 KiB, 20 peers with this many addresses fit a packet.
pub(super) const ADDRESSES_PER_PEER: usize = 8;
const PACKET_BYTES: usize = 64 * 1024;
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Others go on naming a dead peer; for this long after a failed dial, lookups skip it.
const SHUN: Duration = Duration::from_secs(60);

type Kademlia = kad::Behaviour<Records>;
type HandlerEvent = THandlerOutEvent<Kademlia>;
pub(super) type HandlerOrder = THandlerInEvent<Kademlia>;

pub(super) struct Dht {
    pub(super) kad: Kademlia,
    pub(super) protocol: StreamProtocol,
    pub(super) lies: Lies,
    /// For each lookup of a record, how many steps away each peer is that it has heard of.
    pub(super) hops: HashMap<kad::QueryId, HashMap<PeerId, u32>>,
    connections: Connections,
    failed: LruCache<PeerId, Instant>,
}

impl Dht {
    pub(super) fn new(
        local: PeerId,
        network: &str,
        records: Records,
        connections: Connections,
    ) -> Result<Self> {
        let protocol = StreamProtocol::try_from_owned(format!("/keryx/{network}/kad/1"));
        let protocol = protocol.map_err(|error| Code::InvalidInput.because(error))?;
        let mut config = kad::Config::new(protocol.clone());
        config
            .set_max_packet_size(PACKET_BYTES)
            .set_query_timeout(QUERY_TIMEOUT)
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
            lies: Lies::default(),
            hops: HashMap::new(),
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
}

impl NetworkBehaviour for Dht {
    type ConnectionHandler = THandler<Kademlia>;
    type ToSwarm = kad::Event;

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        connection: ConnectionId,
        mut event: HandlerEvent,
    ) {
        let source = self.connections.scope(&peer);
        match &mut event {
            HandlerEvent::FindNodeRes { closer_peers, query_id }
            | HandlerEvent::GetRecordRes { closer_peers, query_id, .. } => {
                closer_peers.truncate(kad::K_VALUE.get());
                closer_peers.retain_mut(|named| {
                    let admitted =
                        named.multiaddrs.drain(..).map(without_peer).filter(|address| source.admits(address));
                    named.multiaddrs = address::best(admitted, ADDRESSES_PER_PEER);
                    self.failed.peek(&named.node_id).is_none_or(|when| when.elapsed() > SHUN)
                });
                if let Some(hops) = self.hops.get_mut(query_id) {
                    let next = hops.get(&peer).map_or(2, |own| own + 1);
                    for named in closer_peers {
                        hops.entry(named.node_id).or_insert(next);
                    }
                }
            }
            HandlerEvent::PutRecord { record, request_id } => {
                // Neither is signed, and either makes Kademlia acknowledge a record without storing it.
                (record.publisher, record.expires) = (None, None);
                let kept = self.kad.store_mut().keep(record.key.as_ref(), record.value[..].into(), source);
                if let Err(error) = kept {
                    tracing::debug!(%peer, %error, "refused a record");
                    // Kademlia's own refusal never closes its stream: the sender would wait ten
                    // seconds, and 32 refusals would block the connection.
                    event = HandlerEvent::GetRecord { key: record.key.clone(), request_id: *request_id };
                }
            }
            _ => {}
        }
        self.kad.on_connection_handler_event(peer, connection, event);
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        self.kad.on_swarm_event(event);
        match event {
            FromSwarm::ConnectionEstablished(established) => drop(self.failed.remove(&established.peer_id)),
            FromSwarm::DialFailure(failure) => {
                let dead = matches!(failure.error, DialError::Transport(_) | DialError::WrongPeerId { .. });
                if let Some(peer) =
                    failure.peer_id.filter(|peer| dead && self.connections.best(peer).is_none())
                {
                    self.failed.insert(peer, Instant::now());
                    self.kad.remove_peer(&peer);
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

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.kad.handle_established_inbound_connection(id, peer, local, remote)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.kad.handle_established_outbound_connection(id, peer, address, role, port)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<kad::Event, THandlerInEvent<Self>>> {
        let mut event = std::task::ready!(self.kad.poll(cx));
        if let ToSwarm::NotifyHandler { event, .. } = &mut event {
            self.lies.bend(event);
        }
        Poll::Ready(event)
    }
}
