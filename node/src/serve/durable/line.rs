//! A line's task: it starts the line's jobs in order, and answers those whose time runs out while they wait.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use futures::future::join_all;
use keryx_identity::{Hash, Timestamp};
use keryx_messaging::{Result, inbox, jobs};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    LONGEST_RETRY,
    board::{Board, Claim, LINE_BYTES, Line, Obstacle},
    control::Ending,
    job::Job,
};
use crate::{agents::AgentState, serve::Server, tasks::Backoff};

/// How late a job that waits behind others may be seen to expire.
const EXPIRY_CHECK: Duration = Duration::from_secs(1);
/// Expired jobs that are answered with one sync.
const EXPIRED_AT_ONCE: usize = 512;

/// Has a line look at the job with this order, and starts its task if it has none.
pub(super) fn wake(server: &Arc<Server>, agent: &Arc<AgentState>, id: Hash, order: u64, sent_at: Timestamp) {
    let mut lines = agent.extension::<Board>().lines.lock();
    let line = match lines.entry(id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let line = entry.insert(Arc::new(Line::new(id)));
            // The task takes the lock before it ends, so it cannot miss the order below.
            agent
                .tasks
                .spawn(Runner { server: server.clone(), agent: agent.clone(), line: line.clone() }.run());
            line
        }
    };
    let mut last_sent = line.last_sent.lock();
    *last_sent = sent_at.max(*last_sent);
    let mut unseen = line.unseen.lock();
    *unseen = Some(unseen.map_or(order, |earlier| earlier.min(order)));
    line.news.notify_one();
}

struct Runner {
    server: Arc<Server>,
    agent: Arc<AgentState>,
    line: Arc<Line>,
}

impl Runner {
    async fn run(self) {
        tokio::select! {
            () = self.start_jobs() => {}
            () = self.expire_jobs() => {}
        }
    }

    /// Returns once no job waits or runs.
    async fn start_jobs(&self) {
        let did = self.agent.did;
        let id = self.line.id;
        let mut profiles = self.agent.profile.subscribe();
        let mut retries = Backoff::new(LONGEST_RETRY);
        let mut previous = None;
        let mut start = u64::MAX;
        loop {
            start = self.line.unseen.lock().take().map_or(start, |unseen| unseen.min(start));
            let order = match self.server.store.peek(move |db| jobs::next_in_line(db, did, id, start)).await {
                Ok(Some(order)) => order,
                Ok(None) if self.has_ended().await => return,
                Ok(None) => continue,
                Err(error) => {
                    tracing::error!(agent = self.agent.name, %error, "its jobs cannot be read; trying again");
                    sleep(LONGEST_RETRY).await;
                    continue;
                }
            };
            let obstacle = Box::pin(self.attempt(order, &mut previous)).await.err();
            *self.line.obstacle.lock() = obstacle;
            if obstacle.is_some() {
                // A program that connects changes the profile.
                let _ = timeout(retries.next(), profiles.changed()).await;
            } else {
                retries.reset();
                start = order + 1;
            }
        }
    }

    /// Waits until the running jobs are over, and then leaves the board. News ends the wait early.
    async fn has_ended(&self) -> bool {
        tokio::select! {
            () = self.line.news.notified() => return false,
            _ = self.line.room.acquire_many(LINE_BYTES) => {}
        }
        let board = self.agent.extension::<Board>();
        let mut lines = board.lines.lock();
        if self.line.unseen.lock().is_some() {
            return false;
        }
        lines.remove(&self.line.id);
        board.line_ended.notify_one();
        true
    }

    /// `previous` is set once the job that started before this one has begun.
    async fn attempt(&self, order: u64, previous: &mut Option<CancellationToken>) -> Result<(), Obstacle> {
        let did = self.agent.did;
        // Before the read, so that a cancellation is either seen there or reaches the tracker.
        let Some(claim) = Claim::new(&self.agent, order) else { return Ok(()) };
        let call = match self.server.store.peek(move |db| inbox::call(db, did, order)).await {
            Ok(Some(call)) => call,
            Ok(None) => return Ok(()),
            Err(error) => {
                tracing::error!(agent = self.agent.name, %error, "a durable call cannot be read; the others go on");
                return Ok(());
            }
        };
        let cancelled = claim.tracker.cancelled.clone();
        let job = Job::new(&self.server, &self.agent, &self.line, claim, call);
        cancelled.run_until_cancelled(job.start(previous)).await.unwrap_or(Ok(()))
    }

    async fn expire_jobs(&self) {
        loop {
            sleep(EXPIRY_CHECK).await;
            if let Err(error) = Box::pin(self.expire_due()).await {
                tracing::warn!(agent = self.agent.name, %error, "the reply to an expired job cannot be queued yet");
                sleep(LONGEST_RETRY).await;
            }
        }
    }

    async fn expire_due(&self) -> Result<()> {
        let clock = &self.server.store.clock;
        if clock.ensure_usable().is_err() {
            return Ok(());
        }
        let did = self.agent.did;
        let id = self.line.id;
        let now = clock.earliest_after(*self.line.last_sent.lock());
        let due = self.server.store.read(move |db| jobs::expired(db, did, id, now, EXPIRED_AT_ONCE)).await?;
        // A job that a task has in hand has a deadline of its own.
        let board = self.agent.extension::<Board>();
        let waiting = due.into_iter().filter(|order| board.tracker(*order).is_none());
        let endings: Vec<_> =
            waiting.map(|order| self.server.end_job(&self.agent, order, Ending::Expired)).collect();
        join_all(endings).await.into_iter().collect()
    }
}
