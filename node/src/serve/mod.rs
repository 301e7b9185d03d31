//! Answering what other agents ask: calls, negotiations and requests for documents.

mod bridge;
mod call;
mod documents;
mod durable;
mod negotiation;
mod partners;
mod receipts;
mod subscriptions;

use std::sync::Arc;

pub(crate) use call::{Served, Sink};

use crate::{
    admission::Admission,
    agents::Agents,
    config::Config,
    discovery::{Documents, Resolver},
    drain::Drain,
    learn::Learner,
    mail::Mail,
    negotiation::Negotiator,
    store::Store,
    trust::Trust,
};

/// Answers for the node's agents.
pub(crate) struct Server {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) drain: Arc<Drain>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) documents: Arc<Documents>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) mail: Arc<Mail>,
    pub(crate) negotiator: Arc<Negotiator>,
    pub(crate) learner: Arc<Learner>,
}
