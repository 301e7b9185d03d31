//! A searcher's copy of the catalogue.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use keryx_identity::{Did, Timestamp};

use super::Candidate;
use crate::Listing;

/// The latest entry of each agent, bounded in bytes.
#[derive(Default)]
pub struct Catalogue {
    capacity: usize,
    used: usize,
    agents: HashMap<Did, Arc<Candidate>>,
    digests: HashSet<u64>,
    has_overflowed: bool,
}

impl Catalogue {
    /// An empty one of at most `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Whether it has the entry with this [digest](crate::Changes).
    pub fn has(&self, digest: u64) -> bool {
        self.digests.contains(&digest)
    }

    /// Keeps an entry, unless it has a later one. Returns whether there was room.
    pub fn insert(&mut self, candidate: Candidate) -> bool {
        let held = self.agents.get(&candidate.did);
        if held.is_some_and(|held| held.issued >= candidate.issued) {
            return true;
        }
        // Even if the new one does not fit: it may take back what this one says.
        if let Some(held) = self.agents.remove(&candidate.did) {
            self.release(&held);
        }
        if self.used + candidate.size > self.capacity {
            self.has_overflowed = true;
            return false;
        }
        self.used += candidate.size;
        self.digests.insert(candidate.digest);
        self.agents.insert(candidate.did, candidate.into());
        true
    }

    /// An agent's entry.
    pub fn get(&self, agent: &Did) -> Option<&Arc<Candidate>> {
        self.agents.get(agent)
    }

    /// Every entry, in no order.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Candidate>> {
        self.agents.values()
    }

    /// The memory that they take, roughly.
    pub fn bytes(&self) -> usize {
        self.used
    }

    /// Whether it has had to leave an entry out.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Drops expired entries. Returns whether that has made room for those that were left out.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        let expired: Vec<_> =
            self.agents.extract_if(|_, held| held.issued + Listing::LIFETIME <= now).collect();
        expired.iter().for_each(|(_, held)| self.release(held));
        !expired.is_empty() && std::mem::take(&mut self.has_overflowed)
    }

    fn release(&mut self, candidate: &Candidate) {
        self.used -= candidate.size;
        self.digests.remove(&candidate.digest);
    }
}
