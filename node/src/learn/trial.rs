//! Replaying recorded exchanges against a routine.

use keryx_meta_protocol::{
    Routine,
    learn::{Exchange, Outcome, same},
};

use super::{Case, Journal, Ran};
use crate::agent::Protocol;

/// What a routine did with some exchanges. Where it defers and the model gave no reply either, it is
/// neither right nor wrong.
#[derive(Default)]
pub(super) struct Trial<'a> {
    pub(super) right: Vec<&'a Exchange>,
    /// Each with what went wrong.
    pub(super) wrong: Vec<(&'a Exchange, String)>,
}

pub(crate) async fn reproduces_all(
    case: &Case,
    protocol: &Protocol,
    routine: &Routine,
    exchanges: &[&Exchange],
) -> bool {
    trial(case, protocol, routine, exchanges.to_vec()).await.right.len() == exchanges.len()
}

pub(super) async fn trial<'a>(
    case: &Case,
    protocol: &Protocol,
    routine: &Routine,
    exchanges: Vec<&'a Exchange>,
) -> Trial<'a> {
    let mut trial = Trial::default();
    for exchange in exchanges {
        let mut journal = Journal::replaying(&exchange.steps);
        match (journal.run(case, protocol, routine, None, &exchange.request).await, &exchange.outcome) {
            (Ran::Reply(ours), Outcome::Reply(reply)) if journal.is_faithful() && same(&ours, reply) => {
                trial.right.push(exchange)
            }
            (Ran::Deferred(_), Outcome::Asked | Outcome::Declined)
                if matches!(routine, Routine::Script(_)) && !journal.has_strayed() => {}
            (Ran::Reply(ours), Outcome::Reply(_)) if journal.is_faithful() => {
                trial.wrong.push((exchange, format!("it replied {ours}")))
            }
            (Ran::Reply(_), Outcome::Reply(_)) => {
                trial.wrong.push((exchange, "it made other skill calls".into()))
            }
            (Ran::Reply(_), _) => trial.wrong.push((exchange, "it should have called defer()".into())),
            (ran, _) => trial.wrong.push((exchange, ran.cause().into())),
        }
    }
    trial
}
