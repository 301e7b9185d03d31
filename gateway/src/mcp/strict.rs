//! Making a skill's tool fit the strictest common hosts, which drop a whole list for one tool that does not.

use std::collections::{HashMap, HashSet};

use keryx_node::Hash;
use serde_json::{Value, json};

use super::catalog::{self, Catalog};
use crate::json::take;

const LONGEST_NAME: usize = 64;
/// Of a hash that tells apart names which would be the same.
const SUFFIX: usize = 8;

/// The names that hosts are given for an agent's tools.
pub(super) struct Names<'a> {
    tools: &'a [Value],
    /// How many tools come to each plain name.
    counts: HashMap<String, usize>,
}

impl<'a> Names<'a> {
    pub(super) fn new(all: &'a Catalog) -> Self {
        let mut counts = HashMap::new();
        for tool in &all.tools {
            *counts.entry(plain(catalog::name(tool))).or_default() += 1;
        }
        Self { tools: &all.tools, counts }
    }

    /// The tool's own name, from the one that a host was given.
    pub(super) fn own(&self, given: &'a Value) -> &'a Value {
        let tool = self.tools.iter().find(|tool| *given == self.given(catalog::name(tool)));
        tool.map_or(given, |tool| &tool["name"])
    }

    fn given(&self, own: &str) -> String {
        let plain = plain(own);
        let is_taken = plain != own && self.counts.get(&plain).is_some_and(|count| *count > 1);
        if plain.len() <= LONGEST_NAME && !is_taken {
            return plain;
        }
        let hash = data_encoding::HEXLOWER.encode(Hash::of(own.as_bytes()).as_bytes());
        format!("{}_{}", &plain[..plain.len().min(LONGEST_NAME - SUFFIX - 1)], &hash[..SUFFIX])
    }
}

/// The node still checks a request against the skill's own schema.
pub(super) fn fit(tool: &mut Value, names: &Names<'_>) {
    tool["name"] = names.given(catalog::name(tool)).into();
    let Some(schema) = tool.get_mut("inputSchema").filter(|schema| schema.is_object()) else { return };
    let mut properties = take(schema, "properties").filter(Value::is_object).unwrap_or_else(|| json!({}));
    // Each is copied once, however often another node's schema names it.
    let mut followed = HashSet::new();
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let Some(Value::Array(branches)) = take(schema, keyword) else { continue };
        for branch in &branches {
            let place = branch["$ref"].as_str().filter(|place| followed.insert(place.to_string()));
            let target = place.and_then(|place| schema.pointer(place.strip_prefix('#')?));
            for (name, property) in target.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
                add_alternative(&mut properties[name], property);
            }
        }
    }
    schema["properties"] = properties;
    give_arrays_items(schema);
}

fn plain(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') { name } else { format!("_{name}") }
}

fn add_alternative(known: &mut Value, other: &Value) {
    if known.is_null() {
        *known = other.clone();
    } else if let Some(Value::Array(alternatives)) = known.get_mut("anyOf") {
        alternatives.push(other.clone());
    } else if known != other {
        *known = json!({"anyOf": [known.take(), other]});
    }
}

fn give_arrays_items(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if keywords.get("type").is_some_and(|kind| kind == "array") {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values_mut().for_each(give_arrays_items);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(give_arrays_items);
            }
            ("items" | "additionalProperties", schema) => give_arrays_items(schema),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_fits_and_leads_back_to_its_own_tool() {
        let long = "x".repeat(100);
        let names = ["a.b", "a_b", "größe", "grüße", "2fa", "keryx.ask", &long, &format!("{long}y")];
        let all = Catalog { tools: names.map(|name| json!({"name": name})).into(), ..Catalog::default() };
        let fitted = Names::new(&all);
        for own in names {
            let given = fitted.given(own);
            assert!(given.len() <= 64 && given == plain(&given), "{given}");
            assert_eq!(Names::new(&all).own(&given.into()), own);
            assert_eq!(Names::new(&all).own(&own.into()), own);
        }
        assert_eq!([fitted.given("a_b"), fitted.given("keryx.ask")], ["a_b", "keryx_ask"]);
    }

    #[test]
    fn a_choice_of_objects_becomes_one_object_and_an_array_gets_items() {
        let cat = json!({"properties": {"kind": {"const": "cat"}, "toys": {"type": "array"}}});
        let choices = json!([{"$ref": "#/$defs/cat"}, {"properties": {"kind": {"const": "dog"}}}, {"$ref": "#/$defs/cat"}]);
        let mut tool =
            json!({"name": "a", "inputSchema": {"type": "object", "oneOf": choices, "$defs": {"cat": cat}}});
        fit(&mut tool, &Names::new(&Catalog::default()));
        let kind = json!({"anyOf": [{"const": "cat"}, {"const": "dog"}]});
        assert_eq!(
            tool["inputSchema"]["properties"],
            json!({"kind": kind, "toys": {"type": "array", "items": {}}})
        );
        assert_eq!(tool["inputSchema"].get("oneOf"), None);
    }
}
