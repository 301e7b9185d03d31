//! One side's place in one negotiation. Every move passes through it.

use keryx_identity::Did;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::negotiation::{Move, Negotiation, Side};

use crate::{agent::AgentState, core::Core};

pub(crate) struct Seat<'a> {
    pub(crate) core: &'a Core,
    pub(crate) agent: &'a AgentState,
    pub(crate) peer: Did,
    pub(crate) id: u64,
    pub(crate) side: Side,
}

impl Seat<'_> {
    /// Applies a move of either side, and adds it to the timeline.
    pub(super) fn apply(&self, negotiation: &mut Negotiation, by: Side, played: &Move) -> Result<()> {
        let applied = negotiation.apply(by, played).map(drop);
        self.core.timelines.note(self, by, played, negotiation);
        applied.map_err(|error| Code::NotUnderstood.because(format_args!("the negotiation failed: {error}")))
    }
}
