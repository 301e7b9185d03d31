//! The open connections, kept by the swarm task and readable from anywhere.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use keryx_identity::Timestamp;
use keryx_io::scope::Scope;
use keryx_messaging::Path;
use libp2p::{Multiaddr, PeerId, core::ConnectedPoint, swarm::ConnectionId};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::{
    budget::{self, Source},
    circuits,
};
use crate::address::{is_websocket, without_peer};

/// Dials to several addresses often succeed together.
const BRAND_NEW: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) path: Path,
    pub(crate) scope: Scope,
    /// The other end, or if it is relayed the way through the relay.
    pub(crate) address: Multiaddr,
    pub(crate) since: Timestamp,
    /// The address that we dialled, if we did and it was direct.
    pub(super) dialled: Option<Multiaddr>,
    /// Turns at asking the peer, as a relay, for a circuit.
    pub(super) relay_requests: Arc<Semaphore>,
    /// Tells one run of the peer's process from the next.
    run: Option<String>,
    opened: Instant,
    is_incoming: bool,
}

/// Each peer's connections, oldest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Connections(Arc<RwLock<HashMap<PeerId, Vec<Connection>>>>);

impl Connections {
    /// The newest direct connection, or else the newest relayed one.
    pub(crate) fn best(&self, peer: &PeerId) -> Option<Connection> {
        best(self.0.read().get(peer)?)
    }

    pub(crate) fn all_best(&self) -> Vec<(PeerId, Connection)> {
        self.0.read().iter().filter_map(|(peer, all)| Some((*peer, best(all)?))).collect()
    }

    pub(crate) fn has_direct(&self, peer: &PeerId) -> bool {
        self.0
            .read()
            .get(peer)
            .is_some_and(|all| all.iter().any(|connection| connection.path == Path::Direct))
    }

    pub(crate) fn peer_count(&self) -> usize {
        self.0.read().len()
    }

    pub(super) fn ids(&self, peer: &PeerId) -> Vec<ConnectionId> {
        self.0.read().get(peer).into_iter().flatten().map(|connection| connection.id).collect()
    }

    pub(super) fn get(&self, peer: &PeerId, id: ConnectionId) -> Option<Connection> {
        self.0.read().get(peer)?.iter().find(|connection| connection.id == id).cloned()
    }

    /// The least that the peer is trusted to point at, when it is not known to be nearer.
    pub(crate) fn scope(&self, peer: &PeerId) -> Scope {
        self.best(peer).map_or(Scope::Public, |connection| connection.scope)
    }

    /// The connections of one peer, or of all, that leave this machine and are not brand new.
    pub(super) fn doubtful(&self, of: Option<&PeerId>) -> Vec<(PeerId, ConnectionId)> {
        let peers = self.0.read();
        let old = |connection: &&Connection| {
            connection.scope != Scope::Loopback && connection.opened.elapsed() > BRAND_NEW
        };
        let chosen: Vec<_> =
            of.map_or_else(|| peers.iter().collect(), |peer| peers.get_key_value(peer).into_iter().collect());
        chosen
            .into_iter()
            .flat_map(|(peer, all)| all.iter().filter(old).map(|connection| (*peer, connection.id)))
            .collect()
    }

    /// If others have opened more than `most`, the newest of the source that has opened the most.
    pub(crate) fn surplus(&self, most: usize) -> Option<(PeerId, ConnectionId)> {
        let peers = self.0.read();
        let all = peers
            .iter()
            .flat_map(|(peer, all)| all.iter().map(move |one| (peer, one, Source::of(&one.address))));
        let incoming: Vec<_> = all.filter(|(_, one, _)| one.is_incoming).collect();
        if incoming.len() <= most {
            return None;
        }
        let totals = budget::totals(incoming.iter().map(|(.., source)| (*source, 1)));
        let last = incoming.iter().max_by_key(|(_, one, source)| (totals.get(source), one.opened));
        last.map(|(peer, one, _)| (**peer, one.id))
    }

    pub(super) fn opened(&self, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let address = endpoint.get_remote_address();
        let direct = !endpoint.is_relayed();
        // A relay on our LAN may carry anyone, and so may a reverse proxy before a WebSocket port.
        let may_be_anyone = !direct || (endpoint.is_listener() && is_websocket(address));
        let connection = Connection {
            id,
            path: if direct { Path::Direct } else { Path::Relay },
            scope: if may_be_anyone { Scope::Public } else { Scope::of(address).unwrap_or(Scope::Public) },
            dialled: (direct && endpoint.is_dialer()).then(|| without_peer(address.clone())),
            address: match endpoint {
                ConnectedPoint::Listener { local_addr, .. } if !direct => local_addr.clone(),
                _ => address.clone(),
            },
            since: Timestamp::now(),
            relay_requests: Arc::new(Semaphore::new(circuits::REQUESTS_AT_ONCE)),
            run: None,
            opened: Instant::now(),
            is_incoming: endpoint.is_listener(),
        };
        self.0.write().entry(peer).or_default().push(connection);
    }

    pub(super) fn closed(&self, peer: &PeerId, id: ConnectionId) {
        let mut peers = self.0.write();
        if let Some(all) = peers.get_mut(peer) {
            all.retain(|connection| connection.id != id);
            if all.is_empty() {
                peers.remove(peer);
            }
        }
    }

    /// Notes which run of the peer answers on a connection, and returns the older connections to
    /// other runs. Those are dead, though a transport would take seconds to notice.
    pub(super) fn identified(&self, peer: &PeerId, id: ConnectionId, run: &str) -> Vec<ConnectionId> {
        let mut peers = self.0.write();
        let mut stale = Vec::new();
        for connection in peers.get_mut(peer).into_iter().flatten() {
            if connection.id == id {
                connection.run = Some(run.into());
                return stale;
            }
            stale.extend(connection.run.as_ref().filter(|other| *other != run).map(|_| connection.id));
        }
        Vec::new()
    }
}

fn best(all: &[Connection]) -> Option<Connection> {
    all.iter().max_by_key(|connection| connection.path == Path::Direct).cloned()
}
