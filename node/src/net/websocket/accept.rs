//! The serving side of a WebSocket's handshake, and whose address a connection counts as.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Once},
};

use keryx_io::{http::is_public, range::IpRange, socket::PromptSocket, tls::Tls};
use keryx_messaging::Result;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{
    handshake::server::{Callback, ErrorResponse, Request, Response},
    http::HeaderValue,
};

use super::stream::{Framed, settings};
use crate::{address::Scheme, config::Config, hooks::Duplex};

const FORWARDED_FOR: &str = "x-forwarded-for";

pub(super) struct Acceptor {
    tls: Option<Mutex<Tls>>,
    reverse_proxies: Vec<IpRange>,
    warning: Once,
}

/// Takes the last `X-Forwarded-For` of a request, which is the one that a proxy adds or extends.
struct ForwardedFor<'a>(&'a mut Option<HeaderValue>);

impl Acceptor {
    pub(super) fn new(config: &Config) -> Result<Arc<Self>> {
        let files = if config.listens_with_tls() { config.tls.clone() } else { None };
        Ok(Arc::new(Self {
            tls: files.map(Tls::load).transpose()?.map(Mutex::new),
            reverse_proxies: config.reverse_proxies.clone(),
            warning: Once::new(),
        }))
    }

    /// Returns the stream, and the client's address. Its port is 0 if a reverse proxy named it.
    pub(super) async fn accept(
        &self,
        socket: TcpStream,
        scheme: Scheme,
    ) -> io::Result<(Box<dyn Duplex>, SocketAddr)> {
        let peer = socket.peer_addr()?;
        let socket = PromptSocket::new(socket)?;
        let socket: Box<dyn Duplex> = match scheme {
            Scheme::Ws => Box::new(socket),
            Scheme::Wss => {
                let tls = self.tls.as_ref().ok_or_else(|| io::Error::other("there is no certificate"))?;
                let acceptor =
                    tls.lock().acceptor(|error| tracing::warn!(error, "keeping the last certificate"));
                Box::new(acceptor.accept(socket).await?)
            }
        };
        let mut header = None;
        let upgrade = tokio_tungstenite::accept_hdr_async_with_config(
            socket,
            ForwardedFor(&mut header),
            Some(settings()),
        );
        let stream = Framed::boxed(upgrade.await.map_err(io::Error::other)?);
        let named = header.and_then(|header| self.client_of(peer.ip().to_canonical(), header.as_bytes()));
        Ok((stream, named.map_or(peer, |ip| SocketAddr::new(ip, 0))))
    }

    fn client_of(&self, peer: IpAddr, header: &[u8]) -> Option<IpAddr> {
        if self.reverse_proxies.iter().any(|range| range.contains(peer)) {
            return forwarded_client(header, &self.reverse_proxies);
        }
        if !is_public(peer) {
            self.warning.call_once(|| {
                tracing::warn!(%peer, "all peers behind this address count as one; if it is your reverse proxy, name it with --reverse-proxy");
            });
        }
        None
    }
}

impl Callback for ForwardedFor<'_> {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        *self.0 = request.headers().get_all(FORWARDED_FOR).iter().next_back().cloned();
        Ok(response)
    }
}

/// The last entry of an `X-Forwarded-For` that is not one of the proxies. The client wrote those before it.
pub fn forwarded_client(header: &[u8], proxies: &[IpRange]) -> Option<IpAddr> {
    let mut client = None;
    for entry in header.rsplit(|byte| *byte == b',') {
        let entry = str::from_utf8(entry).unwrap_or_default().trim();
        // Some load balancers add the port.
        let Ok(ip) = entry.parse().or_else(|_| entry.parse().map(|socket: SocketAddr| socket.ip())) else {
            break;
        };
        let ip = ip.to_canonical();
        client = Some(ip);
        if !proxies.iter().any(|range| range.contains(ip)) {
            break;
        }
    }
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_proxies_wrote_is_believed() {
        let proxies = [IpRange::parse("10.0.0.0/8").unwrap()];
        let client = |header: &[u8]| forwarded_client(header, &proxies).map(|ip| ip.to_string());
        assert_eq!(client(b"192.0.2.66, 192.0.2.1, 10.0.0.2").unwrap(), "192.0.2.1");
        assert_eq!(client(b"\xff, [2001:db8::1]:4711").unwrap(), "2001:db8::1");
        assert_eq!(client(b"192.0.2.66, unknown"), None);
    }
}
