//! What the operator sees of learned routines, and can do with them.

use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Routine, Script,
    learn::{Learned, Lesson, Origin, State},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lessons::Tally;
use crate::protocol;

/// What an agent has learned about one Protocol Document, and what that has saved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Learning {
    /// The document's hash.
    pub protocol: Hash,
    /// From its front matter, which may be a peer's text.
    pub name: String,
    /// Likewise.
    pub description: String,
    /// The agent that is called, if this one is the caller.
    pub peer: Option<Did>,
    /// Whether both sides have settled on it. One that stands for a repeated `ask` needs no agreement.
    pub agreed: bool,
    /// Requests that a routine answered.
    pub routine_answers: u64,
    /// Requests that the model answered.
    pub model_answers: u64,
    /// Model calls made: for answers, routines, examples and spot checks.
    pub model_calls: u64,
    /// Their tokens.
    pub tokens: u64,
    /// Model calls that the routines' answers would have taken, at the average of the model's own,
    /// less those spent on learning.
    pub model_calls_saved: i64,
    /// The same in tokens.
    pub tokens_saved: i64,
    /// The current routines, then the last few that were retired.
    pub routines: Vec<RoutineInfo>,
    /// Why no routine answers yet, if none does. It may quote a peer or the model.
    pub obstacle: Option<String>,
}

/// A learned routine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RoutineInfo {
    /// It changes with the source.
    pub id: Hash,
    /// Where it came from.
    pub origin: Origin,
    /// Whether it answers.
    pub state: State,
    /// Why it was retired, or for a pinned or disabled one, why it would have been.
    pub reason: Option<String>,
    /// Whether only the operator may take it away.
    pub pinned: bool,
    /// Whether it serves every caller.
    pub shared: bool,
    /// When it was made.
    pub created: Timestamp,
    /// A mapping's JSON, or JavaScript.
    pub source: String,
    /// The schemas of what it may be given, under each caller's DID and under `anyone`.
    pub guards: Value,
}

/// What the operator can do with a routine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "action", content = "source")]
#[non_exhaustive]
pub enum Control {
    /// Lets one that is pending or disabled answer.
    Approve,
    /// Stops it, and all learning for its document.
    Disable,
    /// Keeps it through failures, spot checks and changes of skills, and stops other learning.
    Pin,
    /// Undoes that.
    Unpin,
    /// Puts this JavaScript, pinned and unguarded, in the place of all of the document's routines.
    Replace(String),
    /// Asks the next callers of the document's task to negotiate.
    Invite,
    /// Deletes all that was learned about its document, recorded exchanges included.
    Forget,
}

pub(crate) fn apply(lesson: &mut Lesson, control: Control, chosen: impl Fn(&Learned) -> bool) -> Result<()> {
    match control {
        Control::Approve => approve(lesson, chosen)?,
        Control::Disable => change(lesson, chosen, |learned| learned.state = State::Disabled)?,
        Control::Pin => change(lesson, chosen, |learned| learned.pinned = true)?,
        Control::Unpin => change(lesson, chosen, |learned| learned.pinned = false)?,
        Control::Replace(source) => replace(lesson, Script::new(&source)),
        Control::Invite => lesson.invites = true,
        Control::Forget => *lesson = Lesson::default(),
    }
    Ok(())
}

fn change(lesson: &mut Lesson, chosen: impl Fn(&Learned) -> bool, change: fn(&mut Learned)) -> Result<()> {
    match lesson.routines.iter_mut().filter(|learned| chosen(learned)).map(change).count() {
        0 => Err(Code::InvalidInput
            .because("there is no such routine now: it was retired, or none has been learned yet")),
        _ => Ok(()),
    }
}

fn approve(lesson: &mut Lesson, chosen: impl Fn(&Learned) -> bool) -> Result<()> {
    // What a disabled routine was verified against may have changed meanwhile.
    let is_outdated =
        |learned: &&Learned| chosen(learned) && learned.state == State::Disabled && !learned.pinned;
    let outdated = lesson.routines.iter().filter(is_outdated);
    let outdated: Vec<_> =
        outdated.filter_map(|learned| Some((learned.routine.clone(), learned.failure.clone()?))).collect();
    change(lesson, &chosen, |learned| learned.state = State::Active)?;
    for (routine, reason) in outdated {
        lesson.retire(&reason, |learned| learned.routine == routine);
    }
    Ok(())
}

fn replace(lesson: &mut Lesson, script: Script) {
    lesson.routines.iter_mut().for_each(|learned| (learned.pinned, learned.state) = (false, State::Active));
    lesson.retire("the operator replaced it", |_| true);
    lesson.routines.push(Learned::new(Routine::Script(script), Origin::Operator, Timestamp::now()));
    lesson.agreed = lesson.frame.is_none();
    lesson.invites = false;
}

pub(crate) fn describe(subject: &Hash, lesson: &Lesson, tally: Tally) -> Result<Learning> {
    let document = protocol::parse(lesson.documents.first().map_or("", String::as_str).as_bytes())?;
    let info = |learned: &Learned, reason: Option<&String>| {
        let mut guards = json!(learned.guards);
        learned.shared.iter().for_each(|guard| guards["anyone"] = json!(guard));
        RoutineInfo {
            id: learned.id(subject),
            origin: learned.origin,
            state: learned.state,
            reason: reason.or(learned.failure.as_ref()).cloned(),
            pinned: learned.pinned,
            shared: learned.shared.is_some() || learned.origin == Origin::Operator,
            created: learned.created,
            source: learned.routine.source(),
            guards,
        }
    };
    let saved = |answering: u64, learning: u64| {
        (tally.routine_answers as f64 * answering as f64 / tally.model_answers.max(1) as f64
            - learning as f64)
            .round() as i64
    };
    let retired = lesson.retired.iter().map(|(learned, reason)| info(learned, Some(reason)));
    Ok(Learning {
        protocol: document.hash(),
        name: document.name().into(),
        description: document.description().into(),
        peer: lesson.peer,
        agreed: lesson.agreed || lesson.frame.is_some(),
        routine_answers: tally.routine_answers,
        model_answers: tally.model_answers,
        model_calls: tally.answering_calls.saturating_add(tally.learning_calls),
        tokens: tally.answering_tokens.saturating_add(tally.learning_tokens),
        model_calls_saved: saved(tally.answering_calls, tally.learning_calls),
        tokens_saved: saved(tally.answering_tokens, tally.learning_tokens),
        routines: lesson.routines.iter().map(|learned| info(learned, None)).chain(retired).collect(),
        obstacle: obstacle(lesson),
    })
}

fn obstacle(lesson: &Lesson) -> Option<String> {
    let has = |state| lesson.routines.iter().any(|learned| learned.state == state);
    let cause = match &lesson.obstacle {
        _ if has(State::Active) => return None,
        _ if has(State::Pending) => "a routine waits for `keryx routine approve`",
        _ if has(State::Disabled) => {
            "its routine is disabled, which stops learning; `keryx routine approve` undoes that"
        }
        Some(obstacle) => obstacle,
        None if !lesson.agreed && lesson.frame.is_none() => {
            "the caller has not negotiated it yet, as it does after a few calls"
        }
        None => "the recorded exchanges are too few, or too much alike",
    };
    Some(cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approving_a_document_acts_on_each_of_its_routines() {
        let mut lesson = Lesson::default();
        for (source, failure) in [("a", Some("outdated")), ("b", None), ("c", Some("outdated"))] {
            let learned =
                Learned::new(Routine::Script(Script::new(source)), Origin::Written, Timestamp::now());
            lesson.routines.push(Learned {
                state: State::Disabled,
                failure: failure.map(Into::into),
                ..learned
            });
        }
        apply(&mut lesson, Control::Approve, |_| true).unwrap();
        let left: Vec<_> =
            lesson.routines.iter().map(|learned| (learned.routine.source(), learned.state)).collect();
        assert_eq!((left, lesson.retired.len()), (vec![("b".into(), State::Active)], 2));
    }
}
