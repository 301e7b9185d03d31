//! The diagnosis of this node.

use futures::{StreamExt, stream};
use keryx_messaging::Result;

use super::{
    Finding, NEEDS_HOST, PATIENCE,
    Verdict::{self, Failed, Warning},
    in_time,
};
use crate::{Node, Reachability, Status, agent::list_names, core::Core, net::Scope, status};

const BACKENDS_AT_ONCE: usize = 16;

impl Node {
    /// Checks what others need in order to reach this node's agents, and tries each server that they stand for.
    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        let core = self.core();
        tokio::join!(await_hosts(core), try_backends(core));
        let status = self.status().await?;
        let mut findings = network(&status);
        findings.extend([reachable(core, &status), mailbox(&status), published(core, &status), disk(core)]);
        findings.extend(
            status::troubles(core).await.iter().map(|trouble| Finding::new("agents", Warning, trouble)),
        );
        Ok(findings)
    }
}

/// A node that has just started has not heard from them yet.
pub(super) async fn await_hosts(core: &Core) {
    let mut progress = core.progress.subscribe();
    let tried = progress.wait_for(|()| core.hosts.states().values().all(|host| host.tried));
    let _ = tokio::time::timeout(PATIENCE, tried).await;
}

/// What goes wrong becomes the agent's warning.
async fn try_backends(core: &Core) {
    let skills: Vec<_> = core
        .agents
        .all()
        .iter()
        .filter_map(|agent| agent.profile().bridged.as_ref()?.skills.first().cloned())
        .collect();
    let all = stream::iter(skills).for_each_concurrent(BACKENDS_AT_ONCE, |served| async move {
        let _ = served.skill.ready().await;
    });
    let _ = in_time(async {
        all.await;
        Ok(())
    })
    .await;
}

pub(super) fn network(status: &Status) -> Vec<Finding> {
    let is_alone = status.peers == 0 && (status.routing_peers == 0 || !status.hosts.is_empty());
    let hosts = status.hosts.iter().filter_map(|host| {
        let detail = format!("the host {} cannot be used: {}", host.peer_id, host.problem.as_ref()?);
        let finding = Finding::new("host", if is_alone { Failed } else { Warning }, detail);
        Some(match host.connected {
            true => finding,
            false => finding.advise(format_args!(
                "Check that it runs, in the network {:?}; that its address is one that its `keryx status` prints; \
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
        true if !status.hosts.is_empty() => Finding::new("peers", Failed, "none of its hosts answers"),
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
    let forward = "Or forward its UDP and TCP port, and name the outside address with --announce; --upnp asks the router.";
    match status.reachability {
        Reachability::Public => finding(Verdict::Ok, "from the internet, as a peer has found by dialling it"),
        _ if status.hosts.iter().any(|host| host.relay) => finding(Verdict::Ok, "through a relay"),
        Reachability::NotListening => finding(Failed, "it only dials out, and has no relay").advise(relay),
        Reachability::BehindNat => finding(Failed, "it is behind a NAT or a firewall, and has no relay")
            .advise(format_args!("{relay} {forward}")),
        _ if is_shut_in(core, status) => {
            finding(Warning, "only from this machine or its LAN: it has no public address and no relay")
                .advise(format_args!("{relay} {forward}"))
        }
        _ => finding(Warning, "it has a public address, but no peer has tried that yet"),
    }
}

fn mailbox(status: &Status) -> Finding {
    match status.hosts.iter().filter(|host| host.mailbox).count() {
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
