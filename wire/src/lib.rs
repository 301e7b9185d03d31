//! What travels on a link between two nodes. It is internal to Keryx, and does no I/O.
#![expect(missing_docs, reason = "docs/protocol.md describes each message")]

mod channel;
mod link;
mod partners;
mod replica;

pub use channel::*;
pub use link::*;
pub use partners::*;
pub use replica::*;
