//! Opening the node's ports.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
    time::Duration,
};

use keryx_messaging::{Code, Error, Result};
use libp2p::{TransportError, core::transport::ListenerId};
use parking_lot::Mutex;

use super::{behaviour::would_log_keys, driver::Driver, wire};
use crate::{address::Listen, config::Config};

/// KERY on a telephone keypad.
const DEFAULT_PORT: u16 = 5379;
/// A node that is stopping holds its ports for a moment.
const TRIES: u32 = 20;
/// In a process that goes on, QUIC then holds the UDP port until its connections are gone. One that the
/// dialler gave up in its first packet lasts for the whole idle timeout, of ten seconds.
const UDP_TRIES: u32 = 300;
const PAUSE: Duration = Duration::from_millis(50);

/// The ports on which this process has listened.
static USED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// Starts every listener, and returns those that are sure to report an address.
pub(super) async fn open(driver: &mut Driver, config: &Config) -> Result<Vec<ListenerId>> {
    let swarm = &mut driver.swarm;
    if config.listens()
        && let Some(socket) = config.hooks.wire.as_ref().map(|wire| wire.address())
    {
        let listener = swarm.listen_on(wire::address(socket));
        return Ok(vec![listener.map_err(|error| cannot(Listen::both(socket), &root_cause(&error)))?]);
    }
    let every = |ip| Listen::both(SocketAddr::new(ip, DEFAULT_PORT));
    let mut sockets = Vec::new();
    for listen in config.listen.clone().unwrap_or_else(|| vec![every(Ipv4Addr::UNSPECIFIED.into())]) {
        // libp2p would share the port, and give each connection to either.
        if sockets.iter().any(|other| clash(listen, *other)) {
            return Err(cannot(listen, "a WebSocket listener needs a TCP port of its own"));
        }
        sockets.push(claim(listen).await?);
    }
    if config.listen.is_none() {
        // Many machines have no IPv6.
        sockets.extend(probe(every(Ipv6Addr::UNSPECIFIED.into())).ok());
    }
    let mut certain = Vec::new();
    for mut listen in sockets {
        listen.quic &= !(listen.tcp && would_log_keys());
        USED.lock().insert(listen.socket.port());
        for address in listen.addresses() {
            let id = swarm.listen_on(address).map_err(|error| cannot(listen, &root_cause(&error)))?;
            driver.listeners.insert(id);
            let is_hidden = listen.websocket.is_some() && config.announces_websocket();
            if !is_hidden && (listen.socket.is_ipv4() || !listen.socket.ip().is_unspecified()) {
                certain.push(id);
            }
        }
    }
    Ok(certain)
}

fn clash(one: Listen, other: Listen) -> bool {
    let ips = [one.socket.ip(), other.socket.ip()];
    let overlaps =
        ips[0] == ips[1] || (ips[0].is_ipv4() == ips[1].is_ipv4() && ips.iter().any(IpAddr::is_unspecified));
    one.tcp
        && other.tcp
        && one.websocket != other.websocket
        && one.socket.port() == other.socket.port()
        && overlaps
}

async fn claim(listen: Listen) -> Result<Listen> {
    let in_use = |result: &io::Result<Listen>| {
        result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
    };
    let mut result = probe(listen);
    for tries in 0..UDP_TRIES {
        let lingers = || {
            USED.lock().contains(&listen.socket.port()) && !in_use(&probe(Listen { quic: false, ..listen }))
        };
        if !in_use(&result) || (tries >= TRIES && !lingers()) {
            break;
        }
        tokio::time::sleep(PAUSE).await;
        result = probe(listen);
    }
    let in_use = in_use(&result);
    result.map_err(|error| match in_use {
        true => {
            cannot(listen, "the port is already in use; stop what uses it, or choose another with --listen")
        }
        false => cannot(listen, &error.to_string()),
    })
}

/// Binds plainly first, since libp2p would share a TCP port with another node without a word.
/// It also turns port 0 into one that is free for both transports.
fn probe(mut listen: Listen) -> io::Result<Listen> {
    if listen.tcp {
        listen.socket = TcpListener::bind(listen.socket)?.local_addr()?;
    }
    if listen.quic {
        listen.socket = UdpSocket::bind(listen.socket)?.local_addr()?;
    }
    Ok(listen)
}

/// The operating system's own words.
fn root_cause(error: &TransportError<io::Error>) -> String {
    let TransportError::Other(error) = error else { return "the address is of an unsupported kind".into() };
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).filter(|text| !text.is_empty()).last().unwrap_or_default()
}

fn cannot(listen: Listen, cause: &str) -> Error {
    Code::InvalidInput.because(format_args!("cannot listen on {}: {cause}", listen.socket))
}
