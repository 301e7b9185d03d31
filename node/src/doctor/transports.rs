//! Which of UDP, TCP and WebSocket get through to the node's hosts.

use std::collections::BTreeSet;

use futures::{FutureExt, future::join_all};
use keryx_io::scope::Scope;
use libp2p::{Multiaddr, PeerId};

use super::{Finding, Verdict};
use crate::{
    address::{self, is_quic, is_websocket},
    core::Core,
};

const NEEDS_WEBSOCKET: &str = "If this network lets only HTTPS or a proxy through, the host must listen on a /wss \
    address, and this node must --join that one. Name the proxy in HTTPS_PROXY.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Udp,
    Tcp,
    WebSocket,
}

/// It says nothing of a host to which all of them get through.
pub(super) async fn try_all(core: &Core) -> Vec<Finding> {
    let hosts = core.net.reach.borrow().hosts.clone();
    let others = hosts.into_iter().filter(|(host, _)| *host != core.net.id);
    let trials: Vec<_> = others.map(|(host, addresses)| try_host(core, host, addresses).boxed()).collect();
    join_all(trials).await.concat()
}

async fn try_host(core: &Core, host: PeerId, mut addresses: Vec<Multiaddr>) -> Vec<Finding> {
    // No firewall stands before loopback.
    addresses.retain(|address| Scope::Private.admits(address));
    let is_connected = core.net.connections.has_direct(&host);
    let advice =
        if is_connected || addresses.iter().any(is_websocket) { None } else { Some(NEEDS_WEBSOCKET) };
    if !is_connected {
        addresses = address::with_fallback(&addresses);
    }
    let transports = [Transport::Udp, Transport::Tcp, Transport::WebSocket];
    let outcomes = join_all(transports.map(|transport| try_transport(core, transport, &addresses))).await;
    if !outcomes.iter().flatten().any(Result::is_err) {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for (transport, outcome) in transports.into_iter().zip(outcomes) {
        let (check, name) = match transport {
            Transport::Udp => ("udp", "UDP"),
            Transport::Tcp => ("tcp", "direct TCP"),
            Transport::WebSocket => ("websocket", "WebSocket"),
        };
        findings.extend(outcome.map(|outcome| match outcome {
            Ok(()) => Finding::new(check, Verdict::Ok, format_args!("{name} reaches the host {host}")),
            Err(cause) => {
                let detail = format!("{name} does not reach the host {host}: {cause}");
                Finding::new(check, Verdict::Warning, detail)
            }
        }));
    }
    if let Some(last) = findings.last_mut() {
        last.advice = advice.map(Into::into);
    }
    findings
}

/// `None` if the host has no address for it.
async fn try_transport(
    core: &Core,
    transport: Transport,
    addresses: &[Multiaddr],
) -> Option<Result<(), String>> {
    let mut trials = Vec::new();
    for address in addresses {
        if Transport::of(address) == transport {
            trials.push(core.net.try_address(address));
        }
    }
    if trials.is_empty() {
        return None;
    }
    let outcomes = join_all(trials).await;
    if outcomes.iter().any(Result::is_ok) {
        return Some(Ok(()));
    }
    let causes: BTreeSet<_> = outcomes.into_iter().filter_map(Result::err).collect();
    Some(Err(Vec::from_iter(causes).join("; ")))
}

impl Transport {
    fn of(address: &Multiaddr) -> Self {
        if is_quic(address) {
            Self::Udp
        } else if is_websocket(address) {
            Self::WebSocket
        } else {
            Self::Tcp
        }
    }
}
