//! The webhooks that are being served. Callers on the public address cannot use up the local ones' room.

use std::{collections::HashMap, sync::Arc};

use keryx_node::Did;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::a2a::Entrance;

/// For the local address, and again for the public one. As many as a node runs tasks at once.
pub(super) const PER_SIDE: usize = 1024;
/// So that it takes 64 addresses to fill the public side.
pub(super) const PER_OUTSIDER: usize = 16;
/// Each holds a call open at an agent, so they must leave room for other calls. Further tasks are polled.
const STREAMS_PER_SIDE: usize = 16;

pub(super) struct Slots {
    taken: Mutex<HashMap<u64, Entry>>,
    local_streams: Arc<Semaphore>,
    public_streams: Arc<Semaphore>,
}

struct Entry {
    is_local: bool,
    origin: Option<String>,
    /// The agent and its task, once that is known.
    task: Option<(Did, String)>,
    wake: Arc<Notify>,
}

/// One webhook's place, until it is dropped.
pub(super) struct Slot {
    slots: Arc<Slots>,
    pub(super) serial: u64,
    is_local: bool,
    wake: Arc<Notify>,
}

impl Default for Slots {
    fn default() -> Self {
        let streams = || Arc::new(Semaphore::new(STREAMS_PER_SIDE));
        Self { taken: Mutex::default(), local_streams: streams(), public_streams: streams() }
    }
}

impl Slots {
    /// `None` if there is no room, or if that webhook has its place already.
    pub(super) fn take(self: &Arc<Self>, serial: u64, entrance: &Entrance) -> Option<Slot> {
        let is_local = matches!(entrance, Entrance::Local(_));
        let origin = if let Entrance::Public(origin) = entrance { Some(origin.clone()) } else { None };
        let mut taken = self.taken.lock();
        if taken.contains_key(&serial) {
            return None;
        }
        let on_side = taken.values().filter(|entry| entry.is_local == is_local).count();
        let of_outsider = taken.values().filter(|entry| origin.is_some() && entry.origin == origin).count();
        if on_side >= PER_SIDE || of_outsider >= PER_OUTSIDER {
            return None;
        }
        let wake = Arc::new(Notify::new());
        taken.insert(serial, Entry { is_local, origin, task: None, wake: wake.clone() });
        Some(Slot { slots: self.clone(), serial, is_local, wake })
    }

    /// Has the watchers of a task look again.
    pub(super) fn wake(&self, agent: Did, task: &str) {
        for entry in self.taken.lock().values() {
            if entry.task.as_ref().is_some_and(|(of, id)| *of == agent && id == task) {
                entry.wake.notify_one();
            }
        }
    }
}

impl Slot {
    pub(super) fn set_task(&self, agent: Did, task: &str) {
        if let Some(entry) = self.slots.taken.lock().get_mut(&self.serial) {
            entry.task = Some((agent, task.into()));
        }
    }

    pub(super) async fn woken(&self) {
        self.wake.notified().await;
    }

    pub(super) fn stream_permit(&self) -> Option<OwnedSemaphorePermit> {
        let streams = if self.is_local { &self.slots.local_streams } else { &self.slots.public_streams };
        streams.clone().try_acquire_owned().ok()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.taken.lock().remove(&self.serial);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::Grant;

    fn fill(slots: &Arc<Slots>, entrance: &Entrance) -> Vec<Slot> {
        std::iter::from_fn(|| slots.take(rand::random(), entrance)).collect()
    }

    #[test]
    fn an_outsider_has_its_share_and_the_public_side_cannot_crowd_out_the_local_one() {
        let slots = Arc::default();
        let grant = Grant::new("space", "key".into(), "secret");
        let one = fill(&slots, &Entrance::Public("one".into()));
        let other = fill(&slots, &Entrance::Public("other".into()));
        let shared = fill(&slots, &Entrance::Shared(grant.clone()));
        assert_eq!([one.len(), other.len()], [PER_OUTSIDER; 2]);
        assert_eq!(shared.len(), PER_SIDE - 2 * PER_OUTSIDER);
        assert_eq!(fill(&slots, &Entrance::Local(grant)).len(), PER_SIDE);
        drop(one);
        assert_eq!(fill(&slots, &Entrance::Public("third".into())).len(), PER_OUTSIDER);
    }
}
