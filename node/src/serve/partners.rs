//! Telling a partner's agent which of this node's agents are open to it.

use std::sync::Arc;

use futures::future::join_all;
use keryx_discovery::Summary;
use keryx_identity::{Blob, Did, Signed};
use keryx_messaging::{Code, Result};
use keryx_wire::{Inquiry, Introduction, Response};

use super::Server;
use crate::{agents::AgentState, link::Client, trust::Claims};

/// Agents that are judged together. They all wait for the same answers about the caller.
const AT_ONCE: usize = 32;
/// A page ends with the agent that takes it past this.
const PAGE_BYTES: usize = 128 * 1024;

impl Server {
    /// One page, in the order of the agents' DIDs. A stranger gets the empty page of a node that has nothing.
    pub(crate) async fn introduce(
        &self,
        client: &Client,
        inquiry: Blob,
        after: Option<Did>,
    ) -> Result<Response> {
        let inquiry =
            Signed::<Inquiry>::verify(inquiry).ok().filter(|inquiry| inquiry.binding == client.binding);
        let inquiry =
            inquiry.ok_or_else(|| Code::InvalidInput.because("the inquiry is not signed for this link"))?;
        let claims = self.trust.seen.live_claims(inquiry.signer(), inquiry.presentation.clone());
        let mut agents = self.agents.all();
        agents.retain(|agent| {
            let profile = agent.profile();
            agent.is_serving()
                && !profile.is_replica()
                && profile.settings.successor.is_none()
                && after.is_none_or(|after| agent.did > after)
                && claims.matter_to(&profile.policy)
        });
        agents.sort_by_key(|agent| agent.did);
        let mut page = Vec::new();
        let mut bytes = 0;
        for some in agents.chunks(AT_ONCE) {
            let summaries = join_all(some.iter().map(|agent| self.summary_for(agent, &claims))).await;
            for (agent, summary) in some.iter().zip(summaries) {
                let Some(summary) = summary else { continue };
                let signed =
                    Signed::new(&agent.secrets().key, Introduction { binding: client.binding, summary });
                bytes += signed.bytes().len();
                page.push(signed.bytes().clone());
                if bytes >= PAGE_BYTES {
                    return Ok(Response::Introductions(page, Some(agent.did)));
                }
            }
        }
        Ok(Response::Introductions(page, None))
    }

    /// The caller is checked as for a call, so a revocation or a new policy counts at once.
    async fn summary_for(&self, agent: &Arc<AgentState>, claims: &Claims) -> Option<Summary> {
        let caller = claims.vet(&self.trust, &agent.profile().policy).await.ok()?;
        let profile = agent.profile();
        profile.access().is_open_to_partner(&caller).then(|| Summary::of(&profile.card_for(&caller)))
    }
}
