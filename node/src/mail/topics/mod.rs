//! Topics on the network: the rules of [`publishing`](keryx_messaging::publishing) and
//! [`subscriptions`](keryx_messaging::subscriptions), wired to the policy, the store and the couriers.

mod arriving;
mod publish;
mod subscribe;

use std::{collections::HashSet, sync::Arc};

pub(super) use arriving::Events;
use keryx_messaging::{Result, outbox::Entry, publishing::Publisher, store::Txn};
use tokio::sync::{Notify, watch};

use super::Mail;
use crate::agents::AgentState;

/// The media type of the answer to a call to subscribe. Its body is that of any durable call's reply.
pub(crate) const ANSWER_TYPE: &str = "application/vnd.keryx.subscription+json";

/// What has come for an agent's topics and subscriptions.
#[derive(Default)]
pub(crate) struct TopicNews {
    /// The inbox may hold a call that begins or ends a subscription.
    pub(crate) calls: Notify,
    /// Marked when a reply has come, which may be a publisher's answer.
    pub(crate) replies: watch::Sender<()>,
}

impl Mail {
    /// Runs a rule on the agent's topics, and has what it queues handed over.
    pub(crate) async fn change_topics<T: Send + 'static>(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        rule: impl FnOnce(&mut Publisher<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.clone();
        let owner = agent.clone();
        let write = move |txn: &mut Txn<'_>| -> Result<(T, Vec<Entry>)> {
            owner.ensure_serving()?;
            let mut publisher = Publisher {
                txn,
                agent: owner.did,
                run: shared.run,
                quota: shared.config.limits.outbox_bytes,
                now: shared.store.clock.latest(),
                queued: Vec::new(),
            };
            Ok((rule(&mut publisher)?, publisher.queued))
        };
        let shared = self.clone();
        let owner = agent.clone();
        let announce = move |(_, queued): &(T, Vec<Entry>)| {
            shared.recent.note(owner.did, queued);
            let recipients: HashSet<_> = queued.iter().map(|entry| entry.to).collect();
            recipients.into_iter().for_each(|to| shared.wake(&owner, to));
        };
        self.store.write_then(write, announce).await.map(|(output, _)| output)
    }
}
