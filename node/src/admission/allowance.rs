//! Rates and quotas. Quotas and slow rates are synced before a call runs, and fast rates are kept in memory.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Result};
use keryx_policy::{Account, Bucket, StoredBucket};
use parking_lot::Mutex;

use super::Admission;
use crate::bridge::Storage;

pub(crate) const QUOTAS: &str = "policy.quotas";
const BUCKETS: usize = 65_536;

/// For each account and period, when its bucket is full again.
pub(crate) struct Rates(Mutex<LruCache<(Did, Hash, Duration), Instant>>);

impl Default for Rates {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(BUCKETS)))
    }
}

impl Admission {
    /// Whether the rate has room for a call, which takes it if `should_take`.
    pub(crate) async fn draw_rate(&self, account: &Account<'_>, agent: Did, should_take: bool) -> Result<()> {
        let Some(bucket) = account.bucket() else { return Ok(()) };
        if let Some(key) = account.stored_key(bucket) {
            let storage = self.agents.storage(agent);
            // Or each call beyond the quota would be written and refunded.
            Box::pin(self.draw_quota(account, agent, false)).await?;
            return Box::pin(pace_stored(storage, key, bucket, should_take)).await;
        }
        let key = (agent, account.key(), bucket.period);
        let mut buckets = self.rates.0.lock();
        let now = Instant::now();
        let until_full = buckets.get(&key).map_or(Duration::ZERO, |full| full.saturating_duration_since(now));
        let until_full = bucket.after_call(until_full)?;
        if should_take {
            buckets.insert(key, now + until_full);
        }
        Ok(())
    }

    pub(crate) async fn refund_rate(&self, account: &Account<'_>, agent: Did) {
        let Some(bucket) = account.bucket() else { return };
        if let Some(key) = account.stored_key(bucket) {
            let give = move |row: Option<StoredBucket>| {
                row.map(|(full, _)| (full.saturating_sub(bucket.step.as_micros() as u64), 0))
            };
            let _ = self.agents.storage(agent).update(QUOTAS, &key, Some(bucket.period), give).await;
        } else if let Some(full) = self.rates.0.lock().get_mut(&(agent, account.key(), bucket.period)) {
            *full = full.checked_sub(bucket.step).unwrap_or(*full);
        }
    }

    pub(crate) async fn refund_quota(&self, account: &Account<'_>, agent: Did) {
        let Some((number, rest)) = account.quota().map(|quota| quota.window(Timestamp::now())) else {
            return;
        };
        let give = move |row: Option<(u64, u32)>| {
            row.map(|(then, used)| (then, used.saturating_sub(u32::from(then == number))))
        };
        let _ = self.agents.storage(agent).update(QUOTAS, &account.key().to_string(), rest, give).await;
    }

    /// The calls that the quota had left, of which this takes one if `should_take`.
    pub(crate) async fn draw_quota(
        &self,
        account: &Account<'_>,
        agent: Did,
        should_take: bool,
    ) -> Result<Option<u32>> {
        let Some(quota) = account.quota() else { return Ok(None) };
        let (number, rest) = quota.window(Timestamp::now());
        let key = account.key().to_string();
        let used = move |row: Option<(u64, u32)>| {
            row.filter(|(then, _)| *then == number).map_or(0, |(_, used)| used)
        };
        let storage = self.agents.storage(agent);
        let (tell, told) = tokio::sync::oneshot::channel();
        let take = move |row| {
            let before = used(row);
            let _ = tell.send(before);
            Some((number, before + u32::from(before < quota.calls)))
        };
        let before = match used(storage.get(QUOTAS, &key).await?) {
            before if before >= quota.calls || !should_take => before,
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

async fn pace_stored(storage: Storage, key: String, bucket: Bucket, should_take: bool) -> Result<()> {
    // A refusal costs no write.
    bucket.row_after_call(storage.get(QUOTAS, &key).await?, Timestamp::now())?;
    if !should_take {
        return Ok(());
    }
    let take = storage.write(move |rows| {
        let row = bucket.row_after_call(rows.get(QUOTAS, &key)?, Timestamp::now())?;
        rows.put(QUOTAS, &key, Some(bucket.period), row)
    });
    take.await
}
