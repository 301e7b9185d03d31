//! Answering by the cheapest thing that can: a learned routine, or else the model, from which the
//! next routine is learned. The calling side does the same, with the other agent's skills for its own.

pub(crate) mod admin;
mod case;
mod check;
pub(crate) mod conversations;
mod dialogue;
mod journal;
mod kit;
pub(crate) mod lessons;
mod refute;
mod share;
mod study;
mod teach;
mod trial;
mod write;

use std::sync::Arc;

pub(crate) use case::{Case, Foreign};
use conversations::{Conversation, ConversationId, Round};
use dialogue::Said;
pub(crate) use journal::{Journal, Ran};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::learn::{Exchange, Outcome};
pub(crate) use kit::{Kit, Remote};
use lessons::Tally;
use serde_json::Value;
pub(crate) use trial::reproduces_all;

use crate::{agent::Protocol, discovery::documents, link::wire::Notes};

/// Answers a request that fits its protocol. `chosen` says that the caller has settled on that.
pub(crate) async fn answer(
    case: &Case,
    protocol: &Arc<Protocol>,
    request: Value,
    chosen: bool,
) -> Result<(Value, Notes)> {
    let (subject, mut journal) = (case.subject(&protocol.document), Journal::default());
    let mut known = lessons::get(&case.core, &case.agent, subject).await?;
    if known.as_ref().is_some_and(|known| refute::is_review_due(case, &known.lesson)) {
        Box::pin(refute::review(case, protocol)).await?;
        known = lessons::get(&case.core, &case.agent, subject).await?;
    }
    let picked = known.as_ref().and_then(|known| {
        let lesson = &known.lesson;
        Some((known, lesson.pick(&case.context.caller, &request, case.kit.is_current(&lesson.basis))?))
    });
    if let Some((known, (learned, guard))) = picked {
        match journal.run(case, protocol, &learned.routine, guard, &request).await {
            Ran::Reply(reply) => {
                lessons::count(
                    &case.core,
                    case.agent.did,
                    subject,
                    Tally { routine_answers: 1, ..Tally::default() },
                );
                if known.is_due_for_a_check(&case.core.config.limits) && !learned.pinned {
                    let exchange =
                        Exchange { request, steps: journal.steps(), outcome: Outcome::Reply(reply.clone()) };
                    check::start(case, protocol, learned.routine.clone(), exchange);
                }
                return Ok((reply, Notes { protocol: Some(protocol.document.hash()), ..case.notes() }));
            }
            Ran::Failed(error) => return Err(error),
            Ran::Broke(error) => {
                Box::pin(check::retire(case, protocol, learned.routine.clone(), error.message())).await?;
                if case.core.config.model.is_none() {
                    return Err(error);
                }
            }
            Ran::Deferred(_) => {}
        }
    }
    Box::pin(fall_back(case, protocol, request, journal, chosen)).await
}

/// Has the model answer, going on from whatever a routine has already run, and learns from that.
pub(crate) async fn fall_back(
    case: &Case,
    protocol: &Arc<Protocol>,
    request: Value,
    journal: Journal,
    chosen: bool,
) -> Result<(Value, Notes)> {
    let mut conversation = Conversation::under(case, protocol, &request, journal)?;
    let said = dialogue::converse(case, &mut conversation).await?;
    let outcome = match &said {
        Said::Reply(reply) => Outcome::Reply(reply.clone()),
        Said::Question(_) => Outcome::Asked,
        Said::Declined(_) => Outcome::Declined,
    };
    // A skill's failure, a remote model or an earlier round would be missing from the record.
    let complete = conversation.journal.all_succeeded()
        && !protocol.document.is_multiround()
        && protocol.routine.is_none();
    let exchange = Some(Exchange { request, steps: conversation.journal.steps(), outcome })
        .filter(|exchange| complete && exchange.is_recordable());
    // The reply stands even if the disk will not take the lesson.
    let studied = study::study(case, protocol, exchange, chosen && matches!(said, Said::Reply(_))).await;
    let (agreed, invite) = studied
        .inspect_err(|error| tracing::warn!(%error, "an exchange was not recorded"))
        .unwrap_or_default();
    let (reply, notes) = conclude(case, conversation, said, None)?;
    let hash = protocol.document.hash();
    let suggested = (!agreed && !protocol.document.is_multiround()).then_some(hash);
    Ok((reply, Notes { protocol: (agreed || chosen).then_some(hash), suggested, invite, ..notes }))
}

/// Goes on with a conversation, or starts one that is under no document.
pub(crate) async fn talk(
    case: &Case,
    mut conversation: Conversation,
    id: Option<ConversationId>,
    text: String,
) -> Result<(Value, Notes)> {
    conversation.hear(case, text)?;
    let mut round = Round::begin(case, id, conversation);
    let said = dialogue::converse(case, &mut round.conversation).await;
    let conversation = round.end();
    match said {
        Ok(said) => conclude(case, conversation, said, id),
        Err(error) => Err(failed_round(case, conversation, id, error)),
    }
}

/// If the caller says the same again, what has run must not.
fn failed_round(case: &Case, conversation: Conversation, id: Option<ConversationId>, error: Error) -> Error {
    if id.is_some() && !conversation.journal.entries.is_empty() {
        conversations::keep(case, id, Some(conversation), true);
    }
    error
}

/// Notes that both sides have settled on a peer's document, and offers it to the network.
pub(crate) async fn agree(case: &Case, protocol: &Arc<Protocol>) -> Result<()> {
    lessons::change(case, protocol, |_, lesson| {
        (lesson.agreed, lesson.invites) = (true, false);
        Ok(())
    })
    .await?;
    documents::borrow(&case.core, &protocol.document).await
}

fn conclude(
    case: &Case,
    conversation: Conversation,
    said: Said,
    id: Option<ConversationId>,
) -> Result<(Value, Notes)> {
    let mut notes = Notes { by_model: true, ..case.notes() };
    let (reply, goes_on) = match said {
        Said::Declined(reason) => {
            let declined = Code::NotUnderstood.because(format_args!("the agent declined: {reason}"));
            let error = conversation.journal.explain(case, declined);
            return Err(failed_round(case, conversation, id, error));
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
        notes.suggested = case.kit.hash_of(&step.skill);
    }
    notes.conversation =
        conversations::keep(case, id, goes_on.then_some(conversation), notes.question.is_some());
    Ok((reply, notes))
}
