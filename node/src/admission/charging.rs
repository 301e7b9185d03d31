//! Charging an admitted call for the priced skills that it reaches.

use std::time::Duration;

use keryx_identity::{Charge, Invoice, Price};
use keryx_messaging::{Error, Result};
use keryx_policy::Principal;
use keryx_wire::Call;

use super::permit::Permit;
use crate::{agents::Profile, billing::Seller, skill::Rights};

impl Permit {
    /// Takes note of what the call offers.
    pub(crate) fn open_bill(&self, profile: &Profile, call: &Call) {
        if let Some(offer) = &call.offer
            && !profile.prices.is_empty()
        {
            self.bill.open((**offer).clone(), &call.body, call.repeat);
        }
    }

    /// Fails unless the call pays for a skill that is about to run. `is_named` if the request names that skill.
    pub(super) async fn cover(&self, skill: &str, is_named: bool, left: Duration) -> Result<()> {
        let Some(price) = self.price_of(skill) else { return Ok(()) };
        // A job has waited for signatures in its line.
        let patience = if is_named && self.job.is_some() { None } else { Some(left) };
        let covered = Box::pin(self.reserve(Charge { skill: skill.into(), price }, patience)).await;
        if is_named && covered.is_err() {
            Box::pin(self.refund(skill)).await;
        }
        covered
    }

    /// The same for a request of which an outside server may make any skill's call. It costs what the dearest does.
    pub(super) async fn cover_any(&self, way: &str, left: Duration) -> Result<()> {
        let profile = self.agent.profile();
        let Some(price) = profile.prices.dearest() else { return Ok(()) };
        // A program that answers `ask` gives no skill's reply, unless it calls that skill as any caller does.
        if self.is_own() || profile.interpreter().is_some_and(|server| !server.chooses_skill()) {
            return Ok(());
        }
        Box::pin(self.reserve(Charge { skill: way.into(), price: price.clone() }, Some(left))).await
    }

    /// Whether a job of this skill must wait until its caller has signed earlier receipts.
    pub(crate) async fn awaits_signatures(&self, skill: &str) -> bool {
        self.price_of(skill).is_some() && self.seller().lacks_signatures().await.unwrap_or(false)
    }

    /// For each reply of a stream. The first that costs comes with an invoice.
    pub(crate) async fn invoice_for_item(&self, reply: &[u8]) -> Result<Option<Box<Invoice>>> {
        if !self.bill.streams(reply) {
            return Ok(None);
        }
        Box::pin(async { self.bill.begin_stream(&self.seller()).await }).await
    }

    /// For a call that has succeeded. A stream has no `reply`.
    pub(crate) async fn close_bill(&self, reply: Option<&[u8]>) -> Result<Option<Box<Invoice>>> {
        self.bill.close(&self.seller(), reply).await
    }

    pub(crate) async fn void_bill(&self, error: &Error) {
        self.bill.void(&self.seller(), error).await;
    }

    async fn reserve(&self, charge: Charge, patience: Option<Duration>) -> Result<()> {
        self.bill.reserve(charge)?;
        let seller = self.seller();
        seller.ensure_room(self.is_stranger()).await?;
        match patience {
            Some(left) => seller.await_signatures(left).await,
            None => Ok(()),
        }
    }

    fn price_of(&self, skill: &str) -> Option<Price> {
        let price = self.agent.profile.borrow().prices.of(skill)?.clone();
        (!self.is_own()).then_some(price)
    }

    /// An agent owes itself nothing.
    fn is_own(&self) -> bool {
        self.caller.did == self.agent.profile.borrow().address()
    }

    fn seller(&self) -> Seller<'_> {
        // A stranger can cause no fetch, and a domain may be down. The credential's own signature then decides.
        let is_confirmed =
            self.claims.matter_to(&self.agent.profile().policy) && self.caller.pending.is_empty();
        let caller = if is_confirmed { Principal::clone(&self.caller) } else { self.claims.unconfirmed() };
        Seller {
            store: &self.admission.store,
            limits: &self.admission.config.limits,
            agent: &self.agent,
            caller,
        }
    }
}
