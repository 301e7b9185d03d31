//! Replaying recorded exchanges against a routine.

use keryx_messaging::Error;
use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, Outcome, Step, Tolerance, rewordings},
};
use serde_json::{Value, json};

use super::{journal::Journal, routine::Ran, scope::RequestScope};
use crate::protocol::Protocol;

/// What a routine did with some exchanges. Where it defers and the model gave no reply either, it is
/// neither right nor wrong.
#[derive(Default)]
pub(super) struct Trial<'a> {
    pub(super) right: Vec<&'a Exchange>,
    /// Those of the right ones in which it worded prose its own way, each with its reply.
    pub(super) reworded: Vec<(&'a Exchange, Value)>,
    /// Each with what went wrong.
    pub(super) wrong: Vec<(&'a Exchange, String)>,
    /// Those of the wrong ones for which it gave another reply or called another skill, rather than none.
    pub(super) contradicted: Vec<&'a Exchange>,
    /// Those of the wrong ones that a wider [`Tolerance`] could make right.
    pub(super) near_misses: Vec<NearMiss<'a>>,
    /// Those that it leaves to the model, for a number that JavaScript cannot hold.
    pub(super) inexact: Vec<&'a Exchange>,
    /// Those that the model answered, and for which it calls `defer()`.
    pub(super) deferred: Vec<&'a Exchange>,
    /// The first flow of labelled data that a real run would have been refused.
    pub(super) refusal: Option<Error>,
}

/// A routine's reply that differs from the model's in texts alone, or came from fewer calls.
pub(super) struct NearMiss<'a> {
    pub(super) exchange: &'a Exchange,
    pub(super) reply: Value,
    /// The skills of the recorded calls that it left out.
    pub(super) skipped: Vec<String>,
}

pub(crate) async fn reproduces_all(
    scope: &RequestScope,
    protocol: &Protocol,
    routine: &Routine,
    exchanges: &[&Exchange],
) -> bool {
    trial(scope, protocol, routine, exchanges.to_vec()).await.right.len() == exchanges.len()
}

pub(super) async fn trial<'a>(
    scope: &RequestScope,
    protocol: &Protocol,
    routine: &Routine,
    exchanges: Vec<&'a Exchange>,
) -> Trial<'a> {
    let tolerance = tolerance_of(scope, protocol).await;
    let schema = protocol.document.schemas().map_or(&Value::Null, |schemas| &schemas.reply);
    let mut trial = Trial::default();
    for exchange in exchanges {
        let mut journal = Journal::replaying(&exchange.steps);
        let ran = journal.run(scope, protocol, routine, None, &exchange.request).await;
        trial.refusal = trial.refusal.or(journal.refusal.take());
        let problem = match (&ran, &exchange.outcome, journal.stray()) {
            (_, _, Some(call)) => format!("it made the call {call}, which is not among the expected steps"),
            (Ran::Reply(ours), Outcome::Reply(_), _) => {
                let skipped = skipped(scope, &journal, &tolerance);
                match trial.compare(exchange, ours, skipped, schema, &tolerance) {
                    Ok(()) => continue,
                    Err(problem) => problem,
                }
            }
            // Both pass the skill's declared error on to the caller.
            (Ran::Failed(error), Outcome::Declined, _)
                if error.name().is_some() && journal.is_as_recorded() =>
            {
                trial.right.push(exchange);
                continue;
            }
            (Ran::Deferred(_), ..) if journal.inexact => {
                trial.inexact.push(exchange);
                continue;
            }
            (Ran::Deferred(_), Outcome::Asked | Outcome::Declined, _)
                if matches!(routine, Routine::Script(_)) =>
            {
                continue;
            }
            (Ran::Deferred(_), ..) if journal.deferred => {
                trial.deferred.push(exchange);
                continue;
            }
            (Ran::Reply(_), ..) => "it should have called defer()".into(),
            (ran, ..) => ran.cause().into(),
        };
        trial.wrong.push((exchange, problem));
        // A question says only that one request was unclear.
        if exchange.outcome != Outcome::Asked && (matches!(ran, Ran::Reply(_)) || journal.has_strayed()) {
            trial.contradicted.push(exchange);
        }
    }
    trial
}

pub(super) async fn tolerance_of(scope: &RequestScope, protocol: &Protocol) -> Tolerance {
    let known = scope.learner.lesson(&scope.agent, scope.subject(&protocol.document)).await.ok().flatten();
    known.map(|known| known.lesson.tolerance.clone()).unwrap_or_default()
}

/// The skills of the recorded calls that a replay should have made, and did not.
fn skipped(scope: &RequestScope, journal: &Journal, tolerance: &Tolerance) -> Vec<String> {
    let is_needless = |step: &Step| {
        let is_repeat = journal.steps().contains(step);
        scope.available.is_idempotent(&step.skill) && (is_repeat || tolerance.needless.contains(&step.skill))
    };
    journal.unasked().iter().filter(|step| !is_needless(step)).map(|step| step.skill.clone()).collect()
}

impl<'a> Trial<'a> {
    /// The right ones, without those that end in an error.
    pub(super) fn right_replies(&self) -> Vec<&'a Exchange> {
        self.right.iter().copied().filter(|exchange| exchange.reply().is_some()).collect()
    }

    /// Counts a reply as right, or says what is wrong with it.
    fn compare(
        &mut self,
        exchange: &'a Exchange,
        ours: &Value,
        skipped: Vec<String>,
        schema: &Value,
        tolerance: &Tolerance,
    ) -> Result<(), String> {
        let problem = if skipped.is_empty() {
            format!("it replied {ours}")
        } else {
            format!("it did not call {}", json!(skipped))
        };
        let Some(found) = exchange.reply().and_then(|reply| rewordings(ours, reply, schema)) else {
            return Err(problem);
        };
        if !skipped.is_empty() || !found.iter().all(|one| tolerance.allows(one)) {
            self.near_misses.push(NearMiss { exchange, reply: ours.clone(), skipped });
            return Err(problem);
        }
        self.right.push(exchange);
        if !found.is_empty() {
            self.reworded.push((exchange, ours.clone()));
        }
        Ok(())
    }
}
