//! How a replica counts calls: by asking its home, which has the only count.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use keryx_identity::{Hash, Timestamp};
use keryx_messaging::{Code, Result};
use keryx_policy::{Account, Lease};
use keryx_wire::{Reply, ToHome, unexpected};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Admission, allowance::spent};
use crate::agents::{AgentState, Standing};

/// For the home's answer. A caller can still go to another node in time.
const PATIENCE: Duration = Duration::from_secs(1);

/// A replica's leases, by account. Quotas are only for callers that rules name, and an idle lease is dropped.
#[derive(Default)]
struct Leases(Mutex<HashMap<Hash, Arc<Borrower>>>);

struct Borrower {
    account: Account,
    lease: Mutex<Lease>,
    /// Held while the home is asked.
    asking: Arc<tokio::sync::Mutex<()>>,
}

impl Admission {
    /// Takes a call from the rate at the home. Without the home, each node allows an equal share of it.
    pub(super) async fn pace_at_home(&self, account: &Account, agent: &AgentState) -> Result<()> {
        let Some(bucket) = account.bucket() else { return Ok(()) };
        match self.ask_home(agent, ToHome::Pace(*account)).await {
            Err(error) if error.code() == Code::Unreachable => {
                self.rates.draw(agent.did, account, bucket.share(agent.profile().settings.nodes()), true)
            }
            paced => paced.map(drop),
        }
    }

    pub(super) async fn unpace_at_home(&self, account: &Account, agent: &AgentState) {
        let Some(bucket) = account.bucket() else { return };
        if self.ask_home(agent, ToHome::Unpace(*account)).await.is_err() {
            self.rates.refund(agent.did, account, bucket.share(agent.profile().settings.nodes()));
        }
    }

    /// Takes a call of the quota from what the home has lent.
    pub(super) async fn draw_lease(
        self: &Arc<Self>,
        account: &Account,
        agent: &Arc<AgentState>,
    ) -> Result<()> {
        if account.quota().is_none() {
            return Ok(());
        }
        let borrower = agent.extension::<Leases>().of(account);
        let take = || borrower.lease.lock().take(Instant::now());
        if !take() {
            let _turn = borrower.asking.lock().await;
            let mut may_wait = true;
            while !take() {
                let Err(error) = self.borrow(&borrower, agent).await else { continue };
                // The last count that the home has sent may show that no loan would have come.
                self.draw_quota(account, agent.did, false).await?;
                if error.code() != Code::Unreachable || !may_wait {
                    return Err(error);
                }
                may_wait = false;
                let back = async { if agent.home_returns().await { Ok(()) } else { Err(error) } };
                self.drain.unless_begun(back).await?;
            }
        }
        let is_low = borrower.lease.lock().is_low();
        if is_low && let Ok(turn) = borrower.asking.clone().try_lock_owned() {
            let admission = self.clone();
            let owner = agent.clone();
            agent.tasks.spawn(async move {
                let _ = admission.borrow(&borrower, &owner).await;
                drop(turn);
            });
        }
        Ok(())
    }

    pub(super) fn refund_lease(account: &Account, agent: &AgentState, window: u64) {
        agent.extension::<Leases>().of(account).lease.lock().refund(window);
    }

    /// Gives the home back the calls of the leases that are idle, or of `all`.
    pub(crate) async fn repay_leases(&self, agent: &AgentState, all: bool) {
        let now = Instant::now();
        let is_due = |_: &Hash, borrower: &mut Arc<Borrower>| all || borrower.lease.lock().is_idle(now);
        let due: Vec<_> = agent.extension::<Leases>().0.lock().extract_if(is_due).collect();
        let repay = due.into_iter().map(|(_, borrower)| async move {
            let _turn = borrower.asking.lock().await;
            let loan = borrower.lease.lock().give_back();
            if loan.calls > 0 {
                let _ = self.ask_home(agent, ToHome::Repay(borrower.account, loan)).await;
            }
        });
        join_all(repay).await;
    }

    async fn borrow(&self, borrower: &Borrower, agent: &AgentState) -> Result<()> {
        let asked = Instant::now();
        let wanted = borrower.lease.lock().wanted();
        let reply = self.ask_home(agent, ToHome::Borrow(borrower.account, wanted)).await;
        let reply =
            reply.map_err(|error| error.about("this caller's quota is counted at the agent's home"))?;
        let Reply::Loan(loan) = reply else { return Err(unexpected()) };
        borrower.lease.lock().add(loan, asked);
        match borrower.account.quota() {
            Some(quota) if loan.calls == 0 => Err(spent(quota, Timestamp::now())),
            _ => Ok(()),
        }
    }

    /// Whatever fails, but for a limit, is `unreachable`.
    async fn ask_home(&self, agent: &AgentState, ask: ToHome) -> Result<Reply> {
        let away =
            |cause: &str| Code::Unreachable.because(format_args!("its replica cannot reach it: {cause}"));
        if let Standing::Alone(cause) = agent.standing() {
            return Err(away(&cause));
        }
        let silent = |_| Err(Code::Unreachable.because("it did not answer in time"));
        match timeout(PATIENCE, self.sessions.ask_home(agent, ask)).await.unwrap_or_else(silent) {
            Err(error) if !matches!(error.code(), Code::RateLimited | Code::BudgetExhausted) => {
                // Later calls need not ask in vain. The next word from the home ends that.
                agent.doubt_home(error.message());
                Err(away(error.message()))
            }
            reply => reply,
        }
    }
}

impl Leases {
    fn of(&self, account: &Account) -> Arc<Borrower> {
        let new = || {
            let lease = Mutex::new(Lease::new(Instant::now()));
            Arc::new(Borrower { account: *account, lease, asking: Arc::default() })
        };
        self.0.lock().entry(account.key()).or_insert_with(new).clone()
    }
}
