//! From OpenAPI's schemas, of 3.0 or 3.1, to JSON Schema 2020-12.
//!
//! Only keywords that are understood and well formed are kept. Leaving one out lets more through to the service,
//! which has the last word anyway.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{Documents, fields, keywords, prose, too_large};
use crate::{
    json::items,
    openapi::{Cause, LARGEST, catalog::DEFINITIONS},
    schema::normalize,
};

/// With this, a schema stays within the nesting that a card may have.
const MOST_LEVELS: usize = 16;
/// The cause of a broken reference has a copy of its document's URL.
const MOST_BROKEN: usize = 4_096;
/// How many parts of an `allOf` are searched for hidden properties.
const MOST_PARTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Request,
    Reply,
}

/// Where a schema is used, as far as that changes its meaning.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Usage {
    /// In a multipart body, where a binary string is a file.
    is_upload: bool,
    /// As one of several in an `allOf`. Its authors do not mean it to forbid the others' properties.
    is_part: bool,
}

/// Translates the schemas of one direction, and collects what they refer to.
pub(super) struct Schemas<'a> {
    documents: &'a Documents,
    direction: Direction,
    names: HashMap<(String, Usage), String>,
    taken: HashSet<String>,
    pending: Vec<(String, &'a Value, Usage)>,
    /// The references that could not be followed, and the keywords that could not be read.
    pub(super) broken: BTreeSet<Cause>,
}

/// Bytes, in a request or a reply.
pub(super) fn file_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "base64": {"type": "string", "contentEncoding": "base64"},
            "content_type": {"type": "string"},
            "filename": {"type": "string"},
        },
        "required": ["base64"],
        "additionalProperties": false,
    })
}

/// Gives a schema the description of its parameter or its body.
pub(super) fn described(mut schema: Value, owner: &Value) -> Value {
    let description = prose(&[&owner["description"]]);
    if !description.is_empty() {
        crate::json::set(&mut schema, "description", description);
    }
    schema
}

impl<'a> Schemas<'a> {
    pub(super) fn new(documents: &'a Documents, direction: Direction) -> Self {
        Self {
            documents,
            direction,
            names: HashMap::new(),
            taken: HashSet::new(),
            pending: Vec::new(),
            broken: BTreeSet::new(),
        }
    }

    pub(super) fn translate(&mut self, schema: &Value) -> Value {
        self.whole(schema, Usage::default())
    }

    pub(super) fn translate_upload(&mut self, schema: &Value) -> Value {
        self.whole(schema, Usage { is_upload: true, is_part: false })
    }

    /// All that the translated schemas refer to. Their size is added to `bytes`.
    pub(super) fn definitions(&mut self, bytes: &mut usize) -> Result<Map<String, Value>, Cause> {
        let mut definitions = Map::new();
        while let Some((name, schema, usage)) = self.pending.pop() {
            let schema = self.whole(schema, usage);
            *bytes += schema.to_string().len();
            if *bytes > LARGEST {
                return Err(too_large());
            }
            definitions.insert(name, schema);
        }
        Ok(definitions)
    }

    fn whole(&mut self, schema: &Value, usage: Usage) -> Value {
        let mut converted = self.convert(schema, usage, 0, &HashSet::new());
        normalize(&mut converted);
        converted
    }

    /// `inherited` are the hidden properties of the `allOf` that it is a part of.
    fn convert(&mut self, schema: &Value, usage: Usage, level: usize, inherited: &HashSet<String>) -> Value {
        if schema == false {
            return false.into();
        }
        if level > MOST_LEVELS {
            return json!({});
        }
        if usage.is_upload && is_binary(schema) {
            return described(file_schema(), schema);
        }
        let hidden: HashSet<_> = self.hidden(schema).into_iter().chain(inherited.iter().cloned()).collect();
        let is_combined = ["allOf", "$ref"].iter().any(|keyword| schema.get(keyword).is_some());
        let is_closed = schema["additionalProperties"] == false && !usage.is_part && !is_combined;
        let is_request = self.direction == Direction::Request;
        let inner = Usage { is_part: false, ..usage };
        let none = HashSet::new();

        let mut converted = Map::new();
        for (keyword, value) in fields(schema) {
            let mut keyword = keyword.as_str();
            let value = match (keyword, value) {
                ("$ref", Value::String(reference)) => {
                    let is_part = usage.is_part || schema.get("properties").is_some();
                    self.refer(reference, Usage { is_part, ..usage })
                }
                ("properties" | "patternProperties", Value::Object(properties)) => {
                    let mut kept = Map::new();
                    for (name, property) in properties {
                        if !hidden.contains(name) {
                            kept.insert(name.clone(), self.convert(property, inner, level + 1, &none));
                        } else if is_request && schema.get("additionalProperties").is_some() {
                            // A caller may send back an object that it has read.
                            kept.insert(name.clone(), json!({"readOnly": true}));
                        }
                    }
                    Some(kept.into())
                }
                ("additionalProperties", Value::Bool(false)) => is_closed.then_some(false.into()),
                ("items" | "additionalProperties", Value::Object(_)) => {
                    Some(self.convert(value, inner, level + 1, &none))
                }
                ("prefixItems", Value::Array(all)) if !all.is_empty() => {
                    Some(all.iter().map(|item| self.convert(item, inner, level + 1, &none)).collect())
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(all)) if !all.is_empty() => {
                    let has_others =
                        schema.get("properties").is_some() || (keyword == "allOf" && all.len() > 1);
                    let usage = Usage { is_part: usage.is_part || has_others, ..usage };
                    // The choices often overlap, and the service tells them apart by a discriminator.
                    if keyword == "oneOf" {
                        keyword = "anyOf";
                    }
                    Some(all.iter().map(|part| self.convert(part, usage, level + 1, &hidden)).collect())
                }
                ("required", Value::Array(names)) => {
                    let names = names.iter().filter_map(Value::as_str).filter(|name| !hidden.contains(*name));
                    Some(json!(names.collect::<IndexSet<_>>()))
                }
                ("pattern", Value::String(_)) if is_request => Some(value.clone()),
                _ => keywords::read(keyword, value, schema).unwrap_or_else(|_| {
                    self.broken
                        .insert(format!("`{keyword}: {}` is malformed", keryx_text::cut(&value.to_string())));
                    None
                }),
            };
            converted.extend(value.map(|value| (keyword.to_owned(), value)));
        }
        converted.into()
    }

    fn refer(&mut self, reference: &str, usage: Usage) -> Option<Value> {
        let key = (reference.to_owned(), usage);
        if !self.names.contains_key(&key) {
            let target = match self.documents.target(reference) {
                Ok(target) => target,
                Err(cause) => {
                    if self.broken.len() < MOST_BROKEN {
                        self.broken.insert(cause);
                    }
                    return None;
                }
            };
            let last = reference.rsplit(['/', '#']).next().unwrap_or_default();
            let mut name: String =
                last.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(64).collect();
            while name.is_empty() || !self.taken.insert(name.clone()) {
                name = format!("{name}_{}", self.names.len());
            }
            self.pending.push((name.clone(), target, usage));
            self.names.insert(key.clone(), name);
        }
        Some(format!("{DEFINITIONS}{}", self.names.get(&key)?).into())
    }

    /// The properties, its own or inherited, that are only for the other direction.
    fn hidden(&self, schema: &Value) -> Vec<String> {
        let mark = if self.direction == Direction::Request { "readOnly" } else { "writeOnly" };
        let is_marked = |property: &Value| {
            let mut parts =
                std::iter::once(property).chain(items(&property["allOf"]).iter().take(MOST_PARTS));
            parts.any(|part| {
                part[mark] == true || self.documents.resolve(part).is_ok_and(|part| part[mark] == true)
            })
        };
        // What a lone reference hides is its definition's concern.
        if ["properties", "required", "allOf"].iter().all(|keyword| schema.get(keyword).is_none()) {
            return Vec::new();
        }
        let mut hidden = Vec::new();
        let mut parts = vec![schema];
        for _ in 0..MOST_PARTS {
            let Some(part) = parts.pop() else { break };
            let marked = fields(&part["properties"]).filter(|(_, property)| is_marked(property));
            hidden.extend(marked.map(|(name, _)| name.clone()));
            parts.extend(items(&part["allOf"]).iter().take(MOST_PARTS));
            parts.extend(part["$ref"].as_str().and_then(|reference| self.documents.target(reference).ok()));
        }
        hidden
    }
}

fn is_binary(schema: &Value) -> bool {
    let is_raw = schema.get("contentMediaType").is_some() && schema.get("contentEncoding").is_none();
    let is_text = schema.get("properties").is_none() && schema.get("items").is_none();
    is_text && (schema["format"] == "binary" || schema["type"] == "file" || is_raw)
}
