//! Kademlia's requests, sent one at a time to the peers that a lookup chooses.

use std::collections::{HashMap, HashSet, VecDeque};

use keryx_identity::Blob;
use libp2p::{
    PeerId,
    kad::{QueryId, Record},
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

/// Each is about a key, and is harmless to repeat.
pub(super) enum Question {
    Closest(Vec<u8>),
    Get(Vec<u8>),
    Put(Vec<u8>, Blob),
}

#[derive(Debug)]
pub(super) enum Answer {
    Found { closer: Vec<Peer>, record: Option<Vec<u8>> },
    Stored,
}

#[derive(Default)]
pub(super) struct Requests {
    connected: HashSet<PeerId>,
    open: HashMap<PeerId, Vec<(QueryId, Question)>>,
    actions: VecDeque<ToSwarm<Event, HandlerOrder>>,
}

impl Question {
    fn to(&self, peer_id: PeerId, query_id: QueryId) -> ToSwarm<Event, HandlerOrder> {
        let event = match self {
            Self::Closest(key) => HandlerOrder::FindNodeReq { key: key.clone(), query_id },
            Self::Get(key) => HandlerOrder::GetRecord { key: key.clone().into(), query_id },
            Self::Put(key, bytes) => {
                HandlerOrder::PutRecord { record: Record::new(key.clone(), bytes.to_vec()), query_id }
            }
        };
        ToSwarm::NotifyHandler { peer_id, handler: NotifyHandler::Any, event }
    }
}

impl Requests {
    pub(super) fn send(&mut self, query: QueryId, peer: &Peer, question: Question) {
        let action = if self.connected.contains(&peer.id) {
            question.to(peer.id, query)
        } else if peer.addresses.is_empty() {
            ToSwarm::Dial { opts: DialOpts::peer_id(peer.id).build() }
        } else {
            // Never with the table's as well: a false address that answers first would fail them all.
            ToSwarm::Dial { opts: DialOpts::peer_id(peer.id).addresses(peer.addresses.clone()).build() }
        };
        self.actions.push_back(action);
        self.open.entry(peer.id).or_default().push((query, question));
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
            FromSwarm::ConnectionEstablished(established) if established.other_established == 0 => {
                self.connected.insert(established.peer_id);
                self.send_all(established.peer_id);
            }
            FromSwarm::ConnectionClosed(closed) if closed.remaining_established == 0 => {
                self.connected.remove(&closed.peer_id);
                self.fail(closed.peer_id);
            }
            // Kademlia does not say which requests were lost with it.
            FromSwarm::ConnectionClosed(closed) => self.send_all(closed.peer_id),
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

    fn send_all(&mut self, peer: PeerId) {
        let open = self.open.get(&peer).into_iter().flatten();
        self.actions.extend(open.map(|(query, question)| question.to(peer, *query)));
    }

    fn fail(&mut self, peer: PeerId) {
        let failed = self.open.remove(&peer).into_iter().flatten();
        self.actions
            .extend(failed.map(|(query, _)| ToSwarm::GenerateEvent(Event::Answer(query, peer, None))));
    }
}

#[cfg(test)]
mod tests {
    use libp2p::{
        Multiaddr,
        core::ConnectedPoint,
        kad::{Behaviour, store::MemoryStore},
        swarm::{ConnectionClosed, ConnectionId},
    };

    use super::*;

    #[test]
    fn a_request_is_sent_again_when_a_connection_closes_and_fails_with_the_last() {
        let peer = PeerId::random();
        let query = Behaviour::new(peer, MemoryStore::new(peer)).get_closest_peers(peer);
        let mut requests = Requests { connected: [peer].into(), ..Requests::default() };
        let close = |requests: &mut Requests, remaining_established| {
            let address = Multiaddr::empty();
            let endpoint = ConnectedPoint::Listener { local_addr: address.clone(), send_back_addr: address };
            requests.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
                peer_id: peer,
                connection_id: ConnectionId::new_unchecked(remaining_established),
                endpoint: &endpoint,
                cause: None,
                remaining_established,
            }));
        };
        requests.send(query, &peer.into(), Question::Get(vec![1]));
        assert!(matches!(requests.next_action(), Some(ToSwarm::NotifyHandler { .. })));
        close(&mut requests, 1);
        assert!(matches!(requests.next_action(), Some(ToSwarm::NotifyHandler { .. })));
        close(&mut requests, 0);
        assert!(matches!(requests.next_action(), Some(ToSwarm::GenerateEvent(Event::Answer(_, _, None)))));
        assert!(requests.next_action().is_none());
    }
}
