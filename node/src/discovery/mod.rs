//! Finding and being found: records in the DHT, listings in the directory, documents by hash.

pub(crate) mod directory;
pub(crate) mod documents;
pub(crate) mod offers;
pub(crate) mod prekeys;
pub(crate) mod publisher;
mod resolver;
pub(crate) mod rivals;

pub(crate) use resolver::{Known, Resolver};
