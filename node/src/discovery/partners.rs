//! Finding the agents that are open to a partner.
//!
//! The directory has only pointers to nodes, under a hash of the partner's name. Each node then decides for itself
//! what to tell an agent that asks.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use keryx_discovery::{Posting, Summary, Topic};
use keryx_identity::{Did, Signed};
use keryx_messaging::Result;
use keryx_policy::{Owner, Who};
use keryx_wire::{Inquiry, Introduction, Request, Response, unexpected};
use rand::seq::SliceRandom;
use tokio::time::timeout;

use super::Directory;
use crate::{address::Peer, agents::AgentState};

/// Lookups that one agent runs at once, as for its words.
const POSTS_AT_ONCE: usize = 12;
/// Bounds the dials of one search, as any node can post a pointer.
const MOST_NODES: usize = 128;
const NODES_AT_ONCE: usize = 64;
/// Of one node, from all holders together.
const MOST_ADDRESSES: usize = 32;
/// Room for a relayed dial and a new caller's check. A pointer outlasts its node by a day.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds what one node can make a search hold: some thousands of agents.
const NODE_BYTES: usize = 2 * 1024 * 1024;

impl Directory {
    /// Points to this node under each owner and domain that the agent allows.
    pub(super) async fn list_for_partners(self: &Arc<Self>, agent: &AgentState) -> Result<()> {
        let profile = agent.profile();
        if profile.is_replica() {
            return Ok(());
        }
        let partners = profile.policy.partners();
        let addresses = self.net.reach.borrow().addresses();
        let pointer = Posting::Pointer(Peer { id: self.net.id, addresses }.contact());
        let topics: Vec<Result<Topic>> = partners.iter().map(|partner| Ok(self.topic_of(partner))).collect();
        stream::iter(topics)
            .try_for_each_concurrent(POSTS_AT_ONCE, |topic| self.post(topic, pointer.clone()))
            .await
    }

    /// The agents that are open to this one by its role, its owner or its domain, on the nodes that answer.
    pub(crate) async fn open_to(self: &Arc<Self>, agent: &AgentState) -> Result<Vec<(Did, Summary)>> {
        let profile = agent.profile();
        let owners = profile.credential.iter().flat_map(Owner::of).map(Who::Owner);
        let domain = profile.card.presentation.name.iter().map(|name| Who::Domain(name.host().clone()));
        let topics: Vec<Topic> = owners.chain(domain).map(|partner| self.topic_of(&partner)).collect();
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let mut nodes = HashMap::new();
        for (posting, scope) in try_join_all(topics.into_iter().map(|topic| self.read(topic))).await?.concat()
        {
            if let Posting::Pointer(contact) = posting
                && let Some(peer) = Peer::from_contact(&contact, scope)
            {
                // Holders may have its addresses from different times.
                let known = nodes.entry(peer.id).or_insert_with(|| Peer::from(peer.id));
                let new: Vec<_> =
                    peer.addresses.into_iter().filter(|new| !known.addresses.contains(new)).collect();
                known
                    .addresses
                    .extend(new.into_iter().take(MOST_ADDRESSES.saturating_sub(known.addresses.len())));
            }
        }
        nodes.remove(&self.net.id);
        let mut nodes: Vec<Peer> = nodes.into_values().collect();
        nodes.shuffle(&mut rand::rng());
        nodes.truncate(MOST_NODES - 1);
        nodes.insert(0, Peer::from(self.net.id));
        let ask = |node: Peer| async move {
            let mut found = Vec::new();
            // What came before a failure counts.
            let _ = timeout(NODE_TIMEOUT, self.inquire(agent, &node, &mut found)).await;
            found
        };
        Ok(stream::iter(nodes).map(ask).buffer_unordered(NODES_AT_ONCE).concat().await)
    }

    async fn inquire(&self, agent: &AgentState, node: &Peer, found: &mut Vec<(Did, Summary)>) -> Result<()> {
        let link = self.links.get(node).await?;
        let presentation = agent.profile().card.presentation.clone();
        let inquiry = Signed::new(&agent.secrets().key, Inquiry { binding: link.binding, presentation });
        let mut after = None;
        let mut bytes = 0;
        loop {
            let request = Request::Inquire((inquiry.bytes().clone(), after));
            let Response::Introductions(page, next) = link.request(request).await? else {
                return Err(unexpected());
            };
            for signed in page {
                bytes += signed.len();
                match Signed::<Introduction>::verify(signed) {
                    Ok(one)
                        if one.binding == link.binding && one.summary.is_bounded() && bytes <= NODE_BYTES =>
                    {
                        found.push((one.signer(), one.summary.clone()));
                    }
                    _ => return Err(unexpected()),
                }
            }
            if next <= after {
                return Ok(());
            }
            after = next;
        }
    }

    fn topic_of(&self, partner: &Who) -> Topic {
        Topic::partner(&self.config.network, &partner.to_string())
    }
}
