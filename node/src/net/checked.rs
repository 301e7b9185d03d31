//! The last step before a socket: it resolves names, and dials only the IP addresses that it has checked.
//!
//! An address was admitted by how far it seems to reach. What its name resolves to must reach as far.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, ToSocketAddrs},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use keryx_io::scope::Scope;
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
    multiaddr::Protocol,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use super::{absences::Absences, dials::explained};
use crate::address::{is_dialable, is_quic, is_websocket, without_peer};

/// Each lookup of a peer's name holds a thread, for as long as that peer's name server likes.
const LOOKUPS_AT_ONCE: usize = 16;
/// Of each IP version, the addresses of one name that are dialled.
const ADDRESSES_PER_VERSION: usize = 4;

/// Resolves names, and knows which addresses came from the operator.
#[derive(Clone)]
pub(super) struct Dns {
    operators: Arc<RwLock<HashSet<Multiaddr>>>,
    lookups: Arc<Semaphore>,
    look_up: fn(&str) -> io::Result<Vec<IpAddr>>,
}

pub(super) struct Checked<T> {
    inner: Arc<Mutex<T>>,
    is_quic: bool,
    dns: Dns,
    absences: Absences,
}

impl Default for Dns {
    fn default() -> Self {
        Self {
            operators: Arc::default(),
            lookups: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)),
            look_up: |name| Ok((name, 0).to_socket_addrs()?.map(|socket| socket.ip()).collect()),
        }
    }
}

impl Dns {
    /// Lets addresses that the operator gave lead to the LAN or to this machine, each at its own port only.
    pub(super) fn trust(&self, addresses: &[Multiaddr]) {
        self.operators.write().extend(addresses.iter().cloned());
    }

    pub(super) fn is_operators(&self, address: &Multiaddr) -> bool {
        self.operators.read().contains(&without_peer(address.clone()))
    }

    /// `address` with each IP address that its name may stand for. There is at least one.
    pub(super) async fn resolve(&self, address: &Multiaddr, name: String) -> io::Result<Vec<Multiaddr>> {
        let (nearest, turn) = match self.is_operators(address) {
            true => (Scope::Loopback, None),
            false => {
                let scope = Scope::of(address).unwrap_or(Scope::Public);
                (scope, self.lookups.clone().acquire_owned().await.ok())
            }
        };
        let look_up = self.look_up;
        let found = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            look_up(&name).map_err(|_| explained(format!("the name {name:?} does not resolve")))
        });
        let found = found.await??;
        let of_version = |is_v4: bool| {
            found
                .iter()
                .filter(move |ip| ip.is_ipv4() == is_v4)
                .filter_map(|ip| address.replace(0, |_| Some(Protocol::from(*ip))))
                .filter(|resolved| nearest.admits(resolved))
                .take(ADDRESSES_PER_VERSION)
        };
        let admitted: Vec<_> = match address.iter().next() {
            Some(Protocol::Dns4(_)) => of_version(true).collect(),
            Some(Protocol::Dns6(_)) => of_version(false).collect(),
            _ => of_version(true).chain(of_version(false)).collect(),
        };
        if admitted.is_empty() {
            return Err(explained(
                "its name resolves to no address that this node may dial; \
                 a name that leads to the LAN counts only in --join, --relay or --mailbox",
            ));
        }
        Ok(admitted)
    }
}

impl<T> Checked<T> {
    pub(super) fn tcp(inner: T, dns: Dns, absences: Absences) -> Self {
        Self { inner: Arc::new(Mutex::new(inner)), is_quic: false, dns, absences }
    }

    pub(super) fn quic(inner: T, dns: Dns, absences: Absences) -> Self {
        Self { is_quic: true, ..Self::tcp(inner, dns, absences) }
    }
}

impl<T> Transport for Checked<T>
where
    T: Transport<Error = io::Error, Dial: Send, Output: Send> + Send + Unpin + 'static,
{
    type Output = T::Output;
    type Error = io::Error;
    type ListenerUpgrade = T::ListenerUpgrade;
    type Dial = BoxFuture<'static, io::Result<T::Output>>;

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        self.inner.lock().listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.lock().remove_listener(id)
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        // Only the first host of an address is ever checked, and libp2p's TCP would dial the last.
        if !is_dialable(&without_peer(address.clone()))
            || is_websocket(&address)
            || is_quic(&address) != self.is_quic
        {
            return Err(TransportError::MultiaddrNotSupported(address));
        }
        let inner = self.inner.clone();
        let dns = self.dns.clone();
        let absences = self.absences.clone();
        let dial = async move {
            let resolved = match name_in(&address) {
                Some(name) => dns.resolve(&address, name).await?,
                None => vec![address.clone()],
            };
            let note_refusal = |error: &io::Error| {
                if let Some(Protocol::P2p(peer)) = address.iter().last()
                    && error.kind() == io::ErrorKind::ConnectionRefused
                {
                    absences.note(peer);
                }
            };
            let mut dials = Vec::new();
            for resolved in resolved {
                dials.push(dial_ip(&inner, resolved, options).inspect_err(note_refusal).boxed());
            }
            match futures::future::select_ok(dials).await {
                Ok((connection, _)) => Ok(connection),
                Err(error) => Err(in_plain_words(error)),
            }
        };
        Ok(dial.boxed())
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut *self.inner.lock()).poll(cx)
    }
}

async fn dial_ip<T: Transport<Error = io::Error>>(
    transport: &Mutex<T>,
    address: Multiaddr,
    options: DialOpts,
) -> io::Result<T::Output> {
    let dial = transport.lock().dial(address, options).map_err(|error| match error {
        TransportError::Other(error) => error,
        TransportError::MultiaddrNotSupported(_) => explained("its address is of an unsupported kind"),
    })?;
    dial.await
}

pub(super) fn in_plain_words(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::ConnectionRefused => {
            explained("nothing listens at its address, so its node is off or has moved")
        }
        io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable => {
            explained("this machine has no route to its address")
        }
        _ => error,
    }
}

pub(super) fn name_in(address: &Multiaddr) -> Option<String> {
    match address.iter().next()? {
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => Some(name.into_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use libp2p::{
        core::{Endpoint, transport::PortUse},
        tcp,
    };

    use super::*;

    /// Whether dialling the address connects. Every name leads to loopback.
    async fn connects(address: &str, operators: &[&str]) -> bool {
        let dns = Dns { look_up: |_| Ok(vec![Ipv4Addr::LOCALHOST.into()]), ..Dns::default() };
        dns.trust(&operators.iter().map(|address| address.parse().unwrap()).collect::<Vec<_>>());
        let tcp = tcp::tokio::Transport::new(tcp::Config::default());
        let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
        match Checked::tcp(tcp, dns, Absences::default()).dial(address.parse().unwrap(), options) {
            Ok(dial) => dial.await.is_ok(),
            Err(_) => false,
        }
    }

    #[tokio::test]
    async fn a_name_leads_no_nearer_than_it_seems_unless_the_operator_gave_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let public = format!("/dns/peer.example/tcp/{port}");

        assert!(!connects(&public, &[]).await);
        assert!(!connects(&public, &["/dns/peer.example/tcp/1"]).await, "the operator named another port");
        assert!(!connects(&format!("/dns4/nas.lan/tcp/{port}"), &[]).await);
        assert!(!connects(&format!("/ip4/192.0.2.1/ip4/127.0.0.1/tcp/{port}"), &[]).await);
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);

        assert!(connects(&public, &[&public]).await);
        assert!(connects(&format!("/dns/localhost/tcp/{port}"), &[]).await);
    }

    /// Nothing is dialled.
    #[tokio::test]
    async fn of_a_names_addresses_only_those_that_reach_as_far_are_kept() {
        let look_up = |_: &str| {
            let found =
                ["127.0.0.1", "10.0.0.1", "169.254.0.9", "192.0.2.1", "::ffff:10.0.0.1", "2001:db8::1"];
            Ok(found.map(|ip| ip.parse().unwrap()).to_vec())
        };
        let dns = Dns { look_up, ..Dns::default() };
        let resolved = async |host: &str| {
            let found = dns.resolve(&format!("{host}/tcp/1").parse().unwrap(), String::new()).await.unwrap();
            found.iter().map(|address| address.to_string().replace("/tcp/1", "")).collect::<Vec<_>>()
        };
        assert_eq!(resolved("/dns/peer.example").await, ["/ip4/192.0.2.1", "/ip6/2001:db8::1"]);
        assert_eq!(resolved("/dns6/peer.example").await, ["/ip6/2001:db8::1"]);
        assert_eq!(resolved("/dns4/nas.lan").await, ["/ip4/10.0.0.1", "/ip4/192.0.2.1"]);
    }
}
