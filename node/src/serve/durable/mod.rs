//! Jobs: durable calls arrive like messages, run side by side, and are answered by a message.
//!
//! The jobs of one caller to one skill form a [line](line), and start in order. The lines are on disk. Memory holds
//! the first job of each without its request, and the jobs that run.

mod board;
mod control;
mod job;
mod line;
mod run;

use std::{sync::Arc, time::Duration};

use board::Board;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Result, inbox, jobs, jobs::Side, store::Read};
pub(super) use run::run_tracked;
use tokio::time::{Instant, sleep};

use super::Server;
use crate::{agents::AgentState, mail::TopicNews};

/// A program that embeds the node gives its agents their skills just after the start.
const SKILLS_ARRIVE: Duration = Duration::from_secs(10);
/// How late a waiting call may notice that it can run.
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// Calls that one read goes through, so that a backlog does not keep a reader for long.
const PAGE: usize = 256;

/// What one page of the inbox's calls holds.
#[derive(Default)]
struct Arrivals {
    jobs: Vec<Arrival>,
    has_subscription_calls: bool,
    /// The order of its last call.
    last: Option<u64>,
}

struct Arrival {
    order: u64,
    line: Hash,
    sent_at: Timestamp,
    /// A call that an earlier release or a restore has put in the inbox is in no line yet.
    is_in_line: bool,
}

impl Server {
    /// An agent's work on durable calls, in both directions. It shares one task, since a node may have thousands of agents.
    pub(crate) async fn run_durable_calls(self: Arc<Self>, agent: Arc<AgentState>) {
        let calls = &self.learner.calls;
        tokio::join!(
            self.watch_arrivals(&agent),
            self.clone().serve_subscriptions(agent.clone()),
            calls.clone().keep_jobs(agent.clone()),
            calls.clone().pay_for_jobs(agent.clone()),
            calls.clone().keep_receipts(agent.clone()),
        );
    }

    /// Wakes the line of each call in the inbox, and of each that arrives.
    async fn watch_arrivals(self: &Arc<Self>, agent: &Arc<AgentState>) {
        agent.extension::<Board>().skills_arrive.get_or_init(|| Instant::now() + SKILLS_ARRIVE);
        let mut arrivals = agent.inbox.subscribe();
        let mut start = 0;
        loop {
            arrivals.mark_unchanged();
            // Boxed, or each idle agent would hold the room for it.
            match Box::pin(self.wake_lines(agent, start)).await {
                Ok(Some(last)) => start = last + 1,
                Ok(None) => drop(arrivals.changed().await),
                Err(error) => {
                    tracing::error!(agent = agent.name, %error, "its durable calls cannot be read; trying again");
                    sleep(LONGEST_RETRY).await;
                }
            }
        }
    }

    /// Does so for one page of calls, and returns the order of the last.
    async fn wake_lines(self: &Arc<Self>, agent: &Arc<AgentState>, start: u64) -> Result<Option<u64>> {
        let did = agent.did;
        let arrivals = self.store.read(move |db| read_arrivals(db, did, start)).await?;
        if arrivals.has_subscription_calls {
            // One that a timer has let in comes with no parcel to announce it.
            agent.extension::<TopicNews>().calls.notify_one();
        }
        let strays: Vec<_> =
            arrivals.jobs.iter().filter(|job| !job.is_in_line).map(|job| job.order).collect();
        if !strays.is_empty() {
            let adopted = self.store.write(move |txn| {
                for order in strays {
                    if let Some(call) = inbox::call(txn, did, order)? {
                        jobs::arrived(txn, did, call.mail.from, order, &call.mail.message)?;
                    }
                }
                Ok(())
            });
            adopted.await?;
        }
        for Arrival { order, line, sent_at, .. } in arrivals.jobs {
            agent.extension::<Board>().room_for(line).await;
            line::wake(self, agent, line, order, sent_at);
        }
        Ok(arrivals.last)
    }
}

fn read_arrivals(db: &dyn Read, agent: Did, mut start: u64) -> Result<Arrivals> {
    let mut arrivals = Arrivals::default();
    for _ in 0..PAGE {
        let Some(order) = inbox::next_call(db, agent, start)? else { break };
        arrivals.last = Some(order);
        start = order + 1;
        let mail = match inbox::call(db, agent, order) {
            Ok(Some(call)) => call.mail,
            Ok(None) => continue,
            Err(error) => {
                tracing::error!(%agent, %error, "a durable call cannot be read; the others go on");
                continue;
            }
        };
        if !mail.message.content.is_job() {
            arrivals.has_subscription_calls = true;
            continue;
        }
        let line = jobs::line_of(mail.from, &mail.message);
        let is_in_line = !matches!(jobs::record(db, agent, mail.id(agent), Side::Serving), Ok(None));
        arrivals.jobs.push(Arrival { order, line, sent_at: mail.message.sent_at, is_in_line });
    }
    Ok(arrivals)
}
