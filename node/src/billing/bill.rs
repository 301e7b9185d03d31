//! What one call costs, from the first priced skill that it reaches until its receipt is issued.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Charge, Hash, Invoice, Price, PriceOffer, ReplyDigest, Terms, Timestamp};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::{Principal, Receipt, Trade};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{Signatures, ledger::Ledger};
use crate::{agents::AgentState, limits::Limits, store::Store};

/// A busy caller's signatures are on their way, and take one sync and a round trip to come.
const SIGNATURES_ARRIVE: Duration = Duration::from_secs(3);
/// Callers that no rule names are served only while the ledger is under this fraction of its room.
const STRANGERS_SHARE: u64 = 2;

/// It holds nothing unless the agent has prices and the caller has made an offer.
#[derive(Default)]
pub(crate) struct Bill(Mutex<Option<Box<Open>>>);

/// The answering side of a call.
pub(crate) struct Seller<'a> {
    pub(crate) store: &'a Store,
    pub(crate) limits: &'a Limits,
    pub(crate) agent: &'a Arc<AgentState>,
    /// What has been confirmed of the caller.
    pub(crate) caller: Principal,
}

struct Open {
    offer: PriceOffer,
    request: Hash,
    is_retry: bool,
    /// The skills that the offer has been found to cover, until they run.
    reserved: Vec<Charge>,
    earned: Vec<Charge>,
    streamed: ReplyDigest,
    /// The receipt for a stream so far, which its caller signs if it leaves before the end.
    first: Option<Receipt>,
}

impl Bill {
    pub(crate) fn open(&self, offer: PriceOffer, request: &[u8], is_retry: bool) {
        *self.0.lock() = Some(Box::new(Open {
            offer,
            request: Hash::of(request),
            is_retry,
            reserved: Vec::new(),
            earned: Vec::new(),
            streamed: ReplyDigest::default(),
            first: None,
        }));
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Fails unless the offer covers a skill, besides those that the call has reached already.
    pub(crate) fn reserve(&self, charge: Charge) -> Result<()> {
        let Charge { skill, price } = &charge;
        let refused =
            |why: String| Code::Refused.because(format_args!("the skill {skill} costs {price}, {why}"));
        let mut open = self.0.lock();
        let Some(open) = open.as_mut() else {
            return Err(refused(format!(
                "and the call offers nothing. Call it with --max-price '{price}', or add a [[pay]] rule to the \
                 caller's policy file. A caller needs a Keryx node of this release or later, to sign the receipt"
            )));
        };
        let charges: Vec<&Charge> = open.reserved.iter().chain(&open.earned).chain([&charge]).collect();
        let limit = &open.offer.limit;
        if !Price::total(charges.iter().map(|charge| &charge.price)).is_some_and(|sum| sum.is_within(limit)) {
            let others = if charges.len() > 1 { " for all of its skills" } else { "" };
            return Err(refused(format!("and the call offers at most {limit}{others}")));
        }
        if charges.len() > Terms::MOST_CHARGES {
            return Err(refused(format!("and one call runs at most {} priced skills", Terms::MOST_CHARGES)));
        }
        open.reserved.push(charge);
        Ok(())
    }

    /// Charges for a reserved skill, or without a name for the last one. Returns whether there was one.
    pub(crate) fn earn(&self, skill: Option<&str>) -> bool {
        if let Some(open) = self.0.lock().as_mut()
            && let Some(index) =
                open.reserved.iter().rposition(|charge| skill.is_none_or(|skill| charge.skill == skill))
        {
            let charge = open.reserved.remove(index);
            open.earned.push(charge);
            return true;
        }
        false
    }

    /// Takes back the charge for a skill that has failed.
    pub(crate) fn refund(&self, skill: &str) {
        if let Some(open) = self.0.lock().as_mut()
            && let Some(index) = open.earned.iter().rposition(|charge| charge.skill == skill)
        {
            open.earned.remove(index);
        }
    }

    /// Notes a reply of a stream. Returns whether it is the first that costs, and so needs [`Bill::begin_stream`].
    pub(crate) fn streams(&self, reply: &[u8]) -> bool {
        self.0.lock().as_mut().is_some_and(|open| {
            open.streamed.add(reply);
            open.first.is_none() && !open.earned.is_empty()
        })
    }

    /// Issues the receipt for a stream so far.
    pub(crate) async fn begin_stream(&self, seller: &Seller<'_>) -> Result<Option<Box<Invoice>>> {
        let issued = self.0.lock().as_mut().and_then(|open| {
            open.first = seller.receipt(open, open.streamed);
            Some((open.first.clone()?, open.is_retry))
        });
        let Some((receipt, is_retry)) = issued else { return Ok(None) };
        let invoice = seller.invoice(&receipt);
        let ledger = Ledger(seller.agent.did);
        seller.store.write(move |txn| ledger.issue(txn, receipt, is_retry)).await.map_err(not_stored)?;
        Ok(Some(invoice))
    }

    /// Issues the receipt for a call that has succeeded, if it costs anything. A stream has no `reply`.
    pub(crate) async fn close(
        &self,
        seller: &Seller<'_>,
        reply: Option<&[u8]>,
    ) -> Result<Option<Box<Invoice>>> {
        let Some(open) = self.0.lock().take() else { return Ok(None) };
        let Some(receipt) = seller.receipt(&open, reply.map_or(open.streamed, ReplyDigest::of)) else {
            return Ok(None);
        };
        let invoice = seller.invoice(&receipt);
        let ledger = Ledger(seller.agent.did);
        let stored = seller.store.write(move |txn| match &open.first {
            Some(first) => ledger.replace(txn, first, receipt),
            None => ledger.issue(txn, receipt, open.is_retry),
        });
        stored.await.map_err(not_stored)?;
        Ok(Some(invoice))
    }

    /// For a call that has failed, and so costs nothing.
    pub(crate) async fn void(&self, seller: &Seller<'_>, error: &Error) {
        let Some(first) = self.0.lock().take().and_then(|open| open.first) else { return };
        // The caller sets the deadline. So what it has read by then stays unsigned, which is bounded.
        if error.code() != Code::Timeout {
            let ledger = Ledger(seller.agent.did);
            let _ = seller.store.write(move |txn| ledger.void(txn, &first)).await;
        }
    }
}

impl Seller<'_> {
    pub(crate) async fn ensure_room(&self, is_stranger: bool) -> Result<()> {
        let ledger = Ledger(self.agent.did);
        let room = self.limits.receipt_bytes / if is_stranger { STRANGERS_SHARE } else { 1 };
        if self.store.peek(move |db| ledger.bytes(db)).await? >= room {
            return Err(Code::StorageFull
                .because("the agent has no room for another receipt (limits.receipt_bytes), so its priced skill did not run"));
        }
        Ok(())
    }

    /// Whether the caller's partner has left as many receipts unsigned as it may.
    pub(crate) async fn lacks_signatures(&self) -> Result<bool> {
        let ledger = Ledger(self.agent.did);
        let partner = self.caller.partner();
        Ok(self.store.peek(move |db| ledger.unsigned(db, &partner)).await? >= self.limits.unsigned_receipts)
    }

    /// Waits a little for that to end, and for at most half of the time that the call has `left`.
    pub(crate) async fn await_signatures(&self, left: Duration) -> Result<()> {
        let deadline = Instant::now() + SIGNATURES_ARRIVE.min(left / 2);
        loop {
            let signed = self.agent.extension::<Signatures>().0.notified();
            if !self.lacks_signatures().await? {
                return Ok(());
            }
            if timeout_at(deadline, signed).await.is_err() {
                return Err(Code::BudgetExhausted.because(format_args!(
                    "{} receipts or more wait for the caller's signature (limits.unsigned_receipts). The agent's \
                     operator can waive them: keryx receipt waive {} --as {}",
                    self.limits.unsigned_receipts,
                    self.caller.partner(),
                    self.agent.name
                )));
            }
        }
    }

    fn receipt(&self, open: &Open, replies: ReplyDigest) -> Option<Receipt> {
        let profile = self.agent.profile();
        let terms = Terms {
            id: open.offer.id,
            caller: self.caller.did,
            agent: profile.address(),
            signer: self.agent.did,
            delegation: profile.card.presentation.delegation.clone(),
            price: Price::total(open.earned.iter().map(|charge| &charge.price))?,
            charges: open.earned.clone(),
            limit: open.offer.limit.clone(),
            at: Timestamp::now(),
            request_sha256: open.request,
            reply_sha256: replies.hash,
            replies: replies.count,
        };
        let signature = terms.sign(&self.agent.secrets().key);
        Some(Receipt::new(terms, signature, Trade::Sold, &self.caller))
    }

    fn invoice(&self, receipt: &Receipt) -> Box<Invoice> {
        let presentation = self.agent.profile().card.presentation.clone();
        Box::new(Invoice { signature: receipt.signature.clone(), presentation })
    }
}

fn not_stored(error: Error) -> Error {
    Code::SkillFailed
        .because(format_args!("the call has run, but its receipt was not stored: {}", error.message()))
}
