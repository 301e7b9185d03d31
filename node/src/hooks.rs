//! How a testnet sets its nodes up. Any release may change it.
#![cfg_attr(not(feature = "unstable"), allow(dead_code, unreachable_pub))]

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_discovery::record_key;
use keryx_identity::{AgentKey, Did, Hash};
use keryx_messaging::{Code, Result};
use libp2p::{identity::Keypair, kad::KBucketKey};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::home::Secrets;

/// A connection of a [`Wire`].
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Carries a node's bytes in place of TCP and QUIC. Noise, Yamux and all above them stay.
pub trait Wire: Send + Sync + 'static {
    /// Where it listens.
    fn address(&self) -> SocketAddr;

    /// The next connection from someone else, and where that is.
    fn accept(self: Arc<Self>) -> BoxFuture<'static, io::Result<(Box<dyn Duplex>, SocketAddr)>>;

    /// Connects.
    fn dial(self: Arc<Self>, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Duplex>>>;
}

/// Is told of each negotiation that the node began: with whom, whether they agreed, and how long it took.
pub type Observer = Box<dyn Fn(Did, bool, Duration) + Send + Sync>;

/// Settings for [`Builder::hooks`](crate::Builder::hooks).
#[derive(Default)]
pub struct Hooks {
    /// Fixes the keys of the node and of its agents, which are then no secret from whoever knows it.
    pub seed: Option<Hash>,
    /// Its transport.
    pub wire: Option<Arc<dyn Wire>>,
    /// Gives RocksDB small buffers, and one cache for the whole process.
    pub frugal: bool,
    /// Saves an open file, the lock of the home folder. It is for a folder that no other program knows of.
    pub unlocked: bool,
    /// Hears of its negotiations.
    pub negotiated: Option<Observer>,
}

/// How a node misbehaves.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Misbehaviour {
    /// Its mailbox says that it holds what it has thrown away.
    pub drops_mail: bool,
    /// It acknowledges a newer record, and goes on serving the one that it had.
    pub serves_stale: bool,
    /// Every other record that it serves is made to look newer, under a signature that is not the agent's.
    pub forges: bool,
    /// If not empty, the only peers that it names to a lookup, as `join` takes them.
    pub accomplices: Vec<String>,
}

impl Hooks {
    pub(crate) fn node_seed(&self) -> [u8; 32] {
        self.seed.map_or_else(rand::random, |seed| *node_seed(seed).as_bytes())
    }

    pub(crate) fn secrets(&self, name: &str) -> Secrets {
        let fresh = Secrets::generate();
        Secrets { key: self.seed.map_or(fresh.key, |seed| agent_key(seed, name)), prekeys: fresh.prekeys }
    }
}

/// The DID that the agent of this name has on a node with this seed.
pub fn did_of(seed: Hash, name: &str) -> Did {
    agent_key(seed, name).did()
}

/// How far a node with this seed is from an agent's record, as Kademlia measures it.
pub fn distance(seed: Hash, network: &str, agent: Did) -> Result<impl Ord + use<>> {
    let key = Keypair::ed25519_from_bytes(*node_seed(seed).as_bytes())
        .map_err(|error| Code::Internal.because(error))?;
    let record = KBucketKey::new(record_key(network, &agent).as_bytes().to_vec());
    Ok(KBucketKey::from(key.public().to_peer_id()).distance(&record))
}

fn node_seed(seed: Hash) -> Hash {
    Hash::tagged("keryx/seeded node", &[seed.as_bytes()])
}

fn agent_key(seed: Hash, name: &str) -> AgentKey {
    AgentKey::from_seed(Hash::tagged("keryx/seeded agent", &[seed.as_bytes(), name.as_bytes()]).as_bytes())
}
