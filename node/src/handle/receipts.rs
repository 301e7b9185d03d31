//! Reading an agent's receipts, and adding them up.

use std::collections::BTreeSet;

use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_identity::Did;
use keryx_messaging::{Error, Result, outbox::Draft};
use keryx_policy::{Period, Receipt, Statement, StatementLine, Trade, Who};

use super::agent::Agent;
use crate::billing::{
    Signatures,
    ledger::{Cursor, Ledger},
};

impl Agent {
    /// The receipts for the priced calls that it has made or answered, oldest first.
    pub fn receipts(&self, period: Period) -> BoxStream<'static, Result<Receipt>> {
        let next = move |(agent, page): (Self, Option<Option<Cursor>>)| async move {
            let Some(from) = page else { return Ok::<_, Error>(None) };
            period.check()?;
            let ledger = Ledger(agent.did());
            let (receipts, next) = agent.core().store.read(move |db| ledger.page(db, period, from)).await?;
            Ok(Some((stream::iter(receipts).map(Ok), (agent, next.map(Some)))))
        };
        stream::try_unfold((self.clone(), Some(None)), next).try_flatten().boxed()
    }

    /// Sums its receipts for each partner, direction and unit, and signs each line.
    pub async fn statement(&self, period: Period, with_receipts: bool) -> Result<Vec<StatementLine>> {
        let mut statement = Statement::new(period).with_receipts(with_receipts);
        let mut receipts = self.receipts(period);
        while let Some(receipt) = receipts.try_next().await? {
            statement.add(receipt);
        }
        let secrets = self.state.secrets();
        let sum = move || {
            let mut lines = statement.lines();
            lines.iter_mut().for_each(|line| line.sign(&secrets.key));
            Ok(lines)
        };
        self.core().tasks.blocking(sum).await
    }

    /// Lets a partner call priced skills again, whatever it has left unsigned. Returns how many receipts that is.
    /// They stay in the statement as unsigned.
    pub async fn waive_receipts(&self, partner: Who) -> Result<u64> {
        let mut partners = BTreeSet::from([partner.clone()]);
        let mut receipts = self.receipts(Period::default());
        while let Some(receipt) = receipts.try_next().await? {
            if receipt.direction == Trade::Sold && receipt.is_with(&partner) {
                partners.insert(receipt.partner);
            }
        }
        let ledger = Ledger(self.serving()?.did);
        let waived = self
            .core()
            .store
            .write(move |txn| partners.iter().map(|partner| ledger.waive(txn, partner)).sum::<Result<u64>>())
            .await?;
        self.state.extension::<Signatures>().0.notify_waiters();
        Ok(waived)
    }

    /// Gives each durable call its offer. One that has a limit of its own comes with a blank offer.
    pub(super) fn add_offers<'a>(
        &'a self,
        to: Did,
        drafts: &'a mut [(bool, Draft)],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let calls = &self.core().calls;
            let needs_policy =
                |(_, draft): &(bool, Draft)| draft.content.is_job() && draft.content.offer.is_none();
            let standing = if drafts.iter().any(needs_policy) {
                calls.standing_limit(&self.state, to).await
            } else {
                None
            };
            for (_, Draft { content, .. }) in drafts.iter_mut() {
                if content.is_job() {
                    let own = content.offer.take().map(|blank| blank.limit);
                    let offer = calls.offer(&self.state, to, own, standing.clone(), &content.body).await?;
                    content.offer = offer.map(Box::new);
                }
            }
            Ok(())
        })
    }
}
