//! Signing the receipts for an agent's own calls, and bringing each signature to the other side.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use keryx_identity::{Did, Hash, Invoice, ReplyDigest, Terms, Timestamp};
use keryx_messaging::{
    Code, Result,
    jobs::{INVOICES, Invoiced},
};
use keryx_policy::{Receipt, Trade};
use keryx_wire::{Ask, MOST_SIGNATURES};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Calls;
use crate::{
    agents::AgentState,
    billing::{
        JobReplies,
        ledger::{Ledger, oldest_kept},
    },
    tasks::Backoff,
};

/// How long a reply is held back for the other side to get its signature, or for a partner's domain to answer.
const BRIEFLY: Duration = Duration::from_secs(1);
/// Long enough for a lookup and a relayed dial.
const PATIENCE: Duration = Duration::from_secs(10);
/// How late an agent that is back may get a signature.
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// How late an old receipt may be deleted.
const UPKEEP: Duration = Duration::from_hours(1);
/// How far the other side's clock may be from this one's.
const CLOCK_SLACK: Duration = Duration::from_hours(24);
/// No mail is on its way for longer.
const OLDEST_REPLY: Duration = Duration::from_hours(30 * 24);
/// Invoices of jobs that share one sync. Each is held in memory with its reply.
const INVOICES_AT_ONCE: usize = 16;

/// Tells an agent's task that a signature has not been delivered.
#[derive(Default)]
struct Undelivered(Notify);

#[derive(Deserialize)]
struct JobReply<'a> {
    #[serde(borrow)]
    result: &'a RawValue,
}

impl Calls {
    /// Signs and stores the receipt for the live call `id`. The reply stands even if the invoice does not hold.
    pub(super) async fn pay(
        &self,
        agent: &Arc<AgentState>,
        to: Did,
        id: Hash,
        invoice: &Invoice,
        replies: ReplyDigest,
    ) -> Option<Receipt> {
        let checked = self.countersign(agent, to, invoice, replies, Duration::ZERO).await;
        let receipt = or_warn(agent, to, checked).filter(|receipt| receipt.terms.id == id)?;
        let heir = self.trust.agents.heir(agent);
        let ledger = Ledger(heir.did);
        let kept = receipt.clone();
        let is_new = or_warn(agent, to, self.store.write(move |txn| ledger.accept(txn, kept)).await)?;
        if !is_new {
            return None;
        }
        let delivery = self.deliver(&heir, receipt.terms.signer, vec![receipt.clone()]);
        if !matches!(timeout(BRIEFLY, delivery).await, Ok(Ok(()))) {
            heir.extension::<Undelivered>().0.notify_one();
        }
        Some(receipt)
    }

    /// Signs the invoices that come with the replies to an agent's jobs.
    pub(crate) async fn pay_for_jobs(self: Arc<Self>, agent: Arc<AgentState>) {
        loop {
            // Boxed, or each idle agent would hold the room for it.
            match Box::pin(self.sign_invoices(&agent)).await {
                Ok(true) => {}
                Ok(false) => drop(timeout(UPKEEP, agent.extension::<JobReplies>().0.notified()).await),
                Err(_) => sleep(LONGEST_RETRY).await,
            }
        }
    }

    /// Offers each signature until the other side has it, and deletes the receipts whose time is over.
    pub(crate) async fn keep_receipts(self: Arc<Self>, agent: Arc<AgentState>) {
        let mut retries = Backoff::new(LONGEST_RETRY);
        loop {
            let is_done = Box::pin(self.tend_receipts(&agent)).await == Ok(true);
            if is_done {
                retries.reset();
            }
            let pause = if is_done { UPKEEP } else { retries.next() };
            let _ = timeout(pause, agent.extension::<Undelivered>().0.notified()).await;
        }
    }

    /// Returns whether there were any.
    async fn sign_invoices(&self, agent: &Arc<AgentState>) -> Result<bool> {
        let did = agent.did;
        let invoices = self.store.peek(move |db| INVOICES.list(db, &did, &(), INVOICES_AT_ONCE)).await?;
        if invoices.is_empty() {
            return Ok(false);
        }
        let checked = join_all(invoices.iter().map(|(_, invoiced)| self.check_job(agent, invoiced))).await;
        let heir = self.trust.agents.heir(agent);
        let ledger = Ledger(heir.did);
        let stored = self.store.write(move |txn| {
            invoices.iter().for_each(|(key, _)| INVOICES.delete(txn, key));
            checked.into_iter().flatten().try_for_each(|receipt| ledger.accept(txn, receipt).map(drop))
        });
        stored.await?;
        heir.extension::<Undelivered>().0.notify_one();
        Ok(true)
    }

    async fn check_job(&self, agent: &Arc<AgentState>, invoiced: &Invoiced) -> Option<Receipt> {
        let reply: JobReply<'_> = serde_json::from_slice(&invoiced.body).ok()?;
        let replies = ReplyDigest::of(reply.result.get().as_bytes());
        let checked = self.countersign(agent, invoiced.from, &invoiced.invoice, replies, OLDEST_REPLY).await;
        or_warn(agent, invoiced.from, checked)
    }

    /// Signs an invoice if it is for what the agent has offered `to` and has got, at most `age` ago.
    async fn countersign(
        &self,
        agent: &Arc<AgentState>,
        to: Did,
        invoice: &Invoice,
        replies: ReplyDigest,
        age: Duration,
    ) -> Result<Receipt> {
        let terms = Terms::verify(&invoice.signature)?;
        // An earlier key of this agent may have made the call.
        let is_earlier = agent.profile().ancestors.contains(&terms.caller);
        let earlier = if is_earlier { self.trust.agents.get(&terms.caller) } else { None };
        let buyer = earlier.as_ref().unwrap_or(agent);
        let secrets = buyer.secrets();
        let profile = buyer.profile();
        let is_own = terms.caller == profile.address() && terms.was_offered(&secrets.key, to);
        let claims = self.trust.seen.claims(terms.agent, invoice.presentation.clone());
        let is_called = terms.agent == to || claims.earlier_keys().contains(&to);
        if !is_called || !is_own || terms.reply_digest() != replies {
            return Err(Code::InvalidInput.because("it is for another call, limit or reply"));
        }
        // A stream may last for a day.
        let now = Timestamp::now();
        if !(now - age - 2 * CLOCK_SLACK..now + CLOCK_SLACK).contains(&terms.at) {
            return Err(Code::InvalidInput.because("its time is more than a day off"));
        }
        let seller = match timeout(BRIEFLY, claims.confirm(&self.trust, false)).await {
            Ok(Ok(seller)) => seller,
            Ok(Err(_)) => claims.bare(),
            Err(_) => Arc::new(claims.unconfirmed()),
        };
        let mut receipt = Receipt::new(terms, invoice.signature.clone(), Trade::Bought, &seller);
        let delegation = profile.card.presentation.delegation.as_deref();
        receipt.caller_signature = Some(Terms::countersign(&secrets.key, delegation, &invoice.signature));
        Ok(receipt)
    }

    /// Returns whether every signature has been delivered.
    async fn tend_receipts(&self, agent: &AgentState) -> Result<bool> {
        let ledger = Ledger(agent.did);
        let oldest = oldest_kept(&self.config.limits, self.store.clock.earliest());
        while self.store.peek(move |db| ledger.has_older(db, oldest)).await? {
            self.store.write(move |txn| ledger.forget(txn, oldest)).await?;
        }
        let mut away = HashSet::new();
        let mut from = None;
        loop {
            let (receipts, next) = self.store.peek(move |db| ledger.undelivered(db, from)).await?;
            let mut by_signer: BTreeMap<Did, Vec<Receipt>> = BTreeMap::new();
            for receipt in receipts.into_iter().filter(|receipt| !away.contains(&receipt.terms.signer)) {
                by_signer.entry(receipt.terms.signer).or_default().push(receipt);
            }
            let deliveries = by_signer.into_iter().map(|(signer, receipts)| async move {
                let delivered = timeout(PATIENCE, self.deliver(agent, signer, receipts)).await;
                (!matches!(delivered, Ok(Ok(())))).then_some(signer)
            });
            away.extend(join_all(deliveries).await.into_iter().flatten());
            from = next;
            if from.is_none() {
                return Ok(away.is_empty());
            }
        }
    }

    async fn deliver(&self, agent: &AgentState, signer: Did, mut receipts: Vec<Receipt>) -> Result<()> {
        let ledger = Ledger(agent.did);
        let connect = async { self.sessions.connect(agent, self.trust.current_key(signer).await?).await };
        let session = match connect.await {
            // It will never take them.
            Err(error) if error.code() == Code::Revoked => {
                self.store.write_behind(move |txn| {
                    receipts.iter().for_each(|receipt| ledger.delivered(txn, receipt))
                });
                return Ok(());
            }
            session => session?,
        };
        while !receipts.is_empty() {
            let batch = receipts.split_off(receipts.len().saturating_sub(MOST_SIGNATURES));
            let pairs =
                batch.iter().filter_map(|one| Some((one.signature.clone(), one.caller_signature.clone()?)));
            let ask = Ask::Countersign(pairs.collect());
            session.ask(&ask).await?;
            // If this is lost, the signatures are sent again, which is harmless.
            self.store
                .write_behind(move |txn| batch.iter().for_each(|receipt| ledger.delivered(txn, receipt)));
        }
        Ok(())
    }
}

fn or_warn<T>(agent: &AgentState, peer: Did, result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| tracing::warn!(agent = agent.name, %peer, %error, "a receipt was not signed"))
        .ok()
}
