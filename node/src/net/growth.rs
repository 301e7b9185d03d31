//! Noticing that the nodes closest to a key are no longer those that were given its record.

use libp2p::PeerId;

/// So many new neighbours mean that the network has grown about 2.2 times, or half of it has been replaced.
/// A record then still has some nine holders among the closest twenty. With four, one in a hundred has none.
const NEWCOMERS: usize = 16;

#[derive(Default)]
pub(super) struct Growth {
    neighbours: Vec<PeerId>,
    newcomers: usize,
}

impl Growth {
    /// Returns whether to publish again, now that these are the node's closest peers. `arrived` is one that
    /// has just dialled it. One that it dialled itself may have been there all along.
    pub(super) fn is_due(&mut self, neighbours: Vec<PeerId>, arrived: Option<PeerId>) -> bool {
        let is_new =
            arrived.is_some_and(|peer| neighbours.contains(&peer) && !self.neighbours.contains(&peer));
        self.neighbours = neighbours;
        self.newcomers = (self.newcomers + usize::from(is_new)) % NEWCOMERS;
        is_new && self.newcomers == 0
    }
}

#[cfg(test)]
mod tests {
    use keryx_identity::Hash;
    use libp2p::{identity::Keypair, kad::KBucketKey};

    use super::*;

    #[test]
    fn a_record_keeps_holders_among_the_closest_while_the_network_grows_a_hundredfold() {
        let key =
            |number: u32| Keypair::ed25519_from_bytes(*Hash::of(&number.to_be_bytes()).as_bytes()).unwrap();
        let peers: Vec<_> =
            (0..2000).map(|number| KBucketKey::from(key(number).public().to_peer_id())).collect();
        let meet = |closest: &mut Vec<KBucketKey<PeerId>>, centre: &KBucketKey<PeerId>, peer| {
            closest.insert(
                closest.partition_point(|other| other.distance(centre) < centre.distance(&peer)),
                peer,
            );
            closest.truncate(20);
        };
        for pair in peers[..8].chunks(2) {
            let mut growth = Growth::default();
            let [mut neighbours, mut closest, mut holders] = [(); 3].map(|()| Vec::new());
            let mut puts = 0;
            for peer in &peers[8..] {
                meet(&mut neighbours, &pair[0], *peer);
                meet(&mut closest, &pair[1], *peer);
                let is_due = growth
                    .is_due(neighbours.iter().map(|key| *key.preimage()).collect(), Some(*peer.preimage()));
                if is_due || holders.len() < 20 {
                    holders = closest.clone();
                    puts += usize::from(is_due);
                }
                let kept = closest.iter().filter(|node| holders.contains(node)).count();
                assert!(kept >= holders.len().min(3), "{kept}");
            }
            assert!((3..=9).contains(&puts), "{puts}");
        }
    }
}
