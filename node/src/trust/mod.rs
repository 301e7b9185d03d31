//! Who a key is: its name, its owner, its earlier keys, and whether it has been revoked.

mod claims;
mod holder;
pub(crate) mod key_status;
pub(crate) mod members;

use std::sync::Arc;

pub(crate) use claims::{Claims, Seen};
pub(crate) use holder::{Holder, PUBLISHED};
pub(crate) use key_status::{KeyStatuses, NOTICES, OUTBOUND, OWNERS, REFRESH};

use crate::{
    agents::Agents,
    config::Config,
    discovery::{Directory, Resolver},
    hosts::Hosts,
    link::Links,
    net::Net,
    store::Store,
    tasks::Tasks,
    web::Names,
};

/// Checks keys, names and credentials, and holds revocations for others.
pub(crate) struct Trust {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) names: Names,
    pub(crate) statuses: KeyStatuses,
    pub(crate) holder: Holder,
    pub(crate) seen: Seen,
}
