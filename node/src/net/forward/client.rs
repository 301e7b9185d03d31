//! The client's side of forwarding: when to ask a host, and asking it.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    AsyncReadExt, AsyncWriteExt, FutureExt,
    future::{BoxFuture, Either, select, select_ok},
};
use libp2p::{
    Multiaddr, PeerId, Stream, Transport, TransportError,
    core::transport::{Boxed, DialOpts, ListenerId, TransportEvent},
    multiaddr::Protocol,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{CONNECTED, FORWARD, LONGEST_ADDRESS, is_forwardable};
use crate::{
    address::{is_websocket, without_peer},
    net::{
        commands::Commands,
        connections::{Connection, Connections},
        dials::explained,
        reach::Reach,
    },
};

/// For the node's own dial. A lookup passes over a peer that takes a second.
const HEAD_START: Duration = Duration::from_millis(300);
/// Longer, since a host that is reached through another is lost along with it.
const HEAD_START_TO_HOST: Duration = Duration::from_secs(3);
/// After this, the next host is asked as well.
const NEXT_HOST: Duration = Duration::from_secs(1);
/// For the node's own dial, once the hosts have failed. A firewall would let it run to its timeout.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// Dials through those of the node's hosts that it reaches by WebSocket. Most nodes have none.
#[derive(Clone)]
pub(in crate::net) struct Forwarded {
    pub(in crate::net) commands: Commands,
    pub(in crate::net) connections: Connections,
    pub(in crate::net) reach: watch::Receiver<Reach>,
}

/// Races a dial against a forwarded one. Both include their handshake, as a firewall may accept a connection and
/// then drop its bytes.
pub(in crate::net) struct Fallback<T> {
    pub(in crate::net) direct: Boxed<T>,
    /// `forwarded`, with the handshake.
    pub(in crate::net) secured: Boxed<T>,
    pub(in crate::net) forwarded: Forwarded,
}

impl Forwarded {
    fn hosts_for(&self, to: PeerId) -> Vec<(PeerId, Connection)> {
        let hosts: Vec<_> = self.reach.borrow().hosts.keys().copied().filter(|host| *host != to).collect();
        let connected = hosts.into_iter().filter_map(|host| Some((host, self.connections.best(&host)?)));
        connected.filter(|(_, connection)| connection.dialled.as_ref().is_some_and(is_websocket)).collect()
    }

    async fn connect(self, to: PeerId, address: Multiaddr) -> io::Result<Stream> {
        let is_to_host = self.reach.borrow().hosts.contains_key(&to);
        // A node that has just started dials the peers that it remembers before it has reached a host.
        let hosts = loop {
            sleep(if is_to_host { HEAD_START_TO_HOST } else { HEAD_START }).await;
            let hosts = self.hosts_for(to);
            if !hosts.is_empty() {
                break hosts;
            }
        };
        let this = &self;
        let address = &address;
        let mut requests = Vec::new();
        for (turn, (host, connection)) in (0..).zip(hosts) {
            let request = async move {
                sleep(NEXT_HOST * turn).await;
                this.request(host, &connection, address).await
            };
            requests.push(request.boxed());
        }
        Ok(select_ok(requests).await?.0)
    }

    async fn request(
        &self,
        host: PeerId,
        connection: &Connection,
        address: &Multiaddr,
    ) -> io::Result<Stream> {
        let mut stream = self.commands.open(host, connection.id, FORWARD).await.map_err(|error| {
            explained(format_args!("this node's host does not forward connections: {}", error.message()))
        })?;
        let length = u16::try_from(address.len()).unwrap_or(LONGEST_ADDRESS + 1);
        stream.write_all(&[&length.to_be_bytes()[..], address.as_ref()].concat()).await?;
        stream.flush().await?;
        let mut answer = [0];
        stream.read_exact(&mut answer).await?;
        if answer != [CONNECTED] {
            return Err(explained("it does not answer this node's host either"));
        }
        Ok(stream)
    }
}

impl Transport for Forwarded {
    type Output = Stream;
    type Error = io::Error;
    type ListenerUpgrade = std::future::Pending<io::Result<Stream>>;
    type Dial = BoxFuture<'static, io::Result<Stream>>;

    fn listen_on(&mut self, _: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(address))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let way = without_peer(address.clone());
        match peer_of(&address) {
            // One side of a hole punch dials in the role of the listener.
            Some(to) if options.role.is_dialer() && is_forwardable(&way) => {
                Ok(self.clone().connect(to, way).boxed())
            }
            _ => Err(TransportError::MultiaddrNotSupported(address)),
        }
    }

    fn poll(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Poll::Pending
    }
}

impl<T: Send + 'static> Transport for Fallback<T> {
    type Output = T;
    type Error = io::Error;
    type ListenerUpgrade = <Boxed<T> as Transport>::ListenerUpgrade;
    type Dial = BoxFuture<'static, io::Result<T>>;

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        self.direct.listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.direct.remove_listener(id)
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let direct = self.direct.dial(address.clone(), options)?;
        let (Some(to), Ok(through_host)) = (peer_of(&address), self.secured.dial(address, options)) else {
            return Ok(direct);
        };
        let forwarded = self.forwarded.clone();
        let race = async move {
            match select(pin!(direct), pin!(through_host)).await {
                Either::Left((Ok(connection), _)) | Either::Right((Ok(connection), _)) => Ok(connection),
                Either::Left((Err(error), _)) if forwarded.hosts_for(to).is_empty() => Err(error),
                Either::Left((Err(_), through_host)) => through_host.await,
                Either::Right((Err(error), direct)) => match timeout(LAST_CHANCE, direct).await {
                    Ok(Ok(connection)) => Ok(connection),
                    _ => Err(error),
                },
            }
        };
        Ok(race.boxed())
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut self.direct).poll(cx)
    }
}

fn peer_of(address: &Multiaddr) -> Option<PeerId> {
    match address.iter().last()? {
        Protocol::P2p(peer) => Some(peer),
        _ => None,
    }
}
