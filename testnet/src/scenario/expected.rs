//! Whether an outcome is the one that a line of a workload expects.

use keryx_meta_protocol::{Schema, json, learn::close};
use keryx_node::{Code, Error, Result};
use keryx_text::{list_names, parse_word};
use serde_json::{Number, Value};

#[derive(Debug)]
pub(super) enum Expected {
    /// A task's reply, without the fields that are not to be compared.
    Reply(Value),
    /// The phrases and numbers that the answer to a question must have.
    Mentions(Vec<Value>),
    /// An error's code, or the name of a declared one.
    Error(String),
}

impl Expected {
    /// From the `reply` of a question's line.
    pub(super) fn mentioning(reply: Value) -> Result<Self> {
        let all = match reply {
            Value::Array(all) => all,
            one => vec![one],
        };
        let is_fit =
            |one: &Value| one.is_number() || one.as_str().is_some_and(|text| !text.trim().is_empty());
        if all.is_empty() || !all.iter().all(is_fit) {
            return Err(Code::InvalidInput.because(
                "the `reply` to a question is a phrase or a number that the answer must have, or a list of them",
            ));
        }
        Ok(Self::Mentions(all))
    }

    pub(super) fn error(name: String, declared: &[String]) -> Result<Self> {
        if !declared.contains(&name) && parse_word::<Code>(&name).is_err() {
            let declared = list_names(declared.iter().map(String::as_str));
            return Err(Code::InvalidInput.because(format_args!(
                "{name:?} is neither an error's code nor one that the skills file declares: {declared}"
            )));
        }
        Ok(Self::Error(name))
    }

    pub(super) fn is_met_by(&self, outcome: Result<&Value, &Error>) -> bool {
        match (self, outcome) {
            (Self::Reply(expected), Ok(reply)) => has_fields(reply, expected),
            (Self::Mentions(all), Ok(Value::String(text))) => all.iter().all(|wanted| mentions(text, wanted)),
            (Self::Error(name), Err(error)) => error.code().as_str() == name || error.name() == Some(name),
            _ => false,
        }
    }
}

/// Takes the prose out of an expected reply, and fails if no reply with this schema could match the rest.
pub(super) fn fit_to(expected: &mut Value, schema: &Value, place: &str) -> Result<()> {
    let invalid = |cause: String| Err(Code::InvalidInput.because(cause));
    match (expected, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => {
            fields.retain(|key, _| known.get(key).is_none_or(|field| field["x-keryx-prose"] != true));
            if fields.is_empty() && place == "reply" && !known.is_empty() {
                return invalid("the `reply` has no field to compare, as prose is not compared".into());
            }
            let has_others = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"]
                .iter()
                .any(|keyword| schema.get(keyword).is_some_and(|value| *value != false));
            for (key, value) in fields {
                match known.get(key) {
                    Some(field) => fit_to(value, field, &format!("{place}.{key}"))?,
                    None if has_others => {}
                    None => {
                        let names = list_names(known.keys().map(String::as_str));
                        return invalid(format!("the task has no field `{place}.{key}`; it has: {names}"));
                    }
                }
            }
            Ok(())
        }
        (Value::Array(items), _) if schema["items"].is_object() => {
            items.iter_mut().try_for_each(|item| fit_to(item, &schema["items"], &format!("{place}[]")))
        }
        // It may leave required fields out. A part of a schema that refers to others cannot be checked alone.
        (Value::Object(_) | Value::Array(_), _)
            if schema.get("type").is_none_or(|kind| !kind.is_string() || kind == "object") =>
        {
            Ok(())
        }
        (value, _) => match Schema::compile(schema).map(|schema| schema.check(value)) {
            Ok(Err(violation)) => invalid(format!("`{place}` does not fit the task's schema: {violation}")),
            _ => Ok(()),
        },
    }
}

/// Whether a reply has these values. An object may have more fields, at any depth.
fn has_fields(reply: &Value, expected: &Value) -> bool {
    match (reply, expected) {
        (Value::Object(fields), Value::Object(wanted)) => {
            wanted.iter().all(|(key, value)| fields.get(key).is_some_and(|field| has_fields(field, value)))
        }
        (Value::Array(items), Value::Array(wanted)) => {
            items.len() == wanted.len()
                && items.iter().zip(wanted).all(|(item, value)| has_fields(item, value))
        }
        _ => close(reply, expected),
    }
}

fn mentions(text: &str, wanted: &Value) -> bool {
    let phrase = wanted.as_str().map_or_else(|| wanted.to_string(), |phrase| phrase.trim().to_lowercase());
    let text = text.to_lowercase().replace('−', "-");
    match phrase.parse::<Number>() {
        Ok(wanted) => numbers_in(&text).any(|number| json::equal(&number.into(), &wanted.clone().into())),
        Err(_) => has_phrase(&text, &phrase),
    }
}

/// Scripts without capitals are often written without spaces too, so only these are taken to join into words.
fn joins(c: char) -> bool {
    c.is_ascii_digit() || c.is_lowercase()
}

/// Not as a part of a longer word: "rain" is not in "train".
fn has_phrase(text: &str, phrase: &str) -> bool {
    text.match_indices(phrase).any(|(start, _)| {
        let is_joined_before = phrase.starts_with(joins) && text[..start].ends_with(joins);
        let is_joined_after = phrase.ends_with(joins) && text[start + phrase.len()..].starts_with(joins);
        !is_joined_before && !is_joined_after
    })
}

/// A comma before exactly three digits groups thousands, and any other parts two numbers.
fn numbers_in(text: &str) -> impl Iterator<Item = Number> {
    let bytes = text.as_bytes();
    let digits_at = |at: usize| bytes.iter().skip(at).take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = 0;
    let written = std::iter::from_fn(move || {
        let start = end + text[end..].find(|c: char| c.is_ascii_digit())?;
        end = start + digits_at(start);
        while bytes.get(end) == Some(&b',') && digits_at(end + 1) == 3 {
            end += 4;
        }
        if bytes.get(end) == Some(&b'.') && digits_at(end + 1) > 0 {
            end += 1 + digits_at(end + 1);
        }
        Some((&text[..start], &text[start..end]))
    });
    written.filter(|(before, _)| !before.ends_with(joins)).filter_map(|(before, number)| {
        let is_negative = before.strip_suffix('-').is_some_and(|rest| !rest.ends_with(joins));
        format!("{}{}", if is_negative { "-" } else { "" }, number.replace(',', "")).parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_go_by_value_and_phrases_by_whole_words() {
        for text in ["It is 12.", "12°C", "€12.00", "From 9-12, yes", "11,12", "今天12度"] {
            assert!(mentions(text, &json!(12)) && mentions(text, &json!("12.0")), "{text}");
        }
        for text in ["120", "-12", "It is −12", "12.5", "3.12", "12,000", "A12"] {
            assert!(!mentions(text, &json!(12)), "{text}");
        }
        assert!(mentions("About 1,200.50 in all", &json!(1200.5)) && mentions("At −3 degrees", &json!(-3)));
        assert!(mentions("RAIN, in Århus", &json!("Rain")) && mentions("今天下雨了", &json!("下雨")));
        assert!(!mentions("By train", &json!("rain")));
    }
}
