//! One side's place in one negotiation. Every move passes through it.

use keryx_identity::Did;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::negotiation::{Move, Negotiation, Side};

use super::Negotiator;
use crate::agents::AgentState;

pub(crate) struct Party<'a> {
    pub(crate) negotiator: &'a Negotiator,
    pub(crate) agent: &'a AgentState,
    pub(crate) peer: Did,
    pub(crate) id: u64,
    pub(crate) side: Side,
}

impl Party<'_> {
    /// Applies a move of either side, and adds it to the timeline.
    pub(crate) fn apply(&self, negotiation: &mut Negotiation, by: Side, played: &Move) -> Result<()> {
        let applied = negotiation.apply(by, played).map(drop);
        self.negotiator.timelines.note(self, by, played, negotiation);
        applied.map_err(|error| Code::NotUnderstood.because(format_args!("the negotiation failed: {error}")))
    }
}
