//! Asking the agent that runs a job how it stands, or to cancel it.
//!
//! Both go over a live channel. So progress never fills a mailbox, and a node of an earlier release refuses them
//! by name, where it might show an unknown kind of mail as a message.

use std::{collections::HashSet, sync::Arc, time::Duration};

use keryx_identity::Did;
use keryx_messaging::{Code, MessageId, Result, jobs, outbox, store::Read};
use keryx_wire::{Ask, MOST_JOBS, Reply, unexpected};
use tokio::{sync::Notify, time::timeout};

use super::Calls;
use crate::{agents::AgentState, tasks::Backoff};

/// Long enough for a lookup and a relayed dial, and short enough for a person who waits for a list.
const PATIENCE: Duration = Duration::from_secs(5);
/// How late an agent that is back may hear of a cancellation.
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// How late an ended job may be forgotten.
const UPKEEP: Duration = Duration::from_hours(1);

/// Tells an agent's task that a cancellation waits.
#[derive(Default)]
pub(crate) struct Cancellations(pub(crate) Notify);

/// Those of the jobs whose calls have a receipt. From then on, the serving side must know of them.
fn delivered(db: &dyn Read, agent: Did, mut ids: Vec<MessageId>) -> Vec<MessageId> {
    ids.retain(|id| {
        outbox::entry(db, agent, *id).is_ok_and(|sent| sent.state.reached(outbox::State::Delivered))
    });
    ids
}

impl Calls {
    /// Brings the records of at most [`MOST_JOBS`] jobs that `peer` runs up to date.
    pub(crate) async fn refresh_jobs(
        &self,
        agent: &AgentState,
        peer: Did,
        ids: Vec<MessageId>,
    ) -> Result<()> {
        self.ask_about_jobs(agent, peer, Ask::Jobs(ids)).await
    }

    /// Asks once. The job's record then says what came of it.
    pub(crate) async fn cancel_job(&self, agent: &AgentState, peer: Did, id: MessageId) -> Result<()> {
        let asked = self.ask_about_jobs(agent, peer, Ask::CancelJob(id)).await;
        if asked.as_ref().is_err_and(|error| error.code() == Code::NotUnderstood) {
            let did = agent.did;
            self.store.write(move |txn| jobs::set_cancelling(txn, did, id, false)).await?;
        }
        asked
    }

    /// Repeats each cancellation until its job ends, and forgets the jobs that ended long ago.
    pub(crate) async fn keep_jobs(self: Arc<Self>, agent: Arc<AgentState>) {
        let mut retries = Backoff::new(LONGEST_RETRY);
        loop {
            // Boxed, or each idle agent would hold the room for it.
            let pause = if Box::pin(self.tend_jobs(&agent)).await == Ok(false) {
                retries.reset();
                UPKEEP
            } else {
                retries.next()
            };
            let _ = timeout(pause, agent.extension::<Cancellations>().0.notified()).await;
        }
    }

    /// Returns whether any cancellation waited.
    async fn tend_jobs(&self, agent: &AgentState) -> Result<bool> {
        let did = agent.did;
        let now = self.store.clock.earliest();
        if self.store.peek(move |db| jobs::has_old(db, did, now)).await? {
            self.store.write(move |txn| jobs::forget_old(txn, did, now)).await?;
        }
        let mut away = HashSet::new();
        let mut start = 0;
        loop {
            let page = self.store.peek(move |db| jobs::cancellations(db, did, start, MOST_JOBS)).await?;
            let Some(last) = page.last() else { return Ok(start > 0) };
            start = last.place + 1;
            for job in page {
                if !away.contains(&job.peer) && self.cancel_job(agent, job.peer, job.status.id).await.is_err()
                {
                    away.insert(job.peer);
                }
            }
        }
    }

    async fn ask_about_jobs(&self, agent: &AgentState, peer: Did, ask: Ask) -> Result<()> {
        let did = agent.did;
        let ids = match &ask {
            Ask::Jobs(ids) => ids.clone(),
            Ask::CancelJob(id) => vec![*id],
            _ => Vec::new(),
        };
        // Before the question, which could overtake a call that is still on its way.
        let mut lost = self.store.read(move |db| Ok(delivered(db, did, ids))).await?;
        let asked = async { self.sessions.connect(agent, peer).await?.ask(&ask).await };
        let silent = |_| Code::Unreachable.because(format_args!("{peer} did not answer within {PATIENCE:?}"));
        let reply = timeout(PATIENCE, Box::pin(asked)).await.map_err(silent)?.map_err(|error| {
            if error.code() != Code::NotUnderstood {
                return error;
            }
            Code::NotUnderstood.because(
                "the agent's node runs an earlier release, which neither reports on a job nor cancels one",
            )
        })?;
        let Reply::Jobs(statuses) = reply else { return Err(unexpected()) };
        lost.retain(|id| statuses.iter().all(|status| status.id != *id));
        let now = self.store.clock.latest();
        let kept = self.store.write(move |txn| {
            lost.into_iter().try_for_each(|id| jobs::lost(txn, did, id, now))?;
            statuses
                .into_iter()
                .take(MOST_JOBS)
                .try_for_each(|status| jobs::observed(txn, did, peer, status, now))
        });
        kept.await
    }
}
