//! Answering by the cheapest thing that can: a learned routine, or else the model, from which the
//! next routine is learned. The calling side does the same, with the other agent's skills for its own.

pub(crate) mod admin;
mod ask;
mod available;
mod check;
pub(crate) mod conversations;
mod dialogue;
mod flows;
mod journal;
pub(crate) mod lessons;
mod preview;
mod reading;
mod refute;
mod rehearse;
mod routine;
pub(crate) mod scope;
mod screen;
mod share;
mod study;
mod task;
mod teach;
mod tolerate;
pub(crate) mod trial;
mod write;

use std::{cell::LazyCell, sync::Arc};

pub use admin::{Control, Learning, RoutineInfo};
pub(crate) use ask::ask;
pub(crate) use available::AvailableSkills;
use conversations::Round;
pub(crate) use conversations::{Conversation, Conversations};
use dialogue::Said;
pub(crate) use journal::Journal;
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::learn::{Exchange, Guard};
use keryx_wire::{ConversationId, Notes};
use lessons::Tally;
pub(crate) use lessons::{LESSONS, SUMMARIES, Tallies};
pub(crate) use preview::preview;
pub(crate) use rehearse::rehearse;
pub(crate) use routine::Ran;
pub(crate) use scope::{Foreign, RequestScope};
use screen::Screen;
use serde_json::Value;
pub use task::Task;
use tokio::sync::RwLock;

use crate::{
    agents::Agents, call::Calls, config::Config, discovery::Documents, model::Models,
    negotiation::Negotiator, protocol::Protocol, session::Sessions, store::Store, tasks::Tasks,
    workers::Workers,
};

/// Has routines and the model answer, and learns routines from the model.
pub(crate) struct Learner {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) agents: Arc<Agents>,
    pub(crate) documents: Arc<Documents>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) models: Arc<Models>,
    pub(crate) workers: Arc<Workers>,
    pub(crate) negotiator: Arc<Negotiator>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) conversations: Conversations,
    pub(crate) foreign: Foreign,
    pub(crate) tallies: Tallies,
    /// Shared by all that is learning or checking a routine, so that a testnet can wait for it.
    pub(crate) studies: Arc<RwLock<()>>,
}

/// Answers a request that fits its protocol. `chosen` says that the caller has settled on that.
pub(crate) async fn answer(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    request: Value,
    chosen: bool,
) -> Result<(Value, Notes)> {
    let mut journal = Journal::default();
    match by_routine(scope, protocol, &request, &mut journal).await? {
        Some(reply) => Ok((reply, Notes { protocol: Some(protocol.document.hash()), ..scope.notes() })),
        None => Box::pin(fall_back(scope, protocol, request, journal, chosen)).await,
    }
}

/// A learned routine's reply. Without one, the model is to go on from what is in `journal`.
async fn by_routine(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    request: &Value,
    journal: &mut Journal,
) -> Result<Option<Value>> {
    let subject = scope.subject(&protocol.document);
    let mut known = scope.learner.lesson(&scope.agent, subject).await?;
    if known.as_ref().is_some_and(|known| refute::is_review_due(scope, &known.lesson)) {
        Box::pin(refute::review(scope, protocol)).await?;
        known = scope.learner.lesson(&scope.agent, subject).await?;
    }
    let picked = known.as_ref().and_then(|known| {
        let lesson = &known.lesson;
        let masked = LazyCell::new(|| Screen::for_record().show_request(scope, &protocol.labelled, request));
        let admits = |guard: &Guard| guard.admits_or_masked(request, || &*masked);
        Some((known, lesson.pick(&scope.context.caller, scope.available.is_current(&lesson.basis), admits)?))
    });
    if let Some((known, (learned, guard))) = picked {
        match journal.run(scope, protocol, &learned.routine, guard, request).await {
            Ran::Reply(reply) => {
                scope.learner.count(
                    scope.agent.did,
                    subject,
                    Tally { routine_answers: 1, ..Tally::default() },
                );
                if known.is_due_for_a_check(&scope.learner.config.limits)
                    && !learned.pinned
                    && let Some(exchange) = Screen::record_run(scope, &protocol.labelled, request, journal)
                {
                    check::start(scope, protocol, learned.routine.clone(), exchange);
                }
                return Ok(Some(reply));
            }
            Ran::Failed(error) => {
                let routine_answers = error.name().is_some().into();
                scope.learner.count(scope.agent.did, subject, Tally { routine_answers, ..Tally::default() });
                return Err(error);
            }
            Ran::Broke(error) => {
                Box::pin(check::retire(scope, protocol, learned.routine.clone(), error.message())).await?;
                if !scope.has_model() {
                    return Err(error);
                }
            }
            Ran::Deferred(error)
                if (error.name().is_some() || error.code() == Code::Refused) && !scope.has_model() =>
            {
                return Err(error);
            }
            Ran::Deferred(_) => {}
        }
    }
    Ok(None)
}

/// Has the model answer, going on from whatever a routine has already run, and learns from that.
pub(crate) async fn fall_back(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    request: Value,
    journal: Journal,
    chosen: bool,
) -> Result<(Value, Notes)> {
    let mut conversation = Conversation::under(scope, protocol, &request, journal)?;
    let said = dialogue::converse(scope, &mut conversation).await.inspect_err(|_| {
        scope.learner.count(
            scope.agent.did,
            scope.subject(&protocol.document),
            Tally::answering(scope.meter.read()),
        );
    })?;
    let outcome = said.outcome();
    // A skill's failure, a remote model or an earlier round would be missing from the record.
    let complete = conversation.journal.is_complete()
        && !protocol.document.is_multiround()
        && protocol.routine.is_none();
    let request = conversation.request.clone().unwrap_or_default();
    let exchange = Exchange { request, steps: conversation.journal.steps(), outcome };
    let exchange =
        conversation.screen.record(scope, exchange).filter(|exchange| complete && exchange.is_recordable());
    // The reply stands even if the disk will not take the lesson.
    let studied = study::study(scope, protocol, exchange, chosen && matches!(said, Said::Reply(_))).await;
    let (agreed, invite) = studied
        .inspect_err(|error| tracing::warn!(%error, "an exchange was not recorded"))
        .unwrap_or_default();
    let (reply, notes) = conclude(scope, conversation, said, None)?;
    let hash = protocol.document.hash();
    let suggested = (!agreed && !protocol.document.is_multiround()).then_some(hash);
    Ok((reply, Notes { protocol: (agreed || chosen).then_some(hash), suggested, invite, ..notes }))
}

/// Goes on with a conversation.
pub(crate) async fn talk(
    scope: &RequestScope,
    mut conversation: Conversation,
    id: ConversationId,
    text: String,
) -> Result<(Value, Notes)> {
    let id = Some(id);
    conversation.hear(scope, text)?;
    let mut round = Round::begin(scope, id, conversation);
    let said = dialogue::converse(scope, &mut round.conversation).await;
    let conversation = round.end();
    match said {
        Ok(said) => conclude(scope, conversation, said, id),
        Err(error) => Err(failed_round(scope, conversation, id, error)),
    }
}

/// If the caller says the same again, what has run must not.
fn failed_round(
    scope: &RequestScope,
    conversation: Conversation,
    id: Option<ConversationId>,
    error: Error,
) -> Error {
    if id.is_some() && !conversation.journal.entries.is_empty() {
        conversations::keep(scope, id, Some(conversation), true);
    }
    error
}

/// Notes that both sides have settled on a peer's document, and offers it to the network.
pub(crate) async fn agree(scope: &RequestScope, protocol: &Arc<Protocol>) -> Result<()> {
    lessons::change(scope, protocol, |_, lesson| {
        lesson.agreed = true;
        lesson.invites = false;
        Ok(())
    })
    .await?;
    scope.learner.documents.borrow(&protocol.document).await
}

fn conclude(
    scope: &RequestScope,
    conversation: Conversation,
    said: Said,
    id: Option<ConversationId>,
) -> Result<(Value, Notes)> {
    let said =
        said.restored(scope, &conversation).map_err(|error| conversation.journal.explain(scope, error))?;
    deliver(scope, conversation, said, id)
}

/// As [`conclude`], for what has its real values.
fn deliver(
    scope: &RequestScope,
    conversation: Conversation,
    said: Said,
    id: Option<ConversationId>,
) -> Result<(Value, Notes)> {
    let mut notes = Notes { by_model: true, ..scope.notes() };
    let (reply, goes_on) = match said {
        Said::Declined(reason) => {
            let is_typed = conversation.protocol.as_ref().is_some_and(|protocol| protocol.schemas.is_some());
            let error = match conversation.journal.declared_error() {
                // The protocol has no reply for this outcome, so the caller gets the error itself.
                Some(declared) if is_typed => declared,
                _ => Code::NotUnderstood.because(format_args!("the agent declined: {reason}")),
            };
            let error = conversation.journal.explain(scope, error);
            return Err(failed_round(scope, conversation, id, error));
        }
        Said::Question(question) => {
            let text = conversation.protocol.is_none().then(|| question.text.clone());
            notes.question = Some(question);
            (text.into(), true)
        }
        Said::Reply(reply) => {
            (reply, conversation.protocol.as_ref().is_none_or(|protocol| protocol.document.is_multiround()))
        }
    };
    if conversation.protocol.is_none()
        && let [step] = &conversation.journal.steps()[..]
    {
        notes.suggested = scope.available.hash_of(&step.skill);
    }
    notes.conversation =
        conversations::keep(scope, id, goes_on.then_some(conversation), notes.question.is_some());
    Ok((reply, notes))
}
