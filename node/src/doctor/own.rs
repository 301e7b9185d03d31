//! The diagnosis of this node.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use keryx_io::scope::Scope;
use keryx_messaging::Result;
use keryx_text::list_names;

use super::{
    Finding, NEEDS_HOST, PATIENCE,
    Verdict::{self, Failed, Warning},
    in_time,
};
use crate::{
    agents::AgentState,
    core::Core,
    handle::Node,
    net::Reachability,
    nicknames,
    skill::Program,
    status::{self, Status},
};

const BACKENDS_AT_ONCE: usize = 16;

impl Node {
    /// Checks what others need in order to reach this node's agents, and tries its models and each
    /// server that an agent stands for.
    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        let core = self.core();
        if let Some(standby) = core.net.standby() {
            return Ok(vec![Finding::new("copy", Failed, standby)]);
        }
        let models = super::model::try_all(core, self.default_agent().did());
        let proxies = super::proxy::try_all(&core.config.proxy);
        let transports = async {
            await_hosts(core).await;
            super::transports::try_all(core).await
        };
        let (transports, proxies, backends, models) =
            tokio::join!(transports, proxies, try_backends(core), models);
        check_programs(core).await?;
        let status = self.status().await?;
        let mut findings = Vec::from_iter(clock(core));
        // First, as a fault here is the cause of those that follow.
        findings.extend(proxies);
        findings.extend(super::proxy::certificates());
        // Otherwise these would all fail, and advise the wrong thing.
        if !core.store.clock.cuts_node_off() {
            findings.extend(network(&status));
            findings.extend(transports);
            findings.extend([reachable(core, &status), mailbox(&status), published(core, &status)]);
        }
        findings.push(disk(core));
        findings.extend(
            status::troubles(core).await.iter().map(|trouble| Finding::new("agents", Warning, trouble)),
        );
        findings.extend(keys(core).await?);
        let nicknames = nicknames::read(self.home()).err();
        findings.extend(nicknames.map(|error| Finding::new("nicknames", Failed, error.message())));
        Ok([findings, backends, models].concat())
    }
}

/// A node that has just started has not heard from them yet.
pub(super) async fn await_hosts(core: &Core) {
    let _ = tokio::time::timeout(PATIENCE, core.hosts.all_tried()).await;
}

pub(super) fn clock(core: &Core) -> Option<Finding> {
    let clock = &core.store.clock;
    let verdict = if clock.cuts_node_off() || clock.ensure_usable().is_err() { Failed } else { Warning };
    clock.warning().map(|warning| Finding::new("clock", verdict, warning))
}

/// The node has its keys in memory, so a damaged file would otherwise show only at the next start.
async fn keys(core: &Arc<Core>) -> Result<Vec<Finding>> {
    let _changing = core.agents.changing.lock().await;
    let agents: Vec<_> = core.agents.all().iter().map(|agent| agent.did).collect();
    let shared = core.clone();
    let problems = core.tasks.blocking(move || Ok(shared.home.check_keys(&agents))).await?;
    let advice = "Before this node stops, `keryx agent rekey NAME` writes an agent's key file again.";
    Ok(problems.iter().map(|error| Finding::new("keys", Failed, error.message()).advise(advice)).collect())
}

/// What it finds becomes the agents' warnings.
async fn check_programs(core: &Core) -> Result<()> {
    let profiles: Vec<_> = core.agents.all().iter().map(|agent| agent.profile()).collect();
    let check = move || {
        let skills = profiles.iter().flat_map(|profile| &profile.from_file.skills);
        skills.filter_map(|served| served.skill.program.as_ref()).for_each(Program::check);
        Ok(())
    };
    core.tasks.blocking(check).await
}

/// The cause of a failure also becomes the agent's warning.
async fn try_backends(core: &Core) -> Vec<Finding> {
    let first = |agent: &Arc<AgentState>| {
        Some((agent.name.clone(), agent.profile().bridged.as_ref()?.skills.first()?.clone()))
    };
    let skills: Vec<_> =
        core.agents.all().iter().filter(|agent| agent.is_serving()).filter_map(first).collect();
    let tries = skills.into_iter().map(|(name, served)| {
        async move {
            let error = in_time(served.skill.ready()).await.err()?;
            let finding =
                Finding::new("back end", Failed, format_args!("the agent {name}: {}", error.message()));
            Some(finding.advise(
                "Start the server or the program that it stands for, and look at that one's own log.",
            ))
        }
        .boxed()
    });
    let findings: Vec<_> = stream::iter(tries.collect::<Vec<_>>()).buffered(BACKENDS_AT_ONCE).collect().await;
    findings.into_iter().flatten().collect()
}

pub(super) fn network(status: &Status) -> Vec<Finding> {
    // A host of another network is connected to, and of no use.
    let has_nobody = status.routing_peers == 0 && !status.hosts.iter().any(|host| host.connected);
    let is_alone = if status.hosts.is_empty() {
        has_nobody && status.peers == 0
    } else {
        has_nobody || status.peers == 0
    };
    let hosts = status.hosts.iter().filter_map(|host| {
        let detail = format!("the host {} cannot be used: {}", host.peer_id, host.problem.as_ref()?);
        let finding = Finding::new("host", if is_alone { Failed } else { Warning }, detail);
        Some(match host.connected {
            true => finding,
            false => finding.advise(format_args!(
                "If the cause is not on this machine or its proxy, check that the host runs, in the network {:?}; that its address is one that its `keryx status` prints; \
                 and that its firewall lets UDP and TCP through on that port.",
                status.network
            )),
        })
    });
    let peers = match is_alone {
        false => {
            let detail = format!("{} connected, {} in the routing table", status.peers, status.routing_peers);
            Finding::new("peers", Verdict::Ok, detail)
        }
        true if !status.hosts.is_empty() => Finding::new("peers", Failed, "none of its hosts can be used"),
        true if !status.serves.is_empty() || status.reachability == Reachability::Public => {
            Finding::new("peers", Warning, "no node is connected").advise(
                "Give others an address from `keryx status` to --join, and open its port for UDP and TCP.",
            )
        }
        true => Finding::new(
            "peers",
            Failed,
            "this node has no peer, so it can find nobody and nobody can find it",
        )
        .advise(format_args!(
            "Start it with --join and another node's address, or `keryx accept` an invitation. {NEEDS_HOST}"
        )),
    };
    hosts.chain([peers]).collect()
}

/// Whether nothing from the internet can open a connection to it, as far as it can tell.
pub(super) fn is_shut_in(core: &Core, status: &Status) -> bool {
    let has_public = core.net.reach.borrow().direct.iter().any(|address| Scope::Public.admits(address));
    status.reachability == Reachability::BehindNat || !has_public
}

fn reachable(core: &Core, status: &Status) -> Finding {
    let finding = |verdict, detail| Finding::new("reachable", verdict, detail);
    let relay = "Add --relay with the address of a node that runs `--serve relay`.";
    let forward =
        "Forward its UDP and TCP port, and name the outside address with --announce; --upnp asks the router.";
    // A relay is of no use to a host.
    let forward = if status.serves.is_empty() { format!("{forward} Or: {relay}") } else { forward.into() };
    match status.reachability {
        Reachability::Public => finding(Verdict::Ok, "from the internet, as a peer has found by dialling it"),
        _ if status.hosts.iter().any(|host| host.relay) => finding(Verdict::Ok, "through a relay"),
        Reachability::NotListening => finding(Failed, "it only dials out, and has no relay").advise(relay),
        Reachability::BehindNat => {
            finding(Failed, "it is behind a NAT or a firewall, and has no relay").advise(forward)
        }
        _ if is_shut_in(core, status) => {
            finding(Warning, "only from this machine or its LAN: it has no public address and no relay")
                .advise(forward)
        }
        _ => finding(Warning, "it has a public address, but no peer has tried that yet"),
    }
}

fn mailbox(status: &Status) -> Finding {
    match status.hosts.iter().filter(|host| host.mailbox).count() {
        0 if !status.serves.is_empty() => {
            Finding::new("mailbox", Verdict::Ok, "none for its own agents, as it is a host")
        }
        0 => Finding::new("mailbox", Warning, "none, so mail waits with its senders while this node is off")
            .advise("Add --mailbox with the address of a node that runs `--serve mailbox`."),
        count => Finding::new("mailbox", Verdict::Ok, format_args!("at {count} of its hosts")),
    }
}

fn published(core: &Core, status: &Status) -> Finding {
    let waiting =
        status.agents.iter().filter(|agent| !agent.published && core.agents.serving(&agent.did).is_some());
    let names: Vec<_> = waiting.map(|agent| agent.name.as_str()).collect();
    if names.is_empty() {
        return Finding::new("published", Verdict::Ok, "the network holds every agent's record");
    }
    Finding::new("published", Warning, format_args!("not yet: {}", list_names(names.into_iter()))).advise(
        "That takes a peer which others can dial, and the word of each relay and mailbox. With those, it takes seconds.",
    )
}

fn disk(core: &Core) -> Finding {
    match core.store.room() {
        0 => {
            Finding::new("disk", Failed, "it is full but for limits.disk_reserve_bytes, so no mail is taken")
                .advise(
                    "Free some space. Received files stay in the home folder's `files` until you move them.",
                )
        }
        room => Finding::new("disk", Verdict::Ok, format_args!("{} MB free", room / 1_000_000)),
    }
}
