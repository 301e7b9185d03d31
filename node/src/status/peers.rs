//! The nodes that this one is connected to, and how.

use keryx_identity::{Did, Timestamp};
use keryx_messaging::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{address, core::Core, net::Connection};

/// Another node, by the best connection to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Connected {
    /// Its libp2p identity.
    pub peer_id: String,
    /// `direct` or `relay`.
    pub path: Path,
    /// The address at the other end.
    pub address: String,
    /// The peer id of the relay in between, if there is one.
    pub relay: Option<String>,
    /// When the connection opened.
    pub since: Timestamp,
    /// The agents that this node has looked up and found to live there.
    pub agents: Vec<Did>,
}

/// Longest connected first.
pub(crate) fn all(core: &Core) -> Vec<Connected> {
    let mut residents = core.resolver.by_home();
    let describe = |(peer, connection): (libp2p::PeerId, Connection)| Connected {
        peer_id: peer.to_string(),
        path: connection.path,
        relay: address::relay_of(&connection.address).map(|relay| relay.id.to_string()),
        address: address::without_peer(connection.address).to_string(),
        since: connection.since,
        agents: residents.remove(&peer).unwrap_or_default(),
    };
    let mut all: Vec<_> = core.net.connections.all_best().into_iter().map(describe).collect();
    all.sort_by(|a, b| (a.since, &a.peer_id).cmp(&(b.since, &b.peer_id)));
    all
}
