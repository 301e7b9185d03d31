//! Keys, DIDs and signed statements, and the small values that statements are made of.
//!
//! An agent is an Ed25519 [`AgentKey`], and its one address is that key's [`Did`]. Whatever an agent
//! asserts is a [`Statement`], which travels as [`Signed`] bytes.

pub mod cbor;
mod did;
mod id;
mod key;
mod statement;
mod time;

pub use cbor::Blob;
pub use did::{Did, DidError};
pub use id::{Hash, IdError, parse_hex};
pub use key::AgentKey;
pub use statement::{Signed, Statement, StatementError};
pub use time::Timestamp;
