//! Kademlia's requests, sent one at a time to the peers that a lookup chooses.

use std::collections::{HashMap, HashSet, VecDeque};

use libp2p::{
    PeerId,
    kad::QueryId,
    swarm::{DialError, FromSwarm, NotifyHandler, ToSwarm, dial_opts::DialOpts},
};

use super::dht::HandlerOrder;
use crate::address::Peer;

/// What the DHT tells the swarm task.
#[derive(Debug)]
pub(super) enum Event {
    /// A peer has entered the routing table.
    Admitted(PeerId),
    /// `None` if the peer will not answer.
    Answer(QueryId, PeerId, Option<Answer>),
}

#[derive(Debug)]
pub(super) enum Answer {
    Found { closer: Vec<Peer>, record: Option<Vec<u8>> },
    Stored,
}

#[derive(Default)]
pub(super) struct Requests {
    connected: HashSet<PeerId>,
    /// Each holds its order until the peer is connected.
    open: HashMap<PeerId, Vec<(QueryId, Option<HandlerOrder>)>>,
    actions: VecDeque<ToSwarm<Event, HandlerOrder>>,
}

impl Requests {
    pub(super) fn send(&mut self, query: QueryId, peer: &Peer, order: HandlerOrder) {
        self.open.entry(peer.id).or_default().push((query, Some(order)));
        if self.connected.contains(&peer.id) {
            return self.flush(peer.id);
        }
        // Never with the table's as well: a false address that answers first would fail them all.
        let opts = match peer.addresses.clone() {
            named if named.is_empty() => DialOpts::peer_id(peer.id).build(),
            named => DialOpts::peer_id(peer.id).addresses(named).build(),
        };
        self.actions.push_back(ToSwarm::Dial { opts });
    }

    pub(super) fn settle(&mut self, query: QueryId, peer: PeerId, answer: Option<Answer>) {
        let Some(open) = self.open.get_mut(&peer) else { return };
        if open.extract_if(.., |(id, _)| *id == query).count() > 0 {
            self.actions.push_back(ToSwarm::GenerateEvent(Event::Answer(query, peer, answer)));
        }
        if open.is_empty() {
            self.open.remove(&peer);
        }
    }

    /// Drops what a query that has ended still waits for.
    pub(super) fn forget(&mut self, query: QueryId) {
        self.open.retain(|_, open| {
            open.retain(|(id, _)| *id != query);
            !open.is_empty()
        });
    }

    pub(super) fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(established) => {
                self.connected.insert(established.peer_id);
                self.flush(established.peer_id);
            }
            FromSwarm::ConnectionClosed(closed) if closed.remaining_established == 0 => {
                self.connected.remove(&closed.peer_id);
                self.fail(closed.peer_id);
            }
            // Another dial is under way, and its outcome counts.
            FromSwarm::DialFailure(failure)
                if matches!(failure.error, DialError::DialPeerConditionFalse(_)) => {}
            FromSwarm::DialFailure(failure) => {
                if let Some(peer) = failure.peer_id.filter(|peer| !self.connected.contains(peer)) {
                    self.fail(peer);
                }
            }
            _ => {}
        }
    }

    pub(super) fn push(&mut self, action: ToSwarm<Event, HandlerOrder>) {
        self.actions.push_back(action);
    }

    pub(super) fn next_action(&mut self) -> Option<ToSwarm<Event, HandlerOrder>> {
        self.actions.pop_front()
    }

    fn flush(&mut self, peer_id: PeerId) {
        let orders = self.open.get_mut(&peer_id).into_iter().flatten().filter_map(|(_, order)| order.take());
        self.actions.extend(orders.map(|event| ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::Any,
            event,
        }));
    }

    fn fail(&mut self, peer: PeerId) {
        let failed = self.open.remove(&peer).into_iter().flatten();
        self.actions
            .extend(failed.map(|(query, _)| ToSwarm::GenerateEvent(Event::Answer(query, peer, None))));
    }
}
