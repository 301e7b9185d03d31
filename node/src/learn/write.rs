//! Having the model write a routine, and repair it a bounded number of times.

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Routine, Script,
    learn::{Exchange, MAJORITY, Outcome, Step},
    model::Turn,
    prompts,
};

use super::teach::RoutineBuilder;

const ATTEMPTS: usize = 3;

/// A routine that reproduces every exchange and example, and whether it was shown a caller's request.
pub(super) async fn write(builder: &mut RoutineBuilder<'_>) -> Result<(Script, bool)> {
    let scope = builder.scope;
    let exchanges = &builder.evidence.exchanges;

    // The later half is never shown, so a routine cannot pass by repeating what it was told.
    let mut showable = exchanges[..if builder.is_pooled { 0 } else { exchanges.len() / 2 }].to_vec();
    // A routine's calls need no approval, so no outsider's text may have a say in them.
    let is_untrusted =
        |step: &Step| scope.handling(&step.skill).is_some_and(|handling| handling.is_untrusted);
    showable.retain(|exchange| !exchange.steps.iter().any(is_untrusted));
    let mut prompt = scope.available.brief().routine(builder.protocol.subject(), &builder.skills, &showable);
    let mut shaped = false;
    let mut problem = String::new();
    let mut last = None;
    for _ in 0..ATTEMPTS {
        let mut said = scope.complete(prompt.clone()).await?;
        said.calls.clear();
        let script = Script::new(said.code());
        let is_repeat = last.replace(script.clone()).is_some_and(|last| last == script);
        let flaw = match scope.learner.workers.check_routine(&script).await {
            _ if said.cut_off => Some(("it was cut off; write a shorter one".into(), None)),
            Err(error) => Some((error.message().into(), None)),
            Ok(()) => flaw(builder, &Routine::Script(script.clone()), &showable, is_repeat).await?,
        };
        let Some((cause, shown)) = flaw else { return Ok((script, shaped)) };
        problem = cause;
        if is_repeat {
            break;
        }
        shaped = shaped || shown.as_ref().is_some_and(|shown| showable.contains(shown));
        prompt.turns.extend([Turn::Model(said), Turn::User(prompts::repair(&problem, shown.as_ref()))]);
    }
    Err(Code::NotUnderstood.because(problem.chars().take(200).collect::<String>()))
}

/// What is wrong with a routine, and the exchange that shows it, if the model may see that.
/// `is_repeat` says that the model has been told so, and has written the same again.
async fn flaw(
    builder: &mut RoutineBuilder<'_>,
    routine: &Routine,
    showable: &[Exchange],
    is_repeat: bool,
) -> Result<Option<(String, Option<Exchange>)>> {
    builder.find_tolerances(routine).await?;
    let recorded = builder.try_out(routine).await.0;
    if recorded.right.len() + recorded.near_misses.len() >= recorded.wrong.len() {
        builder.make_examples().await?;
        builder.find_tolerances(routine).await?;
    }
    let (recorded, examples) = builder.try_out(routine).await;
    let disputed = recorded.contradicted.len() + examples.contradicted.len();
    let right = recorded.right.len() + examples.right.len();
    // Against a clear majority, or a routine that the model stands by, it may be the record that is wrong.
    if right >= MAJORITY * disputed || (is_repeat && right > disputed) {
        builder.challenge(routine, &[]).await?;
    }
    let (recorded, examples) = builder.try_out(routine).await;
    // The guard keeps out a request that was unclear.
    let mut wrong = recorded.wrong.iter().filter(|(exchange, _)| exchange.outcome != Outcome::Asked);
    let shown = wrong.clone().find(|(exchange, _)| showable.contains(exchange)).or(examples.wrong.last());
    let unseen =
        wrong.next().map(|_| ("it is wrong for a request that you have not been shown".into(), None));
    Ok(shown.map(|(exchange, how)| (how.clone(), Some((*exchange).clone()))).or(unseen).or_else(|| {
        let is_idle = recorded.deferred.len() > recorded.right.len();
        let shown = recorded.deferred.iter().copied().find(|exchange| showable.contains(exchange)).cloned();
        is_idle.then(|| ("it calls defer() for most requests".into(), shown))
    }))
}
