//! Trying one address by itself, for a diagnosis. A dial would stop at the first that works, and may be forwarded.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures::{FutureExt, future::select_ok};
use libp2p::Multiaddr;
use tokio::{net::UdpSocket, time::timeout};

use super::{
    Net,
    checked::in_plain_words,
    dials::{explained, words_in},
    forward::greet,
};
use crate::address::is_quic;

/// Enough for a slow proxy and TLS.
const PATIENCE: Duration = Duration::from_secs(4);
/// A datagram may be lost.
const REPEAT: Duration = Duration::from_millis(500);
/// QUIC ignores a first datagram that is smaller.
const DATAGRAM_BYTES: usize = 1200;
/// A long header, with a version that QUIC reserves so that a server must answer with its own, and two ids.
const UNKNOWN_VERSION: &[u8] = b"\xc0\x1a\x2a\x3a\x4a\x08keryxdoc\x08keryxdoc";

impl Net {
    /// Fails, with the cause, unless a node answers at the address.
    pub(crate) async fn try_address(&self, address: &Multiaddr) -> Result<(), String> {
        let trial = async {
            if !is_quic(address) {
                return greet(&mut self.dialer.connect(address).await?).await;
            }
            let sockets = self.dialer.sockets(address).await?;
            let pings = sockets.into_iter().map(|socket| ping_quic(socket).boxed());
            select_ok(pings).await.map(drop).map_err(in_plain_words)
        };
        let outcome = timeout(PATIENCE, trial).await.unwrap_or_else(|_| Err(explained("no answer comes")));
        outcome.map_err(|error| words_in(&error).unwrap_or_else(|| error.kind().to_string()))
    }
}

async fn ping_quic(server: SocketAddr) -> io::Result<()> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    let mut datagram = UNKNOWN_VERSION.to_vec();
    datagram.resize(DATAGRAM_BYTES, 0);
    let mut answer = [0; DATAGRAM_BYTES];
    loop {
        socket.send(&datagram).await?;
        if let Ok(received) = timeout(REPEAT, socket.recv(&mut answer)).await {
            return received.map(drop);
        }
    }
}
