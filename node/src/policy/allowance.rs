//! Rates and quotas. Quotas and slow rates are synced before a call runs, and fast rates are kept in memory.

use std::{
    fmt,
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Result};
use parking_lot::Mutex;

use super::{Rule, Verdict, Who};
use crate::{bridge::Storage, core::Core, trust::Principal};

const PERIODS: [(&str, u64); 5] =
    [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
pub(super) const QUOTAS: &str = "policy.quotas";
const BUCKETS: usize = 65_536;
/// A rate with a period this long outlasts a restart. A shorter one is soon full again in any case.
const STORED_PERIOD: Duration = Duration::from_hours(1);

/// So many calls in a period, or else in all.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    calls: u32,
    pub(super) period: Option<(&'static str, u64)>,
}

/// For each account and period, when its bucket is full again.
pub(crate) struct Rates(Mutex<LruCache<(Did, Hash, Duration), Instant>>);

/// A rate, as a bucket that each call drains by `step`, and that fills in `period`.
#[derive(Clone, Copy)]
struct Bucket {
    rate: Limit,
    period: Duration,
    step: Duration,
}

/// When a bucket is full again, in microseconds since 1970. It has a quota's shape, and lies among
/// them, so that a restore keeps the greater of two.
type StoredBucket = (u64, u32);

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

impl Bucket {
    fn of(rate: Limit) -> Option<Self> {
        let period = Duration::from_secs(rate.period?.1);
        Some(Self { rate, period, step: period / rate.calls })
    }

    /// From the time until it is full, that time after one more call.
    fn after_call(self, until_full: Duration) -> Result<Duration> {
        let after = until_full + self.step;
        if after <= self.period {
            return Ok(after);
        }
        let wait = (after - self.period).as_secs_f64().ceil();
        Err(Code::RateLimited
            .because(format_args!("the agent takes {} from this caller; try again in {wait} s", self.rate)))
    }

    /// The row after one more call.
    fn row_after_call(self, row: Option<StoredBucket>) -> Result<StoredBucket> {
        let now = Duration::from_millis(Timestamp::now().as_millis());
        let mut until_full = Duration::from_micros(row.map_or(0, |(full, _)| full)).saturating_sub(now);
        // Only a clock that was far ahead can have written that.
        if until_full > self.period * 2 {
            until_full = Duration::ZERO;
        }
        Ok(((now + self.after_call(until_full)?).as_micros() as u64, 0))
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
    /// Whether any new DID gets such an account. Those must not fill the disk.
    is_free: bool,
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
        let key = Hash::tagged("keryx/account", &[rule.id.as_bytes(), holder.as_bytes()]);
        Some(Self { rule, key, is_free: *who == Who::Anyone && !rule.shared })
    }

    /// Whether the rate has room for a call, which takes it if it is `real`.
    pub(super) async fn pace(&self, core: &Core, agent: Did, real: bool) -> Result<()> {
        let Some(bucket) = self.rule.rate.and_then(Bucket::of) else { return Ok(()) };
        if let Some(key) = self.stored_key(bucket) {
            let storage = Storage::new(core, agent);
            // Or each call beyond the quota would be written and refunded.
            Box::pin(self.draw(&storage, false)).await?;
            return Box::pin(pace_stored(storage, key, bucket, real)).await;
        }
        let key = (agent, self.key, bucket.period);
        let mut buckets = core.rates.0.lock();
        let now = Instant::now();
        let until_full = buckets.get(&key).map_or(Duration::ZERO, |full| full.saturating_duration_since(now));
        let until_full = bucket.after_call(until_full)?;
        if real {
            buckets.insert(key, now + until_full);
        }
        Ok(())
    }

    pub(super) async fn refund_rate(&self, core: &Core, agent: Did) {
        let Some(bucket) = self.rule.rate.and_then(Bucket::of) else { return };
        if let Some(key) = self.stored_key(bucket) {
            let give = move |row: Option<StoredBucket>| {
                row.map(|(full, _)| (full.saturating_sub(bucket.step.as_micros() as u64), 0))
            };
            let _ = Storage::new(core, agent).update(QUOTAS, &key, Some(bucket.period), give).await;
        } else if let Some(full) = core.rates.0.lock().get_mut(&(agent, self.key, bucket.period)) {
            *full = full.checked_sub(bucket.step).unwrap_or(*full);
        }
    }

    /// The key of the bucket's row, unless it is kept in memory.
    fn stored_key(&self, bucket: Bucket) -> Option<String> {
        let is_stored = bucket.period >= STORED_PERIOD && !self.is_free;
        is_stored.then(|| format!("{} rate {}", self.key, bucket.period.as_secs()))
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

async fn pace_stored(storage: Storage, key: String, bucket: Bucket, real: bool) -> Result<()> {
    // A refusal costs no write.
    bucket.row_after_call(storage.get(QUOTAS, &key).await?)?;
    if !real {
        return Ok(());
    }
    let take = storage.write(move |rows| {
        let row = bucket.row_after_call(rows.get(QUOTAS, &key)?)?;
        rows.put(QUOTAS, &key, Some(bucket.period), row)
    });
    take.await
}
