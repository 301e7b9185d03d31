//! The `keryx` binary as its users run it: separate processes, real sockets on loopback.
#![allow(clippy::unwrap_used, clippy::panic)]

mod a2a;
mod agora;
mod api;
mod bad_input;
mod contacts;
mod doctor;
mod keeping;
mod models;
mod network;
mod nicknames;
mod numbers;
mod operations;
mod overload;
mod passphrase;
mod reports;
mod story;
mod support;
mod testnet;
