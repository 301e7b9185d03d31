//! Letting the calls in progress finish before a node stops.

use std::time::Duration;

use keryx_messaging::{Code, Result};
use tokio::time::{sleep, timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// For the last replies to leave the transport, and for requests that crossed the start to be refused.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Drain {
    busy: TaskTracker,
    begun: CancellationToken,
}

impl Drain {
    /// A drain waits until this is dropped.
    pub(crate) fn hold(&self) -> TaskTrackerToken {
        self.busy.token()
    }

    /// For work that can as well be done after the next start. It never returns during a drain.
    pub(crate) async fn hold_or_wait(&self) -> TaskTrackerToken {
        let held = self.hold();
        if !self.has_begun() {
            return held;
        }
        drop(held);
        std::future::pending().await
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.begun.is_cancelled()
    }

    pub(crate) async fn begins(&self) {
        self.begun.cancelled().await;
    }

    pub(crate) fn ensure_open(&self) -> Result<()> {
        match self.has_begun() {
            true => Err(Code::Unreachable.because("the agent's node is stopping; nothing ran")),
            false => Ok(()),
        }
    }

    /// For a wait that would outlast a drain, and before which nothing has run.
    pub(crate) async fn unless_begun(&self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        self.begun.run_until_cancelled(wait).await.unwrap_or_else(|| self.ensure_open())
    }

    /// Returns whether everything finished in time.
    pub(crate) async fn run(&self, patience: Duration) -> bool {
        self.begun.cancel();
        self.busy.close();
        let finished = timeout(patience, self.busy.wait()).await.is_ok();
        sleep(LINGER.min(patience)).await;
        finished
    }
}
