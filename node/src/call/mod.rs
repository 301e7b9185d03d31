//! Making calls to other agents.

mod answer;
mod callee;
mod jobs;
mod purchase;
mod receipts;
mod retries;
pub(crate) mod running;

use std::sync::Arc;

pub use answer::{Answer, AnsweredBy};
pub(crate) use jobs::Cancellations;
pub(crate) use running::{Running, Target};

use crate::{
    config::Config, drain::Drain, negotiation::Negotiator, net::Net, session::Sessions, store::Store,
    trust::Trust,
};

/// What an outgoing call needs.
pub(crate) struct Calls {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) drain: Arc<Drain>,
    pub(crate) net: Arc<Net>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) negotiator: Arc<Negotiator>,
}
