//! AutoNAT, told only of the addresses that are worth testing.
//!
//! It names every address that it hears of in one request, and a server reads only 1,024 bytes. A
//! few relay addresses, or the ports that a NAT picks over time, would fail every test.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use keryx_io::scope::Scope;
use libp2p::{
    Multiaddr, PeerId, autonat,
    core::ConnectedPoint,
    swarm::{
        ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent, THandlerOutEvent, ToSwarm,
        behaviour::ConnectionEstablished,
    },
};

use super::wrapping::delegate_handlers;
use crate::address::{is_relayed, is_websocket};

/// Version 1, because it tests again and dials back only the IP address that it sees the asker at.
pub(super) struct Nat(pub(super) autonat::Behaviour);

impl Nat {
    pub(super) fn new(peer: PeerId) -> Self {
        let config = autonat::Config {
            boot_delay: Duration::from_secs(1),
            retry_interval: Duration::from_secs(5),
            refresh_interval: Duration::from_mins(5),
            throttle_server_period: Duration::from_secs(4),
            // A LAN is a network too.
            only_global_ips: false,
            ..autonat::Config::default()
        };
        Self(autonat::Behaviour::new(peer, config))
    }
}

impl NetworkBehaviour for Nat {
    type ConnectionHandler = THandler<autonat::Behaviour>;
    type ToSwarm = autonat::Event;

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        let testable = |address: &Multiaddr| {
            Scope::Private.admits(address) && !is_relayed(address) && !is_websocket(address)
        };
        match event {
            FromSwarm::NewListenAddr(new) if !testable(new.addr) => {}
            FromSwarm::ExpiredListenAddr(expired) if !testable(expired.addr) => {}
            FromSwarm::NewExternalAddrCandidate(_) => {}
            // It would dial any port of a reverse proxy's machine back, on a stranger's word.
            FromSwarm::ConnectionEstablished(established) if may_be_reverse_proxy(established.endpoint) => {
                let unknown = ConnectedPoint::Listener {
                    local_addr: Multiaddr::empty(),
                    send_back_addr: Multiaddr::empty(),
                };
                let established = ConnectionEstablished { endpoint: &unknown, ..established };
                self.0.on_swarm_event(FromSwarm::ConnectionEstablished(established));
            }
            _ => self.0.on_swarm_event(event),
        }
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, event: THandlerOutEvent<Self>) {
        self.0.on_connection_handler_event(peer, id, event);
    }

    delegate_handlers!(0);

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<autonat::Event, THandlerInEvent<Self>>> {
        self.0.poll(cx)
    }
}

fn may_be_reverse_proxy(endpoint: &ConnectedPoint) -> bool {
    let address = endpoint.get_remote_address();
    endpoint.is_listener() && is_websocket(address) && !Scope::Public.admits(address)
}
