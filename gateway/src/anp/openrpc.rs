//! Reading the methods of an OpenRPC document, with its references.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ptr,
};

use keryx_node::{Code, Result};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::LONGEST_URL;
use crate::json::items;

/// References to references. More would be a loop.
const LONGEST_CHAIN: usize = 8;
/// A parameter's name is copied into each method that refers to it.
const LONGEST_NAME: usize = 256;
const MOST_PARAMETERS: usize = 1_024;
/// These are for all interfaces of one agent.
const MOST_METHODS: usize = 2_048;
const METHOD_BYTES: usize = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Method {
    pub(crate) name: String,
    pub(crate) description: String,
    /// The JSON Schema of its parameters, as one object.
    pub(crate) input: Value,
    pub(super) url: String,
    /// Whether its URL is at the domain that the user named.
    pub(super) signed: bool,
    /// The parameters' names in order, if it takes them only by position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    positions: Option<Vec<String>>,
    /// Whether its interface says that a person must authorize each call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) needs_person: bool,
}

/// What an agent's methods have taken so far. References make them larger than their documents.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    methods: usize,
    bytes: usize,
}

/// Reads one interface.
pub(super) struct Reader<'a> {
    document: &'a Value,
    url: &'a Url,
    /// The other documents that have been fetched.
    others: &'a HashMap<Url, Value>,
    /// Those that a reference leads to, and that have not been.
    pub(super) wanted: BTreeSet<Url>,
    /// The bytes that schemas may still take. Each method gets a copy of those that it refers to.
    pub(super) room: usize,
}

/// A part of a document.
#[derive(Clone, Copy)]
struct Part<'a> {
    json: &'a Value,
    /// The document's URL.
    base: &'a Url,
    /// The schema around it that has definitions of its own. pydantic refers to them as if that were the document.
    scope: &'a Value,
}

/// The schemas that one method refers to, in the order of their numbers.
#[derive(Default)]
struct Definitions<'a> {
    parts: Vec<Part<'a>>,
    numbers: HashMap<*const Value, usize>,
}

impl Method {
    /// The `params` of a request.
    pub(super) fn params(&self, request: Value) -> Result<Value> {
        let (Some(names), Value::Object(given)) = (&self.positions, &request) else { return Ok(request) };
        if let Some(unknown) = given.keys().find(|name| !names.contains(name)) {
            return Err(
                Code::SchemaViolation.because(format_args!("the method has no parameter {unknown:?}"))
            );
        }
        let count = names.iter().rposition(|name| given.contains_key(name)).map_or(0, |last| last + 1);
        Ok(names[..count].iter().map(|name| given.get(name).cloned().unwrap_or_default()).collect())
    }
}

impl Tally {
    fn add(&mut self, methods: usize, bytes: usize) -> Result<()> {
        self.methods += methods;
        self.bytes += bytes;
        if self.methods > MOST_METHODS || self.bytes > METHOD_BYTES {
            return Err(Code::TooLarge.because(format_args!(
                "a node reads at most {MOST_METHODS} methods of an ANP agent, of {} MiB with their references written out",
                METHOD_BYTES >> 20
            )));
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        document: &'a Value,
        url: &'a Url,
        others: &'a HashMap<Url, Value>,
        room: usize,
    ) -> Self {
        Self { document, url, others, wanted: BTreeSet::new(), room }
    }

    /// Each method, or why it cannot be called. `locate` is given the method's own `servers`, and returns its
    /// URL and whether that is signed for.
    pub(super) fn methods(
        &mut self,
        tally: &mut Tally,
        locate: impl Fn(&Value) -> Option<(Url, bool)>,
    ) -> Result<Vec<Result<Method, String>>> {
        tally.add(items(&self.document["methods"]).len(), 0)?;
        let mut seen = HashSet::new();
        let mut methods = Vec::new();
        for json in items(&self.document["methods"]) {
            match self.follow(Part { json, base: self.url, scope: json }) {
                Ok(part) if seen.insert(ptr::from_ref(part.json)) => {
                    let name = short(part.json["name"].as_str().unwrap_or_default());
                    let method = self.method(part, &locate).map_err(|cause| format!("{name:?} {cause}"));
                    tally.add(0, json!(method).to_string().len())?;
                    methods.push(method);
                }
                Ok(_) => {}
                Err(cause) => methods.push(Err(format!("a method {cause}"))),
            }
        }
        Ok(methods)
    }

    fn method(
        &mut self,
        part: Part<'a>,
        locate: impl Fn(&Value) -> Option<(Url, bool)>,
    ) -> Result<Method, String> {
        let json = part.json;
        let name = json["name"].as_str().ok_or("has no name")?;
        let (url, signed) = locate(&json["servers"]).ok_or_else(|| {
            format!("has no server, or only one without TLS or with a URL of over {LONGEST_URL} bytes")
        })?;
        if items(&json["params"]).len() > MOST_PARAMETERS {
            return Err(format!("has over {MOST_PARAMETERS} parameters"));
        }
        let mut schemas = Vec::new();
        let mut required = Vec::new();
        for parameter in items(&json["params"]) {
            let parameter = self.follow(Part { json: parameter, ..part })?;
            let name = parameter.json["name"].as_str().filter(|name| name.len() <= LONGEST_NAME);
            let name = name.ok_or("has a parameter without a usable name")?;
            let schema = &parameter.json["schema"];
            schemas.push((name, Part { json: schema, base: parameter.base, scope: schema }));
            required.extend((parameter.json["required"] == true).then_some(name));
        }
        // What cannot be resolved is left for the agent to check.
        let untyped =
            || json!({"properties": schemas.iter().map(|(name, _)| (*name, json!({}))).collect::<Value>()});
        let mut input = self.bundle(&schemas).unwrap_or_else(untyped);
        input["type"] = "object".into();
        input["required"] = json!(required);
        let names = schemas.iter().map(|(name, _)| (*name).to_owned());
        Ok(Method {
            name: name.into(),
            description: json["description"].as_str().or(json["summary"].as_str()).unwrap_or_default().into(),
            input,
            url: url.into(),
            signed,
            positions: (json["paramStructure"] == "by-position").then(|| names.collect()),
            needs_person: false,
        })
    }

    /// One schema with these properties, and with all that they refer to in its `$defs`.
    fn bundle(&mut self, properties: &[(&str, Part<'a>)]) -> Option<Value> {
        let mut definitions = Definitions::default();
        let mut bundle = json!({"properties": {}});
        for (name, part) in properties {
            bundle["properties"][name] = self.copy(*part, &mut definitions)?;
        }
        let mut number = 0;
        while let Some(part) = definitions.parts.get(number).copied() {
            bundle["$defs"][format!("d{number}")] = self.copy(part, &mut definitions)?;
            number += 1;
        }
        Some(bundle)
    }

    fn copy(&mut self, part: Part<'a>, definitions: &mut Definitions<'a>) -> Option<Value> {
        if self.room == 0 {
            return None;
        }
        self.room = self.room.saturating_sub(part.json.to_string().len());
        if part.json.is_null() { Some(json!({})) } else { self.rewrite(part, definitions) }
    }

    /// A schema, or a list of them, with its references pointing into the bundle.
    fn rewrite(&mut self, mut part: Part<'a>, definitions: &mut Definitions<'a>) -> Option<Value> {
        let fields = match part.json {
            Value::Object(fields) => fields,
            Value::Array(list) => {
                return list.iter().map(|json| self.rewrite(Part { json, ..part }, definitions)).collect();
            }
            other => return Some(other.clone()),
        };
        if fields.contains_key("$defs") || fields.contains_key("definitions") {
            part.scope = part.json;
        }
        let mut copy = Map::new();
        for (keyword, json) in fields {
            let value = match (keyword.as_str(), json) {
                ("$defs" | "definitions" | "$id" | "$schema", _) => continue,
                ("const" | "enum" | "default" | "examples" | "example", _) => json.clone(),
                ("$ref", Value::String(reference)) => {
                    let target = self.target(part, reference)?;
                    let next = definitions.parts.len();
                    let number = *definitions.numbers.entry(ptr::from_ref(target.json)).or_insert(next);
                    definitions.parts.extend((number == next).then_some(target));
                    format!("#/$defs/d{number}").into()
                }
                ("properties" | "patternProperties" | "dependentSchemas", Value::Object(named)) => named
                    .iter()
                    .map(|(name, json)| {
                        Some((name.as_str(), self.rewrite(Part { json, ..part }, definitions)?))
                    })
                    .collect::<Option<_>>()?,
                _ => self.rewrite(Part { json, ..part }, definitions)?,
            };
            copy.insert(keyword.clone(), value);
        }
        Some(copy.into())
    }

    /// What a method or a parameter stands for, if it is a reference.
    fn follow(&mut self, mut part: Part<'a>) -> Result<Part<'a>, String> {
        for _ in 0..=LONGEST_CHAIN {
            let Some(reference) = part.json["$ref"].as_str() else { return Ok(part) };
            part = self
                .target(part, reference)
                .ok_or_else(|| format!("refers to {:?}, which was not found", short(reference)))?;
        }
        Err("has references that go in a circle".into())
    }

    fn target(&mut self, from: Part<'a>, reference: &str) -> Option<Part<'a>> {
        if reference.len() > LONGEST_URL {
            return None;
        }
        let (place, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        let is_scoped =
            pointer.is_empty() || pointer.starts_with("/$defs/") || pointer.starts_with("/definitions/");
        if place.is_empty()
            && is_scoped
            && let Some(json) = from.scope.pointer(&pointer)
        {
            return Some(Part { json, ..from });
        }
        let url = if place.is_empty() { from.base.clone() } else { from.base.join(place).ok()? };
        let (base, document) = match self.others.get_key_value(&url) {
            _ if url == *self.url => (self.url, self.document),
            Some(fetched) => fetched,
            None => {
                self.wanted.insert(url);
                return None;
            }
        };
        let json = document.pointer(&pointer).filter(|json| !json.is_null())?;
        Some(Part { json, base, scope: json })
    }
}

fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_NAME)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(document: &Value) -> Vec<Result<Method, String>> {
        read_more(document, &mut Tally::default()).unwrap()
    }

    fn read_more(document: &Value, tally: &mut Tally) -> Result<Vec<Result<Method, String>>> {
        let url = Url::parse("https://a.example/api.json").unwrap();
        Reader::new(document, &url, &HashMap::new(), 1 << 20).methods(tally, |_| Some((url.clone(), true)))
    }

    #[test]
    fn the_methods_of_all_interfaces_are_bounded_in_number_and_in_size() {
        let many = vec![json!({"name": "m"}); MOST_METHODS];
        let large = vec![json!({"name": "m", "description": "a".repeat(1 << 10)})];
        for (methods, bytes) in [(many, 0), (large, METHOD_BYTES - (2 << 10))] {
            let document = json!({"methods": methods});
            let mut tally = Tally { methods: 0, bytes };
            assert!(read_more(&document, &mut tally).is_ok());
            assert!(read_more(&document, &mut tally).is_err_and(|error| error.code() == Code::TooLarge));
        }
    }

    #[test]
    fn a_method_gets_just_the_schemas_that_it_refers_to_even_in_a_circle() {
        let tree = json!({"$ref": "#/components/schemas/A%20tree"});
        let document = json!({
            "methods": [{"name": "plant", "params": [{"$ref": "#/components/contentDescriptors/tree"}]}],
            "components": {
                "contentDescriptors": {"tree": {"name": "tree", "required": true, "schema": tree}},
                "schemas": {
                    "A tree": {
                        "properties": {"default": tree, "kind": {"$ref": "#/$defs/Kind"}},
                        "$defs": {"Kind": {"const": {"$ref": "oak"}}},
                    },
                    "Unused": {},
                },
            },
        });
        let expected = json!({
            "type": "object",
            "properties": {"tree": {"$ref": "#/$defs/d0"}},
            "required": ["tree"],
            "$defs": {
                "d0": {"properties": {"default": {"$ref": "#/$defs/d0"}, "kind": {"$ref": "#/$defs/d1"}}},
                "d1": {"const": {"$ref": "oak"}},
            },
        });
        assert_eq!(read(&document)[0].as_ref().unwrap().input, expected);
    }

    #[test]
    fn a_broken_reference_costs_only_its_own_method_or_schema() {
        let methods = read(&json!({"methods": [
            {"$ref": "#/methods/0"},
            {"name": "lost", "params": [{"$ref": "#/nowhere"}]},
            {"name": "open", "params": [{"name": "a", "schema": {"not": {"$ref": "#/nowhere"}}}]},
        ]}));
        assert!(methods[0].as_ref().is_err_and(|cause| cause.contains("circle")));
        assert!(
            methods[1].as_ref().is_err_and(|cause| cause.contains("lost") && cause.contains("#/nowhere"))
        );
        assert_eq!(methods[2].as_ref().unwrap().input["properties"], json!({"a": {}}));
    }

    #[test]
    fn parameters_go_by_position_with_null_for_a_gap() {
        let params = ["a", "b", "c"].map(|name| json!({"name": name}));
        let methods =
            read(&json!({"methods": [{"name": "m", "paramStructure": "by-position", "params": params}]}));
        let method = methods[0].as_ref().unwrap();
        assert_eq!(method.params(json!({"c": 3, "a": 1})).unwrap(), json!([1, null, 3]));
        assert_eq!(method.params(json!({"a": 1})).unwrap(), json!([1]));
        assert_eq!(method.params(json!({"d": 1})).unwrap_err().code(), Code::SchemaViolation);
    }
}
