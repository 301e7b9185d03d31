//! Learning routines from what a model did: recorded exchanges, the mappings that explain them, and
//! the guards that keep a routine to inputs like those it was verified on.

mod derive;
mod guard;
mod lesson;
mod mapping;

use std::borrow::Cow;

pub use derive::{MAJORITY, derive, derive_despite_mistakes};
pub use guard::{Fit, Guard};
use keryx_identity::Hash;
pub use lesson::{Evidence, Learned, Lesson, Origin, State};
pub use mapping::Mapping;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json;

/// A larger or deeper exchange is not recorded, so its like stays with the model.
const LARGEST_EXCHANGE: usize = 32 * 1024;
const DEEPEST_EXCHANGE: usize = 24;

/// One request, and what was done for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// What the caller sent.
    pub request: Value,
    /// The skills that ran, in order.
    pub steps: Vec<Step>,
    /// How it ended.
    pub outcome: Outcome,
}

/// One run of a skill.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Its name.
    pub skill: String,
    /// What it was given.
    pub input: Value,
    /// What it returned.
    pub output: Value,
}

/// How an [`Exchange`] ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// With this reply.
    Reply(Value),
    /// With a question back.
    Asked,
    /// With a refusal.
    Declined,
}

impl Exchange {
    /// Its reply, if it got one.
    pub fn reply(&self) -> Option<&Value> {
        match &self.outcome {
            Outcome::Reply(reply) => Some(reply),
            _ => None,
        }
    }

    /// What tells it from any other.
    pub fn id(&self) -> Hash {
        Hash::of(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// Whether it is small enough to keep.
    pub fn is_recordable(&self) -> bool {
        serde_json::to_value(self).is_ok_and(|value| {
            json::check_depth(&value, DEEPEST_EXCHANGE).is_ok() && value.to_string().len() <= LARGEST_EXCHANGE
        })
    }
}

/// Whether two values say the same: numbers up to the error of floating point, and JSON in a string
/// whatever its spacing.
pub fn same(left: &Value, right: &Value) -> bool {
    fn equal(left: &Value, right: &Value) -> bool {
        match (left, right) {
            // Long integers are identifiers, in which every digit counts.
            (Value::Number(a), Value::Number(b)) if !a.is_f64() && !b.is_f64() => a == b,
            (Value::Number(a), Value::Number(b)) => a
                .as_f64()
                .zip(b.as_f64())
                .is_some_and(|(a, b)| (a - b).abs() <= 1e-12 * a.abs().max(b.abs()).max(1.0)),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
            }
            (Value::Object(a), Value::Object(b)) => {
                a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
            }
            _ => left == right,
        }
    }
    equal(&view(left), &view(right))
}

/// Under a prose-only document a body is a string, which very often holds JSON. This is that JSON.
fn view(value: &Value) -> Cow<'_, Value> {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    text.and_then(|text| json::parse(text.as_bytes(), DEEPEST_EXCHANGE).ok())
        .map_or(Cow::Borrowed(value), Cow::Owned)
}

/// The different ones among some values, in order.
fn distinct<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    values.into_iter().fold(Vec::new(), |mut seen, value| {
        if !seen.iter().any(|other| same(other, value)) {
            seen.push(value);
        }
        seen
    })
}
