//! Rates and quotas. Quotas and slow rates are synced before a call runs, and fast rates are kept in memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::{Account, Bucket, Count, Limit, Loan, StoredBucket};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Admission;
use crate::{agents::AgentState, bridge::Storage};

pub(crate) const QUOTAS: &str = "policy.quotas";
const BUCKETS: usize = 65_536;

/// For each account and period, when its bucket is full again.
pub(crate) struct Rates(Mutex<LruCache<(Did, Hash, Duration), Instant>>);

/// When a stored count of an agent last changed in this run.
#[derive(Default)]
pub(crate) struct LastCounted(pub(crate) watch::Sender<Timestamp>);

impl Default for Rates {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(BUCKETS)))
    }
}

impl Rates {
    pub(super) fn draw(
        &self,
        agent: Did,
        account: &Account,
        bucket: Bucket,
        should_take: bool,
    ) -> Result<()> {
        let key = (agent, account.key(), bucket.period);
        let mut buckets = self.0.lock();
        let now = Instant::now();
        let until_full = buckets.get(&key).map_or(Duration::ZERO, |full| full.saturating_duration_since(now));
        let until_full = bucket.after_call(until_full)?;
        if should_take {
            buckets.insert(key, now + until_full);
        }
        Ok(())
    }

    pub(super) fn refund(&self, agent: Did, account: &Account, bucket: Bucket) {
        if let Some(full) = self.0.lock().get_mut(&(agent, account.key(), bucket.period)) {
            *full = full.checked_sub(bucket.step).unwrap_or(*full);
        }
    }
}

impl Admission {
    /// Takes a call from an account's rate and from its quota, or from neither.
    pub(super) async fn charge(self: &Arc<Self>, account: &Account, agent: &Arc<AgentState>) -> Result<()> {
        if agent.profile().is_replica() {
            return Box::pin(async {
                self.pace_at_home(account, agent).await?;
                let drawn = self.draw_lease(account, agent).await;
                if drawn.is_err() {
                    self.unpace_at_home(account, agent).await;
                }
                drawn
            })
            .await;
        }
        self.draw_rate(account, agent.did, true).await?;
        let drawn = Box::pin(self.draw_quota(account, agent.did, true)).await;
        if drawn.is_err() {
            Box::pin(self.refund_rate(account, agent.did)).await;
        }
        drawn.map(drop)
    }

    /// Gives back what [`Self::charge`] took at the time `charged`. A quota's next period gains nothing by that.
    pub(super) async fn refund(&self, account: &Account, agent: &AgentState, charged: Timestamp) {
        let window = account.quota().map(|quota| quota.window(charged).0);
        if agent.profile().is_replica() {
            window.inspect(|window| Self::refund_lease(account, agent, *window));
            return self.unpace_at_home(account, agent).await;
        }
        self.refund_rate(account, agent.did).await;
        if let Some(window) = window {
            self.repay_quota(account, agent.did, Loan { calls: 1, window, ..Loan::default() }, 0).await;
        }
    }

    /// Whether the rate has room for a call, which takes it if `should_take`.
    pub(crate) async fn draw_rate(&self, account: &Account, agent: Did, should_take: bool) -> Result<()> {
        let Some(bucket) = account.bucket() else { return Ok(()) };
        let Some(key) = account.stored_key(bucket) else {
            return self.rates.draw(agent, account, bucket, should_take);
        };
        // Or each call beyond the quota would be written and refunded.
        Box::pin(self.draw_quota(account, agent, false)).await?;
        self.draw_stored_rate(key, bucket, agent, should_take).await
    }

    /// Takes a call from the rate for a replica, which may still have calls of a quota that is all lent.
    pub(crate) async fn draw_rate_only(&self, account: &Account, agent: Did) -> Result<()> {
        let Some(bucket) = account.bucket() else { return Ok(()) };
        match account.stored_key(bucket) {
            Some(key) => self.draw_stored_rate(key, bucket, agent, true).await,
            None => self.rates.draw(agent, account, bucket, true),
        }
    }

    pub(crate) async fn refund_rate(&self, account: &Account, agent: Did) {
        let Some(bucket) = account.bucket() else { return };
        let Some(key) = account.stored_key(bucket) else { return self.rates.refund(agent, account, bucket) };
        let give = move |row: Option<StoredBucket>| {
            row.map(|(full, _)| (full.saturating_sub(bucket.step.as_micros() as u64), 0))
        };
        let _ = self.agents.storage(agent).update(QUOTAS, &key, Some(bucket.period), give).await;
        self.note_count(agent);
    }

    /// The calls that the quota had left, of which this takes one if `should_take`.
    pub(crate) async fn draw_quota(
        &self,
        account: &Account,
        agent: Did,
        should_take: bool,
    ) -> Result<Option<u32>> {
        let Some(quota) = account.quota() else { return Ok(None) };
        let now = Timestamp::now();
        let count = self.agents.storage(agent).get(QUOTAS, &account.key().to_string()).await?;
        let left = quota.calls.saturating_sub(quota.used(count, now));
        // A refusal costs no write.
        if left == 0 || (should_take && self.lend_quota(account, agent, 1, 1, 0).await?.calls == 0) {
            return Err(spent(quota, now));
        }
        Ok(Some(left))
    }

    /// Counts up to `wanted` calls, as [`Limit::lend`] says.
    pub(crate) async fn lend_quota(
        &self,
        account: &Account,
        agent: Did,
        wanted: u32,
        nodes: u32,
        epoch: u64,
    ) -> Result<Loan> {
        let Some(quota) = account.quota() else { return Ok(Loan::default()) };
        let key = account.key().to_string();
        let storage = self.agents.storage(agent);
        let lend = storage.write(move |rows| {
            let now = Timestamp::now();
            let (count, loan) = quota.lend(rows.get(QUOTAS, &key)?, now, wanted, nodes, epoch);
            if loan.calls > 0 {
                rows.put(QUOTAS, &key, quota.window(now).1, count)?;
            }
            Ok(loan)
        });
        lend.await.inspect(|_| self.note_count(agent))
    }

    pub(crate) async fn repay_quota(&self, account: &Account, agent: Did, loan: Loan, epoch: u64) {
        let Some(quota) = account.quota() else { return };
        let rest = quota.window(Timestamp::now()).1;
        let give = move |count: Option<Count>| count.map(|count| loan.repaid(count, epoch));
        let _ = self.agents.storage(agent).update(QUOTAS, &account.key().to_string(), rest, give).await;
        self.note_count(agent);
    }

    async fn draw_stored_rate(
        &self,
        key: String,
        bucket: Bucket,
        agent: Did,
        should_take: bool,
    ) -> Result<()> {
        Box::pin(pace_stored(self.agents.storage(agent), key, bucket, should_take)).await?;
        if should_take {
            self.note_count(agent);
        }
        Ok(())
    }

    fn note_count(&self, agent: Did) {
        if let Some(agent) = self.agents.get(&agent) {
            agent.extension::<LastCounted>().0.send_replace(self.store.clock.latest());
        }
    }
}

pub(super) fn spent(quota: Limit, now: Timestamp) -> Error {
    let renewal = quota.window(now).1.map(|rest| format!(" until {}", (now + rest).to_the_second()));
    Code::BudgetExhausted
        .because(format_args!("this caller's quota of {quota} is spent{}", renewal.unwrap_or_default()))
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
