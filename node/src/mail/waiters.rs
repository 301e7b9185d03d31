//! Who waits for which message to change state.

use std::collections::HashMap;

use hashlink::LruCache;
use keryx_identity::Did;
use keryx_messaging::{MessageId, outbox::Entry};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<MessageId, watch::Sender<Option<Entry>>>>);

/// Marked when what is known of the delivery of any group's messages may have changed.
#[derive(Default)]
pub(crate) struct PacketNews(pub(crate) watch::Sender<()>);

/// The latest entries of any agent that were queued or changed. Most waits are for one of them, and
/// a read of the store costs a switch of threads.
pub(crate) struct Recent(Mutex<LruCache<(Did, MessageId), Entry>>);

impl Default for Recent {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(8192)))
    }
}

impl Recent {
    pub(crate) fn get(&self, sender: Did, id: MessageId) -> Option<Entry> {
        self.0.lock().peek(&(sender, id)).cloned()
    }

    pub(crate) fn note(&self, sender: Did, entries: &[Entry]) {
        self.0.lock().extend(entries.iter().map(|entry| ((sender, entry.id), entry.clone())));
    }

    /// For when an agent's entries have gone, or come from elsewhere.
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Sees each change to one entry from the moment it was made.
pub(crate) struct Waiter<'a> {
    waiters: &'a Waiters,
    id: MessageId,
    changes: watch::Receiver<Option<Entry>>,
}

impl Waiters {
    pub(crate) fn watch(&self, id: MessageId) -> Waiter<'_> {
        Waiter { waiters: self, id, changes: self.0.lock().entry(id).or_default().subscribe() }
    }

    pub(super) fn changed(&self, entries: &[Entry]) {
        let waiters = self.0.lock();
        for entry in entries {
            if let Some(waiter) = waiters.get(&entry.id) {
                waiter.send_replace(Some(entry.clone()));
            }
        }
    }
}

impl Waiter<'_> {
    pub(crate) async fn next(&mut self) -> Option<Entry> {
        self.changes.changed().await.ok()?;
        self.changes.borrow_and_update().clone()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.waiters.0.lock();
        // Swapped out under the lock, so that of two that end together one sees itself as the last.
        drop(std::mem::replace(&mut self.changes, watch::channel(None).1));
        if waiters.get(&self.id).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.id);
        }
    }
}
