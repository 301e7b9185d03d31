//! The part of the directory that a node holds: who is listed under the topics closest to it.
//!
//! Kademlia's provider records would keep 20 providers a key, unsigned and unacknowledged. Here
//! every provider is kept, and read in pages.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    time::Duration,
};

use keryx_identity::{Blob, Hash, Timestamp, cbor};
use minicbor::{Decode, Encode};

use crate::{Contact, Entry, Listing, ListingError, Topic, record::CLOCK_SLACK};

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
    /// A signed [`Entry`]. It travels only in requests of its own, which `keryx 1` knows to decline.
    #[n(2)]
    Entry(#[n(0)] Blob),
}

/// What a holder has taken under a topic since a reader last asked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Changes {
    /// Of each entry, the first 8 bytes of its SHA-256.
    #[n(0)]
    pub digests: Vec<u64>,
    /// What to ask after next time.
    #[n(1)]
    pub cursor: u64,
    /// Whether there is more after that already.
    #[n(2)]
    pub has_more: bool,
    /// Whether the holder knows of agents that the catalogue lacks.
    #[n(3)]
    pub is_partial: bool,
}

impl Changes {
    /// Digests in one answer, or in one request for their entries.
    pub const MOST: usize = 8192;

    /// Of a signed entry.
    pub fn digest(entry: &[u8]) -> u64 {
        Hash::of(entry).as_bytes().iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
    }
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
    /// False for the listing of an agent that has no entry, and absent if `keryx 1` stored it.
    #[n(5)]
    is_catalogued: Option<bool>,
    /// Its place in the order of arrival, in this run.
    #[cbor(skip)]
    serial: u64,
    #[cbor(skip)]
    digest: u64,
}

impl Slot {
    /// Whether it belongs to the catalogue.
    pub fn is_entry(&self) -> bool {
        matches!(self.posting, Posting::Entry(_))
    }

    /// Whether it lists an agent that only the directory has.
    pub fn is_uncatalogued(&self) -> bool {
        matches!(self.posting, Posting::Listing(_)) && self.is_catalogued != Some(true)
    }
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
    /// The last that a slot was given.
    serial: u64,
    uncatalogued: usize,
}

impl Directory {
    /// An empty directory of at most `capacity` bytes. Its [cursors](Changes::cursor) start from `serial`.
    /// If that is random, one of an earlier run is not taken for one of this.
    pub fn new(network: &str, capacity: usize, serial: u64) -> Self {
        let slots = BTreeMap::new();
        Self {
            network: network.into(),
            capacity,
            used: 0,
            used_by: HashMap::new(),
            slots,
            serial,
            uncatalogued: 0,
        }
    }

    /// The memory that its postings take, roughly.
    pub fn bytes(&self) -> usize {
        self.used
    }

    /// Whether it lists an agent that has no entry.
    pub fn has_uncatalogued(&self) -> bool {
        self.uncatalogued > 0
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
        let mut is_catalogued = true;
        let (member, issued, lifetime) = match &posting {
            Posting::Listing(bytes) => {
                let listing = Listing::validate(bytes.clone(), &self.network, topic, now)?;
                is_catalogued = listing.is_catalogued == Some(true) || listing.summary.is_none();
                (Hash::of(listing.signer().as_bytes()), listing.issued, Listing::LIFETIME)
            }
            Posting::Entry(bytes) => {
                let entry = Entry::validate(bytes.clone(), &self.network, topic, now)?;
                (Hash::of(entry.signer().as_bytes()), entry.issued, Listing::LIFETIME)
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
        // An entry that is posted again is no change.
        let serial = held.filter(|held| held.posting == posting).map_or(0, |held| held.serial);
        let is_catalogued = Some(is_catalogued);
        let slot = Slot {
            posting,
            issued,
            expires: issued + lifetime,
            source,
            size,
            is_catalogued,
            serial,
            digest: 0,
        };
        self.restore(topic, member, slot.clone());
        Ok((member, slot))
    }

    /// Puts back a slot that [`Directory::post`] returned.
    pub fn restore(&mut self, topic: Topic, member: Hash, mut slot: Slot) {
        if let Posting::Entry(bytes) = &slot.posting {
            slot.digest = Changes::digest(bytes);
        }
        if slot.serial == 0 {
            self.serial += 1;
            slot.serial = self.serial;
        }
        self.uncatalogued += usize::from(slot.is_uncatalogued());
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

    /// The entries under a topic that have come after a cursor.
    pub fn changes(&self, topic: Topic, after: u64, now: Timestamp) -> Changes {
        let after = if after > self.serial { 0 } else { after };
        let newer = self.under(topic, now).filter(|slot| slot.serial > after);
        let mut newer: Vec<_> = newer.map(|slot| (slot.serial, slot.digest)).collect();
        newer.sort_unstable();
        let has_more = newer.len() > Changes::MOST;
        newer.truncate(Changes::MOST);
        let cursor = newer.last().filter(|_| has_more).map_or(self.serial, |(serial, _)| *serial);
        Changes {
            digests: newer.into_iter().map(|(_, digest)| digest).collect(),
            cursor,
            has_more,
            is_partial: false,
        }
    }

    /// A page of the entries with these digests. The reader asks again for the rest.
    pub fn entries(&self, topic: Topic, digests: &[u64], now: Timestamp) -> Vec<Blob> {
        let wanted: HashSet<_> = digests.iter().take(Changes::MOST).collect();
        let mut entries = Vec::new();
        let mut bytes = 0;
        for slot in self.under(topic, now).filter(|slot| wanted.contains(&slot.digest)) {
            if let Posting::Entry(entry) = &slot.posting {
                entries.push(entry.clone());
                bytes += entry.len();
            }
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        entries
    }

    fn under(&self, topic: Topic, now: Timestamp) -> impl Iterator<Item = &Slot> {
        let [first, last] = [0, u8::MAX].map(|byte| (topic, Hash::from_bytes([byte; 32])));
        self.slots.range(first..=last).map(|(_, slot)| slot).filter(move |slot| slot.expires > now)
    }

    /// Drops expired postings, and returns where they were.
    pub fn expire(&mut self, now: Timestamp) -> Vec<(Topic, Hash)> {
        let expired: Vec<_> = self.slots.extract_if(.., |_, slot| slot.expires <= now).collect();
        expired.iter().for_each(|(_, slot)| self.release(slot));
        expired.into_iter().map(|(place, _)| place).collect()
    }

    fn release(&mut self, slot: &Slot) {
        self.used -= slot.size;
        self.uncatalogued -= usize::from(slot.is_uncatalogued());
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
        let listing =
            Listing { network: "main".into(), word: "tide".into(), issued, summary, is_catalogued: None };
        Posting::Listing(Signed::new(&key, listing).bytes().clone())
    }

    #[test]
    fn pages_hold_every_provider_once() {
        let mut directory = Directory::new("main", 1 << 24, 0);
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
    fn a_reader_is_told_each_new_entry_once() {
        let mut directory = Directory::new("main", 1 << 20, 1000);
        let key = AgentKey::from_seed(&[1; 32]);
        let topic = Topic::shard("main", Entry::shard_of(&key.did()));
        let mut cursor = u64::MAX;
        for (issued, is_new) in [(NOW, true), (NOW, false), (NOW + Duration::from_secs(1), true)] {
            let entry = Signed::new(&key, Entry { network: "main".into(), issued, ..Entry::default() });
            directory.post(topic, Posting::Entry(entry.bytes().clone()), b"node", NOW).unwrap();
            let changes = directory.changes(topic, cursor, NOW);
            let expected = Vec::from_iter(is_new.then(|| entry.bytes().clone()));
            assert_eq!(directory.entries(topic, &changes.digests, NOW), expected);
            cursor = changes.cursor;
        }
    }

    #[test]
    fn a_withdrawn_listing_cannot_be_replayed() {
        let mut directory = Directory::new("main", 1 << 20, 0);
        let withdrawal = listing(1, NOW + Duration::from_secs(1), None);
        directory.post(topic(), withdrawal.clone(), b"node", NOW).unwrap();
        let replay = directory.post(topic(), listing(1, NOW, Some("tides")), b"other", NOW);
        assert_eq!(replay, Err(DirectoryError::Older));
        assert_eq!(directory.page(topic(), None, NOW).0, [withdrawal]);
    }

    #[test]
    fn a_listing_taken_while_the_clock_ran_ahead_blocks_no_later_one() {
        let mut directory = Directory::new("main", 1 << 20, 0);
        let then = NOW + 2 * CLOCK_SLACK;
        directory.post(topic(), listing(1, then, Some("tides")), b"node", then).unwrap();
        directory.post(topic(), listing(1, NOW, None), b"node", NOW).unwrap();
        assert_eq!(directory.page(topic(), None, NOW).0, [listing(1, NOW, None)]);
    }

    #[test]
    fn postings_that_do_not_belong_are_refused() {
        let mut directory = Directory::new("main", 1 << 20, 0);
        let mut post = |topic, posting| directory.post(topic, posting, b"node", NOW).unwrap_err();
        assert_eq!(post(topic(), listing(1, NOW, Some("weather"))), ListingError::WrongTopic.into());
        assert_eq!(post(Topic::word("test", "tide"), listing(1, NOW, None)), ListingError::WrongTopic.into());
        assert_eq!(post(topic(), listing(1, NOW - Listing::LIFETIME, None)), ListingError::OutOfDate.into());
        let other = Contact { peer: b"other"[..].into(), addresses: vec![] };
        assert_eq!(post(topic(), Posting::Pointer(other)), DirectoryError::BadPointer);
    }

    #[test]
    fn one_node_cannot_fill_the_directory_and_expiry_frees_its_share() {
        let mut directory = Directory::new("main", 8000, 0);
        let mut post =
            |agent, source: &[u8]| directory.post(topic(), listing(agent, NOW, Some("tide")), source, NOW);
        let accepted = (0..20).filter(|agent| post(*agent, b"greedy").is_ok()).count();
        assert!((1..20).contains(&accepted));
        assert!(post(99, b"modest").is_ok());
        assert_eq!(directory.expire(NOW + Listing::LIFETIME).len(), accepted + 1);
        assert_eq!((directory.used, directory.used_by.len()), (0, 0));
    }
}
