//! Turning an agent's prekeys over: daily, on request, and after a restore.

use std::sync::Arc;

use keryx_identity::Timestamp;
use keryx_messaging::{Result, channel::Prekeys};
use keryx_wire::{Request, Response};

use super::publisher::Publisher;
use crate::{agents::AgentState, home::Secrets};

impl Publisher {
    /// Erases what is spent and advances if that is due. Call it just after the record was published.
    pub(crate) async fn rotate_prekeys(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        now: Timestamp,
    ) -> Result<()> {
        if self.store.clock.has_jumped() {
            return Ok(());
        }
        let drained = agent.secrets().prekeys.has_spent_epochs() && self.mailboxes_are_drained(agent).await;
        self.change_prekeys(agent, move |prekeys| {
            prekeys.erase(drained);
            prekeys.advance(now);
        })
        .await
    }

    /// Changes the prekeys, on disk first, and has the change published.
    pub(crate) async fn change_prekeys(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        change: impl FnOnce(&mut Prekeys) + Send + 'static,
    ) -> Result<()> {
        let editing = agent.editing.clone().lock_owned().await;
        let shared = self.clone();
        let agent = agent.clone();
        let save = move || {
            let current = agent.secrets();
            let mut next = Secrets::clone(&current);
            change(&mut next.prekeys);
            if next.encode() != current.encode() {
                agent.ensure_serving()?;
                shared.home.save_secrets(&next)?;
                agent.replace_secrets(next);
            }
            drop(editing);
            Ok(())
        };
        self.tasks.blocking(save).await
    }

    /// Whether every mailbox has the current record, and so turns old prekeys away, and is empty.
    async fn mailboxes_are_drained(&self, agent: &AgentState) -> bool {
        let mailboxes = self.hosts.mailboxes.borrow().clone();
        let sequence = agent.record().map(|record| Ok(record.sequence));
        for host in mailboxes {
            let current = agent.publication.lock().mailboxes.get(&host) == sequence.as_ref();
            if !current {
                return false;
            }
            let Some(link) = self.links.current(&host) else { return false };
            if !matches!(link.request(Request::Fetch(agent.did, 0)).await, Ok(Response::Envelopes(_, 0))) {
                return false;
            }
        }
        true
    }
}
