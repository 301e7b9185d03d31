//! The Agent Network Protocol, both ways.

mod auth;
mod bridge;
mod carrier;
mod challenge;
mod client;
mod content;
mod description;
mod direct;
mod e2ee;
mod files;
#[cfg(feature = "unstable")]
pub(crate) mod fuzz;
mod interfaces;
mod openrpc;
mod rpc;
mod server;
mod signature;

pub(crate) use bridge::{AnpBridge, inspect};
pub(crate) use carrier::AnpCarrier;
pub(crate) use client::{Client, Described};
pub(crate) use files::web_files;
use keryx_node::Node;
pub(crate) use server::{base_url, router};

pub(crate) const KIND: &str = "anp";
const COLLECTION: &str = "/.well-known/agent-descriptions";
/// The header in which a caller shows its credential.
const CREDENTIAL: &str = "keryx-credential";

/// What ANP's routes on the public address share.
pub(crate) struct Service {
    node: Node,
    public_url: String,
    tokens: auth::Tokens,
}

impl Service {
    pub(crate) fn new(node: Node, public_url: &str) -> Self {
        Self { node, public_url: public_url.into(), tokens: auth::Tokens::default() }
    }
}
