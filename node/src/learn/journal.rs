//! The skills that have run for one request. Routines and the model run skills only through it, so
//! a fallback repeats no side effect, and a replay has none at all.

use keryx_labels::{Place, Taint, has_stand_in};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::learn::{Step, close};
use serde_json::{Value, json};

use super::{reading::Reading, scope::RequestScope};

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
    /// Of the routine that has run.
    pub(super) reading: Reading,
    /// In a replay, the first flow that a real run would have been refused.
    pub(super) refusal: Option<Error>,
}

/// It has the real values while a routine runs, and from then on those that the model sees.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) skill: String,
    pub(super) input: Value,
    pub(super) output: Result<Value>,
    /// What its input had, if a routine wrote that.
    pub(super) given: Taint,
    /// The places of its output that only the run has shown to be labelled.
    pub(super) labelled: Vec<Place>,
}

/// A call of a skill that has been cleared for all that it is given.
pub(super) struct Outgoing {
    pub(super) input: Value,
    /// The input as the model has written it, with stand-ins.
    pub(super) written: Option<Value>,
    pub(super) given: Taint,
    /// Why a person must approve it, if the model has given cause.
    pub(super) approval: Option<String>,
}

impl Outgoing {
    /// One with no labelled data.
    pub(super) fn plain(input: Value) -> Self {
        Self { input, written: None, given: Taint::default(), approval: None }
    }
}

impl Entry {
    pub(super) fn new(skill: &str, input: Value, output: Result<Value>) -> Self {
        Self { skill: skill.into(), input, output, given: Taint::default(), labelled: Vec::new() }
    }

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

    /// A replay's values are those of a record, so they are masked already.
    pub(super) fn is_replay(&self) -> bool {
        self.recorded.is_some()
    }

    /// Whether a schema can say nothing of a value. A record was checked with the real values, and the
    /// replay is compared with that.
    pub(super) fn is_masked_replay(&self, value: &Value) -> bool {
        self.is_replay() && has_stand_in(&value.to_string())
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
        Outgoing { input, written, given, approval }: Outgoing,
    ) -> Result<Result<Value>> {
        // What the model has written was checked when it was restored.
        if written.is_none() && !self.is_masked_replay(&input) {
            scope.check_input(skill, &input)?;
        }
        let unknown = Code::OutcomeUnknown.because("it was stopped, and may have had its effect");
        let labels = given.labels();
        let mut entry = Entry::new(skill, written.clone().unwrap_or_else(|| input.clone()), Err(unknown));
        if written.is_none() {
            entry.given = given;
        }
        let output = match &mut self.recorded {
            None => {
                // This entry stays if the request is given up while the skill runs.
                self.entries.push(entry.clone());
                let output = scope.run_skill(skill, input, labels, approval, &mut entry.labelled).await;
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
        self.entries.push(Entry { output: output.clone(), ..entry });
        Ok(output)
    }
}
