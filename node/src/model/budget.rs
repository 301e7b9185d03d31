//! Tokens spent today, by whom. The most that a call can cost is set aside before it is made, so
//! that calls at the same moment cannot overspend together.

use std::collections::HashMap;

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Code, Result,
    store::{Read, Table},
};
use keryx_meta_protocol::model::Prompt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Models;
use crate::limits::Limits;

/// A budget or a context with less than this left for the reply is used up.
pub(super) const SHORTEST_REPLY: u64 = 64;
const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;
/// Model tokens by day and payer, and those of them that it spent as a stranger.
const SPENT: Table<(u64, Did), (u64, u64)> = Table::of_node(0x57);

/// A node's model, and its use today (UTC).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelStatus {
    /// Its name.
    pub name: String,
    /// Tokens read and written.
    pub tokens_today: u64,
    /// The most that may be.
    pub tokens_per_day: u64,
}

/// Whose budget a model call comes out of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payer {
    /// One of the node's own agents.
    Own(Did),
    /// A caller that is allowed as more than anyone.
    Known(Did),
    /// A caller that is allowed only as anyone. DIDs cost nothing, so these also share one budget.
    Stranger(Did),
}

#[derive(Default)]
pub(crate) struct Ledger {
    day: u64,
    total: u64,
    strangers: u64,
    /// Each payer's tokens, and those of them that it spent as a stranger.
    payers: HashMap<Did, (u64, u64)>,
}

/// What one call costs. It is booked when dropped, so a cancelled call pays for its prompt.
pub(super) struct Charge<'a> {
    models: &'a Models,
    payer: Payer,
    day: u64,
    reserved: u64,
    pub(super) tokens: u64,
}

impl Payer {
    fn did(self) -> Did {
        let (Self::Own(did) | Self::Known(did) | Self::Stranger(did)) = self;
        did
    }
}

impl Ledger {
    pub(super) fn load(db: &dyn Read) -> Result<Self> {
        let mut ledger = Self { day: today(), ..Self::default() };
        for ((_, did), spent) in SPENT.list(db, &ledger.day, &(), usize::MAX)? {
            ledger.total = ledger.total.saturating_add(spent.0);
            ledger.strangers = ledger.strangers.saturating_add(spent.1);
            ledger.payers.insert(did, spent);
        }
        Ok(ledger)
    }

    pub(super) fn status(&mut self, name: &str, limits: &Limits) -> ModelStatus {
        self.turn_to(today());
        ModelStatus {
            name: name.into(),
            tokens_today: self.total,
            tokens_per_day: limits.model_tokens_per_day,
        }
    }

    fn turn_to(&mut self, day: u64) {
        if day != self.day {
            *self = Self { day, ..Self::default() };
        }
    }

    /// What the payer has left, and the limit that says so.
    fn left(&self, payer: Payer, limits: &Limits) -> (u64, &'static str) {
        let own = self.payers.get(&payer.did()).map_or(0, |spent| spent.0);
        let budgets = [
            (true, limits.model_tokens_per_day, self.total, "model_tokens_per_day"),
            (!matches!(payer, Payer::Own(_)), limits.model_tokens_per_caller, own, "model_tokens_per_caller"),
            (
                matches!(payer, Payer::Stranger(_)),
                limits.model_tokens_for_strangers,
                self.strangers,
                "model_tokens_for_strangers",
            ),
        ];
        let applying = budgets.into_iter().filter(|(applies, ..)| *applies);
        applying
            .map(|(_, budget, spent, name)| (budget.saturating_sub(spent), name))
            .min()
            .unwrap_or_default()
    }

    /// Replaces `before` with `after` in the payer's account, and returns that.
    fn book(&mut self, payer: Payer, before: u64, after: u64) -> (u64, u64) {
        let change = |sum: &mut u64| *sum = sum.saturating_sub(before).saturating_add(after);
        let mut spent = self.payers.remove(&payer.did()).unwrap_or_default();
        [&mut self.total, &mut spent.0].into_iter().for_each(change);
        if matches!(payer, Payer::Stranger(_)) {
            [&mut self.strangers, &mut spent.1].into_iter().for_each(change);
        }
        // Calls that cost nothing must not grow the ledger.
        self.payers.extend((spent.0 > 0).then_some((payer.did(), spent)));
        spent
    }
}

impl<'a> Charge<'a> {
    /// Also cuts the prompt's longest reply to what is left.
    pub(super) fn reserve(models: &'a Models, payer: Payer, chain: u64, prompt: &mut Prompt) -> Result<Self> {
        let limits = &models.config.limits;
        let tokens = prompt.estimate();
        let day = today();
        if chain < tokens + SHORTEST_REPLY {
            return Err(Code::BudgetExhausted.because(
                "too little of the call's model budget is left (--budget, or limits.chain_tokens)",
            ));
        }
        let mut ledger = models.ledger.lock();
        ledger.turn_to(day);
        let (left, limit) = ledger.left(payer, limits);
        if left < tokens + SHORTEST_REPLY {
            return Err(Code::BudgetExhausted.because(format_args!(
                "too little of the agent's model budget is left until midnight UTC (its limits.{limit}); \
                 typed skills and routines still answer"
            )));
        }
        prompt.max_tokens = (left.min(chain) - tokens).min(prompt.max_tokens.into()) as u32;
        let reserved = tokens + u64::from(prompt.max_tokens);
        ledger.book(payer, 0, reserved);
        Ok(Self { models, payer, day, reserved, tokens })
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let mut ledger = self.models.ledger.lock();
        let reserved = if ledger.day == self.day { self.reserved } else { 0 };
        let key = (ledger.day, self.payer.did());
        let spent = ledger.book(self.payer, reserved, self.tokens);
        // Under the lock, so that the rows are written in the order of the sums.
        self.models.store.write_behind(move |txn| {
            let stale = SPENT.list(txn, &(), &(), 16).unwrap_or_default();
            stale.iter().filter(|(old, _)| old.0 < key.0).for_each(|(old, _)| SPENT.delete(txn, old));
            if spent.0 > 0 { SPENT.put(txn, &key, &spent) } else { SPENT.delete(txn, &key) }
        });
    }
}

fn today() -> u64 {
    Timestamp::now().as_millis() / DAY_MILLIS
}
