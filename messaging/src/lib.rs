//! Encrypted channels, and the rules that deliver each message once and in order.
//!
//! Nothing here has a socket, a disk or a clock. The [`outbox`], [`inbox`] and [`mailbox`] rules are
//! handed the time and a [`store::Txn`]. What a rule returns may be acted on only after that
//! transaction is synced.

pub mod channel;
pub mod courier;
mod error;
mod file;
pub mod history;
mod in_group;
pub mod inbox;
pub mod jobs;
mod journal;
pub mod mailbox;
mod message;
pub mod outbox;
mod position;
pub mod publishing;
pub mod retry;
mod state;
pub mod store;
pub mod subscriptions;
pub mod window;

pub use error::{Code, Error, Result};
pub use file::{Chunk, HeldChunks, Manifest};
pub use message::{Callee, Content, Message, Outcome, Parcel, Path, Predecessor, Receipt};
pub use position::{GroupId, MessageId, Position, StreamId};
