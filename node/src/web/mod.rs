//! Domain names: fetching on a stranger's word, resolving others' names, and an agent's own.

mod naming;
pub(crate) mod resolve;

use std::time::Duration;

pub(crate) use naming::Naming;
pub use naming::{Domain, RequestSigner, WebFile};
pub(crate) use resolve::Names;

/// The type of the service by which a DID document names its agent's key on the network.
pub(crate) const SERVICE: &str = "KeryxAgent";
/// The type of the service at which an agent takes ANP's messages.
pub(crate) const MESSAGE_SERVICE: &str = "ANPMessageService";
/// Nothing that was learned of a key or a name is used for longer. With the time that learning
/// takes, that is under a minute.
pub(crate) const FRESH: Duration = Duration::from_secs(55);
