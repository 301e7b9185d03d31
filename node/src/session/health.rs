//! What a caller has lately seen of one of the nodes that serve a replicated agent.

use std::time::{Duration, Instant};

/// A node that has failed is probed after this long, and then ever more rarely, while there are calls to make.
const FIRST_PROBE: Duration = Duration::from_millis(250);
const RAREST_PROBE: Duration = Duration::from_secs(16);
/// A probe that takes longer will probably fail too.
const SLOW_PROBE: Duration = Duration::from_millis(500);

/// In the order in which calls try them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Up,
    #[default]
    Untried,
    Down,
}

#[derive(Default)]
pub(super) struct Health {
    pub(super) state: State,
    /// Between its last failure and the next probe.
    pause: Duration,
    failed: Option<Instant>,
    probing_since: Option<Instant>,
}

impl Health {
    pub(super) fn fail(&mut self, now: Instant) {
        if self.state != State::Down {
            self.state = State::Down;
            self.pause = FIRST_PROBE;
            self.failed = Some(now);
        }
    }

    /// Whether to probe it now. The caller must then report to [`Self::probed`].
    pub(super) fn begin_probe(&mut self, now: Instant) -> bool {
        let is_due = self.state != State::Up && self.probing_since.is_none() && !self.is_resting(now);
        if is_due {
            self.probing_since = Some(now);
        }
        is_due
    }

    pub(super) fn probed(&mut self, is_ready: bool, now: Instant) {
        self.probing_since = None;
        if is_ready {
            self.state = State::Up;
            return;
        }
        self.state = State::Down;
        self.pause = (2 * self.pause).clamp(FIRST_PROBE, RAREST_PROBE);
        self.failed = Some(now);
    }

    /// Whether there is fresh reason to think that it would not take a call.
    pub(super) fn is_resting(&self, now: Instant) -> bool {
        match (self.state, self.probing_since) {
            (State::Up, _) => false,
            (_, Some(since)) => now.saturating_duration_since(since) > SLOW_PROBE,
            (_, None) => self.failed.is_some_and(|failed| now < failed + self.pause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_stays_down_is_probed_ever_more_rarely_and_once_at_a_time() {
        let start = Instant::now();
        let mut health = Health::default();
        health.fail(start);
        let mut probes = Vec::new();
        for tick in 0..200 {
            let now = start + tick * FIRST_PROBE;
            if health.begin_probe(now) {
                assert!(!health.begin_probe(now));
                health.probed(false, now);
                probes.push(tick);
            }
        }
        assert_eq!(probes, [1, 3, 7, 15, 31, 63, 127, 191]);

        let later = start + 300 * FIRST_PROBE;
        assert!(health.begin_probe(later));
        health.probed(true, later);
        health.fail(later);
        assert!(health.begin_probe(later + FIRST_PROBE));
    }
}
