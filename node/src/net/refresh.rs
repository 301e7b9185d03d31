//! The lookups that keep the routing table filled.

use std::time::{Duration, Instant};

use libp2p::{PeerId, kad::KBucketKey};

/// While the table is small, each new peer may know more, so the node looks itself up this soon.
const JOINING: Duration = Duration::from_millis(500);
const NEIGHBOURS: Duration = Duration::from_mins(10);
/// As in Kademlia's paper. Not on joining, which would cost ten times as much: other lookups fill them too.
const BUCKETS: Duration = Duration::from_hours(1);
/// A key for a bucket is found by trial. Those deeper hold the neighbours, in all but a huge network.
const DEEPEST: u32 = 14;

pub(super) struct Refresh {
    own: PeerId,
    neighbours: Instant,
    buckets: Instant,
}

impl Refresh {
    pub(super) fn new(own: PeerId) -> Self {
        Self { own, neighbours: later(NEIGHBOURS), buckets: later(BUCKETS) }
    }

    pub(super) fn small_table_grew(&mut self) {
        self.neighbours = self.neighbours.min(Instant::now() + JOINING);
    }

    pub(super) fn is_soon(&self) -> bool {
        self.neighbours <= Instant::now() + JOINING
    }

    /// The keys to look up now.
    pub(super) fn due(&mut self, buckets: usize) -> Vec<Vec<u8>> {
        let now = Instant::now();
        let mut keys = Vec::new();
        if self.neighbours <= now {
            self.neighbours = later(NEIGHBOURS);
            keys.push(self.own.to_bytes());
        }
        if self.buckets <= now {
            self.buckets = later(BUCKETS);
            keys.extend((0..DEEPEST).take(buckets).filter_map(|depth| key_at(self.own, depth)));
        }
        keys
    }
}

/// A key whose hash shares exactly `depth` leading bits with the node's.
fn key_at(own: PeerId, depth: u32) -> Option<Vec<u8>> {
    let own = KBucketKey::from(own);
    let tries = std::iter::repeat_with(|| KBucketKey::new(rand::random::<[u8; 16]>().to_vec()));
    tries
        .take(16 << depth)
        .find(|key| own.distance(key).ilog2() == Some(255 - depth))
        .map(KBucketKey::into_preimage)
}

/// Nodes that start together must not refresh together.
fn later(period: Duration) -> Instant {
    Instant::now() + period.mul_f64(rand::random_range(0.75..1.25))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_gets_a_key_of_its_own_when_they_are_due() {
        let own = PeerId::random();
        let mut refresh = Refresh::new(own);
        assert!(refresh.due(3).is_empty());
        refresh.buckets = Instant::now();
        let bucket = |key| KBucketKey::from(own).distance(&KBucketKey::new(key)).ilog2();
        let buckets: Vec<_> = refresh.due(3).into_iter().filter_map(bucket).collect();
        assert!(
            buckets.len() >= 2 && buckets.is_sorted_by(|a, b| a > b) && buckets.iter().all(|at| *at >= 253)
        );
        assert!(refresh.due(3).is_empty());
    }
}
