//! Addresses: as operators write them, and how far each one reaches.

mod websocket;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use keryx_discovery::Contact;
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Error, Result};
use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};

pub(crate) use self::websocket::{Scheme, WebSocket, is_websocket, with_fallback};

/// A node, and the addresses at which it may be dialled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Peer {
    pub(crate) id: PeerId,
    pub(crate) addresses: Vec<Multiaddr>,
}

/// With no address but those that the node knows already.
impl From<PeerId> for Peer {
    fn from(id: PeerId) -> Self {
        Self { id, addresses: Vec::new() }
    }
}

impl Peer {
    /// Reads a contact that was learned from a peer in the scope `source`.
    pub(crate) fn from_contact(contact: &Contact, source: Scope) -> Option<Self> {
        let addresses = contact.addresses.iter().filter_map(|bytes| Multiaddr::try_from(bytes.to_vec()).ok());
        let addresses =
            addresses.filter(|address| source.admits(address)).take(Contact::MAX_ADDRESSES).collect();
        Some(Self { id: PeerId::from_bytes(&contact.peer).ok()?, addresses })
    }

    pub(crate) fn contact(&self) -> Contact {
        let addresses =
            self.addresses.iter().take(Contact::MAX_ADDRESSES).map(|address| address.to_vec().into());
        Contact { peer: self.id.to_bytes().into(), addresses: addresses.collect() }
    }

    /// Its addresses as `join` takes them.
    pub(crate) fn dialable(&self) -> Vec<String> {
        self.addresses.iter().map(|address| format!("{address}/p2p/{}", self.id)).collect()
    }
}

pub(crate) fn is_relayed(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

pub(crate) fn is_quic(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::QuicV1)
}

/// The relay that an address leads through.
pub(crate) fn relay_of(address: &Multiaddr) -> Option<Peer> {
    if !is_relayed(address) {
        return None;
    }
    let mut way: Multiaddr = address.iter().take_while(|part| *part != Protocol::P2pCircuit).collect();
    let Some(Protocol::P2p(id)) = way.pop() else { return None };
    Some(Peer { id, addresses: vec![way] })
}

pub(crate) fn without_peer(mut address: Multiaddr) -> Multiaddr {
    if matches!(address.iter().last(), Some(Protocol::P2p(_))) {
        address.pop();
    }
    address
}

/// The [`first`] distinct addresses, farthest-reaching first, then in the order QUIC, TCP, WebSocket.
pub(crate) fn best(addresses: impl IntoIterator<Item = Multiaddr>, limit: usize) -> Vec<Multiaddr> {
    let mut addresses: Vec<_> =
        addresses.into_iter().filter(|address| Scope::of(address).is_some()).collect();
    addresses.sort_by_cached_key(|address| {
        (std::cmp::Reverse(Scope::of(address)), is_websocket(address), !is_quic(address), address.to_vec())
    });
    addresses.dedup();
    first(addresses, limit)
}

/// Up to `limit` addresses. The last place goes to a WebSocket if none has one, since some peers can dial no other.
pub(crate) fn first(mut addresses: Vec<Multiaddr>, limit: usize) -> Vec<Multiaddr> {
    if let Some(last) = limit.checked_sub(1)
        && let Some(websocket) = addresses.iter().position(is_websocket)
        && websocket > last
        && Scope::of(&addresses[websocket]) >= Scope::of(&addresses[last])
    {
        addresses.swap(last, websocket);
    }
    addresses.truncate(limit);
    addresses
}

/// A socket to listen on, with the transports to run there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Listen {
    pub(crate) socket: SocketAddr,
    pub(crate) quic: bool,
    pub(crate) tcp: bool,
    /// With this, its TCP port takes WebSocket connections only.
    pub(crate) websocket: Option<Scheme>,
}

impl Listen {
    pub(crate) fn both(socket: SocketAddr) -> Self {
        Self { socket, quic: true, tcp: true, websocket: None }
    }

    pub(crate) fn addresses(&self) -> Vec<Multiaddr> {
        let [quic, tcp] = transports(self.socket.ip().into(), self.socket.port());
        let tcp = self.websocket.map(Scheme::protocol).into_iter().fold(tcp, Multiaddr::with);
        [self.quic.then_some(quic), self.tcp.then_some(tcp)].into_iter().flatten().collect()
    }
}

impl FromStr for Listen {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = bare(text);
        if let Ok(socket) = bare.replace("localhost:", "127.0.0.1:").parse() {
            return Ok(Self::both(socket));
        }
        let address = bare.parse().map(without_peer).unwrap_or_else(|_| Multiaddr::empty());
        let (ip, rest): (IpAddr, Vec<_>) = match address.iter().next() {
            Some(Protocol::Ip4(ip)) => (ip.into(), address.iter().skip(1).collect()),
            Some(Protocol::Ip6(ip)) => (ip.into(), address.iter().skip(1).collect()),
            _ => (Ipv4Addr::LOCALHOST.into(), Vec::new()),
        };
        match rest[..] {
            [Protocol::Tcp(port), ref above @ ..] if above.is_empty() || Scheme::of(above).is_some() => {
                Ok(Self { quic: false, websocket: Scheme::of(above), ..Self::both((ip, port).into()) })
            }
            [Protocol::Udp(port), Protocol::QuicV1] => {
                Ok(Self { tcp: false, ..Self::both((ip, port).into()) })
            }
            _ if is_websocket(&address) => Err(invalid(
                text,
                "write /ip4/IP/tcp/PORT/ws or /ip4/IP/tcp/PORT/wss; a name or a path belongs in --announce",
            )),
            _ => Err(invalid(
                text,
                "write IP:PORT, /ip4/IP/tcp/PORT, /ip4/IP/udp/PORT/quic-v1, /ip4/IP/tcp/PORT/wss or none",
            )),
        }
    }
}

/// Parses `HOST:PORT` or a multiaddr at which others can dial this node.
pub(crate) fn parse_announced(text: &str) -> Result<Vec<Multiaddr>> {
    let bare = bare(text);
    let named = || {
        bare.rsplit_once(':')
            .and_then(|(host, port)| Some(transports(Protocol::Dns(host.into()), port.parse().ok()?)))
    };
    let addresses = match bare.parse::<SocketAddr>() {
        Ok(socket) => Listen::both(socket).addresses(),
        Err(_) if bare.starts_with('/') => bare.parse().map(without_peer).into_iter().collect(),
        Err(_) => named().into_iter().flatten().collect(),
    };
    if addresses.is_empty() || !addresses.iter().all(is_dialable) {
        return Err(invalid(text, "write the HOST:PORT or the multiaddr at which others reach this node"));
    }
    Ok(addresses)
}

/// Parses a multiaddr that ends in a peer id.
pub(crate) fn parse_peer(text: &str) -> Result<(PeerId, Multiaddr)> {
    const HINT: &str =
        "copy one from that node's `keryx status`, such as /ip4/192.0.2.1/tcp/5379/p2p/12D3KooW…";
    let mut address: Multiaddr = bare(text).parse().map_err(|_| invalid(text, HINT))?;
    match address.pop() {
        Some(Protocol::P2p(peer)) if is_dialable(&address) => Ok((peer, address)),
        Some(Protocol::P2p(_)) => Err(invalid(
            text,
            &format!("it names no TCP or QUIC port, and no WebSocket, that can be dialled; {HINT}"),
        )),
        _ => Err(invalid(text, &format!("it must end in /p2p/ and the peer's id; {HINT}"))),
    }
}

/// Whether it is one host and one TCP, QUIC or WebSocket port, and nothing more.
pub(crate) fn is_dialable(address: &Multiaddr) -> bool {
    let rest: Vec<_> = address.iter().skip(1).collect();
    match rest[..] {
        [Protocol::Tcp(1..)] | [Protocol::Udp(1..), Protocol::QuicV1] => Scope::of(address).is_some(),
        _ => WebSocket::parse(address).is_some(),
    }
}

fn transports(host: Protocol<'_>, port: u16) -> [Multiaddr; 2] {
    let host = Multiaddr::empty().with(host);
    [host.clone().with(Protocol::Udp(port)).with(Protocol::QuicV1), host.with(Protocol::Tcp(port))]
}

fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'`,".contains(c))
}

fn invalid(text: &str, hint: &str) -> Error {
    Code::InvalidInput.because(format_args!("{text:?} is not a usable address: {hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_can_point_only_at_addresses_that_reach_as_far_as_its_own() {
        let admitted = |host: &str| {
            let address = format!("{host}/tcp/1").parse().unwrap();
            [Scope::Loopback, Scope::Private, Scope::Public]
                .iter()
                .filter(|scope| scope.admits(&address))
                .count()
        };
        for host in [
            "/ip4/0.0.0.0",
            "/ip4/169.254.0.9",
            "/ip4/224.0.0.1",
            "/ip6/fe80::1",
            "/ip6/::10.0.0.1",
            "/ip6/64:ff9b::10.0.0.1",
            "/ip6/2002:7f00:1::1",
            "/dns/10.0.0.1",
            "/dnsaddr/example.com",
        ] {
            assert_eq!(admitted(host), 0, "{host}");
        }
        for host in ["/ip4/127.0.0.2", "/ip6/::1", "/ip6/::ffff:127.0.0.1", "/dns4/LocalHost."] {
            assert_eq!(admitted(host), 1, "{host}");
        }
        for host in [
            "/ip4/192.168.0.1",
            "/ip4/100.64.0.1",
            "/ip6/fd00::1",
            "/ip6/fec0::1",
            "/dns/nas",
            "/dns/db.internal",
        ] {
            assert_eq!(admitted(host), 2, "{host}");
        }
        for host in ["/ip4/192.0.2.1", "/ip6/2001:db8::1", "/ip6/64:ff9b::192.0.2.1", "/dns/example.com"] {
            assert_eq!(admitted(host), 3, "{host}");
        }
    }

    #[test]
    fn a_websocket_keeps_a_place_among_the_best_addresses() {
        let all = ["/dns/a.example/tcp/443/wss", "/ip4/192.0.2.1/tcp/1", "/ip6/2001:db8::1/tcp/1"];
        let all = all.map(|address| address.parse::<Multiaddr>().unwrap());
        assert_eq!(best(all.clone(), 2), [all[1].clone(), all[0].clone()]);
    }

    #[test]
    fn operators_addresses_parse_or_say_what_is_missing() {
        let peer = PeerId::random();
        assert_eq!(parse_peer(&format!(" \"/ip4/127.0.0.1/tcp/1/p2p/{peer}\"\n")).unwrap().0, peer);
        assert!(parse_peer("/ip4/127.0.0.1/tcp/1").unwrap_err().message().contains("must end in /p2p/"));
        assert!(
            parse_peer(&format!("/ip4/127.0.0.1/udp/1/p2p/{peer}"))
                .unwrap_err()
                .message()
                .contains("no TCP or QUIC")
        );
        assert_eq!("[::1]:7".parse::<Listen>().unwrap().addresses().len(), 2);
        assert!("5379".parse::<Listen>().is_err());
        assert_eq!(parse_announced("example.com:7").unwrap()[1].to_string(), "/dns/example.com/tcp/7");
        assert!(parse_announced("0.0.0.0:7").is_err());
    }
}
