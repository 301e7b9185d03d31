//! Domain names: fetching on a stranger's word, resolving others' names, and an agent's own.

mod fetch;
mod naming;
mod resolve;

pub use fetch::Fetcher;
pub(crate) use naming::Naming;
pub use naming::{Domain, RequestSigner, WebFile};
pub use resolve::Located;
pub(crate) use resolve::{Names, deactivated, locate};

/// The type of the service by which a DID document names its agent's key on the network.
const SERVICE: &str = "KeryxAgent";
