//! After the model has answered: recording that, and trying for a routine if the policy says so.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Did, Hash};
use keryx_messaging::Result;
use keryx_meta_protocol::learn::Exchange;

use super::{
    lessons::{self, Lessons, Tally},
    scope::RequestScope,
    share, teach,
};
use crate::{negotiation::Method, protocol::Protocol};

/// A reply waits this long at most for the routine that is learned from it, so that the next call
/// finds that routine, and this one can say what it cost.
const LEARNING: Duration = Duration::from_secs(20);

/// Returns whether the document is agreed, and whether to ask the caller to negotiate.
pub(super) async fn study(
    scope: &RequestScope,
    protocol: &Arc<Protocol>,
    exchange: Option<Exchange>,
    chosen: bool,
) -> Result<(bool, bool)> {
    let learner = &scope.learner;
    let subject = scope.subject(&protocol.document);
    let tally = Tally { model_answers: 1, ..Tally::answering(scope.meter.read()) };
    let recorded = exchange.is_some();
    let (known, (evidence, total, newly_agreed)) =
        lessons::record(scope, protocol, exchange, tally, chosen).await?;
    if newly_agreed {
        learner.documents.borrow(&protocol.document).await?;
    }
    let usage = scope.usage(protocol, total.model_answers, total.answering_tokens);
    let policy = &learner.negotiator.policy;
    let is_shared = recorded
        && known.lesson.lacks_a_shared_routine()
        && usage.calls >= known.lesson.share_again_at
        && policy.learn(&usage, Method::Share).await
        && aside(scope, (subject, scope.agent.did), |own_scope| {
            share::learn(own_scope, protocol.clone(), usage.clone())
        })
        .await;
    if !is_shared && !known.lesson.agreed && known.lesson.frame.is_none() {
        return Ok((false, known.lesson.invites || policy.negotiate(&usage).await));
    }
    if recorded && !is_shared {
        let usage = scope.usage(protocol, evidence.replies, total.answering_tokens);
        aside(scope, (subject, scope.context.caller), |own_scope| {
            teach::learn(own_scope, protocol.clone(), evidence, usage)
        })
        .await;
    }
    Ok((true, known.lesson.invites && !is_shared))
}

/// Learns in a task of its own, unless one has that `turn` already. Returns whether it has succeeded in time.
async fn aside<F>(scope: &RequestScope, turn: (Hash, Did), learn: impl FnOnce(RequestScope) -> F) -> bool
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    let (subject, Ok(turn)) = (turn.0, scope.agent.extension::<Lessons>().turns.of(turn).try_lock_owned())
    else {
        return false;
    };
    let own_scope = scope.for_learning();
    let (done, finished) = tokio::sync::oneshot::channel();
    let learner = scope.learner.clone();
    let agent = scope.agent.clone();
    let meter = own_scope.meter.clone();
    let spent = own_scope.meter.clone();
    let learning = learn(own_scope);
    let studying = learner.studies.clone().try_read_owned();
    scope.agent.tasks.spawn(async move {
        let learned = learning.await.inspect_err(|error| {
            tracing::info!(agent = agent.name, %subject, error = error.message(), "learned no routine");
        });
        learner.count(agent.did, subject, Tally::learning(meter.read()));
        drop((turn, studying));
        let _ = done.send(learned);
    });
    let learned = tokio::time::timeout(LEARNING.min(scope.context.remaining() / 2), finished).await;
    scope.meter.add(spent.read());
    matches!(learned, Ok(Ok(Ok(true))))
}
