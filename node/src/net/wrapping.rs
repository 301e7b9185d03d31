//! What the wrappers around libp2p's behaviours share.

pub(super) trait Sides {
    type Left;
}

impl<L, R> Sides for either::Either<L, R> {
    type Left = L;
}

/// Names the events of a handler, which libp2p exports only as one side of an `Either`.
pub(super) type LeftOf<T> = <T as Sides>::Left;

/// Has the behaviour in this field make the handler of each new connection.
macro_rules! delegate_handlers {
    ($inner:tt) => {
        fn handle_established_inbound_connection(
            &mut self,
            id: libp2p::swarm::ConnectionId,
            peer: libp2p::PeerId,
            local: &libp2p::Multiaddr,
            remote: &libp2p::Multiaddr,
        ) -> Result<Self::ConnectionHandler, libp2p::swarm::ConnectionDenied> {
            self.$inner.handle_established_inbound_connection(id, peer, local, remote)
        }

        fn handle_established_outbound_connection(
            &mut self,
            id: libp2p::swarm::ConnectionId,
            peer: libp2p::PeerId,
            address: &libp2p::Multiaddr,
            role: libp2p::core::Endpoint,
            port: libp2p::core::transport::PortUse,
        ) -> Result<Self::ConnectionHandler, libp2p::swarm::ConnectionDenied> {
            self.$inner.handle_established_outbound_connection(id, peer, address, role, port)
        }
    };
}

pub(super) use delegate_handlers;
