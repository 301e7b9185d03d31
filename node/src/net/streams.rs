//! The behaviour that opens streams and accepts those of links and of forwarding, and hands them out of the swarm task.
//!
//! `libp2p-stream` drops dials and inbound streams when busy and picks connections at random;
//! request-response opens a stream for each request.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::{Ready, ready},
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol,
    core::{
        Endpoint,
        transport::PortUse,
        upgrade::{InboundUpgrade, ReadyUpgrade, UpgradeInfo},
    },
    swarm::{
        ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
        NetworkBehaviour, NotifyHandler, StreamUpgradeError, SubstreamProtocol, ToSwarm,
        handler::ConnectionEvent,
    },
};
use tokio::sync::oneshot;

use super::forward::FORWARD;

pub(super) const LINK: StreamProtocol = StreamProtocol::new("/keryx/link/1");

/// Dropped, and so an error to its receiver, if the connection closes first.
pub(super) type Opened = oneshot::Sender<Result<Stream, String>>;

#[derive(Debug)]
pub(super) enum Order {
    Open(StreamProtocol, Opened),
    /// Does nothing, but has the connection's task poll all of its handlers.
    Wake,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Link,
    Forward,
}

/// The protocols that peers may ask for.
#[derive(Clone, Copy)]
pub(super) struct Offered {
    forwards: bool,
}

#[derive(Debug)]
pub(super) struct Accepted {
    pub(super) purpose: Purpose,
    pub(super) peer: PeerId,
    pub(super) connection: ConnectionId,
    pub(super) stream: Stream,
}

/// The driver polls the swarm again after every call here, so nothing needs a waker.
pub(super) struct Streams {
    offered: Offered,
    events: VecDeque<ToSwarm<Accepted, Order>>,
}

impl UpgradeInfo for Offered {
    type Info = StreamProtocol;
    type InfoIter = std::iter::Chain<std::iter::Once<StreamProtocol>, std::option::IntoIter<StreamProtocol>>;

    fn protocol_info(&self) -> Self::InfoIter {
        std::iter::once(LINK).chain(self.forwards.then_some(FORWARD))
    }
}

impl InboundUpgrade<Stream> for Offered {
    type Output = (Purpose, Stream);
    type Error = Infallible;
    type Future = Ready<Result<Self::Output, Infallible>>;

    fn upgrade_inbound(self, stream: Stream, protocol: StreamProtocol) -> Self::Future {
        ready(Ok((if protocol == FORWARD { Purpose::Forward } else { Purpose::Link }, stream)))
    }
}

impl Streams {
    pub(super) fn new(forwards: bool) -> Self {
        Self { offered: Offered { forwards }, events: VecDeque::new() }
    }

    pub(super) fn open(
        &mut self,
        peer_id: PeerId,
        connection: ConnectionId,
        protocol: StreamProtocol,
        opened: Opened,
    ) {
        self.events.push_back(ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::One(connection),
            event: Order::Open(protocol, opened),
        });
    }

    pub(super) fn wake(&mut self, peer_id: PeerId, connection: ConnectionId) {
        let handler = NotifyHandler::One(connection);
        self.events.push_back(ToSwarm::NotifyHandler { peer_id, handler, event: Order::Wake });
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Accepted;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler { offered: self.offered, events: VecDeque::new() })
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler { offered: self.offered, events: VecDeque::new() })
    }

    fn on_swarm_event(&mut self, _: FromSwarm<'_>) {}

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        connection: ConnectionId,
        (purpose, stream): (Purpose, Stream),
    ) {
        self.events.push_back(ToSwarm::GenerateEvent(Accepted { purpose, peer, connection, stream }));
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Accepted, Order>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

/// A connection stays open by itself for as long as one of these streams does.
pub(super) struct Handler {
    offered: Offered,
    events: VecDeque<ConnectionHandlerEvent<ReadyUpgrade<StreamProtocol>, Opened, (Purpose, Stream)>>,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Order;
    type ToBehaviour = (Purpose, Stream);
    type InboundProtocol = Offered;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Opened;

    fn listen_protocol(&self) -> SubstreamProtocol<Self::InboundProtocol> {
        SubstreamProtocol::new(self.offered, ())
    }

    fn poll(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Opened, Self::ToBehaviour>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    fn on_behaviour_event(&mut self, order: Order) {
        let Order::Open(protocol, opened) = order else { return };
        let protocol = SubstreamProtocol::new(ReadyUpgrade::new(protocol), opened);
        self.events.push_back(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol });
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<'_, Self::InboundProtocol, Self::OutboundProtocol, (), Opened>,
    ) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => {
                self.events.push_back(ConnectionHandlerEvent::NotifyBehaviour(inbound.protocol));
            }
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => {
                drop(outbound.info.send(Ok(outbound.protocol)))
            }
            ConnectionEvent::DialUpgradeError(failed) => {
                let cause = match failed.error {
                    StreamUpgradeError::Timeout => "the peer did not answer in time",
                    StreamUpgradeError::NegotiationFailed => {
                        "the peer does not offer this service, or is no Keryx node"
                    }
                    StreamUpgradeError::Io(_) => "the connection closed",
                };
                drop(failed.info.send(Err(cause.into())));
            }
            _ => {}
        }
    }
}
