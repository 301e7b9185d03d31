//! A node's account of itself.

pub(crate) mod metrics;
pub(crate) mod peers;
pub(crate) mod replicas;
pub(crate) mod waking;

use std::{collections::BTreeSet, sync::atomic::Ordering};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Result};
use keryx_text::list_names;
use libp2p::PeerId;
pub use peers::Connected;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    address::Peer,
    admission::Approvals,
    agents::{AgentState, Profile},
    config::Service,
    core::Core,
    model::ModelStatus,
    net::{Reachability, members},
};

/// The operator is warned this long before a credential ends.
const RENEWAL: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// A snapshot of a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// Its libp2p identity.
    pub peer_id: String,
    /// The same key as a DID, which a credential for a private network names.
    pub node_did: Option<Did>,
    /// The network that it is in.
    pub network: String,
    /// Where it can be dialled. Other nodes join with any of these.
    pub addresses: Vec<String>,
    /// Whether those work from outside.
    pub reachability: Reachability,
    /// What it serves to others: `relay`, `mailbox`.
    pub serves: Vec<String>,
    /// How many peers it is connected to.
    pub peers: usize,
    /// How many DHT servers it knows. With none, its agents cannot be published.
    pub routing_peers: usize,
    /// The peers that it was told to use.
    pub hosts: Vec<HostStatus>,
    /// Its agents.
    pub agents: Vec<AgentStatus>,
    /// Protocol Documents that it has negotiated since it started.
    pub negotiations: u64,
    /// Its model, if it has one.
    pub model: Option<ModelStatus>,
    /// What search has cost it.
    #[serde(default)]
    pub search: crate::search::SearchStatus,
    /// What its operator should know.
    pub warnings: Vec<String>,
}

/// A peer that the operator named.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostStatus {
    /// Its libp2p identity.
    pub peer_id: String,
    /// Whether there is a link to it now.
    pub connected: bool,
    /// Whether this node can be reached through its relay now.
    pub relay: bool,
    /// Whether this node's agents have their mailboxes there.
    pub mailbox: bool,
    /// What is going wrong with it.
    pub problem: Option<String>,
}

/// An agent in a [`Status`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentStatus {
    /// Its name on this node.
    pub name: String,
    /// Its address.
    pub did: Did,
    /// See [`Agent::published`](crate::Agent::published).
    pub published: bool,
}

pub(crate) fn addresses(core: &Core) -> Vec<String> {
    Peer { id: core.net.id, addresses: core.net.reach.borrow().direct.clone() }.dialable()
}

pub(crate) async fn status(core: &Core) -> Result<Status> {
    let (reachability, relays) = core.net.reachability().await?;
    let reserved = core.net.reach.borrow().relays.clone();
    let mailboxes = core.hosts.mailboxes.borrow().clone();
    let agents = core.agents.all();
    let peers = core.net.connections.peer_count();
    // A host that has turned every agent down keeps nothing.
    let refuses = |peer: &_| {
        agents.iter().all(|agent| {
            agent.publication.lock().mailboxes.get(peer).is_some_and(|held| {
                held.as_ref().is_err_and(|error| !error.retry() || error.code() == Code::MailboxFull)
            })
        })
    };
    let mailboxes: Vec<_> = mailboxes.into_iter().filter(|peer| !refuses(peer)).collect();
    let hosts = core.hosts.states().into_iter().map(|(peer, state)| HostStatus {
        peer_id: peer.to_string(),
        connected: state.connected,
        relay: reserved.contains(&peer),
        mailbox: mailboxes.contains(&peer),
        problem: state.problem.map(|problem| problem.message().to_owned()),
    });
    let hosts: Vec<_> = hosts.collect();

    let mut warnings: Vec<_> = hosts
        .iter()
        .filter_map(|host| Some(format!("the host {}: {}", host.peer_id, host.problem.as_ref()?)))
        .collect();
    if peers == 0 && hosts.is_empty() && core.config.serve.is_empty() {
        warnings.push("this node has no peers: give it --join with another node's address, or give that node this one's".into());
    }
    if matches!(reachability, Reachability::BehindNat | Reachability::NotListening) && reserved.is_empty() {
        warnings.push(
            "this node cannot be dialled and has no relay, so its agents cannot be called: add --relay HOST"
                .into(),
        );
    }
    if mailboxes.is_empty() {
        let names = list_names(agents.iter().map(|agent| agent.name.as_str()));
        warnings.push(format!(
            "no mailbox keeps mail for this node's agents ({names}) while it is off: add --mailbox HOST"
        ));
    }
    // Those follow from the clock.
    if core.store.clock.cuts_node_off() {
        warnings.clear();
    }
    warnings.splice(..0, core.store.clock.warning());
    warnings.extend(troubles(core).await);
    warnings
        .extend(core.negotiator.policy.warning().map(|warning| format!("the negotiation policy {warning}")));
    // All the others follow from it.
    if let Some(standby) = core.net.standby() {
        warnings = vec![standby];
    }
    let services = [Service::Relay, Service::Mailbox].into_iter();
    Ok(Status {
        peer_id: core.net.id.to_string(),
        node_did: members::node_did(&core.net.id),
        network: core.config.network.clone(),
        addresses: addresses(core),
        reachability,
        serves: services
            .filter(|service| core.config.serves(*service))
            .map(|service| service.to_string())
            .collect(),
        peers,
        routing_peers: core.net.table_size().await?,
        hosts,
        agents: agents
            .iter()
            .map(|agent| AgentStatus {
                name: agent.name.clone(),
                did: agent.profile().address(),
                published: is_published(core, agent, &relays),
            })
            .collect(),
        negotiations: core.negotiator.agreed.load(Ordering::Relaxed),
        model: core.models.status(),
        search: core.searcher.status(),
        warnings,
    })
}

/// The warnings that are not about the way to the network, or the clock.
pub(crate) async fn troubles(core: &Core) -> Vec<String> {
    let mut warnings = Vec::new();
    for agent in core.agents.all() {
        let of_waking = waking::problems(core, &agent).await;
        let did = agent.did;
        let of_groups = core.store.read(move |db| crate::groups::problems(db, did)).await.unwrap_or_default();
        let all = problems(core, &agent).chain(of_waking).chain(of_groups).chain(replicas::problems(&agent));
        warnings.extend(all.map(|problem| format!("the agent {} {problem}", agent.name)));
    }
    if let Some(members) = &core.net.members {
        warnings.extend(members.warning().await);
    }
    warnings
        .extend(core.models.problem().map(|problem| format!("the last call of the model failed: {problem}")));
    warnings
}

pub(crate) fn backend_problems(profile: &Profile) -> impl Iterator<Item = String> + use<> {
    let program = profile.from_file.skills.iter().find_map(|served| served.skill.program.as_ref()?.failure());
    let server = profile.bridged.as_ref().and_then(|bridged| bridged.server.warning());
    [profile.warning.clone(), program, server].into_iter().flatten()
}

fn problems(core: &Core, agent: &AgentState) -> impl Iterator<Item = String> {
    let profile = agent.profile();
    let waiting = agent.extension::<Approvals>().count();
    let expires = profile.credential.as_ref().map(|credential| credential.expires);
    let problems = [
        agent.retired().map(|reason| format!("is not served: {reason}")),
        core.trust
            .statuses
            .known(agent.did)
            .err()
            .and_then(|error| agent.is_serving().then(|| format!("is cut off: {}", error.message()))),
        (*agent.full_at.lock() == Some(agent.acknowledged.load(Ordering::Relaxed))).then(|| {
            "has a full inbox or disk, so its mail waits: acknowledge some, or raise limits.inbox_bytes"
                .into()
        }),
        agent.policy_problem.lock().as_ref().and_then(|problem| {
            profile.settings.policy.file.is_some().then(|| format!("keeps its last valid policy: {problem}"))
        }),
        profile.unknown_skills(),
        expires.filter(|expires| *expires < Timestamp::now() + RENEWAL).map(|expires| {
            format!("needs a new credential, as its own is good only until {}", expires.to_the_second())
        }),
        (waiting > 0).then(|| format!("has calls that wait for `keryx approval`: {waiting}")),
    ];
    backend_problems(&profile).chain(problems.into_iter().flatten())
}

/// `relays` are those that the node wants, whether or not it has them.
pub(crate) fn is_published(core: &Core, agent: &AgentState, relays: &BTreeSet<PeerId>) -> bool {
    if !agent.is_serving() || !core.publisher.is_held(agent) || agent.ensure_current().is_err() {
        return false;
    }
    let sequence = agent.record().map(|record| record.sequence);
    let reserved = core.net.reach.borrow().relays.clone();
    let mailboxes = core.hosts.mailboxes.borrow().clone();
    let hosts_accept = core.hosts.states().iter().all(|(peer, state)| {
        let named = core.config.hosts.get(peer).cloned().unwrap_or_default();
        let registered =
            || agent.publication.lock().mailboxes.get(peer).map(|registration| registration.clone().ok());
        // A joined peer that is down or will not have the agent holds nothing up: nobody asked for it.
        let relay_ok = reserved.contains(peer) || !(named.relay || relays.contains(peer) && state.connected);
        let mailbox_ok = match registered() {
            _ if !mailboxes.contains(peer) => true,
            Some(Some(held)) if Some(held) == sequence => true,
            Some(None) => !named.mailbox,
            _ => !named.mailbox && !state.connected,
        };
        state.tried && relay_ok && mailbox_ok
    });
    let public = agent.profile().public_card().map(|card| card.protocols).unwrap_or_default();
    hosts_accept && public.iter().all(|protocol| core.documents.is_posted(&protocol.hash))
}
