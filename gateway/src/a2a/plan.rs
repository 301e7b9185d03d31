//! What an A2A message asks of an agent that speaks no A2A.

use keryx_node::{Card, Message, SkillInfo};
use serde_json::{Map, Value, json};

use super::errors::{CONTENT_TYPE, invalid};
use crate::{
    json::items,
    tunnel::{Fault, plain_skills},
};

#[derive(Clone)]
pub(super) enum Job {
    Skill {
        name: String,
        request: Value,
        streams: bool,
    },
    Words(String),
    /// For its inbox.
    Mail(String),
}

impl Job {
    pub(super) fn of(card: &Card, params: &Value) -> Result<Self, Fault> {
        let message = &params["message"];
        let parts = items(&message["parts"]);
        if parts.iter().any(|part| !part["text"].is_string() && part.get("data").is_none()) {
            return Err(Fault::new(CONTENT_TYPE, "this agent takes only text and data parts"));
        }
        let text = parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");
        let mut all_data = parts.iter().filter_map(|part| part.get("data"));
        let (data, None) = (all_data.next().cloned(), all_data.next()) else {
            return Err(invalid("this agent takes at most one data part"));
        };
        let skills: Vec<_> = plain_skills(card).collect();
        let whole =
            || data.iter().fold(text.clone(), |text, data| format!("{text}\n{data}").trim_start().into());
        let skill = match (
            message["metadata"]["skill"].as_str().or(params["metadata"]["skill"].as_str()),
            skills.as_slice(),
        ) {
            (Some(name), _) => skills.iter().find(|skill| skill.name == name),
            (None, [only]) if data.is_some() || !card.understands => Some(only),
            (None, _) if card.understands => return Ok(Self::Words(whole())),
            (None, []) => return Ok(Self::Mail(whole())),
            (None, _) => None,
        };
        let skill = skill.ok_or_else(|| {
            let names =
                skills.iter().take(20).map(|skill| skill.name.as_str()).collect::<Vec<_>>().join(", ");
            invalid(format_args!("set `skill` in the message's metadata to one of: {names}"))
        })?;
        let request = data.map_or_else(|| from_text(skill, text), whole_numbers);
        Ok(Self::Skill { name: skill.name.clone(), request, streams: skill.stream })
    }

    /// The same, for an agent that is away.
    pub(super) fn as_message(&self) -> Message {
        match self {
            Self::Skill { name, request, .. } => Message::call(name, request).keep_reply(),
            Self::Words(text) => Message::ask(text).keep_reply(),
            Self::Mail(text) => text.as_str().into(),
        }
    }
}

/// Text is the request if it is a JSON object, and else fills the one string that the skill needs.
fn from_text(skill: &SkillInfo, text: String) -> Value {
    match (serde_json::from_str::<Value>(&text), items(&skill.input["required"])) {
        (Ok(object), _) if object.is_object() && skill.input["type"] != "string" => object,
        (_, [Value::String(field)]) if skill.input["properties"][field]["type"] == "string" => {
            json!({field: text})
        }
        (_, [])
            if skill.input["type"] == "object"
                && skill.input["properties"].as_object().is_none_or(Map::is_empty) =>
        {
            json!({})
        }
        _ => text.into(),
    }
}

/// Protobuf has only floats, so an SDK writes 3 as 3.0, which a program would not take for a count.
fn whole_numbers(value: Value) -> Value {
    match value {
        Value::Array(list) => list.into_iter().map(whole_numbers).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, whole_numbers(value))).collect()
        }
        Value::Number(number) => match number.as_str().strip_suffix(".0").map(str::parse::<i64>) {
            // Beyond this, a float is not known to be the integer that was meant.
            Some(Ok(whole)) if whole.unsigned_abs() < 1 << 53 => whole.into(),
            _ => number.into(),
        },
        _ => value,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{EXACT_NUMBERS, parse};

    #[test]
    fn protobufs_whole_floats_become_integers_where_that_is_exact() {
        let converted = whole_numbers(parse(r#"{"a":[3.0,-2.0,3.5,9007199254740991.0,9007199254740992.0]}"#));
        assert_eq!(converted.to_string(), r#"{"a":[3,-2,3.5,9007199254740991,9007199254740992.0]}"#);
        assert_eq!(whole_numbers(parse(EXACT_NUMBERS)).to_string(), EXACT_NUMBERS);
    }
}
