//! The time by which stored things expire.
//!
//! A wall clock that jumps a year ahead would expire all mail within a second. So the node also counts
//! time itself, on from where its last run stopped. After a jump it destroys only what has expired by
//! both, until the jump has lasted or a host confirms it.

use std::time::{Duration, Instant};

use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;

/// Smaller steps are ordinary corrections.
const TOLERANCE: Duration = Duration::from_mins(1);
/// A jump is believed once it has lasted as long as it was large, or this long: time to notice and mend it.
const LONGEST_DOUBT: Duration = Duration::from_hours(24);
/// What two nodes' clocks may differ by. A pause up to this long is taken for time that the node was off.
const SKEW: Duration = Duration::from_hours(24);
/// A host's clock confirms this one if they are this close.
const AGREEMENT: Duration = Duration::from_mins(10);
/// A doubt goes on across a restart that comes this soon, so that it also ends on a laptop.
const SAME_DOUBT: Duration = Duration::from_hours(7 * 24);

pub(crate) struct Clock {
    started: Instant,
    /// The machine's uptime at the start.
    uptime: Option<Duration>,
    count: Mutex<Count>,
}

/// What one run leaves for the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub(crate) struct LastKnown {
    /// The time that the node believed.
    #[n(0)]
    counted: Timestamp,
    /// What its wall clock said.
    #[n(1)]
    wall: Timestamp,
    /// For how many seconds it had doubted that.
    #[n(2)]
    doubted: u64,
}

impl LastKnown {
    pub(crate) fn at(time: Timestamp) -> Self {
        Self { counted: time, wall: time, doubted: 0 }
    }
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), uptime: uptime(), count: Mutex::new(Count::from(Timestamp::now())) }
    }

    /// Counts on from the last run, if the wall clock is far from that.
    pub(crate) fn resume(&self, last: LastKnown) {
        self.count.lock().resume(last, Timestamp::now(), self.started.elapsed());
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
        self.has_jumped() && self.count.lock().doubt.is_some_and(|doubt| doubt.is_from_start)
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

    /// What the operator should know, while the clock is in doubt.
    pub(crate) fn warning(&self) -> Option<String> {
        let wall = Timestamp::now();
        let counted = self.count.lock().rival(wall, self.started.elapsed())?;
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
    let text = std::fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split(' ').next()?.parse().ok()?).ok()
}

/// The node's own count of the time.
struct Count {
    start: Timestamp,
    slept: Duration,
    doubt: Option<Doubt>,
}

/// The wall clock has left the count.
#[derive(Clone, Copy, Default)]
struct Doubt {
    /// How long the node had been awake by then.
    since: Duration,
    /// How long earlier runs had the same doubt.
    before: Duration,
    is_from_start: bool,
    /// A host has said that the wall clock is wrong.
    is_contradicted: bool,
}

impl Doubt {
    fn age(&self, awake: Duration) -> Duration {
        self.before + awake.saturating_sub(self.since)
    }
}

impl From<Timestamp> for Count {
    fn from(start: Timestamp) -> Self {
        Self { start, slept: Duration::ZERO, doubt: None }
    }
}

impl Count {
    /// The time as counted, if that is not what the wall clock says.
    fn rival(&self, wall: Timestamp, awake: Duration) -> Option<Timestamp> {
        Some(self.start + awake + self.slept).filter(|counted| apart(*counted, wall) > TOLERANCE)
    }

    fn resume(&mut self, last: LastKnown, wall: Timestamp, awake: Duration) {
        if wall + TOLERANCE >= last.counted && wall <= last.counted + SKEW {
            return;
        }
        tracing::warn!(
            from = %last.counted,
            to = %wall,
            "the clock has jumped since the last run; mail and keys are kept until that is confirmed"
        );
        let is_same = wall >= last.wall && wall <= last.wall + SAME_DOUBT;
        let before = Duration::from_secs(if is_same { last.doubted } else { 0 }).min(LONGEST_DOUBT);
        self.start = last.counted - awake;
        self.doubt = Some(Doubt { since: awake, before, is_from_start: true, is_contradicted: false });
    }

    fn last_known(&self, wall: Timestamp, awake: Duration) -> LastKnown {
        let doubted = self.doubt.map_or(0, |doubt| doubt.age(awake).as_secs());
        LastKnown { counted: self.rival(wall, awake).unwrap_or(wall), wall, doubted }
    }

    /// After a jump in a running node the count is right, so there is always a time to go by.
    fn is_wrong(&self, wall: Timestamp, awake: Duration) -> bool {
        let (Some(counted), Some(doubt)) = (self.rival(wall, awake), self.doubt) else { return false };
        doubt.is_from_start && (doubt.is_contradicted || wall + SKEW < counted)
    }

    fn compare(&mut self, host: Timestamp, wall: Timestamp, awake: Duration) {
        let Some(doubt) = &mut self.doubt else { return };
        if apart(host, wall) > SKEW {
            doubt.is_contradicted = true;
        } else if self.rival(wall, awake).is_some_and(|counted| apart(host, wall) < apart(host, counted))
            && apart(host, wall) <= AGREEMENT
        {
            self.believe(wall, awake);
        }
    }

    fn watch(&mut self, wall: Timestamp, awake: Duration) {
        match (self.rival(wall, awake), self.doubt) {
            (None, None) => {}
            (None, Some(_)) => {
                tracing::info!("the clock is back");
                self.doubt = None;
            }
            (Some(counted), None) => {
                tracing::warn!(
                    from = %counted,
                    to = %wall,
                    "the clock has jumped; mail and keys are kept for up to a day, so that it can be set right"
                );
                self.doubt = Some(Doubt { since: awake, ..Doubt::default() });
            }
            (Some(counted), Some(doubt)) => {
                if !doubt.is_contradicted && doubt.age(awake) >= apart(counted, wall).min(LONGEST_DOUBT) {
                    self.believe(wall, awake);
                }
            }
        }
    }

    fn believe(&mut self, wall: Timestamp, awake: Duration) {
        tracing::info!("the clock's new time is taken as right");
        self.start = wall - awake - self.slept;
        self.doubt = None;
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
    const NOW: Duration = Duration::ZERO;

    fn restarted(last: LastKnown, wall: Timestamp) -> Count {
        let mut count = Count::from(wall);
        count.resume(last, wall, NOW);
        count
    }

    #[test]
    fn a_jump_is_believed_once_it_has_lasted_as_long_as_it_was_large_or_a_day() {
        for (wrong, hours) in [(START + 3 * HOUR, 3), (START - 3 * HOUR, 3), (START + 9000 * HOUR, 24)] {
            let mut count = Count::from(START);
            for hour in 0..hours + 2 {
                let awake = hour * HOUR;
                count.watch(wrong + awake, awake);
                assert_eq!(count.rival(wrong + awake, awake), (hour < hours).then(|| START + awake));
            }
        }
    }

    #[test]
    fn a_second_jump_is_doubted_as_long_as_the_first_and_sleep_is_no_jump() {
        let (mut count, wrong) = (Count::from(START), START + 9000 * HOUR);
        for (wall, hour) in [(wrong, 0), (START, 23), (wrong, 24), (wrong, 47)] {
            count.watch(wall + hour * HOUR, hour * HOUR);
        }
        assert_eq!(count.rival(wrong + 47 * HOUR, 47 * HOUR), Some(START + 47 * HOUR));
        count.slept = 9000 * HOUR;
        assert_eq!(count.rival(wrong + 47 * HOUR, 47 * HOUR), None);
    }

    #[test]
    fn a_start_is_doubted_if_it_is_earlier_than_the_last_run_or_over_a_day_later() {
        let starts = [
            (START + 23 * HOUR, None, false),
            (START + 25 * HOUR, Some(START), false),
            (START - HOUR, Some(START), false),
            (START - 25 * HOUR, Some(START), true),
        ];
        for (wall, rival, is_wrong) in starts {
            let count = restarted(LastKnown::at(START), wall);
            assert_eq!((count.rival(wall, NOW), count.is_wrong(wall, NOW)), (rival, is_wrong));
        }
    }

    #[test]
    fn a_wrong_start_leaves_no_trace_and_a_true_one_is_believed_after_a_day_of_runs() {
        let year_on = START + 9000 * HOUR;
        let mut last = restarted(LastKnown::at(START), year_on).last_known(year_on + HOUR, HOUR);
        assert_eq!(restarted(last, START + 2 * HOUR).rival(START + 2 * HOUR, NOW), None);
        for day in 1..=3 {
            let morning = year_on + day * 24 * HOUR;
            let evening = morning + 8 * HOUR;
            let mut count = restarted(last, morning);
            count.watch(evening, 8 * HOUR);
            assert_eq!(count.rival(evening, 8 * HOUR).is_none(), day == 3);
            last = count.last_known(evening, 8 * HOUR);
        }
    }

    #[test]
    fn a_host_ends_a_doubt_or_keeps_it_from_ending() {
        let year_on = START + 9000 * HOUR;
        let mut count = restarted(LastKnown::at(START), year_on);
        count.compare(START + HOUR, year_on, NOW);
        let later = year_on + 48 * HOUR;
        count.watch(later, 48 * HOUR);
        assert!(count.is_wrong(later, 48 * HOUR));
        count.compare(later, later, 48 * HOUR);
        assert_eq!(count.rival(later, 48 * HOUR), None);
    }
}
