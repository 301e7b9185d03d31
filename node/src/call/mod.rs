//! Making calls to other agents.

mod answer;
mod callee;
mod jobs;
mod outcomes;
mod purchase;
mod receipts;
mod retries;
pub(crate) mod running;

use std::sync::Arc;

pub use answer::{Answer, AnsweredBy};
pub(crate) use jobs::Cancellations;
use keryx_identity::Did;
use keryx_messaging::{Code, Error};
pub(crate) use outcomes::Experience;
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
    pub(crate) experience: Arc<Experience>,
}

impl Calls {
    /// Unless it may be this node that is offline.
    pub(crate) fn note_outcome(&self, agent: Did, error: Option<&Error>) {
        if error
            .is_none_or(|error| error.code() == Code::SkillFailed || self.net.connections.peer_count() > 0)
        {
            self.experience.note(agent, error);
        }
    }
}
