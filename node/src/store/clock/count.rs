//! When to doubt the wall clock, and when to believe it again. It is handed the time.

use std::time::Duration;

use keryx_identity::Timestamp;
use minicbor::{Decode, Encode};

/// Smaller steps are ordinary corrections.
const TOLERANCE: Duration = Duration::from_mins(1);
/// A jump is believed once it has lasted as long as it was large, or this long: time to notice and mend it.
const LONGEST_DOUBT: Duration = Duration::from_hours(24);
/// What two nodes' clocks may differ by. A pause up to this long is believed, unless a host disagrees.
pub(super) const SKEW: Duration = Duration::from_hours(24);
/// A host's clock confirms this one if they are this close.
pub(super) const AGREEMENT: Duration = Duration::from_mins(10);
/// A doubt goes on across a restart that comes this soon, so that it also ends on a laptop.
const SAME_DOUBT: Duration = Duration::from_hours(7 * 24);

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

/// The node's own count of the time.
#[derive(Clone)]
pub(super) struct Count {
    start: Timestamp,
    pub(super) slept: Duration,
    doubt: Option<Mismatch>,
    /// When this run started, by the host whose clock is nearest to the wall clock.
    start_by_host: Option<Timestamp>,
}

/// The wall clock disagrees with the time that the node has counted.
#[derive(Clone, Copy, Default)]
struct Mismatch {
    /// How long the node had been awake by then.
    since: Duration,
    /// How long earlier runs had the same doubt.
    before: Duration,
    is_from_start: bool,
    /// The node may simply have been off, and its hosts have not been asked yet.
    is_pause: bool,
    /// A host has said that the wall clock is wrong.
    is_contradicted: bool,
}

impl Mismatch {
    fn age(&self, awake: Duration) -> Duration {
        self.before + awake.saturating_sub(self.since)
    }
}

impl From<Timestamp> for Count {
    fn from(start: Timestamp) -> Self {
        Self { start, slept: Duration::ZERO, doubt: None, start_by_host: None }
    }
}

impl Count {
    /// The time as counted, if that is not what the wall clock says.
    pub(super) fn rival(&self, wall: Timestamp, awake: Duration) -> Option<Timestamp> {
        let counted = self.start + awake + self.slept;
        (apart(counted, wall) > TOLERANCE).then_some(counted)
    }

    /// The time by the hosts, if that is not what the wall clock says.
    pub(super) fn hosts_time(&self, wall: Timestamp, awake: Duration) -> Option<Timestamp> {
        let time = self.start_by_host? + awake + self.slept;
        (apart(time, wall) > AGREEMENT).then_some(time)
    }

    pub(super) fn is_pause(&self) -> bool {
        self.doubt.is_some_and(|doubt| doubt.is_pause)
    }

    pub(super) fn is_from_start(&self) -> bool {
        self.doubt.is_some_and(|doubt| doubt.is_from_start)
    }

    pub(super) fn resume(&mut self, last: LastKnown, wall: Timestamp, awake: Duration) {
        let is_later = wall + TOLERANCE >= last.counted;
        if is_later && wall <= last.counted + AGREEMENT {
            return;
        }
        let is_same = last.doubted > 0 && wall >= last.wall && wall <= last.wall + SAME_DOUBT;
        let is_pause = is_later && wall <= last.counted + SKEW && !is_same;
        if !is_pause {
            warn_of_start(last.counted, wall);
        }
        let before = Duration::from_secs(if is_same { last.doubted } else { 0 }).min(LONGEST_DOUBT);
        self.start = last.counted - awake;
        self.doubt =
            Some(Mismatch { since: awake, before, is_from_start: true, is_pause, is_contradicted: false });
    }

    pub(super) fn accept_pause(&mut self, wall: Timestamp, awake: Duration) {
        if self.is_pause() {
            self.believe(wall, awake);
        }
    }

    pub(super) fn last_known(&self, wall: Timestamp, awake: Duration) -> LastKnown {
        let doubted = match self.doubt {
            Some(doubt) if !doubt.is_pause => doubt.age(awake).as_secs().max(1),
            _ => 0,
        };
        LastKnown { counted: self.rival(wall, awake).unwrap_or(wall), wall, doubted }
    }

    /// After a jump in a running node the count is right, so there is always a time to go by.
    pub(super) fn is_wrong(&self, wall: Timestamp, awake: Duration) -> bool {
        let (Some(counted), Some(doubt)) = (self.rival(wall, awake), self.doubt) else { return false };
        doubt.is_from_start && (doubt.is_contradicted || wall + SKEW < counted)
    }

    pub(super) fn compare(&mut self, host: Timestamp, wall: Timestamp, awake: Duration) {
        if self.start_by_host.is_none() || self.hosts_time(wall, awake).is_some() {
            self.start_by_host = Some(host - awake - self.slept);
        }
        let (Some(counted), Some(doubt)) = (self.rival(wall, awake), self.doubt) else { return };
        if doubt.is_pause {
            // Only a time between the last run and the wall clock speaks against the pause.
            if host + AGREEMENT >= counted && host + AGREEMENT < wall {
                warn_of_start(host, wall);
                self.start = host.max(counted) - awake - self.slept;
                self.doubt = Some(Mismatch { is_pause: false, ..doubt });
            } else {
                self.believe(wall, awake);
            }
        } else if apart(host, wall) > SKEW {
            self.doubt = Some(Mismatch { is_contradicted: true, ..doubt });
        } else if apart(host, wall) <= AGREEMENT && apart(host, wall) < apart(host, counted) {
            self.believe(wall, awake);
        }
    }

    pub(super) fn watch(&mut self, wall: Timestamp, awake: Duration) {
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
                self.doubt = Some(Mismatch { since: awake, ..Mismatch::default() });
            }
            (Some(_), Some(doubt)) if doubt.is_pause => {}
            (Some(counted), Some(doubt)) => {
                if !doubt.is_contradicted && doubt.age(awake) >= apart(counted, wall).min(LONGEST_DOUBT) {
                    self.believe(wall, awake);
                }
            }
        }
    }

    fn believe(&mut self, wall: Timestamp, awake: Duration) {
        if !self.is_pause() {
            tracing::info!("the clock's new time is taken as right");
        }
        self.start = wall - awake - self.slept;
        self.doubt = None;
    }
}

fn warn_of_start(from: Timestamp, to: Timestamp) {
    tracing::warn!(%from, %to, "the clock has jumped since the last run; mail and keys are kept until that is confirmed");
}

pub(super) fn apart(one: Timestamp, other: Timestamp) -> Duration {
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
        count.accept_pause(wall, NOW);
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
        let mut count = Count::from(START);
        let wrong = START + 9000 * HOUR;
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
    fn a_pause_is_believed_unless_a_host_says_that_it_was_shorter() {
        let wall = START + 20 * HOUR;
        let hosts = [
            (wall, None),
            (START + HOUR, Some(START + HOUR)),
            // These two clocks are the wrong ones, or show nothing to have expired early.
            (START - HOUR, None),
            (wall + HOUR, None),
        ];
        for (host, rival) in hosts {
            let mut count = Count::from(wall);
            count.resume(LastKnown::at(START), wall, NOW);
            assert_eq!(count.rival(wall, NOW), Some(START));
            count.compare(host, wall, NOW);
            count.accept_pause(wall, NOW);
            assert_eq!(count.rival(wall, NOW), rival);
            assert_eq!(count.hosts_time(wall, NOW), (host != wall).then_some(host));
            assert!(!count.is_wrong(wall, NOW));
            // The doubt outlasts a restart at which no host answers.
            assert_eq!(restarted(count.last_known(wall, NOW), wall).rival(wall, NOW), rival);
        }
    }

    #[test]
    fn one_host_that_agrees_outweighs_those_that_do_not() {
        for hosts in [[START, START - HOUR], [START - HOUR, START]] {
            let mut count = Count::from(START);
            hosts.into_iter().for_each(|host| count.compare(host, START, NOW));
            assert_eq!(count.hosts_time(START, NOW), None);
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
