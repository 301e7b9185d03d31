//! Running a routine on one request: through its journal, within its guard, and as far as labels allow.

use keryx_labels::{Marks, Source, Taint};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Routine, RoutineError, Script, SkillFailure,
    learn::{Guard, Mapping},
    worker::Report,
};
use serde_json::Value;

use super::{
    journal::{Journal, Outgoing},
    reading::{Reading, check_transfers},
    scope::RequestScope,
    screen::Screen,
};
use crate::{admission::without_text, protocol::Protocol, workers::Execution};

/// How a routine's run ended.
pub(crate) enum Ran {
    Reply(Value),
    /// It is not at fault, and has no reply; this is what to say if no model takes over.
    Deferred(Error),
    /// It is at fault.
    Broke(Error),
    /// A skill failed, or a flow of the operator's routine was refused.
    Failed(Error),
}

struct Run<'a> {
    journal: &'a mut Journal,
    scope: &'a RequestScope,
    /// The operator's routines have none.
    guard: Option<&'a Guard>,
    request: &'a Value,
    /// The request's labelled parts.
    marks: Marks,
}

impl Journal {
    /// Runs a routine on a request that its guard has let in, and checks the reply.
    pub(crate) async fn run(
        &mut self,
        scope: &RequestScope,
        protocol: &Protocol,
        routine: &Routine,
        guard: Option<&Guard>,
        request: &Value,
    ) -> Ran {
        self.reading = Reading::new(scope);
        let marks = scope.mark_request(&protocol.labelled, request);
        let mut run = Run { journal: self, scope, guard, request, marks };
        let reply = match routine {
            Routine::Skill(skill) => run.pass(skill).await,
            Routine::Mapping(mapping) => run.map(mapping).await,
            Routine::Script(script) => Box::pin(run.script(script)).await,
        };
        let reply = match reply {
            Ok(reply) => run.finish(protocol, reply).await,
            Err(ran) => Err(ran),
        };
        let ran = match reply {
            Ok(reply) => return Ran::Reply(reply),
            Err(Ran::Failed(error)) => Ran::Failed(run.journal.explain(scope, error)),
            Err(Ran::Broke(error)) => Ran::Broke(run.without_what_it_read(error)),
            Err(ran) => ran,
        };
        let count = |skill: &String| self.entries.iter().filter(|entry| entry.skill == *skill).count();
        let skills = self.entries.iter().map(|entry| entry.skill.clone());
        self.spent =
            skills.filter(|skill| guard.is_none_or(|guard| count(skill) >= guard.calls_of(skill))).collect();
        ran
    }
}

impl Run<'_> {
    async fn finish(&mut self, protocol: &Protocol, reply: Value) -> Result<Value, Ran> {
        self.ensure(None, self.scope.check_to_caller(&self.journal.reading.taint)).await?;
        if !self.journal.is_masked_replay(&reply) {
            protocol.check_reply(&reply).map_err(|error| Ran::Broke(error.about("the routine")))?;
        }
        if !self.journal.is_replay() {
            self.scope.note_reply(&self.journal.reading.taint);
        }
        Ok(reply)
    }

    /// Stops at a flow that is refused. The model may then do with stand-ins what a learned routine could not.
    async fn ensure(&mut self, skill: Option<&str>, checked: Result<()>) -> Result<(), Ran> {
        let Err(refusal) = checked else { return Ok(()) };
        if self.journal.is_replay() {
            self.journal.refusal.get_or_insert(refusal);
            return Ok(());
        }
        Err(match self.guard {
            Some(_) => Ran::Deferred(refusal),
            None => Ran::Failed(self.scope.refuse_flow(skill, refusal).await),
        })
    }

    /// Its error's text goes to the caller, to the log and into its lesson.
    fn without_what_it_read(&self, error: Error) -> Error {
        let labels = self.journal.reading.offered().and(&self.marks.labels());
        if labels.is_empty() || self.journal.is_replay() {
            return error;
        }
        if labels.are_within(&self.scope.profile().policy.labels.clearance.log) {
            tracing::info!(agent = self.scope.agent.name, error = ?error.message(), "a routine failed");
        }
        without_text(&error, "the routine", &labels)
    }

    /// Calls a skill with an input that may have anything which the routine has read.
    async fn call_written(&mut self, skill: &str, input: Value) -> Result<(Value, Marks), Ran> {
        let given = self.journal.reading.taint.clone();
        self.ensure(Some(skill), self.check_written(skill, &input)).await?;
        self.call(skill, input, given).await
    }

    fn check_written(&self, skill: &str, input: &Value) -> Result<()> {
        let taint = &self.journal.reading.taint;
        self.scope.sink(skill).map_or(Ok(()), |handling| handling.labels.check_written(skill, input, taint))
    }

    /// Returns the result with its labelled parts.
    async fn call(&mut self, skill: &str, input: Value, given: Taint) -> Result<(Value, Marks), Ran> {
        let guard = self.guard;
        match self.journal.call(self.scope, skill, Outgoing { given, ..Outgoing::plain(input) }).await {
            Ok(Ok(result)) => self.admit(skill, result),
            Ok(Err(error))
                if guard.zip(error.name()).is_some_and(|(guard, name)| !guard.admits_error(skill, name)) =>
            {
                Err(Ran::Deferred(error))
            }
            Err(error) if matches!(error.code(), Code::SchemaViolation | Code::InvalidInput) => {
                Err(Ran::Broke(
                    Code::SkillFailed
                        .because(format_args!("the routine called {skill}: {}", error.message())),
                ))
            }
            Ok(Err(error)) | Err(error) => Err(Ran::Failed(error)),
        }
    }

    fn admit(&self, skill: &str, result: Value) -> Result<(Value, Marks), Ran> {
        let unverified = || {
            Ran::Deferred(Code::NotUnderstood.because("the routine was not verified for the skill's result"))
        };
        let entry = self.journal.entries.last().ok_or_else(unverified)?;
        let places = self.scope.places_of_result(skill, &entry.labelled);
        let marks = self.scope.mark_result(&places, &entry.input, &result);
        // A guard is fitted to records, which have stand-ins.
        let as_recorded =
            || Screen::for_record().show(self.scope, &Source::Skill(skill.into()), &places, &marks, &result);
        let admits = |guard: &Guard| {
            guard.admits_result(skill, &result)
                || (!marks.is_empty() && guard.admits_result(skill, &as_recorded()))
        };
        if self.guard.is_none_or(admits) { Ok((result, marks)) } else { Err(unverified()) }
    }

    async fn pass(&mut self, skill: &str) -> Result<Value, Ran> {
        self.journal.reading.taint.add(&Source::Request, &self.marks.labels());
        let (result, marks) = self.call_written(skill, self.request.clone()).await?;
        self.journal.reading.taint.add(&Source::Skill(skill.into()), &marks.labels());
        Ok(result)
    }

    async fn map(&mut self, mapping: &Mapping) -> Result<Value, Ran> {
        let lacking = || Ran::Deferred(Code::NotUnderstood.because("the routine lacks a field"));
        let skill = mapping.skill();
        let input = mapping.input(self.request).ok_or_else(lacking)?;
        let mut given = self.journal.reading.taint.clone();
        let checked = check_transfers(self.scope, mapping, &self.marks, &mut given);
        self.ensure(Some(skill), checked.and_then(|()| self.check_written(skill, &input))).await?;
        let (result, marks) = self.call(skill, input, given).await?;
        self.journal.reading.note_reply(mapping, &Source::Request, &self.marks);
        if !marks.is_empty() {
            self.journal.reading.note_reply(mapping, &Source::Skill(skill.into()), &marks);
        }
        mapping.reply(self.request, &result).ok_or_else(lacking)
    }

    async fn script(&mut self, script: &Script) -> Result<Value, Ran> {
        let scope = self.scope;
        let guard = self.guard;
        let workers = &scope.learner.workers;
        let skills = scope
            .available
            .names()
            .into_iter()
            .filter(|skill| guard.is_none_or(|guard| guard.admits_skill(skill)));
        let skills = skills.map(Into::into).collect();
        let watched = self.journal.reading.watch(&Source::Request, &self.marks);
        let (mut execution, mut report) =
            Execution::start(workers, script, Some(self.request), watched, skills)
                .await
                .map_err(Ran::Deferred)?;
        // What the last call to a skill came to, if not to a result.
        let mut trouble = None;
        // Only declared errors are recorded, so what a learned routine does about another failure was never verified.
        let is_final = |ran: &Ran| match ran {
            Ran::Deferred(_) => true,
            Ran::Failed(error) => guard.is_some() && error.name().is_none(),
            _ => false,
        };
        let error = loop {
            self.journal.reading.note(std::mem::take(&mut execution.read));
            match report {
                Report::Call(skill, input) => {
                    let result = match trouble.take() {
                        Some(ran) if is_final(&ran) => Err(ran),
                        _ => self.call_written(&skill, input).await,
                    };
                    let answer = match result {
                        Ok((result, marks)) => {
                            (Ok(result), self.journal.reading.watch(&Source::Skill(skill), &marks))
                        }
                        Err(ran) => (Err(trouble.insert(ran).for_script()), Vec::new()),
                    };
                    report = execution.resume(&answer).await.map_err(Ran::Deferred)?;
                }
                Report::Done(outcome) => {
                    execution.finish(workers);
                    match (outcome, trouble) {
                        (_, Some(ran)) if is_final(&ran) => return Err(ran),
                        (Ok(reply), _) => return Ok(reply),
                        (Err(RoutineError::Skill(_)), Some(ran)) => return Err(ran),
                        (Err(error), _) => break error,
                    }
                }
            }
        };
        self.journal.inexact = error == RoutineError::Inexact;
        self.journal.deferred = error == RoutineError::Deferred;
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
