//! After the model has answered: recording that, and trying for a routine if the policy says so.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Did, Hash};
use keryx_messaging::Result;
use keryx_meta_protocol::learn::Exchange;

use super::{
    Case,
    lessons::{self, Tally},
    share, teach,
};
use crate::{agent::Protocol, discovery::documents, negotiation::Method};

/// A reply waits this long at most for the routine that is learned from it, so that the next call
/// finds that routine, and this one can say what it cost.
const LEARNING: Duration = Duration::from_secs(20);

/// Returns whether the document is agreed, and whether to ask the caller to negotiate.
pub(super) async fn study(
    case: &Case,
    protocol: &Arc<Protocol>,
    exchange: Option<Exchange>,
    chosen: bool,
) -> Result<(bool, bool)> {
    let (core, subject, (calls, tokens)) = (&case.core, case.subject(&protocol.document), case.meter.read());
    let tally = Tally {
        model_answers: 1,
        answering_calls: calls.into(),
        answering_tokens: tokens,
        ..Tally::default()
    };
    let recorded = exchange.is_some();
    let (known, (evidence, total, newly_agreed)) =
        lessons::record(case, protocol, exchange, tally, chosen).await?;
    if newly_agreed {
        documents::borrow(core, &protocol.document).await?;
    }
    let (usage, policy) =
        (case.usage(protocol, total.model_answers, total.answering_tokens), &core.config.policy);
    let is_shared = recorded
        && known.lesson.lacks_a_shared_routine()
        && usage.calls >= known.lesson.share_again_at
        && policy.learn(&usage, Method::Share).await
        && aside(case, (subject, case.agent.did), |pupil| {
            share::learn(pupil, protocol.clone(), usage.clone())
        })
        .await;
    if !is_shared && !known.lesson.agreed {
        return Ok((false, known.lesson.invites || policy.negotiate(&usage).await));
    }
    if recorded && !is_shared {
        let usage = case.usage(protocol, evidence.replies, total.answering_tokens);
        aside(case, (subject, case.context.caller), |pupil| {
            teach::learn(pupil, protocol.clone(), evidence, usage)
        })
        .await;
    }
    Ok((true, known.lesson.invites && !is_shared))
}

/// Learns in a task of its own, unless one has that `turn` already. Returns whether it has succeeded in time.
async fn aside<F>(case: &Case, turn: (Hash, Did), learn: impl FnOnce(Case) -> F) -> bool
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    let (subject, Ok(turn)) = (turn.0, case.agent.lessons.turns.of(turn).try_lock_owned()) else {
        return false;
    };
    let (pupil, (done, finished)) = (case.apart(), tokio::sync::oneshot::channel());
    let (core, agent, meter, spent) =
        (case.core.clone(), case.agent.clone(), pupil.meter.clone(), pupil.meter.clone());
    let (learning, studying) = (learn(pupil), core.studies.clone().try_read_owned());
    case.agent.tasks.spawn(async move {
        let learned = learning.await.inspect_err(|error| {
            tracing::info!(agent = agent.name, %subject, error = error.message(), "learned no routine");
        });
        lessons::count(&core, agent.did, subject, Tally::learning(meter.read()));
        drop((turn, studying));
        let _ = done.send(learned);
    });
    let learned = tokio::time::timeout(LEARNING.min(case.context.remaining() / 2), finished).await;
    case.meter.add(spent.read());
    matches!(learned, Ok(Ok(Ok(true))))
}
