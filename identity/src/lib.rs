//! Keys, DIDs and signed statements, and the small values that statements are made of.
//!
//! An agent is an Ed25519 [`AgentKey`], and its one address is that key's [`Did`]. Whatever an agent
//! asserts is a [`Statement`], which travels as [`Signed`] bytes. A [`WebDid`] is a name for a key, a
//! [`Credential`] says who owns it, and a [`Notice`] ends or replaces it.
//!
//! This crate is internal to Keryx. Only what `keryx-node` re-exports and documents is supported.

pub mod cbor;
mod credential;
mod delegation;
mod did;
mod forms;
mod id;
pub mod jcs;
mod jws;
mod key;
mod notice;
pub mod pasted;
mod price;
mod receipt;
mod statement;
mod time;
mod trace;
mod web;

pub use cbor::Blob;
pub use credential::{Credential, OwnerKey};
pub use delegation::Delegation;
pub use did::{Did, DidError};
pub use id::{Hash, IdError, parse_hex, write_hex};
pub use jws::verify_jws;
pub use key::AgentKey;
pub use notice::{Notice, Presentation};
pub use price::{Amount, Price};
pub use receipt::{Charge, Invoice, PriceOffer, ReplyDigest, Terms};
pub use statement::{Signed, Statement, StatementError};
pub use time::Timestamp;
pub use trace::Trace;
pub use web::{
    device::{Device, OwnDevice},
    document::{Purpose, WebDocument},
    key::PublicKey,
    name::{Address, Handle, Host, WebDid},
    proof::ProofForm,
};

/// Why a name, a document, a credential or a signature was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    fn because(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }

    /// For text that someone wrote.
    fn text(text: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("{:?} {cause}", text.chars().take(160).collect::<String>()))
    }
}

impl From<DidError> for Invalid {
    fn from(error: DidError) -> Self {
        Self::because(error)
    }
}

#[doc(hidden)]
impl From<StatementError> for Invalid {
    fn from(error: StatementError) -> Self {
        Self::because(error)
    }
}
