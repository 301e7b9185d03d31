//! Links: long-lived, framed, batching streams on which one node asks and another answers.
//!
//! A node opens one link to each peer that it has requests for. Channels between agents, mailbox
//! work, the directory and documents all share it. A node reaches itself by a link in memory, so
//! that local agents take the same path as remote ones.

mod channel;
pub(crate) mod client;
mod effort;
pub(crate) mod framing;
mod handler;
#[cfg(any(test, feature = "unstable"))]
pub(crate) mod offline;
mod pool;
mod server;
mod warm;

pub(crate) use channel::Channel;
pub(crate) use client::{Event, Exchange, Link, RequestSlot};
pub(crate) use handler::Handler;
pub(crate) use pool::Links;
pub(crate) use server::{Client, Listener, Responder};
