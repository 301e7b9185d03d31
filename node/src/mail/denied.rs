//! The members of an agent's groups that its policy denies, by whatever rule.

use hashlink::LruCache;
use keryx_identity::Did;
use parking_lot::Mutex;

/// The members of four of the largest groups.
const REMEMBERED: usize = 1024;

/// Those whose last packets were denied. Only a sender's own packets
/// come with its name and its credential, which a rule may be about.
pub(crate) struct DeniedMembers(Mutex<LruCache<Did, ()>>);

impl Default for DeniedMembers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED)))
    }
}

impl DeniedMembers {
    pub(super) fn note(&self, sender: Did, is_denied: bool) {
        let mut denied = self.0.lock();
        if is_denied {
            denied.insert(sender, ());
        } else {
            denied.remove(&sender);
        }
    }

    pub(crate) fn has(&self, sender: Did) -> bool {
        self.0.lock().contains_key(&sender)
    }
}
