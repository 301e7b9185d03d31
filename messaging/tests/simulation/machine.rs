//! One simulated machine: a disk that loses what is not synced, and a clock of its own.

use std::{collections::BTreeMap, time::Duration};

use keryx_identity::Timestamp;
use keryx_messaging::{Result, store::Txn};

pub(crate) type Disk = BTreeMap<Vec<u8>, Vec<u8>>;

pub(crate) struct Machine<Effect> {
    /// What reads see, as in the node.
    pub(crate) synced: Disk,
    /// With the writes that wait for the next sync.
    written: Disk,
    /// What is released by that sync.
    effects: Vec<Effect>,
    /// Added to the true time.
    skew: Duration,
}

impl<Effect> Machine<Effect> {
    pub(crate) fn new(skew: Duration) -> Self {
        Self { synced: Disk::new(), written: Disk::new(), effects: Vec::new(), skew }
    }

    pub(crate) fn clock(&self, now: Timestamp) -> Timestamp {
        now + self.skew
    }

    pub(crate) fn write<T>(&mut self, rule: impl FnOnce(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        let mut txn = Txn::new(&self.written);
        let output = rule(&mut txn)?;
        for (key, value) in txn.into_changes() {
            match value {
                Some(value) => self.written.insert(key, value),
                None => self.written.remove(&key),
            };
        }
        Ok(output)
    }

    pub(crate) fn after_sync(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn sync(&mut self) -> Vec<Effect> {
        if self.synced != self.written {
            self.synced = self.written.clone();
        }
        std::mem::take(&mut self.effects)
    }

    pub(crate) fn crash(&mut self) {
        self.restore(self.synced.clone());
    }

    pub(crate) fn restore(&mut self, disk: Disk) {
        self.written = disk.clone();
        self.synced = disk;
        self.effects.clear();
    }
}
