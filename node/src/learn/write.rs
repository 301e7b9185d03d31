//! Having the model write a routine, and repair it a bounded number of times.

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Routine, Script,
    learn::{Exchange, Outcome},
    prompts,
};

use super::teach::Pupil;
use crate::{call, model::Turn};

const ATTEMPTS: usize = 3;

/// A routine that reproduces every exchange and example, and whether it was shown a caller's request.
pub(super) async fn write(pupil: &mut Pupil<'_>) -> Result<(Script, bool)> {
    let (case, exchanges) = (pupil.case, &pupil.evidence.exchanges);
    let mut prompt = case.kit.brief().routine(pupil.protocol.subject(), &pupil.skills);
    // The later half is never shown, so a routine cannot pass by repeating what it was told.
    let may_show = |exchange: &Exchange| exchanges[..exchanges.len() / 2].contains(exchange);
    let (mut shaped, mut problem) = (false, String::new());
    for _ in 0..ATTEMPTS {
        let mut said = case.complete(prompt.clone()).await?;
        said.calls.clear();
        let script = Script::new(said.code());
        let (routine, mut shown) = (Routine::Script(script.clone()), None);
        if said.cut_off {
            problem = "it was cut off; write a shorter one".into();
        } else if let Err(error) = call::check_routine(&case.core, &script).await {
            problem = error.message().into();
        } else {
            // The guard keeps out a request that was unclear.
            let mut wrong = pupil.try_out(&routine).await.0.wrong;
            wrong.retain(|(exchange, _)| exchange.outcome != Outcome::Asked);
            if let Some((exchange, how)) = wrong.iter().find(|(exchange, _)| may_show(exchange)) {
                (problem, shown, shaped) = (how.clone(), Some((*exchange).clone()), true);
            } else if !wrong.is_empty() {
                problem = "it is wrong for a request that you have not been shown".into();
            } else {
                pupil.make_examples().await?;
                let Some((example, how)) = pupil.try_out(&routine).await.1.wrong.pop() else {
                    return Ok((script, shaped));
                };
                (problem, shown) = (how, Some(example.clone()));
            }
        }
        prompt.turns.extend([Turn::Model(said), Turn::User(prompts::repair(&problem, shown.as_ref()))]);
    }
    Err(Code::NotUnderstood.because(problem.chars().take(200).collect::<String>()))
}
