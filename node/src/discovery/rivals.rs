//! Records of a local agent that another node, or another run of this one, has signed.
//!
//! [`Tenure::judge`] says who serves the agent. This finds such records, acts on the verdict, and tells the other side.

use std::{cmp::Reverse, sync::Arc};

use keryx_discovery::{AgentRecord, Prekey, Tenure, Verdict, record_key};
use keryx_identity::{Blob, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Result};
use keryx_wire::{Request, Response};

use super::publisher::Publisher;
use crate::{
    address::{self, Peer},
    agents::{AgentState, DEFAULT},
    net::{KnownRecord, Lookup, LookupKind, standby},
};

/// What the agent's next record must say, and who should hear of it.
pub(super) struct Bid {
    pub(super) tenure: Tenure,
    /// The highest sequence of the records that it outbids.
    pub(super) above: Option<u64>,
    /// The homes that earlier records name, where the agent may still be served.
    pub(super) homes: Vec<Peer>,
}

impl Publisher {
    /// The tenure by which this run signs the agent's record.
    pub(super) fn tenure(&self, agent: &AgentState) -> Tenure {
        let known = agent.known.borrow();
        let last = known.as_ref().and_then(|known| known.record.tenure.as_ref());
        Tenure::after(last, self.net.run, self.net.started)
    }

    /// The record that a peer has handed in, if there is one, and with `look_up` those that the network holds.
    pub(super) async fn find_rivals(
        &self,
        agent: &AgentState,
        look_up: bool,
    ) -> Result<Vec<Arc<KnownRecord>>> {
        let own = agent.record();
        let mut found: Vec<Arc<KnownRecord>> = Vec::new();
        let mut consider = |bytes: Blob, source| {
            let is_seen =
                own.iter().chain(found.iter().map(|known| &known.record)).any(|seen| *seen.bytes() == bytes);
            if !is_seen
                && let Ok(record) = AgentRecord::validate(bytes, &self.config.network, Timestamp::now())
                && record.signer() == agent.did
            {
                found.extend(KnownRecord::new(record, source));
            }
        };
        if look_up {
            let report = |report| {
                if let Lookup::Copy { bytes, source, .. } = report {
                    consider(bytes, source);
                }
            };
            self.net.lookup(record_key(&self.config.network, &agent.did), LookupKind::Upkeep, report).await?;
        }
        let handed_in = agent.publication.lock().rival.take();
        if let Some(bytes) = handed_in {
            consider(bytes, Scope::Public);
        }
        Ok(found)
    }

    /// Outbids the rivals, or else stops serving the agent and never returns. An import `claims` it from every other home.
    pub(super) async fn settle_rivals(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        mut rivals: Vec<Arc<KnownRecord>>,
        claims: bool,
    ) -> Result<Bid> {
        let last = agent.known.borrow().clone();
        let home = self.net.id.to_bytes();
        let mut bid = Bid { tenure: self.tenure(agent), above: None, homes: Vec::new() };
        // The newest first: a restored node takes its claim from that, before it weighs the agent's former homes.
        rivals.sort_by_key(|rival| Reverse(rival.record.sequence));
        for rival in rivals {
            let is_newer =
                last.as_ref().is_none_or(|last| AgentRecord::supersedes(&rival.record, &last.record));
            match bid.tenure.judge(&home, &rival.record, is_newer) {
                Verdict::Ignore => continue,
                Verdict::Moved if !claims => return self.yield_to(agent, &rival).await,
                Verdict::Copied => return self.stand_down().await,
                Verdict::Moved | Verdict::Outbid => {}
            }
            if is_newer && bid.above.is_none() {
                self.log_outbid(agent, &rival);
                let Prekey { epoch, key } = rival.record.prekey.clone();
                self.change_prekeys(agent, move |prekeys| prekeys.follow(epoch, &key, Timestamp::now()))
                    .await?;
            }
            if let Some(theirs) = &rival.record.tenure {
                bid.tenure.claim = bid.tenure.claim.max(theirs.claim);
                bid.tenure.follow(theirs.run);
            }
            bid.above = bid.above.max(Some(rival.record.sequence));
            bid.homes.push(rival.home.clone());
        }
        if claims {
            bid.tenure.take_over(Timestamp::now());
        }
        // This folder may be a copy of one that still runs. One agent is enough to find that out.
        if let Some(last) = last
            && last.record.run() != Some(self.net.run)
            && (claims || agent.name == DEFAULT)
        {
            bid.homes.push(last.home.clone());
        }
        Ok(bid)
    }

    /// Has other homes look at the agent's new record now. Those that are off will when they start.
    pub(super) fn tell_former_homes(
        self: &Arc<Self>,
        agent: &AgentState,
        homes: Vec<Peer>,
        record: &Signed<AgentRecord>,
    ) {
        for home in homes {
            let shared = self.clone();
            let request = Request::Rival(record.bytes().clone());
            agent.tasks.spawn(async move {
                if home.id == shared.net.id {
                    shared.knock(home).await;
                } else if let Ok(link) = shared.links.get(&home).await {
                    let _ = link.request(request).await;
                }
            });
        }
    }

    /// Takes a record that another home has sent. Anyone can send an old one, so only a newer one counts.
    pub(crate) fn receive_rival(&self, bytes: Blob) -> Result<Response> {
        let record = AgentRecord::validate(bytes, &self.config.network, Timestamp::now())
            .map_err(|error| Code::InvalidInput.because(error))?;
        if let Some(agent) = self.agents.serving(&record.signer())
            && agent.record().is_some_and(|own| AgentRecord::supersedes(&record, &own))
        {
            agent.doubt(record.bytes().clone());
        }
        Ok(Response::Done)
    }

    /// Two nodes with one peer id cannot connect, but the attempt shows the other that it has a copy.
    /// At a host that they share, each displaces the other's connection, which does the same.
    async fn knock(&self, mut copy: Peer) {
        let reach = self.net.reach.borrow().clone();
        copy.addresses.retain(|other| match address::relay_of(other) {
            Some(relay) => !reach.hosts.contains_key(&relay.id),
            None => !reach.direct.contains(other),
        });
        if !copy.addresses.is_empty() {
            let _ = self.net.dial(&copy).await;
        }
    }

    fn log_outbid(&self, agent: &AgentState, rival: &KnownRecord) {
        if rival.home.id != self.net.id {
            tracing::info!(agent = agent.name, from = %rival.home.id, "taking the agent over from another node");
        } else if rival.record.tenure.as_ref().is_some_and(|theirs| theirs.follows.contains(&self.net.run)) {
            tracing::warn!(
                agent = agent.name,
                "another node runs from a copy of this home folder; it started later, so it will leave the network"
            );
        } else {
            tracing::warn!(
                agent = agent.name,
                "a record is newer than this home folder: the folder was restored, or a copy of it has run"
            );
        }
    }

    async fn yield_to(&self, agent: &Arc<AgentState>, winner: &KnownRecord) -> Result<Bid> {
        let node = winner.home.id;
        let reason = if agent.profile().is_replica() {
            format!(
                "its replica's file was also imported on the node {node}, which serves in its place. To serve here \
                 too, remove this agent, and import a new file from `keryx agent replicate`"
            )
        } else {
            format!(
                "a newer record names the node {node} as its home, where a copy of the agent was imported. `keryx inbox` \
                 still reads the mail that is here. To serve it here instead, `keryx agent export` it and import that file here"
            )
        };
        tracing::warn!(agent = agent.name, "no longer serving the agent: {reason}");
        self.agents.give_up(agent, reason).await?;
        std::future::pending().await
    }

    async fn stand_down(self: &Arc<Self>) -> Result<Bid> {
        let shared = self.clone();
        // Not as a task of the agent, which this stops.
        self.tasks.spawn(async move {
            let home = shared.home.path().to_owned();
            if let Err(error) = shared.tasks.blocking(move || standby::mark(&home)).await {
                tracing::warn!(%error, "this node's standby will not outlast a restart");
            }
            let _ = shared.net.leave().await;
            for agent in shared.agents.all().iter().filter(|agent| agent.is_serving()) {
                agent.retire(standby::explanation(shared.home.path()));
            }
        });
        std::future::pending().await
    }
}
