//! Finding and being found: records in the DHT, listings in the directory, documents by hash.

pub(crate) mod directory;
mod documents;
pub(crate) mod entries;
pub(crate) mod offers;
mod partners;
mod prekeys;
pub(crate) mod publisher;
mod resolver;
mod rivals;

pub(crate) use directory::Directory;
pub(crate) use documents::{DOCUMENTS, Documents, Posted};
pub(crate) use offers::LENT;
pub(crate) use publisher::Publisher;
pub(crate) use resolver::{CONTACTS, Resolver};
