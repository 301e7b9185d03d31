//! The skills that have run for one request. Routines and the model run skills only through it, so
//! a fallback repeats no side effect, and a replay has none at all.

use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Routine, RoutineError, Script, SkillFailure,
    learn::{Guard, Mapping, Step, close},
    worker::Report,
};
use serde_json::{Value, json};

use super::scope::RequestScope;
use crate::{protocol::Protocol, workers::Execution};

#[derive(Clone, Default)]
pub(crate) struct Journal {
    pub(super) entries: Vec<Entry>,
    /// The skills that a routine ran, before the model took over, as often as a request needs them.
    pub(super) spent: Vec<String>,
    /// In a replay, the recorded steps that have not been asked for yet.
    recorded: Option<Vec<Step>>,
    /// In a replay, the first call for which no result was recorded.
    stray: Option<Value>,
    /// Whether a script was stopped at a number that JavaScript cannot hold.
    pub(super) inexact: bool,
    /// Whether a script called `defer()`.
    pub(super) deferred: bool,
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

impl Entry {
    fn step(&self) -> Option<Step> {
        let (output, error) = match &self.output {
            Ok(output) => (output.clone(), None),
            Err(error) => (error.message().into(), Some(error.name()?.into())),
        };
        Some(Step { skill: self.skill.clone(), input: self.input.clone(), output, error })
    }
}

impl Journal {
    /// Answers from these steps, and runs nothing.
    pub(super) fn replaying(steps: &[Step]) -> Self {
        Self { recorded: Some(steps.to_vec()), ..Self::default() }
    }

    /// Whether a replay has made exactly the recorded calls.
    pub(super) fn is_as_recorded(&self) -> bool {
        !self.has_strayed() && self.unasked().is_empty()
    }

    /// The recorded steps that a replay has not asked for.
    pub(super) fn unasked(&self) -> &[Step] {
        self.recorded.as_deref().unwrap_or_default()
    }

    pub(super) fn stray(&self) -> Option<&Value> {
        self.stray.as_ref()
    }

    pub(super) fn has_strayed(&self) -> bool {
        self.stray.is_some()
    }

    /// Whether each skill ended with a result or a declared error, so that [`Self::steps`] has them all.
    pub(super) fn is_complete(&self) -> bool {
        self.entries.iter().all(|entry| entry.step().is_some())
    }

    /// The last skill's declared error, if it ended with one.
    pub(super) fn declared_error(&self) -> Option<Error> {
        self.entries.last()?.output.clone().err().filter(|error| error.name().is_some())
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        self.entries.iter().filter_map(Entry::step).collect()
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
                let Some(at) = at else {
                    self.stray.get_or_insert_with(|| json!({"skill": skill, "input": input}));
                    return Err(Code::InvalidInput.because("no such call was recorded"));
                };
                let Step { output, error, .. } = steps.remove(at);
                match error {
                    Some(name) => Err(Error::declared(&name, output.as_str().unwrap_or(""))),
                    None => Ok(output),
                }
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
            Ok(Err(error))
                if guard.zip(error.name()).is_some_and(|(guard, name)| !guard.admits_error(skill, name)) =>
            {
                Err(Ran::Deferred(error))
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
        // Only declared errors are recorded, so what a learned routine does about another failure was never verified.
        let is_final = |ran: &Ran| match ran {
            Ran::Deferred(_) => true,
            Ran::Failed(error) => guard.is_some() && error.name().is_none(),
            _ => false,
        };
        let error = loop {
            match report {
                Report::Call(skill, input) => {
                    let result = match trouble.take() {
                        Some(ran) if is_final(&ran) => Err(ran),
                        _ => self.guarded(scope, guard, &skill, input).await,
                    };
                    let result = result.map_err(|ran| trouble.insert(ran).for_script());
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
        self.deferred = error == RoutineError::Deferred;
        Err(match error {
            RoutineError::Deferred | RoutineError::Inexact => {
                Ran::Deferred(Code::NotUnderstood.because(error))
            }
            _ => Ran::Broke(Code::SkillFailed.because(error)),
        })
    }
}

impl Ran {
    fn for_script(&self) -> SkillFailure {
        let name = if let Self::Failed(error) = self { error.name().map(Into::into) } else { None };
        SkillFailure { message: self.cause().into(), name }
    }

    pub(super) fn cause(&self) -> &str {
        match self {
            Self::Reply(_) => "it gave another reply",
            Self::Deferred(error) | Self::Broke(error) | Self::Failed(error) => error.message(),
        }
    }
}
