//! The latest negotiations, move by move.

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_meta_protocol::negotiation::{Move, Negotiation, Side, Status};
use keryx_text::cut;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::party::Party;

const KEPT: usize = 256;

/// One negotiation of one of a node's agents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Timeline {
    /// The agent's name.
    pub agent: String,
    /// The other agent.
    pub peer: Did,
    /// The name of the last document on the table, which may be the peer's text.
    pub name: String,
    /// The moves so far.
    pub steps: Vec<Step>,
    /// The document, once both have ratified it.
    pub agreed: Option<Hash>,
    /// Why it ended without one, if it has. With neither, it is open or was broken off.
    pub failure: Option<String>,
}

/// A move in a [`Timeline`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// When it was made or heard.
    pub at: Timestamp,
    /// Whether the peer made it.
    pub by_peer: bool,
    /// `propose`, `revise`, `clarify`, `ratify` or `reject`.
    pub kind: String,
    /// The document on the table after it.
    pub protocol: Option<Hash>,
    /// The start of its question, answer or reason.
    pub text: Option<String>,
}

/// By agent, peer, the negotiation's number, and whether this side proposed.
pub(crate) struct Timelines(Mutex<LruCache<(Did, Did, u64, bool), Timeline>>);

impl Default for Timelines {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(KEPT)))
    }
}

impl Timelines {
    /// `after` is the negotiation once the move has been applied, which also bounds their number.
    pub(crate) fn note(&self, party: &Party<'_>, by: Side, played: &Move, after: &Negotiation) {
        let (kind, text) = match played {
            Move::Propose(_) => ("propose", None),
            Move::Revise(_) => ("revise", None),
            Move::Clarify(text) => ("clarify", Some(cut(text))),
            Move::Ratify(_) => ("ratify", None),
            Move::Reject(reason) => ("reject", Some(cut(reason))),
        };
        let key = (party.agent.did, party.peer, party.id, party.side == Side::Initiator);
        let mut all = self.0.lock();
        let earlier =
            all.remove(&key).filter(|earlier| earlier.agreed.is_none() && earlier.failure.is_none());
        let mut steps = match earlier {
            Some(earlier) if kind != "propose" => earlier.steps,
            _ => Vec::new(),
        };
        let protocol = after.table().map(|table| table.hash());
        steps.push(Step {
            at: Timestamp::now(),
            by_peer: by != party.side,
            kind: kind.into(),
            protocol,
            text,
        });
        let (agreed, failure) = match after.status() {
            Status::Turn(_) => (None, None),
            Status::Agreed(document) => (Some(document.hash()), None),
            Status::Failed(reason) => (None, Some(cut(reason))),
        };
        let agent = party.agent.name.clone();
        let name = cut(after.table().map_or("", |table| table.name()));
        all.insert(key, Timeline { agent, peer: party.peer, name, steps, agreed, failure });
    }

    pub(crate) fn newest_first(&self) -> Vec<Timeline> {
        self.0.lock().iter().rev().map(|(_, timeline)| timeline.clone()).collect()
    }
}
