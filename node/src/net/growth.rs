//! Noticing that the nodes closest to a key are no longer those that were given its record.

use libp2p::{PeerId, kad};

use super::dht::Dht;

/// So many new neighbours mean that the network has grown about 4.5 times, or has mostly been replaced.
/// A record then still has some four holders among the closest twenty.
const NEWCOMERS: usize = 30;

#[derive(Default)]
pub(super) struct Growth {
    neighbours: Vec<PeerId>,
    newcomers: usize,
}

impl Growth {
    /// Returns whether to publish again, now that a peer has entered the table. One that this node
    /// dialled may have been there all along, so it counts only while the network is small.
    pub(super) fn added(&mut self, dht: &mut Dht, own: PeerId, peer: PeerId, has_come: bool) -> bool {
        let own = kad::KBucketKey::from(own);
        let closest = dht.kad.get_closest_local_peers(&own).take(kad::K_VALUE.get());
        let before =
            std::mem::replace(&mut self.neighbours, closest.map(kad::KBucketKey::into_preimage).collect());
        self.newcomers += usize::from(has_come && self.neighbours.contains(&peer) && !before.contains(&peer));
        let is_due = self.newcomers >= NEWCOMERS || dht.table_size() <= kad::K_VALUE.get();
        self.newcomers = if is_due { 0 } else { self.newcomers };
        is_due
    }
}
