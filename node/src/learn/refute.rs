//! Looking for an exchange that refutes a routine. One that the model stands by is enough: a guard
//! bounds each field by itself, and so cannot keep out all requests like it.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Evidence, Exchange, Guard, Learned, Lesson},
};

use super::{
    check::{self, Ruling},
    lessons::{EVIDENCE, Lessons, Tally},
    scope::RequestScope,
    teach::RoutineBuilder,
    trial::trial,
};
use crate::{protocol::Protocol, store::Json};

/// The latest callers whose exchanges another's routine is tried on. Each has up to 24.
const OTHER_CALLERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Challenge {
    /// It contradicts only mistakes of the model, which have been deleted from the record.
    Withstood,
    Refuted,
    /// It contradicts an exchange about which the model could not be asked, or is in two minds.
    Open,
}

pub(super) fn is_review_due(scope: &RequestScope, lesson: &Lesson) -> bool {
    lesson.routines.iter().any(Learned::awaits_review) && scope.available.is_current(&lesson.basis)
}

/// Challenges the routines that were promoted before the latest counterexample was found, or by a
/// release that kept none.
pub(super) async fn review(scope: &RequestScope, protocol: &Arc<Protocol>) -> Result<()> {
    let subject = scope.subject(&protocol.document);
    let _turn = scope.agent.extension::<Lessons>().turns.of((subject, scope.agent.did)).lock_owned().await;
    let evidence = scope.learner.evidence(&scope.agent, subject, scope.context.caller).await?;
    let Some(known) = scope.learner.lesson(&scope.agent, subject).await? else { return Ok(()) };
    let evidence = Evidence { epoch: known.lesson.epoch, ..evidence };
    // The agent pays, as for a spot check.
    let mut own = scope.for_learning();
    own.context.caller = scope.agent.did;
    let Some(mut builder) =
        RoutineBuilder::new(&own, protocol, evidence, scope.usage(protocol, 0, 0)).await?
    else {
        return Ok(());
    };
    let has_model = scope.has_model();
    let others = builder.exchanges_of_others().await?;
    for learned in known.lesson.routines.iter().filter(|learned| learned.awaits_review()) {
        if has_model {
            builder.make_examples().await?;
        }
        match builder.challenge(&learned.routine, &others).await? {
            Challenge::Refuted => builder.refute(&learned.routine).await?,
            Challenge::Withstood if builder.examples.is_some() || !has_model => {
                builder.clear(&learned.routine).await?
            }
            Challenge::Withstood | Challenge::Open => {}
        }
    }
    scope.learner.count(scope.agent.did, subject, Tally::learning(own.meter.read()));
    Ok(())
}

impl RoutineBuilder<'_> {
    /// Tries a routine on the counterexamples, the examples, the caller's exchanges and `others`, and
    /// asks the model again about each that it contradicts.
    pub(super) async fn challenge(&mut self, routine: &Routine, others: &[Exchange]) -> Result<Challenge> {
        let own = self.examples.iter().flatten().chain(&self.evidence.exchanges);
        let all = self.counterexamples.iter().chain(own).chain(others).collect();
        let tried = trial(self.scope, self.protocol, routine, all).await;
        // A refusal of a request of another kind, or after an error, which the routine will never be given, says nothing of it.
        let guard = Guard::fit(self.fit(routine, &tried.right, &[]));
        let counts = |exchange: &&Exchange| {
            let would_be_given = |guard: &Guard| {
                let mut errors =
                    exchange.steps.iter().filter_map(|step| Some((&step.skill, step.error.as_ref()?)));
                guard.has_the_shape(&exchange.request)
                    && errors.all(|(skill, name)| guard.admits_error(skill, name))
            };
            exchange.reply().is_some() || guard.as_ref().is_none_or(would_be_given)
        };
        let disputed: Vec<Exchange> = tried.contradicted.iter().copied().filter(counts).cloned().collect();
        if disputed.iter().any(|exchange| self.counterexamples.contains(exchange)) {
            return Ok(Challenge::Refuted);
        }
        let mut struck = Vec::new();
        for exchange in disputed {
            if struck.contains(&exchange) {
                continue;
            }
            match check::rule_on(self.scope, self.protocol, routine, &exchange).await {
                Ruling::ModelError => self.strike(exchange.clone()).await?,
                Ruling::Confirmed(answer) => return self.confirm(answer).await.map(|()| Challenge::Refuted),
                Ruling::Open => return Ok(Challenge::Open),
            }
            struck.push(exchange);
        }
        Ok(Challenge::Withstood)
    }

    /// What the latest other callers have on record. It only tests a routine, and no model is shown it for one.
    pub(super) async fn exchanges_of_others(&self) -> Result<Vec<Exchange>> {
        let scope = self.scope;
        let subject = scope.subject(&self.protocol.document);
        let callers =
            self.known.lesson.callers.iter().rev().filter(|caller| **caller != scope.context.caller);
        let mut exchanges = Vec::new();
        for caller in callers.take(OTHER_CALLERS) {
            exchanges.extend(scope.learner.evidence(&scope.agent, subject, *caller).await?.exchanges);
        }
        Ok(exchanges)
    }

    pub(super) async fn refute(&self, routine: &Routine) -> Result<()> {
        let protocol = self.protocol.document.hash();
        tracing::warn!(agent = self.scope.agent.name, %protocol, "a routine contradicts an answer that the model stands by");
        let routine = routine.clone();
        self.change(move |_, lesson| lesson.refute(&routine)).await
    }

    /// Lets a routine answer again, unless another counterexample has come meanwhile.
    async fn clear(&self, routine: &Routine) -> Result<()> {
        let routine = routine.clone();
        let counterexamples = self.counterexamples.clone();
        self.change(move |_, lesson| {
            for learned in lesson.routines.iter_mut().filter(|learned| learned.routine == routine) {
                learned.reviewed = lesson.counterexamples == counterexamples;
            }
        })
        .await
    }

    async fn confirm(&mut self, answer: Exchange) -> Result<()> {
        self.counterexamples.insert(0, answer.clone());
        self.change(move |_, lesson| lesson.confirm(answer)).await
    }

    /// One mistake of the model would otherwise bar every routine for as long as it is on record.
    async fn strike(&mut self, mistake: Exchange) -> Result<()> {
        self.evidence.exchanges.retain(|exchange| *exchange != mistake);
        self.examples.iter_mut().for_each(|examples| examples.retain(|example| *example != mistake));
        let agent = self.scope.agent.did;
        let subject = self.scope.subject(&self.protocol.document);
        self.change(move |txn, lesson| {
            lesson.examples.iter_mut().for_each(|examples| examples.retain(|example| *example != mistake));
            for key in lesson.callers.iter().map(|caller| (agent, subject, *caller)) {
                if let Ok(Some(Json(mut evidence))) = EVIDENCE.get(txn, &key)
                    && evidence.exchanges.extract_if(.., |exchange| *exchange == mistake).count() > 0
                {
                    EVIDENCE.put(txn, &key, &Json(evidence));
                }
            }
        })
        .await
    }
}
