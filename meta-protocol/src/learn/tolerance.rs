//! The ways in which a routine may differ from the model and still be right.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::derive::MAJORITY;
use crate::exchange::{Exchange, close};

/// The keyword by which a reply's schema marks a field as prose.
const MARK: &str = "x-keryx-prose";
/// A shorter text is more likely a name, a code or a choice. In bytes, so that scripts without spaces count too.
const SHORTEST_PROSE: usize = 16;
/// Fewer may all be computed, such as a weekday and a month.
const FEWEST_OWN_WORDS: usize = 5;

/// What a lesson has found out about its task. All else is compared exactly.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    /// Fields of the reply in which the model's own answers to one request have differed, as JSON
    /// pointers with `*` for any item of an array.
    pub prose: BTreeSet<String>,
    /// Idempotent skills that the model sometimes calls, and has judged that the task never needs.
    pub needless: BTreeSet<String>,
}

/// A field in which two replies have different texts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rewording<'a> {
    /// As in [`Tolerance::prose`].
    pub field: String,
    /// The field's schema.
    pub schema: &'a Value,
    /// The two texts, in the order of the replies.
    pub texts: [&'a str; 2],
}

impl Tolerance {
    /// Whether the field is known to be prose.
    pub fn allows(&self, rewording: &Rewording<'_>) -> bool {
        rewording.schema[MARK] == true || self.prose.contains(&rewording.field)
    }
}

impl Rewording<'_> {
    /// Whether the second text, which is the model's in `exchange`, may be of its own wording: not a
    /// choice, a format, or a copy from the request or a result.
    pub fn may_be_prose(&self, exchange: &Exchange) -> bool {
        let [_, text] = self.texts;
        let is_fixed =
            ["enum", "const", "pattern", "format"].iter().any(|key| self.schema.get(key).is_some());
        let is_wordy = text.len() >= SHORTEST_PROSE && (text.contains(' ') || !text.is_ascii());
        let mut given = exchange.steps.iter().map(|step| &step.output).chain([&exchange.request]);
        !is_fixed && is_wordy && !given.any(|value| leaves(value).iter().any(|leaf| *leaf == text))
    }

    /// The words of the model's text that are its own, and not from the request or a result.
    fn own_words(&self, exchange: &Exchange) -> BTreeSet<String> {
        let given = exchange.steps.iter().map(|step| &step.output).chain([&exchange.request]);
        let given: BTreeSet<_> = given.flat_map(leaves).filter_map(Value::as_str).flat_map(words).collect();
        words(self.texts[1]).filter(|word| !given.contains(word)).collect()
    }
}

/// The fields that the model words in three quite different ways in these exchanges. That shows prose where a
/// model always answers one request alike, as at temperature 0. A fixed sentence with other values does not.
pub fn freely_worded(found: &[(&Exchange, Rewording<'_>)]) -> BTreeSet<String> {
    let is_free = |field: &String| {
        let mut ways: Vec<BTreeSet<String>> = Vec::new();
        for (exchange, rewording) in found.iter().filter(|(_, rewording)| rewording.field == *field) {
            if !rewording.may_be_prose(exchange) {
                return false;
            }
            let own = rewording.own_words(exchange);
            let is_unlike =
                |other: &BTreeSet<String>| 2 * own.intersection(other).count() < own.len().min(other.len());
            if own.len() >= FEWEST_OWN_WORDS && ways.iter().all(is_unlike) {
                ways.push(own);
            }
        }
        ways.len() >= MAJORITY
    };
    let fields: BTreeSet<_> = found.iter().map(|(_, rewording)| rewording.field.clone()).collect();
    fields.into_iter().filter(is_free).collect()
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Where two replies with this schema have different texts. `None` if they differ in anything else.
pub fn rewordings<'a>(left: &'a Value, right: &'a Value, schema: &'a Value) -> Option<Vec<Rewording<'a>>> {
    let mut found = Vec::new();
    compare([left, right], schema, schema, String::new(), &mut found).then_some(found)
}

fn compare<'a>(
    [left, right]: [&'a Value; 2],
    schema: &'a Value,
    root: &'a Value,
    field: String,
    found: &mut Vec<Rewording<'a>>,
) -> bool {
    let reference = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let schema = reference.unwrap_or(schema);
    match (left, right) {
        _ if close(left, right) => true,
        // Under a document with no schemas, a body is one string that may hold anything.
        (Value::String(left), Value::String(right)) if !root.is_null() => {
            found.push(Rewording { field, schema, texts: [left, right] });
            !left.trim().is_empty() && !right.trim().is_empty()
        }
        (Value::Object(left), Value::Object(right)) if left.len() == right.len() => {
            left.iter().all(|(key, one)| {
                let inner = format!("{field}/{}", key.replace('~', "~0").replace('/', "~1"));
                right.get(key).is_some_and(|other| {
                    compare([one, other], &schema["properties"][key], root, inner, found)
                })
            })
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => left
            .iter()
            .zip(right)
            .all(|(one, other)| compare([one, other], &schema["items"], root, format!("{field}/*"), found)),
        _ => false,
    }
}

/// Every value within one that is neither an array nor an object.
pub(crate) fn leaves(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn three_unlike_wordings_are_prose_and_one_sentence_with_other_values_is_not() {
        let is_prose = |texts: [&str; 3]| {
            let exchange = |text: &str| Exchange {
                request: json!({"place": "Oslo"}),
                steps: Vec::new(),
                outcome: crate::exchange::Outcome::Reply(text.into()),
            };
            let exchanges = texts.map(exchange);
            let schema = json!({});
            let rewording = |text| Rewording { field: String::new(), schema: &schema, texts: ["", text] };
            !freely_worded(&exchanges.iter().zip(texts.map(rewording)).collect::<Vec<_>>()).is_empty()
        };
        assert!(is_prose([
            "Expect a wet day in Oslo, so dress for it!",
            "Oslo will see some sun: enjoy your trip!",
            "Pack warm clothes when you visit Oslo.",
        ]));
        assert!(!is_prose([
            "Your table in Oslo is booked for Monday 3 March.",
            "Your table in Oslo is booked for Friday 9 May.",
            "Your tables in Oslo are booked for Sunday 1 June.",
        ]));
    }

    #[test]
    fn only_texts_may_differ_and_only_marked_or_known_ones_are_allowed() {
        let schema =
            json!({"properties": {"days": {"items": {"properties": {"tip": {"x-keryx-prose": true}}}}}});
        let reply =
            |tip: &str, city: &str, high: u32| json!({"city": city, "days": [{"tip": tip, "high": high}]});
        let model = reply("Take a coat.", "Oslo", 3);
        let allowed = |ours: Value| {
            let found = rewordings(&ours, &model, &schema)?;
            Some(
                found
                    .iter()
                    .map(|one| (one.field.clone(), Tolerance::default().allows(one)))
                    .collect::<Vec<_>>(),
            )
        };
        assert_eq!(allowed(reply("Dress warmly.", "Oslo", 3)), Some(vec![("/days/*/tip".into(), true)]));
        assert_eq!(allowed(reply("Take a coat.", "Bergen", 3)), Some(vec![("/city".into(), false)]));
        assert_eq!(allowed(reply("Dress warmly.", "Oslo", 4)), None);
        assert_eq!(allowed(reply(" ", "Oslo", 3)), None);
    }
}
