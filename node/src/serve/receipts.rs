//! Issuing the receipt for an answer, and taking its caller's signature.

use keryx_identity::{Invoice, Terms};
use keryx_messaging::{
    Code, Result,
    inbox::Pending,
    store::{Read, Txn},
};
use keryx_policy::{Principal, Receipt, Trade};
use keryx_wire::{MOST_SIGNATURES, Reply};

use super::{Served, Server};
use crate::{
    admission::{Caller, Permit},
    agents::AgentState,
    billing::{
        Signatures,
        ledger::{Ledger, oldest_kept},
    },
};

impl Server {
    /// Stores what a call has cost before its reply leaves, and adds the invoice to that.
    pub(super) async fn invoice(&self, permit: &Permit, served: Result<Served>) -> Result<Served> {
        match served {
            Ok(Served::Reply(reply, mut notes)) => {
                let body = self.config.limits.write_json("the reply", &reply)?;
                notes.invoice = permit.close_bill(Some(&body)).await?;
                Ok(Served::Reply(reply, notes))
            }
            Ok(Served::Streamed) => {
                Ok(permit.close_bill(None).await?.map_or(Served::Streamed, Served::Invoiced))
            }
            Ok(other) => Ok(other),
            Err(error) => {
                permit.void_bill(&error).await;
                Err(error)
            }
        }
    }

    /// Each pair is a receipt and its caller's signature. They prove themselves, so no rule is asked:
    /// a caller that has since been denied still owes what it has signed.
    pub(crate) async fn take_signatures(
        &self,
        caller: Caller,
        pairs: Vec<(String, String)>,
    ) -> Result<Reply> {
        if pairs.len() > MOST_SIGNATURES {
            return Err(Code::TooLarge.because("a request brings at most 32 signatures"));
        }
        let agent = self.agents.heir(&caller.agent);
        let oldest = oldest_kept(&self.config.limits, self.store.clock.earliest());
        let mut receipts = Vec::new();
        for (signature, countersignature) in pairs {
            let terms = Terms::verify(&signature)?;
            if terms.signer != agent.did && !agent.profile().ancestors.contains(&terms.signer) {
                return Err(Code::InvalidInput.because("the receipt is another agent's"));
            }
            terms.verify_countersignature(&signature, &countersignature)?;
            if terms.at >= oldest {
                let signer = Principal::bare(terms.caller);
                let mut receipt = Receipt::new(terms, signature, Trade::Sold, &signer);
                receipt.caller_signature = Some(countersignature);
                receipts.push(receipt);
            }
        }
        let ledger = Ledger(agent.did);
        let settle =
            move |txn: &mut Txn<'_>| receipts.into_iter().try_for_each(|receipt| ledger.settle(txn, receipt));
        self.store.write_then(settle, move |()| agent.extension::<Signatures>().0.notify_waiters()).await?;
        Ok(Reply::Done)
    }
}

/// The invoice that goes with the reply to a job. `seller` is the agent that has answered it.
pub(super) fn invoice_of_job(
    db: &dyn Read,
    seller: &AgentState,
    job: &Pending,
) -> Result<Option<Box<Invoice>>> {
    let Some(offer) = &job.mail.message.content.offer else { return Ok(None) };
    let Some(receipt) = Ledger(seller.did).receipt(db, job.mail.from, offer.id)? else { return Ok(None) };
    let presentation = seller.profile().card.presentation.clone();
    Ok(Some(Box::new(Invoice { signature: receipt.signature, presentation })))
}
