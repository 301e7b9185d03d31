//! The `keryx` binary as its users run it: separate processes, real sockets on loopback.
#![allow(clippy::unwrap_used, clippy::panic)]

mod agora;
mod api;
mod bad_input;
mod keeping;
mod models;
mod network;
mod reports;
mod story;
mod support;
mod testnet;
