//! Waiting cheaply for many recipients that are off.
//!
//! Couriers whose recipients share a node take turns, since one dial serves them all. And long pauses end together,
//! since waking an idle process costs more than a courier's own work.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use weak_table::WeakValueHashMap;

/// An agent may have moved to another node by itself, which only its own try can find.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// Pauses of at least this length end at a multiple of it.
const STEP: Duration = Duration::from_secs(5);

pub(crate) struct AbsentNodes {
    nodes: Mutex<WeakValueHashMap<PeerId, Weak<AbsentNode>>>,
    steps: Steps,
}

/// They count from this node's start, so different senders do not dial in step.
#[derive(Clone, Copy)]
struct Steps(Instant);

pub(super) struct AbsentNode {
    steps: Steps,
    /// Held by the courier that is next.
    last_try: tokio::sync::Mutex<Option<Instant>>,
    answered: Notify,
}

impl AbsentNodes {
    pub(crate) fn new() -> Self {
        Self { nodes: Mutex::default(), steps: Steps(Instant::now()) }
    }

    pub(super) async fn pause(&self, pause: Duration) {
        sleep_until(self.steps.end_of(Instant::now(), pause)).await;
    }

    pub(super) fn get(&self, id: PeerId) -> Arc<AbsentNode> {
        self.nodes.lock().entry(id).or_insert_with(|| {
            Arc::new(AbsentNode { steps: self.steps, last_try: Default::default(), answered: Notify::new() })
        })
    }
}

impl Steps {
    fn end_of(self, start: Instant, pause: Duration) -> Instant {
        if pause < STEP {
            return start + pause;
        }
        self.0 + STEP * (start + pause - self.0).div_duration_f64(STEP).round() as u32
    }
}

impl AbsentNode {
    /// Waits until this courier may try, which is `pause` after the one before it.
    pub(super) async fn turn(&self, pause: Duration) {
        let turn = async {
            let mut last_try = self.last_try.lock().await;
            if let Some(last_try) = *last_try {
                sleep_until(self.steps.end_of(last_try, pause)).await;
            }
            *last_try = Some(Instant::now());
        };
        tokio::select! {
            () = turn => {}
            () = sleep_until(self.steps.end_of(Instant::now(), LONGEST_WAIT)) => {}
        }
    }

    /// Ends at the next [`AbsentNode::wake_all`].
    pub(super) fn answered(&self) -> impl Future<Output = ()> {
        self.answered.notified()
    }

    pub(super) fn wake_all(&self) {
        self.answered.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn only_long_pauses_are_moved_to_the_nearest_step() {
        let start = Instant::now();
        let end = |millis| {
            Steps(start).end_of(start + Duration::from_secs(1), Duration::from_millis(millis)) - start
        };
        assert_eq!(
            [200, 4900, 5000, 7000, 58_200].map(|pause| end(pause).as_millis()),
            [1200, 5900, 5000, 10_000, 60_000]
        );
    }

    #[tokio::test]
    async fn a_nodes_couriers_try_one_by_one_and_all_at_once_when_it_answers() {
        let nodes = AbsentNodes::new();
        let id = PeerId::random();
        let node = nodes.get(id);
        assert!(node.turn(HOUR).now_or_never().is_some());
        assert!(nodes.get(PeerId::random()).turn(HOUR).now_or_never().is_some());

        let same = nodes.get(id);
        let mut second = Box::pin(same.turn(HOUR));
        // Its own pause is over, but it comes after the second.
        let mut third = Box::pin(same.turn(Duration::ZERO));
        let mut fourth = Box::pin(same.turn(HOUR));
        for courier in [&mut second, &mut third, &mut fourth] {
            assert!(poll!(courier).is_pending());
        }
        drop(second);
        third.await;
        assert!(poll!(&mut fourth).is_pending());

        let answers = [same.answered(), same.answered()];
        node.wake_all();
        assert!(answers.into_iter().all(|answer| answer.now_or_never().is_some()));
        assert!(same.answered().now_or_never().is_none());
    }
}
