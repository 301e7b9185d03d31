//! Telling a routine's mistakes from the model's own slips, by asking the model again.

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, MAJORITY},
};

use super::{check, teach::Pupil};
use crate::store::tables::{EVIDENCE, Json};

impl Pupil<'_> {
    /// If a routine reproduces a clear majority, strikes out the other exchanges that the model does not
    /// stand by. One slip would otherwise bar every routine for as long as it is on record.
    pub(super) async fn strike_slips(&mut self, routine: &Routine) -> Result<()> {
        let (recorded, examples) = self.try_out(routine).await;
        let wrong = recorded.wrong.iter().chain(&examples.wrong).map(|(exchange, _)| *exchange);
        let disputed: Vec<_> = wrong.filter(|exchange| exchange.reply().is_some()).cloned().collect();
        if recorded.right.len() + examples.right.len() < MAJORITY * disputed.len() {
            return Ok(());
        }
        for exchange in disputed {
            match self.stands_by(&exchange).await? {
                Some(false) => self.strike(exchange).await?,
                _ => self.confirmed.push(exchange.id()),
            }
        }
        Ok(())
    }

    /// `None` if the model has no opinion.
    pub(super) async fn stands_by(&self, exchange: &Exchange) -> Result<Option<bool>> {
        if self.confirmed.contains(&exchange.id()) {
            return Ok(Some(true));
        }
        let (opinion, exchange) = (check::agrees(self.case, self.protocol, exchange).await, exchange.clone());
        if opinion == Some(true) {
            self.change(move |_, lesson| lesson.confirm(&exchange)).await?;
        }
        Ok(opinion)
    }

    async fn strike(&mut self, slip: Exchange) -> Result<()> {
        self.evidence.exchanges.retain(|exchange| *exchange != slip);
        self.examples.iter_mut().for_each(|examples| examples.retain(|example| *example != slip));
        let (agent, subject) = (self.case.agent.did, self.case.subject(&self.protocol.document));
        self.change(move |txn, lesson| {
            lesson.examples.iter_mut().for_each(|examples| examples.retain(|example| *example != slip));
            for key in lesson.callers.iter().map(|caller| (agent, subject, *caller)) {
                if let Ok(Some(Json(mut evidence))) = EVIDENCE.get(txn, &key)
                    && evidence.exchanges.extract_if(.., |exchange| *exchange == slip).count() > 0
                {
                    EVIDENCE.put(txn, &key, &Json(evidence));
                }
            }
        })
        .await
    }
}
