//! The part of the directory that a node holds: who is listed under the topics closest to it.
//!
//! Kademlia's provider records would keep 20 providers a key, unsigned and unacknowledged. Here
//! every provider is kept, and read in pages.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    time::Duration,
};

use keryx_identity::{Blob, Hash, Timestamp, cbor};
use minicbor::{Decode, Encode};

use crate::{Contact, Listing, ListingError, Topic, record::CLOCK_SLACK};

/// Holders of a document repost hourly, and a pointer to an absent one is of no use.
const POINTER_LIFETIME: Duration = Duration::from_hours(24);
const LARGEST_POINTER: usize = 4096;
const PAGE_BYTES: usize = 128 * 1024;
/// What a posting costs in memory besides its own bytes.
const OVERHEAD: usize = 256;
/// One node may fill this fraction of a directory.
const SHARES: usize = 4;

/// What can be posted under a topic.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Posting {
    /// A signed [`Listing`].
    #[n(0)]
    Listing(#[n(0)] Blob),
    /// A node's word that it holds the topic's Protocol Document. A node can post only itself.
    #[n(1)]
    Pointer(#[n(0)] Contact),
}

/// A posting as it is held.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Slot {
    #[n(0)]
    posting: Posting,
    #[n(1)]
    issued: Timestamp,
    #[n(2)]
    expires: Timestamp,
    /// The node whose share it counts against.
    #[n(3)]
    source: Hash,
    #[n(4)]
    size: usize,
}

/// Why a posting was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DirectoryError {
    /// The listing is not valid.
    #[error(transparent)]
    Listing(#[from] ListingError),
    /// The pointer is too large, or names another node than its sender.
    #[error("a pointer must name the node that posts it, in at most 4 KiB")]
    BadPointer,
    /// A later listing is held.
    #[error("a newer listing is known")]
    Older,
    /// The directory, or the sender's share of it, is full.
    #[error("the directory is full")]
    Full,
}

/// Valid postings by topic and member, bounded in bytes. A member is an agent or a node, hashed.
#[derive(Debug)]
pub struct Directory {
    network: String,
    capacity: usize,
    used: usize,
    used_by: HashMap<Hash, usize>,
    slots: BTreeMap<(Topic, Hash), Slot>,
}

impl Directory {
    /// An empty directory of at most `capacity` bytes.
    pub fn new(network: &str, capacity: usize) -> Self {
        Self { network: network.into(), capacity, used: 0, used_by: HashMap::new(), slots: BTreeMap::new() }
    }

    /// Validates and keeps what the node `source` posted. Returns its member and slot, to persist.
    pub fn post(
        &mut self,
        topic: Topic,
        posting: Posting,
        source: &[u8],
        now: Timestamp,
    ) -> Result<(Hash, Slot), DirectoryError> {
        let size = cbor::to_vec(&posting).len();
        let (member, issued, lifetime) = match &posting {
            Posting::Listing(bytes) => {
                let listing = Listing::validate(bytes.clone(), &self.network, topic, now)?;
                (Hash::of(listing.signer().as_bytes()), listing.issued, Listing::LIFETIME)
            }
            Posting::Pointer(contact) if *contact.peer == *source && size <= LARGEST_POINTER => {
                (Hash::of(source), now, POINTER_LIFETIME)
            }
            Posting::Pointer(_) => return Err(DirectoryError::BadPointer),
        };
        let held = self.slots.get(&(topic, member));
        // One that was taken while this node's own clock ran ahead would beat every true posting.
        if held.is_some_and(|held| held.issued > issued && held.issued <= now + CLOCK_SLACK) {
            return Err(DirectoryError::Older);
        }
        let source = Hash::of(source);
        let size = size + OVERHEAD;
        let growth = size.saturating_sub(held.map_or(0, |held| held.size));
        let share = self.used_by.get(&source).copied().unwrap_or(0);
        if self.used + growth > self.capacity || share + growth > self.capacity / SHARES {
            return Err(DirectoryError::Full);
        }
        let slot = Slot { posting, issued, expires: issued + lifetime, source, size };
        self.restore(topic, member, slot.clone());
        Ok((member, slot))
    }

    /// Puts back a slot that [`Directory::post`] returned.
    pub fn restore(&mut self, topic: Topic, member: Hash, slot: Slot) {
        self.used += slot.size;
        *self.used_by.entry(slot.source).or_default() += slot.size;
        if let Some(old) = self.slots.insert((topic, member), slot) {
            self.release(&old);
        }
    }

    /// The postings after the member `after`, and the member to go on from if more remain.
    pub fn page(&self, topic: Topic, after: Option<Hash>, now: Timestamp) -> (Vec<Posting>, Option<Hash>) {
        let first = Bound::Included((topic, Hash::from_bytes([0; 32])));
        let start = after.map_or(first, |member| Bound::Excluded((topic, member)));
        let slots = self.slots.range((start, Bound::Unbounded)).take_while(|((key, _), _)| *key == topic);
        let mut postings = Vec::new();
        let mut bytes = 0;
        let mut last = None;
        for ((_, member), slot) in slots.filter(|(_, slot)| slot.expires > now) {
            if bytes >= PAGE_BYTES {
                return (postings, last);
            }
            postings.push(slot.posting.clone());
            bytes += slot.size;
            last = Some(*member);
        }
        (postings, None)
    }

    /// Drops expired postings, and returns where they were.
    pub fn expire(&mut self, now: Timestamp) -> Vec<(Topic, Hash)> {
        let expired: Vec<_> = self.slots.extract_if(.., |_, slot| slot.expires <= now).collect();
        expired.iter().for_each(|(_, slot)| self.release(slot));
        expired.into_iter().map(|(place, _)| place).collect()
    }

    fn release(&mut self, slot: &Slot) {
        self.used -= slot.size;
        let share = self.used_by.remove(&slot.source).unwrap_or(0).saturating_sub(slot.size);
        if share > 0 {
            self.used_by.insert(slot.source, share);
        }
    }
}

#[cfg(test)]
mod tests {
    use keryx_identity::{AgentKey, Signed};

    use super::*;
    use crate::Summary;

    const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);

    fn topic() -> Topic {
        Topic::word("main", "tide")
    }

    fn listing(agent: u16, issued: Timestamp, description: Option<&str>) -> Posting {
        let key = AgentKey::from_seed(Hash::of(&agent.to_be_bytes()).as_bytes());
        let summary = description.map(|text| Summary {
            name: "a".into(),
            description: text.into(),
            skills: vec![],
            presentation: Default::default(),
        });
        let listing = Listing { network: "main".into(), word: "tide".into(), issued, summary };
        Posting::Listing(Signed::new(&key, listing).bytes().clone())
    }

    #[test]
    fn pages_hold_every_provider_once() {
        let mut directory = Directory::new("main", 1 << 24);
        let mut posted: Vec<_> = (0..700).map(|agent| listing(agent, NOW, Some("tides"))).collect();
        posted
            .iter()
            .for_each(|posting| drop(directory.post(topic(), posting.clone(), b"node", NOW).unwrap()));
        let mut after = None;
        let mut pages = 0;
        loop {
            let (page, next) = directory.page(topic(), after, NOW);
            page.iter().for_each(|got| drop(posted.remove(posted.iter().position(|p| p == got).unwrap())));
            after = next;
            pages += 1;
            if after.is_none() {
                break;
            }
        }
        assert!(posted.is_empty() && pages > 1);
    }

    #[test]
    fn a_withdrawn_listing_cannot_be_replayed() {
        let mut directory = Directory::new("main", 1 << 20);
        let withdrawal = listing(1, NOW + Duration::from_secs(1), None);
        directory.post(topic(), withdrawal.clone(), b"node", NOW).unwrap();
        let replay = directory.post(topic(), listing(1, NOW, Some("tides")), b"other", NOW);
        assert_eq!(replay, Err(DirectoryError::Older));
        assert_eq!(directory.page(topic(), None, NOW).0, [withdrawal]);
    }

    #[test]
    fn a_listing_taken_while_the_clock_ran_ahead_blocks_no_later_one() {
        let mut directory = Directory::new("main", 1 << 20);
        let then = NOW + 2 * CLOCK_SLACK;
        directory.post(topic(), listing(1, then, Some("tides")), b"node", then).unwrap();
        directory.post(topic(), listing(1, NOW, None), b"node", NOW).unwrap();
        assert_eq!(directory.page(topic(), None, NOW).0, [listing(1, NOW, None)]);
    }

    #[test]
    fn postings_that_do_not_belong_are_refused() {
        let mut directory = Directory::new("main", 1 << 20);
        let mut post = |topic, posting| directory.post(topic, posting, b"node", NOW).unwrap_err();
        assert_eq!(post(topic(), listing(1, NOW, Some("weather"))), ListingError::WrongTopic.into());
        assert_eq!(post(Topic::word("test", "tide"), listing(1, NOW, None)), ListingError::WrongTopic.into());
        assert_eq!(post(topic(), listing(1, NOW - Listing::LIFETIME, None)), ListingError::OutOfDate.into());
        let other = Contact { peer: b"other"[..].into(), addresses: vec![] };
        assert_eq!(post(topic(), Posting::Pointer(other)), DirectoryError::BadPointer);
    }

    #[test]
    fn one_node_cannot_fill_the_directory_and_expiry_frees_its_share() {
        let mut directory = Directory::new("main", 8000);
        let mut post =
            |agent, source: &[u8]| directory.post(topic(), listing(agent, NOW, Some("tide")), source, NOW);
        let accepted = (0..20).filter(|agent| post(*agent, b"greedy").is_ok()).count();
        assert!((1..20).contains(&accepted));
        assert!(post(99, b"modest").is_ok());
        assert_eq!(directory.expire(NOW + Listing::LIFETIME).len(), accepted + 1);
        assert_eq!((directory.used, directory.used_by.len()), (0, 0));
    }
}
