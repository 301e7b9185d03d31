//! A testnet's [`Wire`] as a libp2p transport, under TCP's addresses.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
    multiaddr::Protocol,
};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::hooks::{Duplex, Wire};

type Connection = Compat<Box<dyn Duplex>>;

type Event = TransportEvent<future::Ready<io::Result<Connection>>, io::Error>;

pub(super) struct Wired {
    wire: Arc<dyn Wire>,
    events: BoxStream<'static, Event>,
}

impl Wired {
    pub(super) fn new(wire: Arc<dyn Wire>) -> Self {
        Self { wire, events: stream::pending().boxed() }
    }
}

impl Transport for Wired {
    type Output = Connection;
    type Error = io::Error;
    type ListenerUpgrade = future::Ready<io::Result<Connection>>;
    type Dial = BoxFuture<'static, io::Result<Connection>>;

    fn listen_on(
        &mut self,
        listener_id: ListenerId,
        own: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        if socket(&own) != Some(self.wire.address()) {
            return Err(TransportError::MultiaddrNotSupported(own));
        }
        let wire = self.wire.clone();
        let listening = TransportEvent::NewAddress { listener_id, listen_addr: own.clone() };
        let accepted = stream::repeat(()).then(move |()| wire.clone().accept()).map(move |next| match next {
            Ok((stream, from)) => TransportEvent::Incoming {
                listener_id,
                upgrade: future::ok(stream.compat()),
                local_addr: own.clone(),
                send_back_addr: address(from),
            },
            Err(error) => TransportEvent::ListenerError { listener_id, error },
        });
        self.events = stream::once(future::ready(listening)).chain(accepted).boxed();
        Ok(())
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(&mut self, to: Multiaddr, _: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let socket = socket(&to).ok_or(TransportError::MultiaddrNotSupported(to))?;
        Ok(self.wire.clone().dial(socket).map_ok(TokioAsyncReadCompatExt::compat).boxed())
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Event> {
        match self.events.poll_next_unpin(cx) {
            Poll::Ready(Some(event)) => Poll::Ready(event),
            _ => Poll::Pending,
        }
    }
}

pub(super) fn address(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Tcp(socket.port()))
}

fn socket(address: &Multiaddr) -> Option<SocketAddr> {
    let parts: Vec<_> = address.iter().collect();
    let [host, Protocol::Tcp(port), rest @ ..] = &parts[..] else { return None };
    let ip: IpAddr = match host {
        Protocol::Ip4(ip) => (*ip).into(),
        Protocol::Ip6(ip) => (*ip).into(),
        _ => return None,
    };
    matches!(rest, [] | [Protocol::P2p(_)]).then_some((ip, *port).into())
}
