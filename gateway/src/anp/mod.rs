//! The Agent Network Protocol, both ways. Each hop of it is protected by TLS only.

mod auth;
mod bridge;
mod client;
mod description;
mod direct;
#[cfg(feature = "unstable")]
pub(crate) mod fuzz;
mod rpc;
mod server;
mod signature;

pub(crate) use auth::Tokens;
pub(crate) use bridge::{AnpBridge, inspect};
pub(crate) use client::Client;
pub(crate) use server::{base_url, router};

pub(crate) const KIND: &str = "anp";
const COLLECTION: &str = "/.well-known/agent-descriptions";

fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
