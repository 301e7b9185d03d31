//! Kademlia's routing table. libp2p's makes room for all of its 256 buckets at once, which is 1.7 MB for each node.

use std::time::{Duration, Instant};

use libp2p::{
    Multiaddr, PeerId,
    kad::{K_VALUE, KBucketKey},
};

use crate::address::Peer;

/// With a record of 8 KiB, 20 peers with this many addresses fit a packet.
pub(super) const ADDRESSES_PER_PEER: usize = 8;
/// A newcomer to a full bucket has the oldest peer there dialled, to whom this node may be such a
/// newcomer in turn. Without a pause, each connection would cause others without end.
const CHALLENGE: Duration = Duration::from_mins(5);

pub(super) struct Table {
    own: KBucketKey<PeerId>,
    /// Those that were seen longest ago come first. There are a few hundred at most.
    entries: Vec<Entry>,
    /// The peer that is being dialled, and the newcomer that gets its place if that fails.
    challenge: Option<(PeerId, Entry)>,
    challenged: Instant,
}

struct Entry {
    key: KBucketKey<PeerId>,
    bucket: u32,
    addresses: Vec<Multiaddr>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Entered,
    /// It was there already, or there is no room.
    Unchanged,
    /// It gets this peer's place, if a dial of that one [fails](Table::failed).
    Challenges(PeerId),
}

impl Table {
    pub(super) fn new(own: PeerId, now: Instant) -> Self {
        Self { own: own.into(), entries: Vec::new(), challenge: None, challenged: now }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.entries.iter().map(Entry::id)
    }

    /// How many buckets have a peer.
    pub(super) fn buckets(&self) -> usize {
        self.entries.iter().map(|entry| entry.bucket).collect::<std::collections::BTreeSet<_>>().len()
    }

    pub(super) fn addresses(&self, peer: &PeerId) -> &[Multiaddr] {
        self.position(peer).map_or(&[], |at| &self.entries[at].addresses)
    }

    /// Closest first.
    pub(super) fn closest<T>(&self, key: &KBucketKey<T>) -> impl Iterator<Item = (PeerId, &[Multiaddr])> {
        let mut all: Vec<_> = self.entries.iter().map(|entry| (key.distance(&entry.key), entry)).collect();
        all.sort_unstable_by_key(|(distance, _)| *distance);
        all.into_iter().map(|(_, entry)| (entry.id(), &entry.addresses[..]))
    }

    /// A peer that still answers is never pushed out, so newcomers cannot take a table over.
    pub(super) fn admit(
        &mut self,
        peer: Peer,
        is_connected: impl Fn(&PeerId) -> bool,
        now: Instant,
    ) -> Admission {
        if let Some(at) = self.position(&peer.id) {
            self.entries[at].add(peer.addresses);
            return Admission::Unchanged;
        }
        let key = KBucketKey::from(peer.id);
        let Some(bucket) = self.own.distance(&key).ilog2() else { return Admission::Unchanged };
        let mut entry = Entry { key, bucket, addresses: Vec::new() };
        entry.add(peer.addresses);
        if self.has_room(bucket) {
            self.entries.push(entry);
            return Admission::Entered;
        }
        let oldest = self.bucket(bucket).map(Entry::id).find(|peer| !is_connected(peer));
        let Some(oldest) = oldest.filter(|_| now >= self.challenged + CHALLENGE) else {
            return Admission::Unchanged;
        };
        self.challenged = now;
        self.challenge = Some((oldest, entry));
        Admission::Challenges(oldest)
    }

    /// Notes a new connection, and the address if this node has dialled it.
    pub(super) fn seen(&mut self, peer: &PeerId, dialled: Option<Multiaddr>) {
        self.challenge.take_if(|(challenged, _)| challenged == peer);
        if let Some(at) = self.position(peer) {
            let mut entry = self.entries.remove(at);
            entry.add(dialled);
            self.entries.push(entry);
        }
    }

    /// Drops addresses that do not work, and with its last one the peer.
    pub(super) fn drop_addresses(&mut self, peer: &PeerId, failed: &[Multiaddr]) {
        let Some(at) = self.position(peer) else { return };
        self.entries[at].addresses.retain(|address| !failed.contains(address));
        if self.entries[at].addresses.is_empty() {
            self.entries.remove(at);
        }
    }

    /// Notes that a peer could not be dialled. Returns the newcomer that has entered in its place.
    pub(super) fn failed(&mut self, peer: &PeerId) -> Option<PeerId> {
        let (_, newcomer) = self.challenge.take_if(|(challenged, _)| challenged == peer)?;
        self.remove(peer);
        let id = newcomer.id();
        (self.has_room(newcomer.bucket) && self.position(&id).is_none()).then(|| {
            self.entries.push(newcomer);
            id
        })
    }

    pub(super) fn remove(&mut self, peer: &PeerId) {
        self.challenge.take_if(|(_, newcomer)| newcomer.id() == *peer);
        self.entries.retain(|entry| entry.id() != *peer);
    }

    fn position(&self, peer: &PeerId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key.preimage() == peer)
    }

    fn bucket(&self, bucket: u32) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.bucket == bucket)
    }

    fn has_room(&self, bucket: u32) -> bool {
        self.bucket(bucket).count() < K_VALUE.get()
    }
}

impl Entry {
    fn id(&self) -> PeerId {
        *self.key.preimage()
    }

    /// The oldest addresses make room.
    fn add(&mut self, addresses: impl IntoIterator<Item = Multiaddr>) {
        for address in addresses {
            self.addresses.retain(|known| *known != address);
            self.addresses.push(address);
        }
        self.addresses.drain(..self.addresses.len().saturating_sub(ADDRESSES_PER_PEER));
    }
}

#[cfg(test)]
mod tests {
    use libp2p::identity::Keypair;

    use super::*;

    fn id(number: u16) -> PeerId {
        let seed = keryx_identity::Hash::of(&number.to_be_bytes());
        Keypair::ed25519_from_bytes(*seed.as_bytes()).unwrap().public().to_peer_id()
    }

    fn address(port: u16) -> Multiaddr {
        format!("/ip4/127.0.0.1/tcp/{port}").parse().unwrap()
    }

    fn admit(table: &mut Table, id: PeerId, now: Instant) -> Admission {
        table.admit(Peer { id, addresses: vec![address(1)] }, |_| false, now)
    }

    /// Peers that all belong in the widest bucket.
    fn far() -> Vec<PeerId> {
        let own = KBucketKey::from(id(0));
        (1..100).map(id).filter(|peer| own.distance(&KBucketKey::from(*peer)).ilog2() == Some(255)).collect()
    }

    #[test]
    fn it_keeps_twenty_of_each_bucket_and_so_all_of_the_closest() {
        let now = Instant::now();
        let own = KBucketKey::from(id(0));
        let mut table = Table::new(id(0), now);
        let mut all: Vec<_> = (0..1000).map(id).collect();
        for peer in &all {
            admit(&mut table, *peer, now);
        }
        all.sort_by_key(|peer| own.distance(&KBucketKey::from(*peer)));
        assert_eq!(table.closest(&own).take(20).map(|(peer, _)| peer).collect::<Vec<_>>(), all[1..21]);
        assert_eq!([255, 254, 253].map(|bucket| table.bucket(bucket).count()), [20; 3]);
        assert!(table.len() < 150 && (8..14).contains(&table.buckets()), "{}", table.len());
    }

    #[test]
    fn a_newcomer_replaces_only_a_peer_that_fails_and_challenges_are_rare() {
        let (start, peers) = (Instant::now(), far());
        let mut table = Table::new(id(0), start);
        assert!(peers[..20].iter().all(|peer| admit(&mut table, *peer, start) == Admission::Entered));
        let newcomer = peers[20];
        assert_eq!(admit(&mut table, newcomer, start), Admission::Unchanged);

        assert_eq!(admit(&mut table, newcomer, start + CHALLENGE), Admission::Challenges(peers[0]));
        assert_eq!(admit(&mut table, peers[21], start + CHALLENGE), Admission::Unchanged);
        table.seen(&peers[0], None);
        assert_eq!(table.failed(&peers[0]), None);

        let entry = Peer { id: newcomer, addresses: vec![address(1)] };
        let admission = table.admit(entry, |peer| *peer == peers[1], start + 2 * CHALLENGE);
        assert_eq!(admission, Admission::Challenges(peers[2]));
        assert_eq!(table.failed(&peers[2]), Some(newcomer));
        assert!(table.len() == 20 && table.addresses(&peers[2]).is_empty());
    }

    #[test]
    fn a_peer_has_few_addresses_and_leaves_with_its_last() {
        let now = Instant::now();
        let mut table = Table::new(id(0), now);
        admit(&mut table, id(1), now);
        (2..=20).for_each(|port| table.seen(&id(1), Some(address(port))));
        let kept: Vec<_> = (13..=20).map(address).collect();
        assert_eq!(table.addresses(&id(1)), kept);
        table.drop_addresses(&id(1), &kept[1..]);
        assert_eq!(table.len(), 1);
        table.drop_addresses(&id(1), &kept);
        assert_eq!(table.len(), 0);
    }
}
