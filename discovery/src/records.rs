//! The records that a node holds for the DHT. Nothing gets in without being validated.

use std::collections::{BTreeMap, BTreeSet};

use keryx_identity::{Blob, Hash, Signed, Timestamp};

use crate::{
    AgentRecord, RecordError,
    record::{is_too_far_ahead, supersedes},
    record_key,
};

/// A bounded store of valid agent records, each with a note `N` of the caller's on where it came from.
///
/// Keys are free, so a flood can always be closer to this node than the agents that it knows. Half of
/// the places are therefore settled on whoever came first, and only the others go to the closest.
#[derive(Debug)]
pub struct RecordStore<N> {
    network: String,
    origin: Hash,
    capacity: usize,
    /// Keyed by Kademlia distance from this node.
    records: BTreeMap<[u8; 32], Held<N>>,
    /// Those that may have to make room. The last is the one least ours to keep.
    unsettled: BTreeSet<[u8; 32]>,
}

/// A record in a [`RecordStore`]. It stays encoded, which takes half the memory.
#[derive(Debug)]
pub struct Held<N> {
    /// The signed record.
    pub bytes: Blob,
    /// When it stops being valid.
    pub expires: Timestamp,
    /// The caller's note on it.
    pub note: N,
    key: Hash,
    sequence: u64,
}

/// What a successful [`RecordStore::put`] changed.
#[derive(Debug, PartialEq, Eq)]
pub enum Stored {
    /// The very same record was held already.
    Unchanged,
    /// The record is new.
    New {
        /// The key of the record that made room for it.
        evicted: Option<Hash>,
    },
}

impl<N> RecordStore<N> {
    /// An empty store for the node with this binary peer id.
    pub fn new(network: &str, peer: &[u8], capacity: usize) -> Self {
        let (records, unsettled) = Default::default();
        Self { network: network.into(), origin: Hash::of(peer), capacity, records, unsettled }
    }

    /// Validates a record offered under `key`, and keeps it if it is the newest.
    pub fn put(&mut self, key: &[u8], bytes: Blob, note: N, now: Timestamp) -> Result<Stored, RecordError> {
        // Republishing is the common case, and needs no second signature check.
        if self.get(key, now).is_some_and(|held| held.bytes == bytes) {
            return Ok(Stored::Unchanged);
        }
        let record = AgentRecord::validate(bytes, &self.network, now)?;
        let record = self.hold(&record, note);
        if record.key.as_bytes() != key {
            return Err(RecordError::WrongKey);
        }
        // What was taken while this node's own clock ran ahead would beat every true record.
        if self.get(key, now).is_some_and(|held| is_too_far_ahead(held.sequence, now)) {
            self.records.insert(self.distance(key), record);
            return Ok(Stored::New { evicted: None });
        }
        self.keep_if_newest(record)
    }

    /// Keeps a record that is known to be valid, if it is the newest.
    pub fn insert(&mut self, record: &Signed<AgentRecord>, note: N) -> Result<Stored, RecordError> {
        self.keep_if_newest(self.hold(record, note))
    }

    fn keep_if_newest(&mut self, record: Held<N>) -> Result<Stored, RecordError> {
        let distance = self.distance(record.key.as_bytes());
        let is_newer =
            |held: &Held<N>| supersedes((held.sequence, &held.bytes), (record.sequence, &record.bytes));
        if self.records.get(&distance).is_some_and(is_newer) {
            return Err(RecordError::Older);
        }
        let is_new = self.records.insert(distance, record).is_none();
        if is_new && self.records.len() - self.unsettled.len() > self.capacity / 2 {
            self.unsettled.insert(distance);
        }
        if self.records.len() <= self.capacity {
            return Ok(Stored::New { evicted: None });
        }
        match self.unsettled.pop_last().and_then(|farthest| self.records.remove_entry(&farthest)) {
            Some((farthest, record)) if farthest != distance => Ok(Stored::New { evicted: Some(record.key) }),
            _ => Err(RecordError::Full),
        }
    }

    /// The unexpired record under `key`.
    pub fn get(&self, key: &[u8], now: Timestamp) -> Option<&Held<N>> {
        self.records.get(&self.distance(key)).filter(|record| record.expires > now)
    }

    /// Whether the record held under `key` keeps its place. To restore a store, insert those first.
    pub fn is_settled(&self, key: &[u8]) -> bool {
        !self.unsettled.contains(&self.distance(key))
    }

    /// Drops expired records, and returns their keys.
    pub fn expire(&mut self, now: Timestamp) -> Vec<Hash> {
        let expired = self.records.extract_if(.., |_, record| record.expires <= now);
        let keys = expired.map(|(distance, record)| {
            self.unsettled.remove(&distance);
            record.key
        });
        keys.collect()
    }

    fn hold(&self, record: &Signed<AgentRecord>, note: N) -> Held<N> {
        let key = record_key(&self.network, &record.signer());
        Held { bytes: record.bytes().clone(), expires: record.expires, note, key, sequence: record.sequence }
    }

    fn distance(&self, key: &[u8]) -> [u8; 32] {
        let point = Hash::of(key);
        std::array::from_fn(|index| point.as_bytes()[index] ^ self.origin.as_bytes()[index])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use keryx_identity::{AgentKey, StatementError};

    use super::*;
    use crate::{Contact, Prekey};

    const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
    const DAY: Duration = Duration::from_hours(24);

    fn key(agent: u8) -> Hash {
        record_key("main", &AgentKey::from_seed(&[agent; 32]).did())
    }

    fn record(agent: u8, change: impl FnOnce(&mut AgentRecord)) -> Blob {
        let mut record = AgentRecord {
            network: "main".into(),
            sequence: NOW.as_millis(),
            expires: NOW + AgentRecord::LIFETIME,
            home: Contact { peer: vec![1].into(), addresses: vec![] },
            mailboxes: vec![],
            prekey: Prekey { epoch: 0, key: vec![2].into() },
            card: Hash::of(b""),
            name: None,
            owner: None,
            tenure: None,
            replicas: None,
            replica_of: None,
        };
        change(&mut record);
        Signed::new(&AgentKey::from_seed(&[agent; 32]), record).bytes().clone()
    }

    #[test]
    fn invalid_records_are_refused_and_the_held_one_stays() {
        let mut store = RecordStore::new("main", b"node", 10);
        let good = record(1, |_| ());
        let mut put = |bytes| store.put(key(1).as_bytes(), bytes, (), NOW);
        assert_eq!(put(good.clone()), Ok(Stored::New { evicted: None }));
        assert_eq!(put(good.clone()), Ok(Stored::Unchanged));

        let mut forged = record(1, |r| r.sequence += 1).to_vec();
        *forged.last_mut().unwrap() ^= 1;
        assert_eq!(put(forged.into()), Err(StatementError::BadSignature.into()));
        assert_eq!(put(record(2, |r| r.sequence += 1)), Err(RecordError::WrongKey));
        assert_eq!(put(record(1, |r| r.sequence -= 1)), Err(RecordError::Older));
        assert_eq!(put(record(1, |r| r.expires = NOW)), Err(RecordError::Expired));
        assert_eq!(put(record(1, |r| r.network = "test".into())), Err(RecordError::OtherNetwork));
        assert_eq!(put(record(1, |r| r.sequence = u64::MAX)), Err(RecordError::FromTheFuture));
        assert_eq!(put(record(1, |r| r.expires = NOW + 32 * DAY)), Err(RecordError::FromTheFuture));
        assert_eq!(put(record(1, |r| r.prekey.key = vec![0; 8192].into())), Err(RecordError::TooLarge));
        assert_eq!(put(record(1, |r| r.mailboxes = vec![r.home.clone(); 9])), Err(RecordError::TooLarge));
        assert_eq!(store.get(key(1).as_bytes(), NOW).unwrap().bytes, good);
    }

    #[test]
    fn a_record_from_a_clock_that_ran_ahead_blocks_no_later_one() {
        for ahead in [DAY / 2, DAY, DAY + DAY / 2, 365 * DAY] {
            let mut store = RecordStore::new("main", b"node", 10);
            let then = NOW + ahead;
            let wrong = record(1, |r| (r.sequence, r.expires) = (then.as_millis(), then + DAY));
            store.put(key(1).as_bytes(), wrong, (), then).unwrap();
            let now = NOW + Duration::from_secs(1);
            let next = record(1, |r| r.sequence = AgentRecord::next_sequence(Some(then.as_millis()), now));
            assert_eq!(store.put(key(1).as_bytes(), next, (), now), Ok(Stored::New { evicted: None }));
        }
    }

    #[test]
    fn a_tie_ends_the_same_in_either_order() {
        let a = record(1, |r| r.prekey.epoch = 1);
        let b = record(1, |r| r.prekey.epoch = 2);
        let winners = [[a.clone(), b.clone()], [b, a]].map(|order| {
            let mut store = RecordStore::new("main", b"node", 10);
            order.into_iter().for_each(|bytes| drop(store.put(key(1).as_bytes(), bytes, (), NOW)));
            store.get(key(1).as_bytes(), NOW).unwrap().bytes.clone()
        });
        assert_eq!(winners[0], winners[1]);
    }

    #[test]
    fn a_full_store_keeps_the_first_and_the_closest_until_they_expire() {
        let mut store = RecordStore::new("main", b"node", 6);
        for (agents, now) in [(0..40, NOW), (40..80, NOW + AgentRecord::LIFETIME)] {
            let expires = now + AgentRecord::LIFETIME;
            for agent in agents.clone() {
                let _ = store.put(key(agent).as_bytes(), record(agent, |r| r.expires = expires), (), now);
            }
            let mut kept: Vec<Hash> = agents.map(key).collect();
            kept[3..].sort_by_key(|key| store.distance(key.as_bytes()));
            kept.truncate(6);
            kept.sort_by_key(|key| store.distance(key.as_bytes()));

            assert!(store.get(kept[0].as_bytes(), expires).is_none());
            assert_eq!(store.expire(expires), kept);
        }
    }
}
