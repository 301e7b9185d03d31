//! The descriptions and schemas of the chosen skills, made to fit on one card.

use std::collections::{HashMap, VecDeque};

use keryx_node::{Code, Result};
use serde_json::{Map, Value, json};

use super::catalog::{Catalog, DEFINITIONS, Input, Offer};
use crate::{json::depth, schema::subschemas};

/// A card has at most 1 MiB, and needs some of it for the agent itself.
const CARD_BYTES: usize = 960 << 10;
/// A skill's hash, flags and errors, and the names of its fields.
const SKILL_BYTES: usize = 200;
/// A skill's Protocol Document has at most 256 KiB, for both schemas.
const REQUEST_BYTES: usize = 128 << 10;
/// A reply's schema only informs, and in a large API it leads to most others.
const REPLY_BYTES: usize = 16 << 10;
/// Of a request's schema, when there is little room.
const BRIEF_BYTES: usize = 1 << 10;
/// The validator's compiler recurses along references, so their nesting in sum must fit a thread's stack.
const MOST_LEVELS: usize = 400;

/// A skill as its callers see it.
pub(super) struct Entry {
    pub(super) description: String,
    pub(super) input: Value,
    pub(super) output: Value,
}

/// How much is said of each skill.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Full,
    NoReplies,
    Brief,
}

struct Definition<'a> {
    schema: &'a Value,
    bytes: usize,
    levels: usize,
}

struct Definitions<'a>(HashMap<&'a str, Definition<'a>>);

/// An entry for each offer with the inputs that callers give, in as much detail as fits.
pub(super) fn entries(catalog: &Catalog, chosen: &[(&Offer, Vec<&Input>)]) -> Result<(Vec<Entry>, Detail)> {
    let requests = Definitions::new(&catalog.request_definitions);
    let replies = Definitions::new(&catalog.reply_definitions);
    for detail in [Detail::Full, Detail::NoReplies, Detail::Brief] {
        let mut room = CARD_BYTES;
        let fitting = chosen.iter().map(|(offer, inputs)| {
            let entry = Entry {
                description: description(offer, detail),
                input: request_schema(inputs, &requests, detail),
                output: reply_schema(offer, &replies, detail),
            };
            let text = offer.name.len() + entry.description.len();
            room = room.checked_sub(SKILL_BYTES + text + size(&entry.input) + size(&entry.output))?;
            Some(entry)
        });
        if let Some(entries) = fitting.collect() {
            return Ok((entries, detail));
        }
    }
    Err(Code::TooLarge.because(format_args!(
        "{} skills do not fit on a card of 1 MiB; name fewer with --tools",
        chosen.len()
    )))
}

/// The request's schema with nothing but the names of its fields.
pub(super) fn outline(inputs: &[&Input]) -> Value {
    object(inputs, |_| json!({}))
}

fn description(offer: &Offer, detail: Detail) -> String {
    match detail {
        Detail::Brief => offer.description.lines().next().unwrap_or_default().into(),
        _ => offer.description.clone(),
    }
}

fn request_schema(inputs: &[&Input], definitions: &Definitions<'_>, detail: Detail) -> Value {
    let mut schema = object(inputs, |input| definitions.inline(&input.schema));
    if detail != Detail::Brief {
        return definitions.attach(schema, REQUEST_BYTES);
    }
    drop_prose(&mut schema);
    let mut schema = definitions.attach(schema, BRIEF_BYTES);
    drop_prose(&mut schema);
    schema
}

/// Services stray from their documents, and by then the operation has run. So any reply is let through.
fn reply_schema(offer: &Offer, definitions: &Definitions<'_>, detail: Detail) -> Value {
    let Some(documented) = offer.output.as_ref().filter(|_| detail == Detail::Full) else { return json!({}) };
    let documented = definitions.inline(documented);
    if size(&documented) > 2 * REPLY_BYTES {
        return json!({});
    }
    definitions.attach(json!({"anyOf": [documented, {}]}), REPLY_BYTES)
}

/// A misspelt filter is refused, where dropping it would give a wrong result.
fn object(inputs: &[&Input], schema: impl Fn(&Input) -> Value) -> Value {
    let properties: Map<_, _> = inputs.iter().map(|input| (input.key.clone(), schema(input))).collect();
    let required: Vec<_> = inputs.iter().filter(|input| input.is_required).map(|input| &input.key).collect();
    let mut object = json!({"type": "object", "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        object["required"] = json!(required);
    }
    object
}

impl<'a> Definitions<'a> {
    fn new(all: &'a Map<String, Value>) -> Self {
        let measure = |(name, schema): (&'a String, &'a Value)| {
            (name.as_str(), Definition { schema, bytes: size(schema), levels: depth(schema) + 1 })
        };
        Self(all.iter().map(measure).collect())
    }

    /// Puts what a schema refers to in its place, as some hosts of tools want a type on each parameter.
    fn inline(&self, schema: &Value) -> Value {
        let mut own = schema.as_object().cloned().unwrap_or_default();
        let reference = own.shift_remove("$ref");
        let target = reference.as_ref().and_then(|reference| self.0.get(name_in(reference)?));
        let is_prose = |keyword: &String| ["title", "description", "default"].contains(&keyword.as_str());
        match target.and_then(|target| target.schema.as_object()) {
            Some(target) if own.keys().all(is_prose) => target.clone().into_iter().chain(own).collect(),
            _ => schema.clone(),
        }
    }

    /// Adds what a schema refers to, the nearest first. What there is no room for takes any value.
    fn attach(&self, mut schema: Value, bytes: usize) -> Value {
        let mut bytes = bytes.saturating_sub(size(&schema));
        let mut levels = MOST_LEVELS;
        let mut attached = Map::new();
        let mut wanted = VecDeque::new();
        references(&schema, &mut wanted);
        while let Some(name) = wanted.pop_front() {
            if attached.contains_key(name) {
                continue;
            }
            let definition = match self.0.get(name) {
                Some(definition) if definition.bytes <= bytes && definition.levels <= levels => {
                    bytes -= definition.bytes;
                    levels -= definition.levels;
                    references(definition.schema, &mut wanted);
                    definition.schema.clone()
                }
                _ => json!({}),
            };
            attached.insert(name.into(), definition);
        }
        if !attached.is_empty() {
            schema["$defs"] = attached.into();
        }
        schema
    }
}

fn references<'a>(value: &'a Value, found: &mut VecDeque<&'a str>) {
    found.extend(name_in(&value["$ref"]));
    match value {
        Value::Array(items) => items.iter().for_each(|item| references(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| references(field, found)),
        _ => {}
    }
}

fn name_in(reference: &Value) -> Option<&str> {
    reference.as_str()?.strip_prefix(DEFINITIONS)
}

fn drop_prose(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|keyword, _| keyword != "description" && keyword != "title");
    subschemas(fields).into_iter().for_each(drop_prose);
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}
