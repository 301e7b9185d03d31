//! The skills that have run for one request. Routines and the model run skills only through it, so
//! a fallback repeats no side effect, and a replay has none at all.

use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Routine, RoutineError, Script,
    learn::{Guard, Mapping, Step, close},
    worker::Report,
};
use serde_json::Value;

use super::scope::RequestScope;
use crate::{protocol::Protocol, workers::Execution};

#[derive(Clone, Default)]
pub(crate) struct Journal {
    pub(super) entries: Vec<Entry>,
    /// The skills that a routine ran, before the model took over, as often as a request needs them.
    pub(super) spent: Vec<String>,
    /// In a replay, the recorded steps that have not been asked for yet.
    recorded: Option<Vec<Step>>,
    strayed: bool,
    /// Whether a script was stopped at a number that JavaScript cannot hold.
    pub(super) inexact: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) skill: String,
    pub(super) input: Value,
    pub(super) output: Result<Value>,
}

/// How a routine's run ended.
pub(crate) enum Ran {
    Reply(Value),
    /// It is not at fault, and has no reply; this is what to say if no model takes over.
    Deferred(Error),
    /// It is at fault.
    Broke(Error),
    /// A skill failed.
    Failed(Error),
}

impl Journal {
    /// Answers from these steps, and runs nothing.
    pub(super) fn replaying(steps: &[Step]) -> Self {
        Self { recorded: Some(steps.to_vec()), ..Self::default() }
    }

    /// Whether a replay asked for exactly the recorded steps.
    pub(super) fn is_faithful(&self) -> bool {
        !self.strayed && self.recorded.as_ref().is_some_and(Vec::is_empty)
    }

    pub(super) fn has_strayed(&self) -> bool {
        self.strayed
    }

    pub(super) fn all_succeeded(&self) -> bool {
        self.entries.iter().all(|entry| entry.output.is_ok())
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        let step = |entry: &Entry| {
            Some(Step {
                skill: entry.skill.clone(),
                input: entry.input.clone(),
                output: entry.output.clone().ok()?,
            })
        };
        self.entries.iter().filter_map(step).collect()
    }

    /// Most codes say that nothing ran, which must not be said after a side effect.
    pub(crate) fn explain(&self, scope: &RequestScope, error: Error) -> Error {
        match self.entries.iter().find(|entry| !scope.available.is_idempotent(&entry.skill)) {
            Some(entry)
                if !matches!(error.code(), Code::SkillFailed | Code::Timeout | Code::OutcomeUnknown) =>
            {
                Code::SkillFailed.because(format_args!(
                    "the skill {} has run, but {}",
                    entry.skill,
                    error.message()
                ))
            }
            _ => error,
        }
    }

    /// The outer error says that the skill was not run; the inner one, that it failed.
    pub(super) async fn call(
        &mut self,
        scope: &RequestScope,
        skill: &str,
        input: Value,
    ) -> Result<Result<Value>> {
        scope.check_input(skill, &input)?;
        let output = match &mut self.recorded {
            None => {
                // This entry stays if the request is given up while the skill runs.
                let unknown = Code::OutcomeUnknown.because("it was stopped, and may have had its effect");
                self.entries.push(Entry { skill: skill.into(), input: input.clone(), output: Err(unknown) });
                let output = scope.run_skill(skill, input.clone()).await;
                self.entries.pop();
                output
            }
            Some(steps) => {
                let at = steps.iter().position(|step| step.skill == skill && close(&step.input, &input));
                self.strayed |= at.is_none();
                let strayed = || Code::InvalidInput.because("no such call was recorded");
                Ok(steps.remove(at.ok_or_else(strayed)?).output)
            }
        };
        let ran = |error: &&Error| {
            matches!(
                error.code(),
                Code::SkillFailed | Code::Timeout | Code::OutcomeUnknown | Code::Internal | Code::TooLarge
            )
        };
        if let Some(refusal) = output.as_ref().err().filter(|error| !ran(error)) {
            return Err(refusal.clone());
        }
        self.entries.push(Entry { skill: skill.into(), input, output: output.clone() });
        Ok(output)
    }

    /// Runs a routine on a request that its guard has let in, and checks the reply.
    pub(crate) async fn run(
        &mut self,
        scope: &RequestScope,
        protocol: &Protocol,
        routine: &Routine,
        guard: Option<&Guard>,
        request: &Value,
    ) -> Ran {
        let reply = match routine {
            Routine::Skill(skill) => self.guarded(scope, guard, skill, request.clone()).await,
            Routine::Mapping(mapping) => self.map(scope, mapping, guard, request).await,
            Routine::Script(script) => Box::pin(self.script(scope, script, guard, request)).await,
        };
        let ran = match reply {
            Ok(reply) => protocol
                .check_reply(&reply)
                .map_or_else(|error| Ran::Broke(error.about("the routine")), |()| Ran::Reply(reply)),
            Err(Ran::Failed(error)) => Ran::Failed(self.explain(scope, error)),
            Err(ran) => ran,
        };
        if !matches!(ran, Ran::Reply(_)) {
            let count = |skill: &String| self.entries.iter().filter(|entry| entry.skill == *skill).count();
            let skills = self.entries.iter().map(|entry| entry.skill.clone());
            self.spent = skills
                .filter(|skill| guard.is_none_or(|guard| count(skill) >= guard.calls_of(skill)))
                .collect();
        }
        ran
    }

    async fn guarded(
        &mut self,
        scope: &RequestScope,
        guard: Option<&Guard>,
        skill: &str,
        input: Value,
    ) -> Result<Value, Ran> {
        match self.call(scope, skill, input).await {
            Ok(Ok(result)) if guard.is_some_and(|guard| !guard.admits_result(skill, &result)) => {
                Err(Ran::Deferred(
                    Code::NotUnderstood.because("the routine was not verified for the skill's result"),
                ))
            }
            Ok(output) => output.map_err(Ran::Failed),
            Err(error) if matches!(error.code(), Code::SchemaViolation | Code::InvalidInput) => {
                Err(Ran::Broke(
                    Code::SkillFailed
                        .because(format_args!("the routine called {skill}: {}", error.message())),
                ))
            }
            Err(error) => Err(Ran::Failed(error)),
        }
    }

    async fn map(
        &mut self,
        scope: &RequestScope,
        mapping: &Mapping,
        guard: Option<&Guard>,
        request: &Value,
    ) -> Result<Value, Ran> {
        let lacking = || Ran::Deferred(Code::NotUnderstood.because("the routine lacks a field"));
        let result =
            self.guarded(scope, guard, mapping.skill(), mapping.input(request).ok_or_else(lacking)?).await?;
        mapping.reply(request, &result).ok_or_else(lacking)
    }

    async fn script(
        &mut self,
        scope: &RequestScope,
        script: &Script,
        guard: Option<&Guard>,
        request: &Value,
    ) -> Result<Value, Ran> {
        let unable = |error| Ran::Deferred(error);
        let skills = scope
            .available
            .names()
            .into_iter()
            .filter(|skill| guard.is_none_or(|guard| guard.admits_skill(skill)));
        let (mut execution, mut report) =
            Execution::start(&scope.learner.workers, script, Some(request), skills.map(Into::into).collect())
                .await
                .map_err(unable)?;
        // What the last call to a skill came to, if not to a result.
        let mut trouble = None;
        // No recorded skill fails, so what a learned routine does about a failure was never verified.
        let is_final =
            |ran: &Ran| matches!(ran, Ran::Deferred(_)) || (guard.is_some() && matches!(ran, Ran::Failed(_)));
        let error = loop {
            match report {
                Report::Call(skill, input) => {
                    let result = match trouble.take() {
                        Some(ran) if is_final(&ran) => Err(ran),
                        _ => self.guarded(scope, guard, &skill, input).await,
                    };
                    let result = result.map_err(|ran| trouble.insert(ran).cause().to_owned());
                    report = execution.resume(&result).await.map_err(unable)?;
                }
                Report::Done(outcome) => {
                    execution.finish(&scope.learner.workers);
                    match (outcome, trouble) {
                        (_, Some(ran)) if is_final(&ran) => return Err(ran),
                        (Ok(reply), _) => return Ok(reply),
                        (Err(RoutineError::Skill(_)), Some(ran)) => return Err(ran),
                        (Err(error), _) => break error,
                    }
                }
            }
        };
        self.inexact = error == RoutineError::Inexact;
        Err(match error {
            RoutineError::Deferred | RoutineError::Inexact => {
                Ran::Deferred(Code::NotUnderstood.because(error))
            }
            _ => Ran::Broke(Code::SkillFailed.because(error)),
        })
    }
}

impl Ran {
    pub(super) fn cause(&self) -> &str {
        match self {
            Self::Reply(_) => "it gave another reply",
            Self::Deferred(error) | Self::Broke(error) | Self::Failed(error) => error.message(),
        }
    }
}
