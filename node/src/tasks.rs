//! Background work that ends with the node, and the pace of its retries.

use std::{
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use keryx_messaging::{Code, Error, Result, retry};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weak_table::WeakValueHashMap;

/// The tasks of a node or of one agent. They can be started from any thread.
#[derive(Clone)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    runtime: Handle,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self { tracker: TaskTracker::new(), stop: CancellationToken::new(), runtime: Handle::current() }
    }

    /// Tasks that stop with these, and can also be stopped alone.
    pub(crate) fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    /// For a task that ends by other means. Closing still waits for it.
    pub(crate) fn spawn_unstoppable(&self, task: impl Future + Send + 'static) {
        self.spawn_boxed_unstoppable(Box::pin(task.map(drop)));
    }

    /// Runs work that would stall the runtime: disk, or much cryptography.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.spawn_boxed_blocking(Box::new(move || drop(done.send(work()))));
        outcome.await.map_err(|_| stopping())?
    }

    /// Runs work of several steps to its end, even if the caller gives up.
    pub(crate) async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.spawn_unstoppable(async move { drop(done.send(work.await)) });
        outcome.await.map_err(|_| stopping())?
    }

    /// Runs `work` unless these tasks stop first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(stopping()))
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    pub(crate) async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    pub(crate) async fn close(&self) {
        self.stop();
        self.tracker.close();
        self.tracker.wait().await;
    }

    // These take boxes, as Tokio's code for a task is compiled again for each type of task.

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        self.tracker.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    fn spawn_boxed_unstoppable(&self, task: BoxFuture<'static, ()>) {
        self.tracker.spawn_on(task, &self.runtime);
    }

    fn spawn_boxed_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.tracker.spawn_blocking_on(work, &self.runtime);
    }
}

pub(crate) fn stopping() -> Error {
    Code::NodeNotRunning.because("the node is stopping, or no longer serves this agent")
}

/// A lock for each key, which exists while anyone wants it.
pub(crate) struct KeyedLocks<K>(Mutex<WeakValueHashMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K> Default for KeyedLocks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq> KeyedLocks<K> {
    pub(crate) fn of(&self, key: K) -> Arc<tokio::sync::Mutex<()>> {
        self.0.lock().entry(key).or_insert_with(Arc::default)
    }
}

/// A [`retry::Backoff`] on the node's clock.
pub(crate) struct Backoff(retry::Backoff);

impl Backoff {
    pub(crate) const SHORTEST: Duration = retry::Backoff::SHORTEST;

    pub(crate) fn new(longest: Duration) -> Self {
        Self(retry::Backoff::new(longest))
    }

    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.0.is_failing()
    }

    /// Notes a failure, and returns how long to wait.
    pub(crate) fn next(&mut self) -> Duration {
        self.0.failed(Instant::now().into_std(), rand::random())
    }
}
