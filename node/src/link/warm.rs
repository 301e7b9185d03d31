//! Pinging a link between calls, so that a call finds it known to be up.
//!
//! Only an answer shows that a peer is alive, and a call that gets none can only end as `outcome_unknown`.
//! Asking ahead of time keeps that as rare as a ping before each call would, and costs the call no round trip.

use std::{
    sync::Weak,
    time::{Duration, Instant},
};

use keryx_wire::Request;
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{Link, pool::DOUBT};

/// Each costs four small packets in three seconds. Calls on further links are preceded by a ping.
pub(super) const LINKS: usize = 64;
/// An answer may be this much later than the last one was, and the link is still not in doubt.
const JITTER: Duration = Duration::from_millis(250);

/// Ends once the link has had no call for `time`, or has failed.
pub(super) async fn keep(link: Weak<Link>, time: Duration, _permit: OwnedSemaphorePermit) {
    let mut round_trip = JITTER;
    while let Some(link) = link.upgrade() {
        if link.called.lock().take_if(|called| called.elapsed() >= time).is_some() {
            return;
        }
        let pause = DOUBT.saturating_sub(JITTER + round_trip).max(JITTER);
        let silence = link.silence();
        if silence < pause {
            drop(link);
            sleep(pause - silence).await;
            continue;
        }
        let sent = Instant::now();
        if link.request(Request::Ping).await.is_err() {
            link.called.lock().take();
            return;
        }
        round_trip = sent.elapsed();
    }
}
