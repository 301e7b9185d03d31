//! A node's status, for people.

use keryx_gateway::api::Status;
use keryx_node::{HostStatus, Reachability};

use crate::output::{inline, rows};

/// What does not depend on any peer.
pub(super) fn identity(status: &Status) -> String {
    let node = &status.node;
    let agents = node.agents.iter().map(|agent| format!("{}  {}", agent.did, agent.name));
    [own(status), rows("Agents", agents)].concat().join("\n")
}

pub(super) fn describe(status: &Status) -> String {
    let node = &status.node;
    let reachable = match node.reachability {
        Reachability::Public => "from the internet",
        Reachability::Local => "from this machine or its LAN",
        Reachability::BehindNat => "not directly: it is behind a NAT or a firewall",
        Reachability::NotListening => "not directly: it only dials out",
        _ => "not tested yet",
    };
    let agents = node.agents.iter().map(|agent| {
        format!(
            "{}  {}  ({})",
            agent.did,
            agent.name,
            if agent.published { "published" } else { "not published yet" }
        )
    });
    let sections = [
        own(status),
        rows("Reachable", [reachable.into()]),
        rows("Peers", [format!("{} connected, {} in the routing table", node.peers, node.routing_peers)]),
        rows("Hosts", node.hosts.iter().map(host)),
        rows("Agents", agents),
        rows("Warnings", node.warnings.iter().map(|warning| inline(warning))),
    ];
    sections.concat().join("\n")
}

fn own(status: &Status) -> Vec<String> {
    let node = &status.node;
    let sections = [
        rows("Node", [format!("{}  (network {})", node.peer_id, node.network)]),
        rows("Addresses", node.addresses.iter().cloned()),
        rows("Serves", (!node.serves.is_empty()).then(|| node.serves.join(", "))),
        rows("API", [status.api.clone()]),
        rows("Metrics", status.metrics.clone()),
        rows(
            "Public",
            status.public.as_ref().map(|url| {
                format!("{url}/anp/NAME, /a2a/NAME/ and /agora/NAME, for each agent that is open to anyone")
            }),
        ),
        rows(
            "Model",
            node.model.as_ref().map(|model| {
                format!(
                    "{}  ({} of {} tokens used today)",
                    inline(&model.name),
                    model.tokens_today,
                    model.tokens_per_day
                )
            }),
        ),
    ];
    sections.concat()
}

fn host(host: &HostStatus) -> String {
    let facts = [
        (host.connected, "connected"),
        (!host.connected, "not connected"),
        (host.relay, "relay"),
        (host.mailbox, "mailbox"),
    ];
    let facts: Vec<_> = facts.iter().filter(|(holds, _)| *holds).map(|(_, fact)| *fact).collect();
    format!("{}  ({})", host.peer_id, facts.join(", "))
}
