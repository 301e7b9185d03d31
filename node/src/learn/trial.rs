//! Replaying recorded exchanges against a routine.

use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, Outcome, close},
};

use super::{
    journal::{Journal, Ran},
    scope::RequestScope,
};
use crate::protocol::Protocol;

/// What a routine did with some exchanges. Where it defers and the model gave no reply either, it is
/// neither right nor wrong.
#[derive(Default)]
pub(super) struct Trial<'a> {
    pub(super) right: Vec<&'a Exchange>,
    /// Each with what went wrong.
    pub(super) wrong: Vec<(&'a Exchange, String)>,
    /// Those of the wrong ones for which it gave another reply or called another skill, rather than none.
    pub(super) contradicted: Vec<&'a Exchange>,
    /// Those that it leaves to the model, for a number that JavaScript cannot hold.
    pub(super) inexact: Vec<&'a Exchange>,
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
    let mut trial = Trial::default();
    for exchange in exchanges {
        let mut journal = Journal::replaying(&exchange.steps);
        let ran = journal.run(scope, protocol, routine, None, &exchange.request).await;
        let problem = match (&ran, &exchange.outcome) {
            (Ran::Reply(ours), Outcome::Reply(reply)) if journal.is_faithful() && close(ours, reply) => {
                trial.right.push(exchange);
                continue;
            }
            (Ran::Deferred(_), _) if journal.inexact && !journal.has_strayed() => {
                trial.inexact.push(exchange);
                continue;
            }
            (Ran::Deferred(_), Outcome::Asked | Outcome::Declined)
                if matches!(routine, Routine::Script(_)) && !journal.has_strayed() =>
            {
                continue;
            }
            (Ran::Reply(ours), Outcome::Reply(_)) if journal.is_faithful() => format!("it replied {ours}"),
            (Ran::Reply(_), Outcome::Reply(_)) => "it made other skill calls".into(),
            (Ran::Reply(_), _) => "it should have called defer()".into(),
            (ran, _) => ran.cause().into(),
        };
        trial.wrong.push((exchange, problem));
        // A question says only that one request was unclear.
        if exchange.outcome != Outcome::Asked && (matches!(ran, Ran::Reply(_)) || journal.has_strayed()) {
            trial.contradicted.push(exchange);
        }
    }
    trial
}
