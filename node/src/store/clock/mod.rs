//! The time by which stored things expire.
//!
//! A wall clock that jumps a year ahead would expire all mail within a second. So the node also counts
//! time itself, on from where its last run stopped. After a jump it destroys only what has expired by
//! both, until the jump has lasted or a host confirms it.

mod count;

use std::time::{Duration, Instant};

pub(crate) use count::LastKnown;
use count::{AGREEMENT, Count, SKEW, apart};
use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const WITH_SLEEP: ClockId = ClockId::Boottime;
/// On macOS this one counts sleep. An [`Instant`] reads `CLOCK_UPTIME_RAW`, which does not.
#[cfg(not(target_os = "linux"))]
const WITH_SLEEP: ClockId = ClockId::Monotonic;

pub(crate) struct Clock {
    started: Instant,
    /// The machine's uptime at the start.
    uptime: Option<Duration>,
    count: Mutex<Count>,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), uptime: uptime(), count: Mutex::new(Count::from(Timestamp::now())) }
    }

    /// Counts on from the last run, if the wall clock is far from that. An ordinary pause is doubted
    /// too, until [`Self::compare`] or [`Self::accept_pause`].
    pub(crate) fn resume(&self, last: LastKnown) {
        self.count.lock().resume(last, Timestamp::now(), self.started.elapsed());
    }

    /// Believes that the node was off for as long as its clock says, since no host can tell.
    pub(crate) fn accept_pause(&self) {
        self.count.lock().accept_pause(Timestamp::now(), self.started.elapsed());
    }

    pub(crate) fn last_known(&self) -> LastKnown {
        self.count.lock().last_known(Timestamp::now(), self.started.elapsed())
    }

    /// The earliest that it may be now: for deciding that something has expired.
    pub(crate) fn earliest(&self) -> Timestamp {
        self.bounds().0
    }

    /// The latest that it may be now: for deciding how long to keep something.
    pub(crate) fn latest(&self) -> Timestamp {
        self.bounds().1
    }

    /// The earliest that it may be now, given a peer's word that `past` has passed.
    pub(crate) fn earliest_after(&self, past: Timestamp) -> Timestamp {
        let (earliest, latest) = self.bounds();
        past.clamp(earliest, latest)
    }

    pub(crate) fn has_jumped(&self) -> bool {
        let (earliest, latest) = self.bounds();
        earliest != latest
    }

    /// Whether the jump came while the node was off, so that its own count may be wrong as well.
    pub(crate) fn started_in_doubt(&self) -> bool {
        self.has_jumped() && self.count.lock().is_from_start()
    }

    /// Fails while new mail could be dated only by a time that is known to be wrong.
    pub(crate) fn ensure_usable(&self) -> Result<()> {
        if self.count.lock().is_wrong(Timestamp::now(), self.started.elapsed()) {
            return Err(Code::Unreachable.because(format_args!(
                "the node takes no new mail until its clock is set: it says {}",
                Timestamp::now().to_the_second()
            )));
        }
        Ok(())
    }

    /// Fails if the doubt is so large that something given `ttl` to live might outlast that many times.
    pub(crate) fn ensure_can_time(&self, ttl: Duration) -> Result<()> {
        let (earliest, latest) = self.bounds();
        if latest.since(earliest) <= ttl.max(AGREEMENT) {
            return Ok(());
        }
        Err(Code::Unreachable.because(format_args!(
            "the node cannot keep a time limit of {} seconds, since it does not know whether it is {} or {}: \
             set the clock, or if it is right, start the node with --trust-clock",
            ttl.as_secs_f64(),
            earliest.to_the_second(),
            latest.to_the_second()
        )))
    }

    /// Whether the hosts that have told their time all differ from the wall clock.
    pub(crate) fn hosts_disagree(&self) -> bool {
        self.count.lock().hosts_time(Timestamp::now(), self.started.elapsed()).is_some()
    }

    /// Whether they differ so far that they refuse this node's records, and it theirs.
    pub(crate) fn cuts_node_off(&self) -> bool {
        let wall = Timestamp::now();
        self.count
            .lock()
            .hosts_time(wall, self.started.elapsed())
            .is_some_and(|host| apart(host, wall) > SKEW)
    }

    /// What the operator should know, while the clock is in doubt or differs from the hosts'.
    pub(crate) fn warning(&self) -> Option<String> {
        let wall = Timestamp::now();
        let awake = self.started.elapsed();
        let count = self.count.lock().clone();
        if let Some(host) = count.hosts_time(wall, awake) {
            let effect = if apart(host, wall) > SKEW {
                "the two refuse each other's records and calls"
            } else {
                "time limits may end early or late"
            };
            return Some(format!(
                "the clock says {}, but a host's says {}, so {effect}: set the one that is wrong",
                wall.to_the_second(),
                host.to_the_second()
            ));
        }
        if count.is_pause() {
            return None;
        }
        let counted = count.rival(wall, awake)?;
        let effect = match self.ensure_usable() {
            Ok(()) => "nothing expires by it until a host confirms it, or for up to a day",
            Err(_) => "no new mail is taken",
        };
        Some(format!(
            "the clock says {}, but the node last knew the time as {}, so {effect}: set the clock, \
             or if it is right, start the node with --trust-clock",
            wall.to_the_second(),
            counted.to_the_second()
        ))
    }

    /// Takes the word of a host that has no doubt about its own clock.
    pub(crate) fn compare(&self, host: Timestamp) {
        self.count.lock().compare(host, Timestamp::now(), self.started.elapsed());
    }

    /// Logs a jump, and in time believes it.
    pub(crate) fn watch(&self) {
        if let Some((now, then)) = self.has_jumped().then(uptime).flatten().zip(self.uptime) {
            self.count.lock().slept = now.saturating_sub(then).saturating_sub(self.started.elapsed());
        }
        self.count.lock().watch(Timestamp::now(), self.started.elapsed());
    }

    fn bounds(&self) -> (Timestamp, Timestamp) {
        let wall = Timestamp::now();
        let counted = self.count.lock().rival(wall, self.started.elapsed()).unwrap_or(wall);
        (wall.min(counted), wall.max(counted))
    }
}

/// Unlike an [`Instant`], it goes on while the machine sleeps. Without it, waking is taken for a jump.
fn uptime() -> Option<Duration> {
    clock_gettime(WITH_SLEEP).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uptime_counts_no_less_than_an_instant_does() {
        let before = uptime().unwrap();
        let awake = Instant::now().elapsed();
        assert!(before > Duration::ZERO && uptime().unwrap() >= before + awake);
    }
}
