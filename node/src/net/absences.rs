//! The peers that are probably not running: a TCP port of theirs is closed, or their relay does not have them.
//!
//! That is known after one round trip, while a dial goes on for seconds, until QUIC gives up too.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use libp2p::PeerId;
use tokio::sync::watch;

/// More than a node dials in [`FRESH`].
const REMEMBERED: usize = 1024;
/// As long as the rest of the dial takes, which a later caller may join.
const FRESH: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Absences(watch::Sender<LruCache<PeerId, Instant>>);

impl Default for Absences {
    fn default() -> Self {
        Self(watch::Sender::new(LruCache::new(REMEMBERED)))
    }
}

impl Absences {
    /// Returns once the peer that `peer` names, which may not be known yet, seems to be absent.
    pub(crate) async fn noticed(&self, peer: impl Fn() -> Option<PeerId>) {
        let is_absent = |absences: &LruCache<PeerId, Instant>| {
            peer().and_then(|peer| absences.peek(&peer)).is_some_and(|since| since.elapsed() < FRESH)
        };
        let _ = self.0.subscribe().wait_for(is_absent).await;
    }

    pub(super) fn note(&self, peer: PeerId) {
        self.0.send_modify(|absences| {
            absences.insert(peer, Instant::now());
        });
    }

    pub(super) fn forget(&self, peer: &PeerId) {
        self.0.send_if_modified(|absences| {
            absences.remove(peer);
            false
        });
    }
}
