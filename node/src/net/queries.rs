//! Kademlia queries in flight, and who waits for each.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use keryx_discovery::Walk;
use keryx_identity::{Blob, Hash};
use keryx_io::scope::Scope;
use libp2p::{
    PeerId,
    kad::{K_VALUE, KBucketDistance, KBucketKey, QueryId},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    dht::Dht,
    requests::{Answer, Question},
};
use crate::address::Peer;

const TIMEOUT: Duration = Duration::from_secs(30);
/// So many of the closest peers in the table start a walk, in case most of them are dead.
const SEEDS: usize = 60;

/// What a lookup reports, in order: any number of copies, then its end.
#[derive(Debug)]
pub(crate) enum Lookup {
    /// An unchecked record, from this node's own store if `holder` is `None`.
    Copy { bytes: Blob, holder: Option<PeerId>, source: Scope, hops: u32 },
    /// How many peers were asked, and how many answered.
    Done { asked: u32, answered: u32 },
}

/// Whom a lookup is for, and how far it goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LookupKind {
    /// A user waits for the newest copy.
    Newest,
    /// Any valid copy will do, which takes a few requests in place of twenty or more.
    First,
    /// The node checks its own records.
    Upkeep,
}

enum Goal {
    Closest(oneshot::Sender<Vec<Peer>>),
    Get { kind: LookupKind, reports: mpsc::Sender<Lookup>, found: bool },
    Put { bytes: Blob, holders: oneshot::Sender<usize> },
}

struct Query {
    key: KBucketKey<Vec<u8>>,
    walk: Walk<KBucketDistance, Peer>,
    goal: Goal,
    started: Instant,
}

pub(super) struct Queries {
    own: PeerId,
    open: HashMap<QueryId, Query>,
}

impl Queries {
    pub(super) fn new(own: PeerId) -> Self {
        Self { own, open: HashMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn closest(
        &mut self,
        dht: &mut Dht,
        key: Vec<u8>,
        count: usize,
        reply: oneshot::Sender<Vec<Peer>>,
    ) {
        self.start(dht, key, count, None, Goal::Closest(reply));
    }

    pub(super) fn get(&mut self, dht: &mut Dht, key: Hash, kind: LookupKind, reports: mpsc::Sender<Lookup>) {
        if let Some((bytes, source)) = dht.kad.store_mut().find(key.as_bytes()) {
            let _ = reports.try_send(Lookup::Copy { bytes, holder: None, source, hops: 0 });
            if kind == LookupKind::First {
                return;
            }
        }
        self.start(
            dht,
            key.as_bytes().into(),
            K_VALUE.get(),
            None,
            Goal::Get { kind, reports, found: false },
        );
    }

    pub(super) fn put(
        &mut self,
        dht: &mut Dht,
        key: Hash,
        bytes: Blob,
        peers: Vec<Peer>,
        holders: oneshot::Sender<usize>,
    ) {
        self.start(dht, key.as_bytes().into(), peers.len(), Some(peers), Goal::Put { bytes, holders });
    }

    pub(super) fn on_answer(
        &mut self,
        dht: &mut Dht,
        id: QueryId,
        peer: PeerId,
        source: Scope,
        answer: Option<Answer>,
    ) {
        let Some(Query { key, walk, goal, .. }) = self.open.get_mut(&id) else { return };
        let distance = |peer: PeerId| key.distance(&KBucketKey::from(peer));
        let (closer, record) = match (answer, matches!(goal, Goal::Put { .. })) {
            (Some(Answer::Found { closer, record }), false) => (closer, record),
            (Some(Answer::Stored), true) => (Vec::new(), None),
            // A peer refuses a record by answering as if it had been asked for one.
            _ => {
                walk.failed(distance(peer));
                return self.advance(dht, id);
            }
        };
        let named =
            closer.into_iter().filter(|named| named.id != self.own).map(|named| (distance(named.id), named));
        let hops = walk.answered(distance(peer), named, Instant::now());
        if let (Goal::Get { reports, found, .. }, Some(hops), Some(record)) = (goal, hops, record) {
            *found = *found || dht.kad.store_mut().is_valid(key.preimage(), &record);
            // The last place is kept for the end.
            if reports.capacity() > 1 {
                let _ =
                    reports.try_send(Lookup::Copy { bytes: record.into(), holder: Some(peer), source, hops });
            }
        }
        self.advance(dht, id);
    }

    /// Goes past the peers that have become slow.
    pub(super) fn tick(&mut self, dht: &mut Dht) {
        self.open.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.advance(dht, id));
    }

    fn start(&mut self, dht: &mut Dht, key: Vec<u8>, wanted: usize, peers: Option<Vec<Peer>>, goal: Goal) {
        let id = dht.new_query();
        let key = KBucketKey::new(key);
        let known: Vec<_> = match peers {
            Some(peers) => {
                peers.into_iter().map(|peer| (key.distance(&KBucketKey::from(peer.id)), peer)).collect()
            }
            None => (dht.table.closest(&key).take(SEEDS))
                .map(|(peer, _)| (key.distance(&KBucketKey::from(peer)), Peer::from(peer)))
                .collect(),
        };
        self.open.insert(id, Query { key, walk: Walk::new(wanted, known), goal, started: Instant::now() });
        self.advance(dht, id);
    }

    fn advance(&mut self, dht: &mut Dht, query_id: QueryId) {
        let Some(Query { key, walk, goal, started }) = self.open.get_mut(&query_id) else { return };
        let now = Instant::now();
        let has_enough = matches!(goal, Goal::Get { kind: LookupKind::First, found: true, .. });
        while !has_enough && let Some(peer) = walk.ask(now) {
            let key = key.preimage().clone();
            let question = match goal {
                Goal::Closest(_) => Question::Closest(key),
                Goal::Get { .. } => Question::Get(key),
                Goal::Put { bytes, .. } => Question::Put(key, bytes.clone()),
            };
            dht.requests.send(query_id, peer, question);
        }
        let (asked, answered) = walk.counts();
        let is_content = answered > 0 && !matches!(goal, Goal::Get { found: false, .. });
        if !has_enough && !walk.is_over(is_content, now) && now < *started + TIMEOUT {
            return;
        }
        dht.requests.forget(query_id);
        let Some(Query { walk, goal, .. }) = self.open.remove(&query_id) else { return };
        match goal {
            Goal::Closest(reply) => drop(reply.send(walk.into_closest())),
            Goal::Get { reports, .. } => drop(reports.try_send(Lookup::Done { asked, answered })),
            Goal::Put { holders, .. } => drop(holders.send(answered as usize)),
        }
    }
}
