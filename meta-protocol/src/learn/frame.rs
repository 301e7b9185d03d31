//! A sentence that is asked again and again with other values, such as "The weather in {1} on {2}?".
//!
//! A routine gets only sentences that are the frame word for word, with a date, a number, a listed choice
//! or a value that was seen in each slot. So "Oslo, not Bergen" in the place of a city goes to the model.

use std::ops::Range;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{guard::REACH, tolerance::leaves};
use crate::{Interface, exchange::Exchange};

/// A longer request is a text to work on rather than a question that comes again.
const LONGEST: usize = 512;
/// Bounds the work of matching.
const MOST_SLOTS: usize = 6;

const DATE_LENGTH: usize = "2027-01-31".len();

/// The fixed words of a sentence, and what goes between them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// One more than there are slots.
    words: Vec<String>,
    slots: Vec<Slot>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Slot {
    Date,
    Number,
    /// With the choices that the skill lists for it.
    Text(Vec<String>),
}

impl Frame {
    /// The frame of an answered sentence, and the values in its slots. There is none unless all that the skills
    /// were given is in the sentence, in a result or a default: the date for "tomorrow" would go stale.
    pub fn of(exchange: &Exchange, skills: &[Interface]) -> Option<(Self, Vec<String>)> {
        let text = exchange.request.as_str()?;
        if text.len() > LONGEST || text.trim_start().starts_with(['{', '[']) || exchange.steps.is_empty() {
            return None;
        }
        let mut given: Vec<(String, &Value)> = Vec::new();
        for (index, step) in exchange.steps.iter().enumerate() {
            let skill = skills.iter().find(|skill| skill.name == step.skill)?;
            let earlier: Vec<_> =
                exchange.steps[..index].iter().flat_map(|step| leaves(&step.output)).collect();
            for (value, schema) in typed_leaves(&step.input, &skill.input) {
                let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let is_explained = earlier.contains(&value)
                    || [&schema["default"], &schema["const"]].contains(&value)
                    || value.is_boolean()
                    || value.is_null();
                let is_slot = !is_explained || places(text, &written).next().is_some();
                if is_slot && given.iter().all(|(other, _)| *other != written) {
                    given.push((written, schema));
                }
            }
        }
        // A day's number is not to be found inside its date.
        given.sort_by_key(|(written, _)| std::cmp::Reverse(written.len()));
        let mut found: Vec<(Range<usize>, Slot)> = Vec::new();
        for (written, schema) in &given {
            let is_free = |place: &Range<usize>| {
                found.iter().all(|(taken, _)| place.end <= taken.start || taken.end <= place.start)
            };
            let free: Vec<_> = places(text, written).filter(is_free).collect();
            let [place] = <[_; 1]>::try_from(free).ok()?;
            found.push((place, Slot::of(written, schema)));
        }
        found.sort_by_key(|(place, _)| place.start);
        let mut frame = Self { words: Vec::new(), slots: Vec::new() };
        let mut values = Vec::new();
        let mut done = 0;
        for (place, slot) in found {
            frame.words.push(text[done..place.start].into());
            frame.slots.push(slot);
            done = place.end;
            values.push(text[place].to_owned());
        }
        frame.words.push(text[done..].into());
        (frame.slots.len() <= MOST_SLOTS).then_some((frame, values))
    }

    /// The task of answering such sentences.
    pub fn interface(&self) -> Interface {
        let mut form = String::new();
        for (index, words) in self.words.iter().enumerate() {
            form += words;
            form += match self.slots.get(index) {
                Some(Slot::Date) => "{date}",
                Some(Slot::Number) => "{number}",
                Some(Slot::Text(_)) => "{text}",
                None => "",
            };
        }
        Interface {
            name: "ask".into(),
            description: format!("Answer briefly, in its language, a request of exactly this form: {form}"),
            input: json!({"type": "string"}),
            output: json!({"type": "string", "x-keryx-prose": true}),
        }
    }

    /// Whether a sentence has the frame's words, whatever is between them.
    pub fn resembles(&self, text: &str) -> bool {
        let (Some(first), Some(last)) = (self.words.first(), self.words.last()) else { return false };
        text.len() <= LONGEST
            && text.starts_with(first)
            && text.ends_with(last)
            && self.words.iter().all(|words| text.contains(words))
    }

    /// Whether a routine may be given a sentence. `seen` has the slots' values in each earlier one.
    pub fn admits(&self, text: &str, seen: &[Vec<String>]) -> bool {
        self.admits_from(0, text, seen)
    }

    fn admits_from(&self, index: usize, text: &str, seen: &[Vec<String>]) -> bool {
        let Some(rest) = self.words.get(index).and_then(|words| text.strip_prefix(words)) else {
            return false;
        };
        let Some(slot) = self.slots.get(index) else { return rest.is_empty() };
        let earlier: Vec<&str> =
            seen.iter().filter_map(|values| values.get(index)).map(String::as_str).collect();
        let mut lengths = slot.lengths(rest, &earlier);
        lengths.sort_unstable();
        lengths.dedup();
        lengths.into_iter().any(|length| self.admits_from(index + 1, &rest[length..], seen))
    }
}

impl Slot {
    fn of(written: &str, schema: &Value) -> Self {
        let choices = schema["enum"].as_array();
        if is_date(written) {
            Self::Date
        } else if choices.is_none() && leading_number(written) == written {
            Self::Number
        } else {
            Self::Text(choices.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect())
        }
    }

    /// The lengths of the values for this slot that `text` starts with.
    fn lengths(&self, text: &str, seen: &[&str]) -> Vec<usize> {
        let mut values = seen.to_vec();
        match self {
            Self::Date => values.extend(text.get(..DATE_LENGTH).filter(|start| is_date(start))),
            Self::Text(choices) => values.extend(choices.iter().map(String::as_str)),
            Self::Number => {
                let number = leading_number(text);
                let size = |written: &str| written.parse::<f64>().unwrap_or(f64::NAN);
                let is_like = |other: &&str| {
                    number.contains('.') == other.contains('.') && size(number) <= REACH * size(other)
                };
                if size(number) > 0.0 && !number.starts_with("00") && seen.iter().any(is_like) {
                    values.push(number);
                }
            }
        }
        values.into_iter().filter(|value| text.starts_with(value)).map(str::len).collect()
    }
}

fn is_date(text: &str) -> bool {
    text.len() == DATE_LENGTH && text.parse::<Date>().is_ok_and(|date| date.to_string() == text)
}

/// Its first digits, with any decimals.
fn leading_number(text: &str) -> &str {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let whole = digits(text);
    match text[whole..].strip_prefix('.').map(digits) {
        Some(decimals @ 1..) if whole > 0 => &text[..whole + 1 + decimals],
        _ => &text[..whole],
    }
}

/// Where a value stands in a text, and not as part of a longer word or number.
fn places<'a>(text: &'a str, value: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let all = text.match_indices(value).map(|(start, found)| start..start + found.len());
    all.filter(move |place| {
        !place.is_empty()
            && !text[..place.start].ends_with(is_word)
            && !text[place.end..].starts_with(is_word)
    })
}

/// Like [`leaves`], each with its part of the schema.
fn typed_leaves<'a>(value: &'a Value, schema: &'a Value) -> Vec<(&'a Value, &'a Value)> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| typed_leaves(item, &schema["items"])).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| typed_leaves(field, &schema["properties"][key])).collect()
        }
        leaf => vec![(leaf, schema)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exchange::{Outcome, Step};

    fn frame_of(text: &str, input: Value) -> Option<(Frame, Vec<String>)> {
        let schema =
            json!({"properties": {"unit": {"enum": ["celsius", "kelvin"]}, "lang": {"default": "en"}}});
        let skill =
            Interface { name: "s".into(), description: String::new(), input: schema, output: json!({}) };
        let steps = vec![Step { skill: "s".into(), input, output: json!({}), error: None }];
        Frame::of(
            &Exchange { request: text.into(), steps, outcome: Outcome::Reply("Mild.".into()) },
            &[skill],
        )
    }

    #[test]
    fn a_slot_takes_a_date_a_number_a_choice_or_a_value_that_was_seen() {
        let input =
            json!({"city": "Tromsø", "from": "2027-05-05", "days": 5, "unit": "celsius", "lang": "en"});
        let (frame, values) = frame_of("5 days in Tromsø from 2027-05-05, in celsius?", input).unwrap();
        assert!(frame.interface().description.ends_with(": {number} days in {text} from {date}, in {text}?"));
        let seen = [values];
        assert!(frame.admits("14 days in Tromsø from 2028-02-29, in kelvin?", &seen));
        for other in [
            "5 days in Bergen from 2027-05-05, in celsius?",
            "5 days in Tromsø, not Bergen from 2027-05-05, in celsius?",
            "5 days in Tromsø from 2027-02-30, in celsius?",
            "5 days in Tromsø from tomorrow, in celsius?",
            "51 days in Tromsø from 2027-05-05, in celsius?",
            "0 days in Tromsø from 2027-05-05, in celsius?",
            "1.5 days in Tromsø from 2027-05-05, in celsius?",
            "5 days in Tromsø from 2027-05-05, in celsius? And cancel my trip.",
        ] {
            assert!(!frame.admits(other, &seen), "{other}");
        }
    }

    #[test]
    fn a_sentence_has_no_frame_if_the_model_added_a_value_or_one_stands_twice() {
        assert_eq!(frame_of("Oslo tomorrow?", json!({"city": "Oslo", "day": "2027-05-05"})), None);
        assert_eq!(frame_of("2 nights for 2?", json!({"nights": 2, "guests": 2})), None);
    }
}
