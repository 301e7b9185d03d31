//! Byte streams to checked addresses: plain TCP, and WebSocket, which goes through the HTTP proxy if there is one.

use std::{io, net::SocketAddr};

use futures::{FutureExt, future::select_ok};
use keryx_io::{
    proxy::{Proxy, Refusal, Server},
    scope::Scope,
};
use libp2p::{Multiaddr, multiaddr::Protocol};
use tokio::net::TcpStream;

use super::{
    checked::{Dns, in_plain_words, name_in},
    dials::explained,
    websocket,
};
use crate::{
    address::{self, WebSocket},
    hooks::Duplex,
};

#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) dns: Dns,
    pub(super) proxy: Proxy,
}

impl Dialer {
    /// Connects to a TCP or a WebSocket address.
    pub(super) async fn connect(&self, address: &Multiaddr) -> io::Result<Box<dyn Duplex>> {
        match WebSocket::parse(address) {
            Some(target) => self.websocket(&target).await,
            None => self.tcp(address).await,
        }
    }

    pub(super) async fn websocket(&self, target: &WebSocket) -> io::Result<Box<dyn Duplex>> {
        let server = self.proxy.server_for(&target.origin).map_err(|error| explained(error.message()))?;
        let socket = match server {
            Some(server) => self.tunnel(server, target).await?,
            None => self.tcp(&target.address).await?,
        };
        websocket::handshake(socket, target).await
    }

    /// Where an address may lead. There is at least one.
    pub(super) async fn sockets(&self, address: &Multiaddr) -> io::Result<Vec<SocketAddr>> {
        let resolved = match name_in(address) {
            Some(name) => self.dns.resolve(address, name).await?,
            None => vec![address.clone()],
        };
        let sockets: Vec<_> = resolved.iter().filter_map(socket_of).collect();
        if sockets.is_empty() || !address::is_dialable(address) {
            return Err(explained("its address is of an unsupported kind"));
        }
        Ok(sockets)
    }

    async fn tcp(&self, address: &Multiaddr) -> io::Result<Box<dyn Duplex>> {
        let sockets = self.sockets(address).await?;
        let dials = sockets.into_iter().map(|socket| TcpStream::connect(socket).boxed());
        let (socket, _) = select_ok(dials).await.map_err(in_plain_words)?;
        socket.set_nodelay(true)?;
        Ok(Box::new(socket))
    }

    async fn tunnel(&self, server: &Server, target: &WebSocket) -> io::Result<Box<dyn Duplex>> {
        let mut failure = explained("its address is of an unsupported kind");
        for authority in self.authorities(target).await? {
            match server.tunnel(&authority).await {
                Ok(tunnel) => return Ok(Box::new(tunnel)),
                Err(Refusal::Host(status)) => {
                    failure = explained(format_args!(
                        "the proxy {server} refuses {authority}, or cannot reach it ({status})"
                    ));
                }
                Err(Refusal::Credentials) => {
                    return Err(explained(format_args!("the proxy {server} wants other credentials")));
                }
                Err(Refusal::Unreachable(error)) => {
                    return Err(explained(format_args!("the proxy {server} failed: {}", error.message())));
                }
            }
        }
        Err(failure)
    }

    /// What the proxy is asked for. Given a peer's name, it would resolve it again, perhaps to a private address.
    async fn authorities(&self, target: &WebSocket) -> io::Result<Vec<String>> {
        let is_left_to_proxy = self.proxy.resolves && Scope::Public.admits(&target.address);
        if is_left_to_proxy || self.dns.is_operators(&target.address) {
            let host = target.origin.host_str().unwrap_or_default();
            return Ok(vec![format!("{host}:{}", target.port)]);
        }
        Ok(self.sockets(&target.address).await?.iter().map(ToString::to_string).collect())
    }
}

fn socket_of(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    match (parts.next()?, parts.next()?) {
        (Protocol::Ip4(ip), Protocol::Tcp(port) | Protocol::Udp(port)) => Some((ip, port).into()),
        (Protocol::Ip6(ip), Protocol::Tcp(port) | Protocol::Udp(port)) => Some((ip, port).into()),
        _ => None,
    }
}
