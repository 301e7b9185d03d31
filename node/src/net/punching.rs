//! Hole punching, at public addresses only. The peer that names them is behind a relay, and so may be anywhere.

use std::task::{Context, Poll};

use either::Either;
use keryx_io::scope::Scope;
use libp2p::{
    PeerId, dcutr,
    swarm::{
        ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent, THandlerOutEvent, ToSwarm,
    },
};

use super::wrapping::{LeftOf, delegate_handlers};
use crate::address::{is_relayed, is_websocket};

/// As many as libp2p names of its own.
const ADDRESSES: usize = 20;

type Report = LeftOf<THandlerOutEvent<dcutr::Behaviour>>;

pub(super) struct Punching(dcutr::Behaviour);

impl Punching {
    pub(super) fn new(peer: PeerId) -> Self {
        Self(dcutr::Behaviour::new(peer))
    }
}

impl NetworkBehaviour for Punching {
    type ConnectionHandler = THandler<dcutr::Behaviour>;
    type ToSwarm = dcutr::Event;

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        mut event: THandlerOutEvent<Self>,
    ) {
        if let Either::Left(
            Report::InboundConnectNegotiated { remote_addrs }
            | Report::OutboundConnectNegotiated { remote_addrs },
        ) = &mut event
        {
            remote_addrs.retain(|address| {
                Scope::Public.admits(address) && !is_relayed(address) && !is_websocket(address)
            });
            remote_addrs.truncate(ADDRESSES);
        }
        self.0.on_connection_handler_event(peer, id, event);
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        self.0.on_swarm_event(event);
    }

    delegate_handlers!(0);

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<dcutr::Event, THandlerInEvent<Self>>> {
        self.0.poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// There is no swarm, so nothing is dialled.
    #[test]
    fn a_relayed_peer_can_name_only_public_addresses() {
        let hosts = ["/ip4/127.0.0.1", "/ip4/192.168.0.1", "/ip6/fd00::1", "/dns/nas", "/ip4/192.0.2.1"];
        let named = || hosts.iter().map(|host| format!("{host}/tcp/1").parse().unwrap()).collect();
        for report in [
            Report::InboundConnectNegotiated { remote_addrs: named() },
            Report::OutboundConnectNegotiated { remote_addrs: named() },
        ] {
            let mut punching = Punching::new(PeerId::random());
            let connection = ConnectionId::new_unchecked(1);
            punching.on_connection_handler_event(PeerId::random(), connection, Either::Left(report));
            let action = punching.poll(&mut Context::from_waker(std::task::Waker::noop()));
            // libp2p shows a dial's addresses in no other way.
            let action = format!("{action:?}");
            assert_eq!(
                hosts.map(|host| action.contains(host)),
                [false, false, false, false, true],
                "{action}"
            );
        }
    }
}
