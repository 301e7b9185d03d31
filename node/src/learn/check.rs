//! Asking the model again: about a disputed exchange, and in spot checks of a promoted routine.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, Outcome, Tolerance, close, rewordings},
};
use serde_json::Value;

use super::{
    conversations::Conversation,
    dialogue::{self, Said},
    journal::Journal,
    lessons::Tally,
    scope::RequestScope,
    trial::{tolerance_of, trial},
};
use crate::protocol::Protocol;

/// One disagreement may be the model's own mistake. A routine is retired by two that are alike, or by so many of any kind.
const MOST_OBJECTIONS: usize = 3;
/// An exchange is confirmed once this many of the model's answers against a routine agree, and lead those for it
/// by as many, or once all of its answers are against it.
/// That bars the routine for good, so it takes more than a retirement does.
const LEAD: usize = 3;
/// Bounds the cost of a model that answers now one way and now the other.
const MOST_OPINIONS: usize = 4;

/// What comes of asking the model again about an exchange that a routine contradicts.
pub(super) enum Ruling {
    /// The model does not stand by it.
    ModelError,
    /// This is its latest answer, which the routine contradicts too.
    Confirmed(Exchange),
    /// The model failed, or is in two minds.
    Open,
}

/// What the model does with a request, given the results of the skills that ran for it before.
enum Opinion {
    /// What the routine does.
    Agrees,
    /// It makes this call, for which no result was recorded.
    Strays(Value),
    Differs(Exchange),
}

/// Tells whether two of the model's answers say the same, whatever their prose.
struct Likeness<'a> {
    tolerance: Tolerance,
    /// Of a reply.
    schema: &'a Value,
}

impl<'a> Likeness<'a> {
    async fn new(scope: &RequestScope, protocol: &'a Protocol) -> Self {
        let schema = protocol.document.schemas().map_or(&Value::Null, |schemas| &schemas.reply);
        Self { tolerance: tolerance_of(scope, protocol).await, schema }
    }

    fn of_opinions(&self, one: &Opinion, other: &Opinion) -> bool {
        match (one, other) {
            (Opinion::Strays(one), Opinion::Strays(other)) => close(one, other),
            (Opinion::Differs(one), Opinion::Differs(other)) => self.of_answers(one, other),
            _ => false,
        }
    }

    fn of_answers(&self, one: &Exchange, other: &Exchange) -> bool {
        let (Some(reply), Some(other_reply)) = (one.reply(), other.reply()) else {
            return one.outcome == other.outcome;
        };
        let found = rewordings(reply, other_reply, self.schema);
        found.is_some_and(|all| all.iter().all(|rewording| self.tolerance.allows(rewording)))
    }
}

/// Has the model answer what the routine just did, from the same results of the skills.
pub(super) fn start(scope: &RequestScope, protocol: &Arc<Protocol>, routine: Routine, exchange: Exchange) {
    if !scope.has_model() || !exchange.is_recordable() {
        return;
    }
    let mut scope = scope.for_learning();
    let protocol = protocol.clone();
    // The agent pays, or a caller could switch the checks off by spending its budget.
    scope.context.caller = scope.agent.did;
    let studying = scope.learner.studies.clone().try_read_owned();
    scope.agent.tasks.clone().spawn(async move {
        let _studying = studying;
        let objection = lasting_objection(&scope, &protocol, &routine, &exchange).await;
        let drifted = objection.is_some();
        if let Some(Opinion::Differs(answer)) = objection
            && let Ruling::Confirmed(answer) = rule_on(&scope, &protocol, &routine, &answer).await
        {
            let confirm = scope.learner.edit_lesson(
                &scope.agent,
                scope.subject(&protocol.document),
                move |_, lesson| {
                    lesson.confirm(answer);
                    Ok(())
                },
            );
            let _ = confirm.await;
        }
        scope.learner.count(
            scope.agent.did,
            scope.subject(&protocol.document),
            Tally::learning(scope.meter.read()),
        );
        if drifted {
            let _ = retire(
                &scope,
                &protocol,
                routine,
                "in a spot check, the model repeatedly answered otherwise",
            )
            .await;
        }
    });
}

/// The model's last objection, unless it comes to agree with the routine.
async fn lasting_objection(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    routine: &Routine,
    exchange: &Exchange,
) -> Option<Opinion> {
    let likeness = Likeness::new(scope, protocol).await;
    let mut earlier = Vec::new();
    loop {
        let objection =
            match opinion(scope, protocol, routine, exchange, Journal::replaying(&exchange.steps)).await {
                Some(Opinion::Agrees) => return None,
                // Two objections stand if a third cannot be had.
                None => return if earlier.len() > 1 { earlier.pop() } else { None },
                Some(objection) => objection,
            };
        if earlier.len() + 1 == MOST_OBJECTIONS
            || earlier.iter().any(|other| likeness.of_opinions(&objection, other))
        {
            return Some(objection);
        }
        earlier.push(objection);
    }
}

pub(super) async fn rule_on(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    routine: &Routine,
    exchange: &Exchange,
) -> Ruling {
    // If the routine makes the same calls, only the reply is in dispute, and the model goes on from their results.
    let mut start = Journal::replaying(&exchange.steps);
    let mut by_routine = start.clone();
    by_routine.run(scope, protocol, routine, None, &exchange.request).await;
    if by_routine.is_as_recorded() {
        start.entries = by_routine.entries.clone();
    }
    let likeness = Likeness::new(scope, protocol).await;
    let mut lead = 1;
    let mut objections = vec![exchange.clone()];
    for _ in 0..MOST_OPINIONS {
        match opinion(scope, protocol, routine, exchange, start.clone()).await {
            None => break,
            Some(Opinion::Differs(answer)) => {
                lead += 1;
                // Slips differ from each other, so a few in a row confirm nothing.
                let alike = 1 + objections.iter().filter(|other| likeness.of_answers(other, &answer)).count();
                if (lead >= LEAD && alike >= LEAD) || lead > MOST_OPINIONS {
                    return Ruling::Confirmed(answer);
                }
                objections.push(answer);
            }
            // A call that is neither the recorded one nor the routine's speaks against the routine too.
            Some(Opinion::Strays(call)) if by_routine.stray().is_none_or(|ours| !close(ours, &call)) => {
                lead += 1
            }
            Some(Opinion::Agrees | Opinion::Strays(_)) if lead == 1 => return Ruling::ModelError,
            Some(Opinion::Agrees | Opinion::Strays(_)) => lead -= 1,
        }
    }
    Ruling::Open
}

/// A model that fails or asks back has none.
async fn opinion(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    routine: &Routine,
    exchange: &Exchange,
    start: Journal,
) -> Option<Opinion> {
    let answer = match replay(scope, protocol, exchange, start).await {
        Ok(answer) => answer?,
        Err(Strayed(call)) => return Some(Opinion::Strays(call)),
    };
    // The same reply from only some of the calls is no objection.
    let with_all_calls = Exchange { steps: exchange.steps.clone(), ..answer.clone() };
    let agrees = !trial(scope, protocol, routine, vec![&answer, &with_all_calls]).await.right.is_empty();
    if agrees {
        return Some(Opinion::Agrees);
    }
    answer.is_recordable().then_some(Opinion::Differs(answer))
}

/// The model's answer to the same request, from the same results of the skills.
pub(super) async fn answer_again(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    exchange: &Exchange,
) -> Option<Exchange> {
    replay(scope, protocol, exchange, Journal::replaying(&exchange.steps)).await.ok()?
}

/// The model made this call, for which no result was recorded.
struct Strayed(Value);

async fn replay(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    exchange: &Exchange,
    start: Journal,
) -> Result<Option<Exchange>, Strayed> {
    let Ok(mut conversation) = Conversation::under(scope, protocol, &exchange.request, start) else {
        return Ok(None);
    };
    let outcome = match dialogue::converse(scope, &mut conversation).await {
        _ if let Some(call) = conversation.journal.stray() => return Err(Strayed(call.clone())),
        Ok(Said::Reply(reply)) => Outcome::Reply(reply),
        Ok(Said::Declined(_)) => Outcome::Declined,
        Ok(Said::Question(_)) | Err(_) => return Ok(None),
    };
    Ok(Some(Exchange { request: exchange.request.clone(), steps: conversation.journal.steps(), outcome }))
}

pub(super) async fn retire(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    routine: Routine,
    reason: &str,
) -> Result<()> {
    let reason = reason.to_owned();
    let name = scope.agent.name.clone();
    let hash = protocol.document.hash();
    let retire =
        scope.learner.edit_lesson(&scope.agent, scope.subject(&protocol.document), move |_, lesson| {
            match lesson.routines.iter_mut().find(|learned| learned.routine == routine) {
                Some(pinned) if pinned.pinned => {
                    tracing::warn!(agent = name, protocol = %hash, ?reason, "a pinned routine failed");
                    pinned.failure = Some(reason);
                }
                Some(_) => {
                    tracing::warn!(agent = name, protocol = %hash, ?reason, "retired a routine");
                    lesson.retire(&reason, |learned| learned.routine == routine);
                }
                None => {}
            }
            Ok(())
        });
    retire.await.map(drop)
}
