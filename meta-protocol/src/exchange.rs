//! A recorded request with what was done for it, and how its values are compared.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::{decimal::Decimal, json};

/// A larger or deeper exchange is not recorded, so its like stays with the model.
const LARGEST_EXCHANGE: usize = 32 * 1024;
const DEEPEST_EXCHANGE: usize = 24;
/// The error of floating point shows as at least this many digits, as in `0.30000000000000004`.
const NOISY_DIGITS: usize = 15;
/// It is at most this share of a number, or of 1 after a subtraction has left less.
const RELATIVE_NOISE: f64 = 1e-12;
/// However large a number is, a difference above this is no noise.
const LARGEST_NOISE: f64 = 1e-5;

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
    /// What it returned, or the message of its error.
    pub output: Value,
    /// The name of the declared error that it ended with, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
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

    /// Whether it is small enough to keep.
    pub fn is_recordable(&self) -> bool {
        serde_json::to_value(self).is_ok_and(|value| {
            json::check_depth(&value, DEEPEST_EXCHANGE).is_ok() && value.to_string().len() <= LARGEST_EXCHANGE
        })
    }
}

/// Whether two values say the same: every digit of their numbers, and JSON in a string whatever its
/// spacing.
pub fn same(left: &Value, right: &Value) -> bool {
    json::equal(&view(left), &view(right))
}

/// Like [`same`], for values that were computed: one may show the error of floating point.
pub fn close(left: &Value, right: &Value) -> bool {
    json::equal_by(&view(left), &view(right), differ_by_noise_at_most)
}

fn differ_by_noise_at_most(left: &Number, right: &Number) -> bool {
    let is_noisy = |number| Decimal::of(number).significant_digits() >= NOISY_DIGITS;
    let is_near = |(a, b): (f64, f64)| {
        (a - b).abs() <= (RELATIVE_NOISE * a.abs().max(b.abs()).max(1.0)).min(LARGEST_NOISE)
    };
    Decimal::of(left) == Decimal::of(right)
        || ((is_noisy(left) || is_noisy(right))
            && json::fits_a_float(left)
            && json::fits_a_float(right)
            && left.as_f64().zip(right.as_f64()).is_some_and(is_near))
}

/// Under a prose-only document a body is a string, which very often holds JSON. This is that JSON.
pub(crate) fn view(value: &Value) -> Cow<'_, Value> {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    text.and_then(|text| json::parse(text.as_bytes(), DEEPEST_EXCHANGE).ok())
        .map_or(Cow::Borrowed(value), Cow::Owned)
}

/// The different ones among some values, in order.
pub(crate) fn distinct<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    values.into_iter().fold(Vec::new(), |mut seen, value| {
        if !seen.iter().any(|other| same(other, value)) {
            seen.push(value);
        }
        seen
    })
}
