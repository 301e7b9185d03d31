//! The model at work on one request: it calls skills, and then replies, asks back or declines.

use keryx_identity::Timestamp;
use keryx_labels::has_stand_in;
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    learn::{Outcome, doubt, same},
    model::{Completion, Prompt, ToolCall, ToolResult, ToolUse, Turn},
    prompts::{self, Action, Question},
};
use serde_json::{Value, json};

use super::{
    conversations::Conversation,
    journal::{Entry, Outgoing},
    scope::RequestScope,
};

/// Replies that may be unusable before the model is given up on.
const REPAIRS: u32 = 2;
/// Of a skill's result, a model is shown this much: about 20,000 tokens.
const LONGEST_RESULT: usize = 64 * 1024;

pub(super) enum Said {
    Reply(Value),
    Question(Question),
    Declined(String),
}

impl Said {
    pub(super) fn outcome(&self) -> Outcome {
        match self {
            Self::Reply(reply) => Outcome::Reply(reply.clone()),
            Self::Question(_) => Outcome::Asked,
            Self::Declined(_) => Outcome::Declined,
        }
    }

    /// With the real values in the place of its stand-ins, if the caller may have those.
    pub(super) fn restored(&self, scope: &RequestScope, conversation: &Conversation) -> Result<Self> {
        let restore = |written: &Value, schema| {
            let (value, taint) = conversation.screen.clear_reply(scope, written, schema)?;
            scope.note_reply(&taint);
            Result::<_>::Ok(value)
        };
        let text =
            |text: &String| Ok(restore(&text.as_str().into(), None)?.as_str().unwrap_or_default().to_owned());
        Ok(match self {
            Self::Reply(reply) => Self::Reply(restore(reply, conversation.reply_schema())?),
            Self::Question(question) => {
                let mut restored = question.clone();
                restored.text = text(&question.text)?;
                restored.options = question.options.iter().map(text).collect::<Result<_>>()?;
                Self::Question(restored)
            }
            Self::Declined(reason) => Self::Declined(text(reason)?),
        })
    }
}

struct Dialogue<'a> {
    scope: &'a RequestScope,
    conversation: &'a mut Conversation,
    tool_use: ToolUse,
    /// Whether a reply needs a skill to have run. Not every endpoint heeds [`ToolUse::Required`].
    must: bool,
    /// The journal's entries from before this round.
    known_before: usize,
    /// The last skill that could not be reached or that failed, unless one has worked since.
    failure: Option<Error>,
    /// The last flow that was refused, with the skill that it was for, unless that has run since.
    refusal: Option<(String, Error)>,
}

/// The first that [`converse`] would send.
pub(super) fn first_prompt(scope: &RequestScope, conversation: &Conversation) -> Prompt {
    let tool_use = if must_call(scope, conversation) { ToolUse::Required } else { ToolUse::Optional };
    prompt(scope, conversation, tool_use).0
}

/// Left to itself, a model may make up the result of a booking.
fn must_call(scope: &RequestScope, conversation: &Conversation) -> bool {
    conversation.reply_schema().is_some()
        && conversation.journal.entries.is_empty()
        && !scope.available.skills().is_empty()
}

/// Also whether the reply is in the field `value`.
fn prompt(scope: &RequestScope, conversation: &Conversation, tool_use: ToolUse) -> (Prompt, bool) {
    let brief = scope.available.brief();
    let mut prompt = Prompt::default();
    prompt.instructions = match conversation.protocol {
        Some(_) => brief.protocol(),
        None => brief.conversation(&Timestamp::now().to_string().chars().take(10).collect::<String>()),
    };
    let is_masked = |turn: &Turn| match turn {
        Turn::User(text) => has_stand_in(text),
        Turn::Results(results) => results.iter().any(|result| has_stand_in(&result.text)),
        _ => false,
    };
    let has_stand_ins = conversation.turns.iter().any(is_masked);
    if has_stand_ins {
        prompt.instructions += &format!("\n{}", prompts::STAND_INS);
    }
    prompt.turns = conversation.turns.clone();
    prompt.tools = conversation.toolbox.tools();
    prompt.tool_use = tool_use;
    // A stand-in would not fit the reply's schema.
    let is_constrained = tool_use == ToolUse::Closed && !has_stand_ins;
    let constraint = conversation.protocol.as_ref().and_then(|protocol| protocol.subject().constraint());
    let (schema, wrapped) = if is_constrained { constraint.unzip() } else { (None, None) };
    prompt.schema = schema;
    (prompt, wrapped == Some(true))
}

pub(super) async fn converse(scope: &RequestScope, conversation: &mut Conversation) -> Result<Said> {
    let typed = conversation.reply_schema().is_some();
    let must = must_call(scope, conversation);
    let tool_use = if must { ToolUse::Required } else { ToolUse::Optional };
    let last_failure = conversation.journal.entries.last().and_then(|entry| entry.output.clone().err());
    let mut dialogue = Dialogue {
        scope,
        known_before: conversation.journal.entries.len(),
        conversation,
        tool_use,
        must,
        // An earlier round may have been given up while its skill ran.
        failure: last_failure.filter(|error| error.code() == Code::OutcomeUnknown),
        refusal: None,
    };
    let said = dialogue.run().await;
    // Whatever the model says of it, the caller must learn that its request was not carried out.
    if let Some((_, refusal)) = dialogue.refusal.take() {
        return Err(conversation.journal.explain(scope, refusal));
    }
    let said = match (said, dialogue.failure.take()) {
        // A typed reply has no place to say that the work was not done.
        (Ok(Said::Reply(_) | Said::Declined(_)) | Err(_), Some(failure)) if typed => Err(failure),
        // The model has made no reply of this outcome, so the caller gets the error itself.
        (Err(_), None) if typed && let Some(error) = conversation.journal.declared_error() => Err(error),
        (said, _) => said,
    };
    said.map_err(|error| conversation.journal.explain(scope, error))
}

impl Dialogue<'_> {
    async fn run(&mut self) -> Result<Said> {
        let steps = self.scope.learner.config.limits.model_steps;
        let mut repairs = 0;
        let mut max_tokens = 0;
        let mut has_looked_again = false;
        for step in 1..=steps {
            if step == steps {
                self.tool_use = ToolUse::Closed;
            }
            let (mut prompt, wrapped) = prompt(self.scope, self.conversation, self.tool_use);
            prompt.max_tokens = max_tokens;
            let mut said = self.scope.complete(prompt).await?;
            if said.cut_off {
                max_tokens = self.scope.learner.config.limits.model_reply_tokens;
            }
            if self.tool_use == ToolUse::Closed || said.cut_off {
                said.calls.clear();
            }
            let calls = said.calls.clone();
            let reply = self.read(&said, wrapped).map_err(|problem| Code::NotUnderstood.because(problem));
            self.conversation.turns.push(Turn::Model(said));
            if !calls.is_empty() {
                match self.obey(&calls).await {
                    Some(said) => return Ok(said),
                    None if self.conversation.journal.has_strayed() => break,
                    None => continue,
                }
            }
            let problem = match reply.and_then(|reply| self.check_reply(reply)) {
                Ok(reply)
                    if !has_looked_again
                        && step < steps
                        && let Some(doubt) = self.doubt(&reply) =>
                {
                    has_looked_again = true;
                    self.conversation.turns.push(Turn::User(prompts::second_look(&doubt)));
                    continue;
                }
                Ok(reply) => return Ok(Said::Reply(reply)),
                Err(problem) => problem,
            };
            repairs += 1;
            if repairs > REPAIRS && problem.code() == Code::Refused {
                return Err(self.scope.refuse_flow(None, problem).await);
            }
            let problem = problem.message();
            if repairs > REPAIRS {
                return Err(Code::NotUnderstood
                    .because(format_args!("the agent's model gave no usable reply: {problem}")));
            }
            if self.tool_use != ToolUse::Required
                && self.conversation.protocol.is_some()
                && !self.conversation.journal.entries.is_empty()
            {
                self.tool_use = ToolUse::Closed;
            }
            self.conversation.turns.push(Turn::User(format!(
                "That cannot be used: {problem}. Try again, and write nothing else."
            )));
        }
        Err(Code::NotUnderstood.because("the agent's model did not come to a reply (its limits.model_steps)"))
    }

    /// What speaks against a typed reply to a request's first round.
    fn doubt(&self, reply: &Value) -> Option<String> {
        let schemas = self.conversation.protocol.as_ref()?.document.schemas()?;
        doubt(self.conversation.request.as_ref()?, &self.conversation.journal.steps(), reply, &schemas.reply)
    }

    /// The reply in what the model said, or what is wrong with it.
    fn read(&self, said: &Completion, wrapped: bool) -> Result<Value, String> {
        let typed = self.conversation.protocol.as_ref().and_then(|protocol| protocol.schemas.as_ref());
        match typed {
            _ if said.cut_off => {
                Err("it was cut off (limits.model_reply_tokens, the model's context, or the budget)".into())
            }
            _ if said.answer().is_empty() => Err("it is empty".into()),
            _ if self.must && self.failure.is_none() && self.conversation.journal.entries.is_empty() => {
                Err("no tool was called, so nothing has been done".into())
            }
            None if self.conversation.protocol.is_none() => Ok(said.answer().into()),
            None => Ok(if said.answer().starts_with("```") { said.code() } else { said.answer() }.into()),
            Some((_, schema)) => {
                let parsed = said.json().map(|mut reply| match reply.get_mut("value") {
                    Some(value) if wrapped => value.take(),
                    _ => reply,
                });
                // A reply that is a string often comes without its quotes.
                let reply = parsed.or_else(|error| {
                    Some(said.answer().into()).filter(|text| schema.accepts(text)).ok_or(error)
                });
                reply.map_err(|error| error.to_string())
            }
        }
    }

    /// Returns the reply as the model has written it, if the caller may have it and it fits the schema.
    fn check_reply(&self, reply: Value) -> Result<Value> {
        let schema = self.conversation.reply_schema();
        if !self.conversation.journal.is_replay() {
            self.conversation.screen.clear_reply(self.scope, &reply, schema)?;
        } else if let Some(schema) = schema
            && !self.conversation.journal.is_masked_replay(&reply)
        {
            schema.check(&reply).map_err(|violation| Code::SchemaViolation.because(violation))?;
        }
        Ok(reply)
    }

    /// Ends the model's work with a question or a refusal, if the caller may have its text.
    fn end_with(&self, said: Said, end: &mut Option<Said>) -> Result<(), String> {
        if !self.conversation.journal.is_replay() {
            said.restored(self.scope, self.conversation).map_err(|error| error.message().to_owned())?;
        }
        *end = Some(said);
        Ok(())
    }

    /// Carries out tool calls, up to the first that ends the model's work.
    async fn obey(&mut self, calls: &[ToolCall]) -> Option<Said> {
        let mut results = Vec::new();
        let mut end = None;
        // The calls of one turn were all written before the result of any.
        let untrusted = self.conversation.screen.untrusted.clone();
        let untrusted = untrusted.as_deref();
        for call in calls {
            let result = match self.conversation.toolbox.read(call) {
                _ if end.is_some() => Err("it was not run".into()),
                Ok(Action::Run(skill, input)) => self.run_skill(&skill, input, untrusted).await,
                Ok(Action::Ask(question)) => self
                    .end_with(Said::Question(question), &mut end)
                    .map(|()| "The caller's answer follows.".into()),
                Ok(Action::Decline(reason)) => {
                    self.end_with(Said::Declined(reason), &mut end).map(|()| "Declined.".into())
                }
                Ok(Action::Plan(calls)) => {
                    self.conversation.screen.plan(calls, untrusted).map(|()| "Planned.".into())
                }
                Err(problem) => Err(problem),
            };
            results.push(ToolResult::new(&call.id, shown(result)));
        }
        self.conversation.turns.push(Turn::Results(results));
        end
    }

    async fn run_skill(
        &mut self,
        skill: &str,
        input: Value,
        untrusted: Option<&str>,
    ) -> Result<Value, String> {
        let scope = self.scope;
        let journal = &mut self.conversation.journal;
        let is_equal = |entry: &&Entry| entry.skill == skill && same(&entry.input, &input);
        let earlier = match scope.available.is_idempotent(skill) {
            // It may answer otherwise once anything else has happened.
            true => journal.entries[self.known_before..].last().filter(is_equal),
            // What a routine did stands, even if the model would have done it differently.
            false => journal.entries.iter().find(is_equal).or_else(|| {
                journal
                    .entries
                    .iter()
                    .rfind(|entry| entry.skill == skill && journal.spent.contains(&entry.skill))
            }),
        };
        if let Some(entry) = earlier {
            self.tool_use = ToolUse::Closed;
            return entry
                .output
                .clone()
                .or_else(|error| outcome(&error))
                .map(|result| not_run_again(result, &entry.input));
        }
        if journal.entries.len() >= scope.learner.config.limits.routine_skill_calls as usize {
            self.tool_use = ToolUse::Closed;
            return Err("no more tools may be called".into());
        }
        let output = match self.call(skill, input, untrusted).await {
            Ok(output) => output,
            // Nothing has run, so the model may try again without that value.
            Err(refusal) => {
                let refusal = scope.refuse_flow(Some(skill), refusal).await;
                return Err(self.refusal.insert((skill.into(), refusal)).1.message().into());
            }
        };
        let is_slip = output
            .as_ref()
            .is_err_and(|error| matches!(error.code(), Code::SchemaViolation | Code::InvalidInput));
        let output = output.flatten();
        if !is_slip {
            // After a failure the effect is unknown, so a second try could be a second booking.
            let failure = output.clone().err().filter(|error| error.name().is_none());
            let unsafe_to_go_on = failure.is_some() && !scope.available.is_idempotent(skill);
            self.tool_use = if unsafe_to_go_on || self.tool_use == ToolUse::Closed {
                ToolUse::Closed
            } else {
                ToolUse::Optional
            };
            self.failure = failure;
        }
        output.or_else(|error| outcome(&error))
    }

    /// As [`Journal::call`](super::Journal::call), with stand-ins in the input and the result. It fails if the flow is refused.
    async fn call(
        &mut self,
        skill: &str,
        input: Value,
        untrusted: Option<&str>,
    ) -> Result<Result<Result<Value>>> {
        let scope = self.scope;
        let Conversation { journal, screen, .. } = &mut *self.conversation;
        if journal.is_replay() {
            return Ok(journal.call(scope, skill, Outgoing::plain(input)).await);
        }
        let (call, given) = match screen.clear_call(scope, skill, input, untrusted) {
            Ok(cleared) => cleared,
            Err(error) if error.code() == Code::Refused => return Err(error),
            Err(slip) => return Ok(Err(slip)),
        };
        self.refusal.take_if(|(refused, _)| refused == skill);
        let output = journal.call(scope, skill, call).await;
        Ok(output.map(|output| match journal.entries.last_mut() {
            Some(entry) => {
                screen.show_result(scope, entry, &given);
                entry.output.clone()
            }
            None => output.map(|_| Value::Null),
        }))
    }
}

/// A declared error is a result that the model can use. Of any other, it is told only the message.
pub(super) fn outcome(error: &Error) -> Result<Value, String> {
    let name = error.name().ok_or_else(|| error.message().to_owned())?;
    let note = "Do not report success. If the protocol has no reply for this error, decline.";
    Ok(json!({"error": {"name": name, "message": error.message()}, "note": note}))
}

/// The model must not take an earlier call's result for a new one's.
fn not_run_again(result: Value, input: &Value) -> Value {
    let mut shown = if result.is_object() { result } else { json!({"result": result}) };
    shown["not_run_again"] =
        format!("Nothing ran now. This is the result of the earlier call, with {input}").into();
    shown
}

/// A skill's result as the model sees it.
pub(super) fn shown(result: Result<Value, String>) -> String {
    let text = result.unwrap_or_else(|error| json!({"error": error})).to_string();
    match text.len() > LONGEST_RESULT {
        true => format!("{} (cut off)", &text[..text.floor_char_boundary(LONGEST_RESULT)]),
        false => text,
    }
}
