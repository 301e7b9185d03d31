//! One side's place in one negotiation. Every move passes through it.

use keryx_identity::Did;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Document,
    negotiation::{Move, Negotiation, Side},
};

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
    /// The negotiation of a first call: the caller proposes a skill's own document, and both ratify it.
    pub(crate) fn agree_at_once(&self, document: &Document) -> Result<()> {
        let mut negotiation = Negotiation::new(self.negotiator.config.limits.negotiation_rounds);
        self.apply(&mut negotiation, Side::Initiator, &Move::Propose(document.text().as_bytes().into()))?;
        self.apply(&mut negotiation, Side::Responder, &Move::Ratify(document.hash()))?;
        self.apply(&mut negotiation, Side::Initiator, &Move::Ratify(document.hash()))
    }

    /// Applies a move of either side, and adds it to the timeline.
    pub(crate) fn apply(&self, negotiation: &mut Negotiation, by: Side, played: &Move) -> Result<()> {
        let applied = negotiation.apply(by, played).map(drop);
        self.negotiator.timelines.note(self, by, played, negotiation);
        applied.map_err(|error| Code::NotUnderstood.because(format_args!("the negotiation failed: {error}")))
    }
}
