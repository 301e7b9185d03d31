//! How a node is set up.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use keryx_identity::pasted;
use keryx_io::{proxy::Proxy, range::IpRange, tls::TlsFiles};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::Owner;
use libp2p::{Multiaddr, PeerId};

use crate::{
    address::{Listen, Peer, Scheme, is_websocket},
    hooks::Hooks,
    limits::Limits,
};

/// What a node can do for others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// Carries connections to nodes that cannot be dialled.
    Relay,
    /// Keeps sealed mail for agents that are away.
    Mailbox,
}

impl FromStr for Service {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match pasted::bare(text) {
            "relay" => Ok(Self::Relay),
            "mailbox" => Ok(Self::Mailbox),
            _ => Err(Code::InvalidInput
                .because(format_args!("{text:?} is not a service; choose relay or mailbox"))),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relay => "relay",
            Self::Mailbox => "mailbox",
        })
    }
}

/// A peer that the operator named.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostConfig {
    pub(crate) addresses: Vec<Multiaddr>,
    pub(crate) relay: bool,
    pub(crate) mailbox: bool,
    /// Named with `join`: whatever it offers is taken.
    pub(crate) joined: bool,
}

/// The settings that every layer may read.
pub(crate) struct Config {
    pub(crate) home: PathBuf,
    pub(crate) network: String,
    /// `None` is the default port on every interface.
    pub(crate) listen: Option<Vec<Listen>>,
    pub(crate) announce: Vec<Multiaddr>,
    /// For `/wss` listeners.
    pub(crate) tls: Option<TlsFiles>,
    /// Those whose `X-Forwarded-For` is believed.
    pub(crate) reverse_proxies: Vec<IpRange>,
    pub(crate) hosts: BTreeMap<PeerId, HostConfig>,
    pub(crate) serve: Vec<Service>,
    /// Hosts that may be fetched from even if they are private.
    pub(crate) fetch_from: Vec<String>,
    pub(crate) proxy: Proxy,
    /// In a private network, its owner and the file of this node's credential.
    pub(crate) membership: Option<(Owner, PathBuf)>,
    pub(crate) mdns: bool,
    pub(crate) upnp: bool,
    pub(crate) trust_clock: bool,
    /// Off for a node that lives for one command, whose records would only litter the DHT.
    pub(crate) publishes: bool,
    pub(crate) routine_worker: Option<(PathBuf, Vec<String>)>,
    pub(crate) approve_routines: bool,
    pub(crate) limits: Limits,
    pub(crate) hooks: Hooks,
}

impl Config {
    pub(crate) fn serves(&self, service: Service) -> bool {
        self.serve.contains(&service)
    }

    pub(crate) fn listens(&self) -> bool {
        self.listen.as_ref().is_none_or(|listen| !listen.is_empty())
    }

    pub(crate) fn listens_with_tls(&self) -> bool {
        self.listen.iter().flatten().any(|listen| listen.websocket == Some(Scheme::Wss))
    }

    /// If so, the listeners' own WebSocket addresses are kept back: they lack the certificate's name, or are
    /// behind a reverse proxy.
    pub(crate) fn announces_websocket(&self) -> bool {
        self.announce.iter().any(is_websocket)
    }
}

impl HostConfig {
    pub(crate) fn joined(peer: Peer) -> Self {
        Self { addresses: peer.addresses, joined: true, ..Self::default() }
    }
}
