//! What an agent has learned about one Protocol Document, and the rules by which that changes.

use std::collections::BTreeMap;

use keryx_identity::{Did, Hash, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Exchange, Frame, Guard, Tolerance};
use crate::Routine;

/// Callers whose exchanges and guards are kept. The one heard from longest ago goes first.
const CALLERS: usize = 64;
const ROUTINES: usize = 8;
/// Retired routines that the operator can still read.
const RETIRED: usize = 4;
/// Exchanges kept for each caller.
const EXCHANGES: usize = 24;
/// Each is replayed against every candidate, and may be 32 KiB.
const COUNTEREXAMPLES: usize = 8;

/// After this many tries in a row that end in no routine, the task is left to the model.
pub const MOST_TRIES: u32 = 5;

/// The routines for one document, and what they rest on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lesson {
    /// The document's text, then the text of each one that it imports.
    pub documents: Vec<String>,
    /// The agent that is called, if this is the calling side.
    pub peer: Option<Did>,
    /// If the document stands for a sentence that callers ask, that sentence. It is then never agreed or shared.
    pub frame: Option<Frame>,
    /// Whether both sides have settled on the document. Nothing is promoted for a task before.
    pub agreed: bool,
    /// Whether callers are asked to negotiate.
    pub invites: bool,
    /// The hash of each skill's document as it was recorded, and under no name that of the rules.
    pub basis: BTreeMap<String, Hash>,
    /// Counts retirements. Exchanges from before one are void.
    pub epoch: u64,
    /// The newest first.
    pub routines: Vec<Learned>,
    /// The newest first, each with the reason.
    pub retired: Vec<(Learned, String)>,
    /// The serving side's own examples, once it has tried to make some.
    pub examples: Option<Vec<Exchange>>,
    /// The latest exchanges that the model stood by against a routine. They outlast a retirement, or
    /// the same routine would be learned again.
    pub counterexamples: Vec<Exchange>,
    /// After a failed try at a routine for every caller, the count of answers at which to try again.
    pub share_again_at: u64,
    /// Tries at a routine for every caller in this epoch.
    pub share_tries: u32,
    /// Where a routine may differ from the model.
    pub tolerance: Tolerance,
    /// What kept the latest try from making a routine, for the operator.
    pub obstacle: Option<String>,
    /// The latest last.
    pub callers: Vec<Did>,
}

/// A routine, and whom it serves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Learned {
    /// The routine.
    pub routine: Routine,
    /// Where it came from.
    pub origin: Origin,
    /// Whether it answers.
    pub state: State,
    /// Whether only the operator may take it away.
    pub pinned: bool,
    /// Whether a caller's requests went into it and no examples have vouched for it since.
    pub private: bool,
    /// For every caller, from the examples alone, so that no caller can widen it for another.
    pub shared: Option<Guard>,
    /// For each caller on whose exchanges it was verified.
    pub guards: BTreeMap<Did, Guard>,
    /// For one that the operator has decided on: its last failure, or why it would have been retired.
    #[serde(default)]
    pub failure: Option<String>,
    /// Whether it has been tried on the lesson's counterexamples as they are now. Until then it must
    /// not answer.
    #[serde(default)]
    pub reviewed: bool,
    /// When it was made.
    pub created: Timestamp,
}

/// Where a routine came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// A mapping, from recorded exchanges.
    Derived,
    /// JavaScript from the model.
    Written,
    /// JavaScript from the operator. It has no guard.
    Operator,
}

/// Whether a routine answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "RoutineState")]
#[non_exhaustive]
pub enum State {
    /// It does.
    Active,
    /// It is verified, and waits for the operator's approval.
    Pending,
    /// The operator has switched it off. No other is learned in its place.
    Disabled,
    /// It failed, drifted from the model, or its skills changed.
    Retired,
}

/// One caller's recorded exchanges.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The lesson's when these were recorded.
    pub epoch: u64,
    /// The oldest first.
    pub exchanges: Vec<Exchange>,
    /// Replies ever recorded in this epoch.
    pub replies: u64,
    /// After a failed try at writing a routine, the count of replies at which to try again.
    pub write_again_at: Option<u64>,
    /// Tries at writing one since the last that succeeded.
    pub write_tries: u32,
}

impl Learned {
    /// An active routine that serves nobody yet.
    pub fn new(routine: Routine, origin: Origin, now: Timestamp) -> Self {
        let by_hand = origin == Origin::Operator;
        let state = State::Active;
        let guards = BTreeMap::new();
        Self {
            routine,
            origin,
            state,
            pinned: by_hand,
            private: !by_hand,
            shared: None,
            guards,
            failure: None,
            reviewed: false,
            created: now,
        }
    }

    /// Its name within the lesson `subject`: what the operator approves is what was read.
    pub fn id(&self, subject: &Hash) -> Hash {
        Hash::tagged("keryx/routine", &[subject.as_bytes(), json!(self.routine).to_string().as_bytes()])
    }

    /// Whether it would answer, and has yet to be reviewed. The operator's own needs no review.
    pub fn awaits_review(&self) -> bool {
        !self.reviewed && self.state == State::Active && self.origin != Origin::Operator
    }

    /// Whether it may be verified on this caller's exchanges.
    pub fn is_for(&self, caller: &Did) -> bool {
        !self.private || self.guards.contains_key(caller)
    }
}

impl Lesson {
    /// The routine for a request, and its guard. After a change of skills only pinned ones answer.
    pub fn pick(
        &self,
        caller: &Did,
        current: bool,
        admits: impl Fn(&Guard) -> bool,
    ) -> Option<(&Learned, Option<&Guard>)> {
        let usable = |learned: &&Learned| {
            learned.state == State::Active && (learned.pinned || (current && !learned.awaits_review()))
        };
        self.routines.iter().filter(usable).find_map(|learned| {
            let guard = learned.guards.get(caller).or(learned.shared.as_ref());
            guard.map_or(learned.origin == Origin::Operator, &admits).then_some((learned, guard))
        })
    }

    /// Whether the operator has decided, so that nothing new is learned.
    pub fn is_held(&self) -> bool {
        self.routines.iter().any(|learned| learned.pinned || learned.state == State::Disabled)
    }

    /// Whether several callers use it, and a routine that serves them all may yet be made.
    pub fn lacks_a_shared_routine(&self) -> bool {
        self.peer.is_none()
            && self.frame.is_none()
            && self.callers.len() > 1
            && self.share_tries < MOST_TRIES
            && !self.is_held()
            && self.routines.iter().all(|learned| learned.shared.is_none())
    }

    /// Notes that the model stands by an exchange that a routine contradicts. Any other may do so too.
    pub fn confirm(&mut self, exchange: Exchange) {
        self.counterexamples.insert(0, exchange);
        self.counterexamples.truncate(COUNTEREXAMPLES);
        self.routines.iter_mut().for_each(|learned| learned.reviewed = false);
    }

    /// Retires a routine that a counterexample contradicts. The records stay, for learning a better one.
    pub fn refute(&mut self, routine: &Routine) {
        let reason = "it contradicts an answer that the model stands by";
        for pinned in self.routines.iter_mut().filter(|learned| learned.pinned && learned.routine == *routine)
        {
            pinned.failure = Some(reason.into());
            pinned.reviewed = true;
        }
        self.withdraw(reason, |learned| learned.routine == *routine);
    }

    /// Notes a caller, and returns the one that is forgotten to make room.
    pub fn hear(&mut self, caller: Did) -> Option<Did> {
        self.callers.retain(|other| *other != caller);
        self.callers.push(caller);
        let forgotten = (self.callers.len() > CALLERS).then(|| self.callers.remove(0))?;
        self.release(&forgotten);
        Some(forgotten)
    }

    /// Makes `learned` the routine of the callers that it has guards for.
    pub fn promote(&mut self, mut learned: Learned) {
        if let Some(at) = self.routines.iter().position(|other| other.routine == learned.routine) {
            let mut known = self.routines.remove(at);
            known.guards.append(&mut learned.guards);
            learned = Learned {
                private: known.private && learned.private,
                shared: learned.shared.or(known.shared),
                ..known
            };
        }
        learned.guards.keys().for_each(|caller| self.release(caller));
        self.routines.insert(0, learned);
        self.obstacle = None;
        // A shared routine is worth more than one caller's.
        if self.routines.len() > ROUTINES {
            let private = self.routines.iter().rposition(|other| other.shared.is_none()).filter(|at| *at > 0);
            self.routines.remove(private.unwrap_or(ROUTINES));
        }
    }

    /// Retires the routines that are `chosen` and that the operator has not decided on, and voids
    /// all that they were verified against.
    pub fn retire(&mut self, reason: &str, chosen: impl Fn(&Learned) -> bool) {
        self.invites |= self.withdraw(reason, chosen);
        self.epoch += 1;
        self.examples = None;
        self.share_again_at = 0;
        self.share_tries = 0;
        self.obstacle = None;
    }

    /// Returns whether any routine has gone.
    fn withdraw(&mut self, reason: &str, chosen: impl Fn(&Learned) -> bool) -> bool {
        let is_spared =
            |learned: &&mut Learned| learned.state == State::Disabled && !learned.pinned && chosen(learned);
        self.routines.iter_mut().filter(is_spared).for_each(|learned| learned.failure = Some(reason.into()));
        let gone = self
            .routines
            .extract_if(.., |learned| !learned.pinned && learned.state != State::Disabled && chosen(learned));
        let gone: Vec<_> = gone
            .map(|learned| Learned {
                state: State::Retired,
                guards: BTreeMap::new(),
                shared: None,
                ..learned
            })
            .collect();
        let any = !gone.is_empty();
        self.retired.splice(..0, gone.into_iter().map(|learned| (learned, reason.into())));
        self.retired.truncate(RETIRED);
        any
    }

    fn release(&mut self, caller: &Did) {
        self.routines.retain_mut(|learned| {
            learned.guards.remove(caller);
            learned.shared.is_some()
                || !learned.guards.is_empty()
                || learned.pinned
                || learned.state == State::Disabled
        });
    }
}

impl Evidence {
    /// Records an exchange. Repeats of one take few places, so that they push no others out.
    pub fn record(&mut self, epoch: u64, exchange: Exchange) {
        if self.epoch != epoch {
            *self = Self { epoch, ..Self::default() };
        }
        self.replies += u64::from(exchange.reply().is_some());
        let repeats: Vec<_> =
            (0..self.exchanges.len()).filter(|at| self.exchanges[*at] == exchange).collect();
        if repeats.len() >= super::derive::MAJORITY {
            self.exchanges.remove(repeats[0]);
        } else if self.exchanges.len() >= EXCHANGES {
            self.exchanges.remove(0);
        }
        self.exchanges.push(exchange);
    }
}
