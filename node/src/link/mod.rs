//! Links: long-lived, framed, batching streams on which one node asks and another answers.
//!
//! A node opens one link to each peer that it has requests for. Channels between agents, mailbox
//! work, the directory and documents all share it. A node reaches itself by a link in memory, so
//! that local agents take the same path as remote ones.

mod client;
mod framing;
#[cfg(any(test, feature = "unstable"))]
pub(crate) mod offline;
mod pool;
mod server;
mod session;
pub(crate) mod wire;

pub(crate) use client::Link;
pub(crate) use pool::Links;
pub(crate) use server::{Caller, Client, Responder, accept};
pub(crate) use session::{Replies, Session};
