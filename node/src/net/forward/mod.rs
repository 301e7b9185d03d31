//! Forwarding: a host dials other nodes for a client that can reach nothing but that host's WebSocket.
//!
//! A circuit leads only to the relay's own clients. A forwarded connection leads to any public node, of any release,
//! which takes it for an ordinary one. So the DHT, other relays and other mailboxes need no WebSocket. Noise runs
//! from end to end.

mod client;
mod host;

use std::io;

use keryx_io::scope::Scope;
use libp2p::{Multiaddr, StreamProtocol};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

pub(super) use self::{
    client::{Fallback, Forwarded},
    host::Forwarder,
};
use super::dials::explained;
use crate::{address, hooks::Duplex};

pub(super) const FORWARD: StreamProtocol = StreamProtocol::new("/keryx/forward/1");
/// A name, a server's name and a path fit.
const LONGEST_ADDRESS: u16 = 1024;
const CONNECTED: u8 = 0;
/// One answer for every cause, or a client could scan ports with it.
const FAILED: u8 = 1;
/// How a libp2p connection begins, from each side.
const GREETING: &[u8; 28] = b"\x13/multistream/1.0.0\n\x07/noise\n";

/// Fails unless a libp2p node is at the other end. What it is sent next must be Noise.
pub(super) async fn greet(socket: &mut Box<dyn Duplex>) -> io::Result<()> {
    socket.write_all(GREETING).await?;
    socket.flush().await?;
    read_greeting(socket).await.map_err(|_| explained("what answers at its address is no node"))
}

async fn read_greeting(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    let mut greeting = [0; GREETING.len()];
    stream.read_exact(&mut greeting).await?;
    if greeting == *GREETING { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Only public ones, since the node at the other end takes the client to be as near as the host.
fn is_forwardable(address: &Multiaddr) -> bool {
    Scope::Public.admits(address) && address::is_dialable(address) && !address::is_quic(address)
}

/// Reads the address that a client asks for: its length in two bytes, and then itself.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Multiaddr> {
    let length = stream.read_u16().await?;
    if length > LONGEST_ADDRESS {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes).await?;
    Multiaddr::try_from(bytes).ok().filter(is_forwardable).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// For fuzzers: the address that a host would dial for this request.
#[cfg(feature = "unstable")]
pub fn forward_target(mut request: &[u8]) -> Option<String> {
    futures::executor::block_on(read_request(&mut request)).ok().map(|address| address.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_server_of_another_protocol_is_no_node() {
        let is_node = async |answer: &[u8]| {
            let (near, mut far) = tokio::io::duplex(256);
            far.write_all(answer).await.unwrap();
            let mut near: Box<dyn Duplex> = Box::new(near);
            greet(&mut near).await.is_ok()
        };
        assert!(is_node(GREETING).await);
        assert!(!is_node(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n").await);
    }

    /// Nothing is dialled.
    #[tokio::test]
    async fn a_host_takes_requests_only_for_one_public_tcp_or_websocket_address() {
        let is_taken = async |address: &str| {
            let address = address.parse::<Multiaddr>().unwrap().to_vec();
            let request = [&(address.len() as u16).to_be_bytes()[..], &address[..]].concat();
            read_request(&mut &request[..]).await.is_ok()
        };
        for address in ["/ip4/192.0.2.1/tcp/5379", "/dns/host.example/tcp/443/wss"] {
            assert!(is_taken(address).await, "{address}");
        }
        for address in [
            "/ip4/127.0.0.1/tcp/1",
            "/ip4/10.0.0.1/tcp/1/ws",
            "/dns/nas.lan/tcp/1",
            "/dns/127.1/tcp/1/ws",
            "/ip4/192.0.2.1/udp/1/quic-v1",
            "/ip4/192.0.2.1/ip4/127.0.0.1/tcp/1",
        ] {
            assert!(!is_taken(address).await, "{address}");
        }
    }
}
