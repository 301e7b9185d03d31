//! Whether a channel's requests are so light that a task for each would cost more than they do.

use std::{
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll},
    time::{Duration, Instant},
};

/// A few times what handing a request to another thread takes. Heavier ones gain from other cores.
/// The tests' build is unoptimised, and would never get under that.
const LIGHT: Duration = Duration::from_micros(if cfg!(test) { 25_000 } else { 25 });
/// What is assumed at first, so that a channel must show about 250 light requests.
const UNKNOWN: Duration = LIGHT.saturating_mul(40);
/// The average moves by this fraction with each request, so one that the system interrupts changes little.
const SMOOTHING: u64 = 64;

/// The moving average, in nanoseconds, of how long a request runs before it ends or first waits.
pub(super) struct Effort(AtomicU64);

impl Effort {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(UNKNOWN.as_nanos() as u64))
    }

    pub(super) fn is_light(&self) -> bool {
        Duration::from_nanos(self.0.load(Relaxed)) < LIGHT
    }

    /// Polls a request for the first time, and notes how long that takes.
    pub(super) fn start(
        &self,
        request: Pin<&mut impl Future<Output = ()>>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let started = Instant::now();
        let poll = request.poll(cx);
        self.note(started.elapsed());
        poll
    }

    fn note(&self, took: Duration) {
        let took = took.as_nanos() as u64;
        self.0.update(Relaxed, Relaxed, |average| average - average / SMOOTHING + took / SMOOTHING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests of this length it takes until the channel counts as light.
    fn until_light(effort: &Effort, took: Duration) -> Option<usize> {
        (1..10_000).find(|_| {
            effort.note(took);
            effort.is_light()
        })
    }

    #[test]
    fn only_a_long_run_of_light_requests_counts_and_one_heavy_request_ends_it() {
        assert_eq!(until_light(&Effort::new(), LIGHT * 6 / 5), None);
        let effort = Effort::new();
        assert!(!effort.is_light() && until_light(&effort, LIGHT / 5).unwrap() > 200);
        effort.note(LIGHT * 4000);
        assert!(!effort.is_light() && until_light(&effort, LIGHT / 5).unwrap() > 200);
    }
}
