//! Keeping an agent's replicas in step with its home.
//!
//! A replica is a local agent with a key, a record and an audit log of its own, and a delegation from the agent
//! that it serves. It asks and the home answers, so the home need not be able to reach it.

mod follow;
mod lead;

use std::sync::Arc;

pub(crate) use lead::Followers;

use crate::{
    admission::Admission, agents::Agents, config::Config, discovery::Documents, drain::Drain, hosts::Hosts,
    session::Sessions, store::Store, trust::Trust,
};

pub(crate) struct Replication {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) drain: Arc<Drain>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) documents: Arc<Documents>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) admission: Arc<Admission>,
}
