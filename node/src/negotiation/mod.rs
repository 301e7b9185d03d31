//! Agreeing on Protocol Documents, and the policy that decides when to.

mod agree;
mod party;
pub(crate) mod policy;
mod program;
mod timelines;

use std::sync::{Arc, atomic::AtomicU64};

pub(crate) use agree::{Agreement, Agreements, Found, Missing};
pub(crate) use party::Party;
pub use policy::{Candidate, Choice, Method, Policy, Side, Thresholds, Turn, Usage};
pub use program::Program;
pub(crate) use timelines::Timelines;
pub use timelines::{Step, Timeline};

use crate::{agents::Agents, config::Config, discovery::Documents, store::Store};

/// Negotiates for the node's agents.
pub(crate) struct Negotiator {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) documents: Arc<Documents>,
    pub(crate) policy: Box<dyn Policy>,
    /// How many documents have been agreed on since the start.
    pub(crate) agreed: AtomicU64,
    pub(crate) timelines: Timelines,
}
