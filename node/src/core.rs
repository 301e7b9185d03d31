//! All of a running node's services. Only the top layer names it; each service is handed just those that it uses.

use std::sync::Arc;

use keryx_identity::Address;
use keryx_messaging::Result;

use crate::{
    admission::Admission,
    agents::Agents,
    call::Calls,
    config::Config,
    discovery::{Directory, Documents, Publisher, Resolver},
    drain::Drain,
    groups::Groups,
    home::Home,
    hosts::Hosts,
    learn::Learner,
    link::Links,
    mail::Mail,
    mailbox::Mailboxes,
    model::Models,
    negotiation::Negotiator,
    net::Net,
    nicknames,
    remote::Remote,
    replica::Replication,
    search::Searcher,
    serve::Server,
    session::Sessions,
    store::Store,
    supervisor::Supervisor,
    tasks::Tasks,
    timekeeping::Timekeeper,
    trust::Trust,
    workers::Workers,
};

pub(crate) struct Core {
    pub(crate) config: Arc<Config>,
    pub(crate) home: Arc<Home>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) drain: Arc<Drain>,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) timekeeper: Arc<Timekeeper>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) documents: Arc<Documents>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) models: Arc<Models>,
    pub(crate) workers: Arc<Workers>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) replication: Arc<Replication>,
    pub(crate) mail: Arc<Mail>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) mailboxes: Arc<Mailboxes>,
    pub(crate) negotiator: Arc<Negotiator>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) searcher: Arc<Searcher>,
    pub(crate) learner: Arc<Learner>,
    pub(crate) server: Arc<Server>,
    pub(crate) remote: Remote,
    pub(crate) supervisor: Arc<Supervisor>,
}

impl Core {
    /// The address itself, or for a nickname what that stands for.
    pub(crate) fn spell_out(&self, address: &Address) -> Result<Address> {
        nicknames::spell_out(self.home.path(), address.clone())
    }
}
