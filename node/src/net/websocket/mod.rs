//! WebSocket as a libp2p transport: binary messages, in which Noise and Yamux run as they do on TCP.

pub(crate) mod accept;
mod connect;
mod stream;

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use keryx_messaging::Result;
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
    tcp,
};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use self::accept::Acceptor;
pub(super) use self::connect::handshake;
use super::{
    behaviour::CONNECTING,
    budget::{AddressBudget, Source},
    dialer::Dialer,
    handshakes, wire,
};
use crate::{
    address::{Scheme, WebSocket, without_peer},
    config::Config,
    hooks::Duplex,
};

/// QUIC and TCP get this head start. They also need fewer round trips, so they win wherever they work.
const HEAD_START: Duration = Duration::from_millis(200);

type Connection = Compat<Box<dyn Duplex>>;

type Event = TransportEvent<future::Ready<io::Result<Connection>>, io::Error>;

pub(super) struct WebSockets {
    dialer: Dialer,
    acceptor: Arc<Acceptor>,
    /// Only for listening. It follows the machine's addresses.
    tcp: tcp::tokio::Transport,
    schemes: HashMap<ListenerId, Scheme>,
    hides_addresses: bool,
    /// A connection is reported only after these, since its request says whom a reverse proxy speaks for.
    handshakes: JoinSet<Option<Event>>,
    budget: Arc<AddressBudget>,
}

impl WebSockets {
    pub(super) fn new(config: &Config, dialer: Dialer) -> Result<Self> {
        Ok(Self {
            dialer,
            acceptor: Acceptor::new(config)?,
            tcp: tcp::tokio::Transport::new(tcp::Config::default()),
            schemes: HashMap::new(),
            hides_addresses: config.announces_websocket(),
            handshakes: JoinSet::new(),
            budget: AddressBudget::new(handshakes::AT_ONCE),
        })
    }

    fn start_handshake(
        &mut self,
        listener_id: ListenerId,
        socket: TcpStream,
        own: Multiaddr,
        source: Source,
    ) {
        let Some(&scheme) = self.schemes.get(&listener_id) else { return };
        let acceptor = self.acceptor.clone();
        let share = self.budget.join(source);
        share.weigh(1);
        self.handshakes.spawn(async move {
            let accepted =
                share.keep_for(timeout(CONNECTING, acceptor.accept(socket, scheme))).await?.ok()?;
            let (stream, client) =
                accepted.inspect_err(|error| tracing::debug!(%error, "a WebSocket handshake failed")).ok()?;
            Some(TransportEvent::Incoming {
                listener_id,
                upgrade: future::ok(stream.compat()),
                local_addr: own.with(scheme.protocol()),
                send_back_addr: wire::address(client).with(scheme.protocol()),
            })
        });
    }

    /// The address of a listener as others are told it, if they are.
    fn shown(&self, listener: ListenerId, address: Multiaddr) -> Option<Multiaddr> {
        if self.hides_addresses {
            return None;
        }
        Some(address.with(self.schemes.get(&listener)?.protocol()))
    }
}

impl Transport for WebSockets {
    type Output = Connection;
    type Error = io::Error;
    type ListenerUpgrade = future::Ready<io::Result<Connection>>;
    type Dial = BoxFuture<'static, io::Result<Connection>>;

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        let Some(scheme) = Scheme::of(&address.iter().skip(2).collect::<Vec<_>>()) else {
            return Err(TransportError::MultiaddrNotSupported(address));
        };
        self.tcp.listen_on(id, address.iter().take(2).collect())?;
        self.schemes.insert(id, scheme);
        Ok(())
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.tcp.remove_listener(id)
    }

    fn dial(&mut self, address: Multiaddr, _: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let Some(target) = WebSocket::parse(&without_peer(address.clone())) else {
            return Err(TransportError::MultiaddrNotSupported(address));
        };
        let dialer = self.dialer.clone();
        let dial = async move {
            tokio::time::sleep(HEAD_START).await;
            Ok(dialer.websocket(&target).await?.compat())
        };
        Ok(dial.boxed())
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Event> {
        loop {
            while let Poll::Ready(Some(ended)) = self.handshakes.poll_join_next(cx) {
                if let Ok(Some(incoming)) = ended {
                    return Poll::Ready(incoming);
                }
            }
            let event = match ready!(Pin::new(&mut self.tcp).poll(cx)) {
                TransportEvent::Incoming { listener_id, upgrade, local_addr, send_back_addr } => {
                    if let Ok(socket) = upgrade.into_inner() {
                        self.start_handshake(listener_id, socket.0, local_addr, Source::of(&send_back_addr));
                    }
                    None
                }
                TransportEvent::NewAddress { listener_id, listen_addr } => self
                    .shown(listener_id, listen_addr)
                    .map(|listen_addr| TransportEvent::NewAddress { listener_id, listen_addr }),
                TransportEvent::AddressExpired { listener_id, listen_addr } => self
                    .shown(listener_id, listen_addr)
                    .map(|listen_addr| TransportEvent::AddressExpired { listener_id, listen_addr }),
                TransportEvent::ListenerClosed { listener_id, reason } => {
                    self.schemes.remove(&listener_id);
                    Some(TransportEvent::ListenerClosed { listener_id, reason })
                }
                TransportEvent::ListenerError { listener_id, error } => {
                    Some(TransportEvent::ListenerError { listener_id, error })
                }
            };
            if let Some(event) = event {
                return Poll::Ready(event);
            }
        }
    }
}
