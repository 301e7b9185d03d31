//! The peers that a node remembers, so that it needs no bootstrap node after its first start.

use std::sync::Arc;

use hashlink::LruCache;
use keryx_discovery::Contact;
use keryx_identity::Hash;
use keryx_io::scope::Scope;
use keryx_messaging::{Result, store::Table};
use libp2p::{Multiaddr, PeerId};

use super::dht::Dht;
use crate::{address::Peer, config::Config, store::Store};

/// Enough that one is still there after a long absence.
const REMEMBERED: usize = 64;
/// Kademlia asks three peers at a time, so a table full of dead ones would stall every lookup.
const SEEDS_AT_ONCE: usize = 8;
/// DHT peers to start from, by the hash of the network's name.
pub(crate) const PEERS: Table<Hash, Vec<Contact>> = Table::of_node(0x54);

pub(super) struct Book {
    store: Arc<Store>,
    network: Hash,
    peers: LruCache<PeerId, Vec<Multiaddr>>,
    changed: bool,
    /// How many remembered peers have been tried as ways in.
    tried: usize,
}

impl Book {
    pub(super) async fn load(config: &Config, store: Arc<Store>) -> Result<Self> {
        let network = Hash::of(config.network.as_bytes());
        let saved = store.read(move |db| PEERS.get(db, &network)).await?.unwrap_or_default();
        let mut peers = LruCache::new(REMEMBERED);
        // These were filtered when they were learned.
        peers.extend(
            saved
                .iter()
                .filter_map(|contact| Peer::from_contact(contact, Scope::Loopback))
                .map(|peer| (peer.id, peer.addresses)),
        );
        Ok(Self { store, network, peers, changed: false, tried: 0 })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&PeerId, &Vec<Multiaddr>)> {
        self.peers.iter()
    }

    /// Puts a DHT server in the routing table with exactly these addresses, and remembers it.
    pub(super) fn learn(&mut self, dht: &mut Dht, peer: PeerId, addresses: Vec<Multiaddr>) {
        let old = self.peers.insert(peer, addresses.clone());
        if old.as_ref() != Some(&addresses) {
            self.changed = true;
            dht.table.remove(&peer);
        }
        dht.admit(Peer { id: peer, addresses });
    }

    /// Drops a peer that has stopped being a DHT server.
    pub(super) fn forget(&mut self, dht: &mut Dht, peer: &PeerId) {
        self.changed |= self.peers.remove(peer).is_some();
        dht.table.remove(peer);
    }

    /// The next few peers to try as ways in, the most recently seen first.
    pub(super) fn seeds(&mut self) -> Vec<Peer> {
        let all = self.peers.iter().rev().cycle().skip(self.tried % self.peers.len().max(1));
        let seeds = all.take(SEEDS_AT_ONCE.min(self.peers.len()));
        let seeds = seeds.map(|(id, addresses)| Peer { id: *id, addresses: addresses.clone() }).collect();
        self.tried += SEEDS_AT_ONCE;
        seeds
    }

    pub(super) fn save(&mut self) {
        if std::mem::take(&mut self.changed) {
            let contact = |(id, addresses): (&PeerId, &Vec<_>)| {
                Peer { id: *id, addresses: addresses.clone() }.contact()
            };
            let network = self.network;
            let contacts = self.peers.iter().map(contact).collect();
            self.store.write_behind(move |txn| PEERS.put(txn, &network, &contacts));
        }
    }
}
