//! Negotiation: two sides take turns with typed moves until both have ratified one hash.
//!
//! Each side keeps a [`Negotiation`] and applies every move to it, its own and the other's. What to
//! play is a policy's choice; [`serve_typed`] and [`call_typed`] are the ones that need no model.

use std::sync::Arc;

use keryx_identity::{Blob, Hash};
use minicbor::{Decode, Encode};

use crate::{Document, DocumentError, Interface};

/// A reason or a question is cut here.
const LONGEST_REMARK: usize = 2048;

/// One turn.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Move {
    /// Opens the negotiation with a document's text.
    #[n(0)]
    Propose(#[n(0)] Blob),
    /// Replaces the document on the table, and voids any ratification.
    #[n(1)]
    Revise(#[n(0)] Blob),
    /// Asks or answers a question about it.
    #[n(2)]
    Clarify(#[n(0)] String),
    /// Accepts the document on the table, by its hash.
    #[n(3)]
    Ratify(#[n(0)] Hash),
    /// Ends the negotiation, with a reason.
    #[n(4)]
    Reject(#[n(0)] String),
}

/// A party to a negotiation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The one that proposed.
    Initiator,
    /// The other.
    Responder,
}

/// Where a negotiation stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    /// It is this side's turn.
    Turn(Side),
    /// Both sides ratified this document.
    Agreed(Arc<Document>),
    /// It ended without agreement, for this reason.
    Failed(String),
}

/// A move that the rules do not allow. The negotiation has then failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NegotiationError {
    /// It is the other side's turn, or the negotiation is over.
    #[error("the move is out of turn")]
    OutOfTurn,
    /// A negotiation has one proposal, at its start.
    #[error("a negotiation starts with its one proposal")]
    Proposal,
    /// The hash is not that of the document on the table.
    #[error("the ratified hash is not that of the document on the table")]
    WrongHash,
    /// The text is not a document.
    #[error(transparent)]
    Document(#[from] DocumentError),
}

/// One side's view of a negotiation.
#[derive(Debug, Clone)]
pub struct Negotiation {
    status: Status,
    moves_left: u32,
    table: Option<Arc<Document>>,
    ratified_by: Option<Side>,
    revised_by: Option<Side>,
    remarks: Vec<String>,
    /// Whether the last move was the latest remark.
    clarifying: bool,
}

impl Negotiation {
    /// A negotiation that ends within `rounds` rounds of one move each.
    pub fn new(rounds: u32) -> Self {
        Self {
            status: Status::Turn(Side::Initiator),
            moves_left: rounds.saturating_mul(2),
            table: None,
            ratified_by: None,
            revised_by: None,
            remarks: Vec::new(),
            clarifying: false,
        }
    }

    /// Where it stands.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The document under discussion.
    pub fn table(&self) -> Option<&Arc<Document>> {
        self.table.as_ref()
    }

    /// Who revised the document last, if anyone did.
    pub fn revised_by(&self) -> Option<Side> {
        self.revised_by
    }

    /// The questions and answers so far.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// What the other side has just asked, if it has.
    pub fn open_question(&self) -> Option<&str> {
        if self.clarifying { self.remarks.last().map(String::as_str) } else { None }
    }

    /// Applies a move of either side.
    pub fn apply(&mut self, side: Side, played: &Move) -> Result<&Status, NegotiationError> {
        if !matches!(self.status, Status::Turn(_)) {
            return Err(NegotiationError::OutOfTurn);
        }
        let next = self.next(side, played);
        self.status = next.clone().unwrap_or_else(|error| Status::Failed(error.to_string()));
        next.map(|_| &self.status)
    }

    fn next(&mut self, side: Side, played: &Move) -> Result<Status, NegotiationError> {
        if self.status != Status::Turn(side) {
            return Err(NegotiationError::OutOfTurn);
        }
        self.clarifying = matches!(played, Move::Clarify(_));
        match (played, &self.table) {
            (Move::Propose(text), None) | (Move::Revise(text), Some(_)) => {
                self.revised_by = self.table.is_some().then_some(side);
                self.table = Some(Arc::new(Document::parse(text)?));
                self.ratified_by = None;
            }
            (Move::Propose(_), _) | (_, None) => return Err(NegotiationError::Proposal),
            (Move::Clarify(text), _) => {
                self.remarks.push(text[..text.floor_char_boundary(LONGEST_REMARK)].into())
            }
            (Move::Ratify(hash), Some(table)) if *hash != table.hash() => {
                return Err(NegotiationError::WrongHash);
            }
            (Move::Ratify(_), Some(table)) if self.ratified_by.is_some_and(|first| first != side) => {
                return Ok(Status::Agreed(table.clone()));
            }
            (Move::Ratify(_), _) => self.ratified_by = Some(side),
            (Move::Reject(reason), _) => {
                return Ok(Status::Failed(reason[..reason.floor_char_boundary(LONGEST_REMARK)].into()));
            }
        }
        self.moves_left = self.moves_left.saturating_sub(1);
        Ok(match side {
            _ if self.moves_left == 0 => {
                Status::Failed("the rounds ran out without agreement (limits.negotiation_rounds)".into())
            }
            Side::Initiator => Status::Turn(Side::Responder),
            Side::Responder => Status::Turn(Side::Initiator),
        })
    }
}

/// The serving side's move: ratify what it has a routine for, or offer the current document of the
/// skill with that name.
pub fn serve_typed(table: &Document, served: bool, same_name: Option<&Document>) -> Move {
    match same_name {
        _ if served => Move::Ratify(table.hash()),
        Some(current) => Move::Revise(current.text().as_bytes().into()),
        None => Move::Reject("the agent has no routine for this document, and no model to write one".into()),
    }
}

/// The calling side's move: ratify only a plain rendering of the skill that it asked for.
pub fn call_typed(table: &Document, skill: &str) -> Move {
    match Interface::of(table) {
        Some(interface) if interface.name == skill => Move::Ratify(table.hash()),
        _ => Move::Reject(format!("the document does not describe the skill {skill:?}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn skill(name: &str, input: &str) -> Document {
        Interface {
            name: name.into(),
            description: "d".into(),
            input: json!({"type": input}),
            output: json!({}),
        }
        .render()
        .unwrap()
    }

    fn play(proposed: &Document, current: Option<&Document>) -> Status {
        let mut negotiation = Negotiation::new(8);
        let mut status =
            negotiation.apply(Side::Initiator, &Move::Propose(proposed.text().as_bytes().into())).cloned();
        while let Ok(Status::Turn(side)) = status {
            let table = negotiation.table().unwrap().clone();
            let played = match side {
                Side::Initiator => call_typed(&table, "deposit"),
                Side::Responder => serve_typed(&table, current == Some(&table), current),
            };
            status = negotiation.apply(side, &played).cloned();
        }
        status.unwrap()
    }

    #[test]
    fn typed_sides_agree_on_the_skill_as_it_is_now_and_on_no_other() {
        let old = skill("deposit", "string");
        let new = skill("deposit", "number");
        assert_eq!(play(&new, Some(&new)), Status::Agreed(new.clone().into()));
        assert_eq!(play(&old, Some(&new)), Status::Agreed(new.into()));
        assert!(matches!(play(&old, None), Status::Failed(_)));
        assert!(matches!(play(&old, Some(&skill("withdraw", "string"))), Status::Failed(_)));
    }

    fn any_move() -> impl Strategy<Value = Move> {
        let text = || prop_oneof![Just(&b"one"[..]), Just(&b"two"[..])];
        prop_oneof![
            1 => text().prop_map(|text| Move::Propose(text.into())),
            8 => text().prop_map(|text| Move::Revise(text.into())),
            8 => Just(Move::Clarify("why?".into())),
            8 => text().prop_map(|text| Move::Ratify(Hash::of(text))),
            1 => Just(Move::Reject("no".into())),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn every_negotiation_ends_and_agreement_means_both_ratified(moves in prop::collection::vec(any_move(), 7)) {
            let mut negotiation = Negotiation::new(4);
            let mut ratified = [None, None];
            for (turn, played) in [Move::Propose(b"one"[..].into())].iter().chain(&moves).enumerate() {
                if negotiation.apply([Side::Initiator, Side::Responder][turn % 2], played).is_ok() {
                    match played {
                        Move::Ratify(hash) => ratified[turn % 2] = Some(*hash),
                        Move::Revise(_) => ratified = [None, None],
                        _ => {}
                    }
                }
            }
            match negotiation.status() {
                Status::Agreed(document) => prop_assert_eq!(ratified, [Some(document.hash()); 2]),
                status => prop_assert!(matches!(status, Status::Failed(_))),
            }
        }
    }
}
