//! The time by which stored things expire.
//!
//! A wall clock that jumps a year ahead would expire all mail within a second. So the node also counts
//! time itself, and after a jump it destroys only what has expired by both, until the jump has lasted.

use std::time::{Duration, Instant};

use keryx_identity::Timestamp;
use parking_lot::Mutex;

/// Smaller steps are ordinary corrections.
const TOLERANCE: Duration = Duration::from_mins(1);
/// A jump is believed once it has lasted as long as it was large, or this long: time to notice and mend it.
const LONGEST_DOUBT: Duration = Duration::from_hours(24);

pub(crate) struct Clock {
    started: Instant,
    /// The machine's uptime at the start.
    uptime: Option<Duration>,
    count: Mutex<Count>,
}

impl Clock {
    pub(super) fn new() -> Self {
        let count = Count { start: Timestamp::now(), slept: Duration::ZERO, jumped: None };
        Self { started: Instant::now(), uptime: uptime(), count: Mutex::new(count) }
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
    let text = std::fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}

/// The node's own count of the time.
struct Count {
    start: Timestamp,
    slept: Duration,
    /// How long the node had been awake when the wall clock left the count.
    jumped: Option<Duration>,
}

impl Count {
    /// The time as counted, if that is not what the wall clock says.
    fn rival(&self, wall: Timestamp, awake: Duration) -> Option<Timestamp> {
        Some(self.start + awake + self.slept).filter(|counted| apart(*counted, wall) > TOLERANCE)
    }

    fn watch(&mut self, wall: Timestamp, awake: Duration) {
        match (self.rival(wall, awake), self.jumped) {
            (None, None) => {}
            (None, Some(_)) => {
                tracing::info!("the clock is back");
                self.jumped = None;
            }
            (Some(counted), None) => {
                tracing::warn!(
                    from = %counted,
                    to = %wall,
                    "the clock has jumped; mail and keys are kept for up to a day, so that it can be set right"
                );
                self.jumped = Some(awake);
            }
            (Some(counted), Some(since)) => {
                if awake.saturating_sub(since) >= apart(counted, wall).min(LONGEST_DOUBT) {
                    tracing::info!("the clock's new time is taken as right");
                    (self.start, self.jumped) = (wall - awake - self.slept, None);
                }
            }
        }
    }
}

fn apart(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);
    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn a_jump_is_believed_once_it_has_lasted_as_long_as_it_was_large_or_a_day() {
        for (wrong, hours) in [(START + 3 * HOUR, 3), (START - 3 * HOUR, 3), (START + 9000 * HOUR, 24)] {
            let mut count = Count { start: START, slept: Duration::ZERO, jumped: None };
            for hour in 0..hours + 2 {
                let awake = hour * HOUR;
                count.watch(wrong + awake, awake);
                assert_eq!(count.rival(wrong + awake, awake), (hour < hours).then(|| START + awake));
            }
        }
    }

    #[test]
    fn a_second_jump_is_doubted_as_long_as_the_first_and_sleep_is_no_jump() {
        let (mut count, wrong) =
            (Count { start: START, slept: Duration::ZERO, jumped: None }, START + 9000 * HOUR);
        for (wall, hour) in [(wrong, 0), (START, 23), (wrong, 24), (wrong, 47)] {
            count.watch(wall + hour * HOUR, hour * HOUR);
        }
        assert_eq!(count.rival(wrong + 47 * HOUR, 47 * HOUR), Some(START + 47 * HOUR));
        count.slept = 9000 * HOUR;
        assert_eq!(count.rival(wrong + 47 * HOUR, 47 * HOUR), None);
    }
}
