//! Who a key is: its name, its owner, its earlier keys, and whether it has been revoked.

pub(crate) mod holder;
pub(crate) mod members;
mod principal;
pub(crate) mod standing;

use std::time::Duration;

pub(crate) use principal::{Claims, Principal, Seen};
pub(crate) use standing::Standings;

/// Nothing that was learned of a key or a name is used for longer. With the time that learning
/// takes, that is under a minute.
pub(crate) const FRESH: Duration = Duration::from_secs(55);
