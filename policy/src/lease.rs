//! One quota on several nodes. The home counts every call, and lends calls to its replicas before they are made.

use std::time::{Duration, Instant};

use keryx_identity::Timestamp;
use minicbor::{Decode, Encode};

use crate::limit::Limit;

/// A replica borrows twice the calls that it has served in this period and the last, which outlasts a restart of the home.
const DEMAND: Duration = Duration::from_secs(10);
/// And at least this many, so that a rare caller need not wait for the home each time.
const FEWEST: u32 = 8;
/// One loan is at most this part of a node's share of what is left. So little is lost with a replica that crashes,
/// and the last calls of a quota are lent one at a time.
const PARTS: u32 = 4;
/// Calls that a replica has not needed for this long go back to the home.
const IDLE: Duration = Duration::from_secs(30);

/// The number of a quota's period, and the calls in it that have been made or lent.
pub type Count = (u64, u32);

/// Calls that the home has counted, and that a replica may serve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Loan {
    /// How many.
    #[n(0)]
    pub calls: u32,
    /// The number of the period that they were counted in.
    #[n(1)]
    pub window: u64,
    /// What was left of that period, unless it has no end. It is a span, so that clocks need not agree.
    #[n(2)]
    pub lasts_ms: Option<u64>,
    /// Changes when the home's counts come from a file, and so may lack this loan.
    #[n(3)]
    pub epoch: u64,
}

/// What a replica has left of its loans for one account. It is never stored, so no crash or restore spends one twice.
#[derive(Debug)]
pub struct Lease {
    held: Loan,
    ends: Option<Instant>,
    /// What it held after the last loan.
    filled: u32,
    last_call: Instant,
    period_began: Instant,
    calls_now: u32,
    calls_before: u32,
}

impl Limit {
    /// The calls of the period of `now` in a stored count.
    pub fn used(self, count: Option<Count>, now: Timestamp) -> u32 {
        match count {
            Some((window, used)) if window == self.window(now).0 => used,
            _ => 0,
        }
    }

    /// Counts up to `wanted` calls, for one of so many `nodes`. The loan has none if the quota is spent.
    pub fn lend(
        self,
        count: Option<Count>,
        now: Timestamp,
        wanted: u32,
        nodes: u32,
        epoch: u64,
    ) -> (Count, Loan) {
        let (window, rest) = self.window(now);
        let used = self.used(count, now);
        let left = self.calls.saturating_sub(used);
        let calls = wanted.min(left / nodes.max(1) / PARTS).max(1).min(left);
        let lasts_ms = rest.map(|rest| rest.as_millis() as u64);
        ((window, used + calls), Loan { calls, window, lasts_ms, epoch })
    }
}

impl Loan {
    /// The home's count once these calls have come back unused.
    pub fn repaid(self, (window, used): Count, epoch: u64) -> Count {
        let is_counted = window == self.window && epoch == self.epoch;
        (window, if is_counted { used.saturating_sub(self.calls) } else { used })
    }
}

impl Lease {
    /// With no calls.
    pub fn new(now: Instant) -> Self {
        Self {
            held: Loan::default(),
            ends: None,
            filled: 0,
            last_call: now,
            period_began: now,
            calls_now: 0,
            calls_before: 0,
        }
    }

    /// Takes a call, if it has one.
    pub fn take(&mut self, now: Instant) -> bool {
        if self.ends.is_some_and(|ends| ends <= now) {
            self.held.calls = 0;
        }
        if self.held.calls == 0 {
            return false;
        }
        let age = now.saturating_duration_since(self.period_began);
        if age >= DEMAND {
            self.calls_before = if age < 2 * DEMAND { self.calls_now } else { 0 };
            self.calls_now = 0;
            self.period_began = now;
        }
        self.calls_now = self.calls_now.saturating_add(1);
        self.last_call = now;
        self.held.calls -= 1;
        true
    }

    /// Takes back a call that was taken in this period, and did not run.
    pub fn refund(&mut self, window: u64) {
        if window == self.held.window {
            self.held.calls = self.held.calls.saturating_add(1).min(self.filled);
        }
    }

    /// How many calls to ask for.
    pub fn wanted(&self) -> u32 {
        self.calls_now.saturating_add(self.calls_before).saturating_mul(2).max(FEWEST)
    }

    /// Whether to borrow ahead of the next call. Near the end of a quota, when loans are small, it never is.
    pub fn is_low(&self) -> bool {
        self.filled >= FEWEST && self.held.calls <= self.filled / 2
    }

    /// Adds a loan that was asked for at `asked`.
    pub fn add(&mut self, loan: Loan, asked: Instant) {
        let is_same = (loan.window, loan.epoch) == (self.held.window, self.held.epoch);
        let kept = if is_same { self.held.calls } else { 0 };
        self.held = Loan { calls: loan.calls.saturating_add(kept), ..loan };
        self.filled = self.held.calls;
        self.ends = loan.lasts_ms.and_then(|lasts| asked.checked_add(Duration::from_millis(lasts)));
        self.last_call = self.last_call.max(asked);
    }

    /// Whether its calls should go back.
    pub fn is_idle(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_call) >= IDLE
    }

    /// Gives up what it has left, which must be sent to the home at most once.
    pub fn give_back(&mut self) -> Loan {
        self.filled = 0;
        Loan { calls: std::mem::take(&mut self.held.calls), ..self.held }
    }
}
