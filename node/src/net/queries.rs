//! Kademlia queries in flight, and who waits for each.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use keryx_identity::{Blob, Hash};
use libp2p::{
    PeerId,
    kad::{
        self, GetClosestPeersError, GetRecordOk, PutRecordError, QueryId, QueryResult, QueryStats, Quorum,
        Record, RecordKey,
    },
};
use tokio::sync::{mpsc, oneshot};

use super::{Peer, Scope, address::without_peer, connections::Connections, dht::Dht};

/// A dead peer takes five seconds to fail. A query that has an answer, and nobody left to ask but
/// such stragglers, waits only this long for them.
const PATIENCE: Duration = Duration::from_secs(1);
/// As in Kademlia's paper.
const REFRESH: Duration = Duration::from_hours(1);

/// What a lookup reports, in order: any number of copies, then its end.
#[derive(Debug)]
pub(crate) enum Lookup {
    /// An unchecked record, from this node's own store if `holder` is `None`.
    Copy { bytes: Blob, holder: Option<PeerId>, source: Scope, hops: u32 },
    /// How many peers were asked, and how many answered.
    Done { asked: u32, answered: u32 },
}

enum Waiter {
    Closest(oneshot::Sender<Vec<Peer>>),
    Get { reports: mpsc::Sender<Lookup>, found: bool },
    Put { holders: oneshot::Sender<usize>, asked: usize },
}

struct Query {
    waiter: Waiter,
    replies: u32,
    progressed: Instant,
}

pub(super) struct Queries {
    open: HashMap<QueryId, Query>,
    refreshed: Instant,
}

impl Queries {
    pub(super) fn new() -> Self {
        Self { open: HashMap::new(), refreshed: Instant::now() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn closest(&mut self, dht: &mut Dht, key: Vec<u8>, reply: oneshot::Sender<Vec<Peer>>) {
        self.track(dht.kad.get_closest_peers(key), Waiter::Closest(reply));
    }

    pub(super) fn get(&mut self, dht: &mut Dht, key: Hash, reports: mpsc::Sender<Lookup>) {
        // Kademlia would report the local copy too, but not where it came from.
        if let Some((bytes, source)) = dht.kad.store_mut().find(key.as_bytes()) {
            let _ = reports.try_send(Lookup::Copy { bytes, holder: None, source, hops: 0 });
        }
        let (id, target) = (
            dht.kad.get_record(RecordKey::new(key.as_bytes())),
            kad::KBucketKey::new(key.as_bytes().to_vec()),
        );
        let known = dht.kad.get_closest_local_peers(&target).take(kad::K_VALUE.get());
        dht.hops.insert(id, known.map(|peer| (peer.into_preimage(), 1)).collect());
        self.track(id, Waiter::Get { reports, found: false });
    }

    pub(super) fn put(
        &mut self,
        dht: &mut Dht,
        key: Hash,
        bytes: &Blob,
        peers: Vec<PeerId>,
        holders: oneshot::Sender<usize>,
    ) {
        let (record, asked) = (Record::new(RecordKey::new(key.as_bytes()), bytes.to_vec()), peers.len());
        // Reaching a smaller quorum would end the query before the other peers are asked.
        self.track(
            dht.kad.put_record_to(record, peers.into_iter(), Quorum::All),
            Waiter::Put { holders, asked },
        );
    }

    pub(super) fn on_progress(
        &mut self,
        dht: &mut Dht,
        id: QueryId,
        result: QueryResult,
        stats: &QueryStats,
        last: bool,
        connections: &Connections,
    ) {
        if let QueryResult::GetRecord(Ok(GetRecordOk::FoundRecord(copy))) = &result
            && let Some(Query { waiter: Waiter::Get { reports, found }, .. }) = self.open.get_mut(&id)
        {
            *found = true;
            // The last place is kept for the end.
            if let Some(holder) = copy.peer.filter(|_| reports.capacity() > 1) {
                let (bytes, source) = (copy.record.value.as_slice().into(), connections.scope(&holder));
                let hops = dht.hops.get(&id).and_then(|hops| hops.get(&holder)).map_or(1, |hops| *hops);
                let _ = reports.try_send(Lookup::Copy { bytes, holder: Some(holder), source, hops });
            }
        }
        if matches!(result, QueryResult::Bootstrap(_)) {
            return self.refresh(dht, id, last);
        }
        let Some(query) = last.then(|| self.open.remove(&id)).flatten() else { return };
        dht.hops.remove(&id);
        match (query.waiter, result) {
            (Waiter::Get { reports, .. }, _) => drop(
                reports
                    .try_send(Lookup::Done { asked: stats.num_requests(), answered: stats.num_successes() }),
            ),
            (Waiter::Closest(reply), QueryResult::GetClosestPeers(result)) => {
                let peers =
                    result.map_or_else(|GetClosestPeersError::Timeout { peers, .. }| peers, |ok| ok.peers);
                let peer = |info: kad::PeerInfo| Peer {
                    id: info.peer_id,
                    addresses: info.addrs.into_iter().map(without_peer).collect(),
                };
                drop(reply.send(peers.into_iter().map(peer).collect()));
            }
            (Waiter::Put { holders, asked }, QueryResult::PutRecord(result)) => {
                let _ = holders.send(match result {
                    Ok(_) => asked,
                    Err(
                        PutRecordError::QuorumFailed { success, .. }
                        | PutRecordError::Timeout { success, .. },
                    ) => success.len(),
                });
            }
            _ => {}
        }
    }

    /// Ends the queries that only stragglers keep open.
    pub(super) fn hurry(&mut self, dht: &mut Dht) {
        for (id, query) in &mut self.open {
            let Some(mut running) = dht.kad.query_mut(id) else { continue };
            let stats = running.stats();
            let replies = stats.num_successes() + stats.num_failures();
            if replies != query.replies {
                (query.replies, query.progressed) = (replies, Instant::now());
            }
            // Kademlia asks a fixed number at once, so fewer pending means no other candidates.
            let stragglers = (stats.num_pending() as usize) < kad::ALPHA_VALUE.get();
            let answered =
                stats.num_successes() > 0 && !matches!(query.waiter, Waiter::Get { found: false, .. });
            if answered && stragglers && query.progressed.elapsed() > PATIENCE {
                running.finish();
            }
        }
    }

    /// Kademlia follows each lookup of the node itself with one for every bucket. Those are cut short
    /// unless they are due: other lookups fill the buckets too, and joining would cost ten times as much.
    fn refresh(&mut self, dht: &mut Dht, id: QueryId, last: bool) {
        if self.refreshed.elapsed() < REFRESH {
            dht.kad.query_mut(&id).iter_mut().for_each(kad::QueryMut::finish);
        } else if last {
            self.refreshed = Instant::now();
        }
    }

    fn track(&mut self, id: QueryId, waiter: Waiter) {
        self.open.insert(id, Query { waiter, replies: 0, progressed: Instant::now() });
    }
}
