//! What a call does after a try has failed.

use std::time::Duration;

use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error};
use tokio::time::Instant;

use crate::negotiation::Agreement;

/// An agent that is restarting, or whose relay is, gets this long to come back.
const COMEBACK: Duration = Duration::from_secs(3);
/// Tries that may have run, of a call that is harmless to repeat.
const RUNS: u32 = 3;

/// How far one try came.
#[derive(Default)]
pub(super) struct Try {
    /// The key of the home or the replica that it reached.
    pub(super) key: Option<Did>,
    /// The protocol that was agreed for its skill.
    pub(super) agreed: Option<Hash>,
    pub(super) is_idempotent: bool,
    /// Whether it reached one of several nodes of the agent.
    pub(super) is_placed: bool,
    /// Whether the agent has a node that has not been tried.
    pub(super) has_others: bool,
    /// Whether such a node seems to be up.
    pub(super) has_ready_others: bool,
    /// Whether the caller has a session at this node, which a busy moment should not cost it.
    pub(super) is_sticky: bool,
}

impl Try {
    /// Notes the agreement that it calls under, and returns its protocol. Even a fresh one can be out of date: a new
    /// program may change the skill while the call waits.
    pub(super) fn follow(&mut self, agreement: Agreement) -> Hash {
        self.is_idempotent = agreement.idempotent;
        *self.agreed.insert(agreement.protocol)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// Negotiates anew, with the same node.
    Again(Did),
    Retry,
    RetryAfter(Duration),
    Fail(Error),
}

pub(super) struct Retries {
    started: Instant,
    /// The nodes that have been tried in this round.
    pub(super) tried: Vec<Did>,
    /// The protocols that nodes have stopped serving.
    dropped: Vec<(Did, Hash)>,
    runs: u32,
    /// What a node that was up has said, if the call went on to another.
    pub(super) refusal: Option<Error>,
    /// Why the last node that was reached could not take the call.
    declined: Option<Error>,
}

impl Retries {
    pub(super) fn new() -> Self {
        Self {
            started: Instant::now(),
            tried: Vec::new(),
            dropped: Vec::new(),
            runs: 0,
            refusal: None,
            declined: None,
        }
    }

    pub(super) fn dropped(&self, key: Did) -> Option<Hash> {
        self.dropped.iter().find(|(by, _)| *by == key).map(|(_, protocol)| *protocol)
    }

    /// A call goes to another node only if nothing has run, or if it is idempotent.
    pub(super) fn after(&mut self, last: &Try, mut error: Error, has_peers: bool) -> Next {
        let code = error.code();
        if code == Code::Unreachable {
            // A node that was reached has said more of the cause than one that is down.
            match &self.declined {
                Some(earlier) if !last.is_placed => error = earlier.clone(),
                _ => self.declined = last.is_placed.then(|| error.clone()),
            }
        }
        let may_be_outdated = code == Code::NotUnderstood || (code == Code::NotFound && last.has_others);
        if let (Some(key), Some(protocol)) = (last.key, last.agreed)
            && may_be_outdated
            && self.dropped(key).is_none()
        {
            self.dropped.push((key, protocol));
            self.tried.retain(|tried| *tried != key);
            return Next::Again(key);
        }
        match code {
            Code::OutcomeUnknown if last.is_idempotent && self.runs + 1 < RUNS => {
                self.runs += 1;
                // It may have waited long for that node, and the others have not had their time.
                self.started = Instant::now();
                if !last.has_others {
                    self.tried.clear();
                }
                Next::Retry
            }
            Code::Overloaded if last.is_sticky => Next::Fail(error),
            // Another node may have room, the skill, a model, or the last calls of a quota.
            Code::Overloaded | Code::NotFound | Code::BudgetExhausted if last.has_ready_others => {
                self.refusal.get_or_insert(error);
                Next::Retry
            }
            Code::Unreachable if last.has_ready_others || (last.has_others && self.refusal.is_none()) => {
                Next::Retry
            }
            Code::Unreachable => {
                // The node that has the skill may be the one that is restarting.
                let refusal = self.refusal.take();
                let is_final = refusal.as_ref().is_some_and(|refusal| refusal.code() != Code::NotFound);
                if is_final || self.started.elapsed() >= COMEBACK || !has_peers {
                    return Next::Fail(if is_final { refusal.unwrap_or(error) } else { error });
                }
                self.tried.clear();
                Next::RetryAfter(COMEBACK / 10)
            }
            _ => Next::Fail(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_moves_on_only_if_nothing_ran_or_it_is_idempotent() {
        let moves = |code: Code, is_idempotent| {
            let last = Try { is_idempotent, has_others: true, has_ready_others: true, ..Try::default() };
            Retries::new().after(&last, code.because("test"), true) == Next::Retry
        };
        for code in [Code::Unreachable, Code::Overloaded, Code::NotFound, Code::BudgetExhausted] {
            assert!(moves(code, false), "{code}");
        }
        assert!(moves(Code::OutcomeUnknown, true) && !moves(Code::OutcomeUnknown, false));
        for code in [Code::SkillFailed, Code::Timeout, Code::Refused, Code::RateLimited, Code::NotUnderstood]
        {
            assert!(!moves(code, true), "{code}");
        }
    }

    #[tokio::test]
    async fn a_spent_quota_is_reported_even_if_the_next_node_is_down() {
        let mut retries = Retries::new();
        let spent = Code::BudgetExhausted.because("spent");
        let first = Try { has_others: true, has_ready_others: true, ..Try::default() };
        assert_eq!(retries.after(&first, spent.clone(), true), Next::Retry);
        assert_eq!(
            retries.after(&Try::default(), Code::Unreachable.because("down"), true),
            Next::Fail(spent)
        );
    }
}
