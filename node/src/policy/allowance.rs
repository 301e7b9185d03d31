//! Rates, which are kept in memory, and quotas, which are synced before a call runs.

use std::{
    fmt,
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Result};
use parking_lot::Mutex;

use super::{Rule, Verdict, Who};
use crate::{bridge::Storage, trust::Principal};

const PERIODS: [(&str, u64); 5] =
    [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
pub(super) const QUOTAS: &str = "policy.quotas";
const BUCKETS: usize = 65_536;

/// So many calls in a period, or else in all.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    calls: u32,
    pub(super) period: Option<(&'static str, u64)>,
}

/// For each account, when its bucket is full again.
pub(crate) struct Rates(Mutex<LruCache<(Did, Hash), Instant>>);

impl Limit {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (calls, unit) =
            text.split_once('/').map_or((text, None), |(calls, unit)| (calls, Some(unit.trim())));
        let period =
            unit.map(|unit| PERIODS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).ok_or(()));
        Some(Self {
            calls: calls.trim().parse().ok().filter(|calls| *calls > 0)?,
            period: period.transpose().ok()?,
        })
    }

    /// The number of the period that `now` is in, and the time until it ends.
    fn window(self, now: Timestamp) -> (u64, Option<Duration>) {
        let Some((_, seconds)) = self.period else { return (0, None) };
        let number = now.as_millis() / (seconds * 1000);
        (number, Some(Timestamp::from_millis((number + 1) * seconds * 1000).since(now)))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            Some((unit, _)) => write!(f, "{}/{unit}", self.calls),
            None => write!(f, "{} in all", self.calls),
        }
    }
}

impl Default for Rates {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(BUCKETS)))
    }
}

/// One caller's counters under one rule.
pub(super) struct Account<'a> {
    rule: &'a Rule,
    key: Hash,
}

impl<'a> Account<'a> {
    /// None if the rule has no limit. A new key does not make a new account where a rule can tell.
    pub(super) fn of((rule, who): Verdict<'a>, caller: &Principal) -> Option<Self> {
        rule.rate.or(rule.quota)?;
        let any = Did::from_bytes([0; 32]);
        let holder = match (who, &caller.name, &caller.credential) {
            _ if rule.shared => String::new(),
            (Who::Owner(_) | Who::Role(..), _, Some(credential)) => credential.subject.to_string(),
            (Who::Domain(_), Some(name), _) => name.for_key(any).to_string(),
            (Who::Anyone, ..) => caller.did.to_string(),
            _ => who.to_string(),
        };
        Some(Self { rule, key: Hash::tagged("keryx/account", &[rule.id.as_bytes(), holder.as_bytes()]) })
    }

    /// Whether the rate has room for a call, which takes it if it is `real`.
    pub(super) fn pace(&self, rates: &Rates, agent: Did, real: bool) -> Result<()> {
        let Some(rate @ Limit { calls, period: Some((_, seconds)) }) = self.rule.rate else { return Ok(()) };
        let (now, period, mut buckets) = (Instant::now(), Duration::from_secs(seconds), rates.0.lock());
        let full = buckets.get(&(agent, self.key)).map_or(now, |full| now.max(*full).min(now + period))
            + period / calls;
        if full > now + period {
            let wait = (full - now - period).as_secs_f64().ceil();
            return Err(Code::RateLimited
                .because(format_args!("the agent takes {rate} from this caller; try again in {wait} s")));
        }
        buckets.extend(real.then_some(((agent, self.key), full)));
        Ok(())
    }

    pub(super) fn refund_rate(&self, rates: &Rates, agent: Did) {
        let Some(Limit { calls, period: Some((_, seconds)) }) = self.rule.rate else { return };
        if let Some(full) = rates.0.lock().get_mut(&(agent, self.key)) {
            *full = full.checked_sub(Duration::from_secs(seconds) / calls).unwrap_or(*full);
        }
    }

    pub(super) async fn refund(&self, storage: &Storage) {
        let Some((number, rest)) = self.rule.quota.map(|quota| quota.window(Timestamp::now())) else {
            return;
        };
        let give = move |row: Option<(u64, u32)>| {
            row.map(|(then, used)| (then, used.saturating_sub(u32::from(then == number))))
        };
        let _ = storage.update(QUOTAS, &self.key.to_string(), rest, give).await;
    }

    /// The calls that the quota had left, of which this takes one if it is `real`.
    pub(super) async fn draw(&self, storage: &Storage, real: bool) -> Result<Option<u32>> {
        let Some(quota) = self.rule.quota else { return Ok(None) };
        let ((number, rest), key) = (quota.window(Timestamp::now()), self.key.to_string());
        let used = move |row: Option<(u64, u32)>| {
            row.filter(|(then, _)| *then == number).map_or(0, |(_, used)| used)
        };
        let (tell, told) = tokio::sync::oneshot::channel();
        let take = move |row| {
            let before = used(row);
            let _ = tell.send(before);
            Some((number, before + u32::from(before < quota.calls)))
        };
        let before = match used(storage.get(QUOTAS, &key).await?) {
            before if before >= quota.calls || !real => before,
            _ => storage.update(QUOTAS, &key, rest, take).await.map(|_| told)?.await.unwrap_or(u32::MAX),
        };
        if before >= quota.calls {
            let renewal = rest.map(|rest| format!(" until {}", (Timestamp::now() + rest).to_the_second()));
            return Err(Code::BudgetExhausted.because(format_args!(
                "this caller's quota of {quota} is spent{}",
                renewal.unwrap_or_default()
            )));
        }
        Ok(Some(quota.calls - before))
    }
}
