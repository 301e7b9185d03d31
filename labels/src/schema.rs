//! Reading the labels in a JSON Schema.

use std::sync::Arc;

use keryx_messaging::{Code, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    patterns::Patterns,
    places::{ANY, Place, Places, Public},
    set::Labels,
};

const KEYWORD: &str = "x-keryx-label";
/// References can make a small schema stand for a vast one. Past so many subschemas, the rest is labelled whole.
const MOST_VISITS: usize = 10_000;
/// Keywords with a schema for each name, so that their keys are not keywords.
const NAMING: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
/// Keywords whose values are data, and hold no schema.
const DATA: [&str; 5] = ["enum", "const", "default", "examples", "example"];

/// What a schema has, wherever that is in it.
#[derive(Default)]
struct Contents {
    labels: Labels,
    public: Public,
}

struct Walk<'a> {
    root: &'a Value,
    /// For what cannot be followed.
    all: &'a Labels,
    visits: usize,
    following: Vec<&'a str>,
    places: Vec<Place>,
    formats: Vec<(&'a str, Labels)>,
}

/// Where a walk is.
#[derive(Clone, Default)]
struct Position {
    path: Vec<String>,
    is_wider: bool,
    /// The labels that have been given to this very field.
    own: Labels,
}

impl Places {
    /// The places that a schema labels. `imports` are the other schemas that it may refer to.
    pub fn of_schema(schema: &Value, imports: &[&Value]) -> Result<Self> {
        read(schema, imports).map(|(places, _)| places)
    }
}

impl Patterns {
    /// The `pattern`, or else the `x-keryx-pattern`, of each field that a schema labels, for finding such values in a sentence.
    pub fn of_schema(schema: &Value) -> Result<Self> {
        read(schema, &[]).map(|(_, formats)| Self::of_formats(formats))
    }
}

fn read(schema: &Value, imports: &[&Value]) -> Result<(Places, Vec<(String, Labels)>)> {
    let mut contents = Contents::default();
    imports.iter().copied().chain([schema]).try_for_each(|schema| contents.collect(schema))?;
    let mut places = Places { places: Vec::new(), public: Arc::new(contents.public) };
    if contents.labels.is_empty() {
        return Ok((places, Vec::new()));
    }
    let all = &contents.labels;
    let mut walk =
        Walk { root: schema, all, visits: 0, following: Vec::new(), places: Vec::new(), formats: Vec::new() };
    walk.visit(schema, Position::default());
    places.add(&walk.places);
    Ok((places, walk.formats.into_iter().map(|(pattern, labels)| (pattern.into(), labels)).collect()))
}

fn labels_of(schema: &Value) -> Result<Labels> {
    let Some(written) = schema.get(KEYWORD) else { return Ok(Labels::NONE) };
    Labels::deserialize(written).map_err(|error| Code::InvalidInput.because(error).about(KEYWORD))
}

impl Contents {
    fn collect(&mut self, schema: &Value) -> Result<()> {
        if let Value::Array(schemas) = schema {
            return schemas.iter().try_for_each(|schema| self.collect(schema));
        }
        self.labels.add(&labels_of(schema)?);
        self.public.choices.extend(schema["enum"].as_array().into_iter().flatten().map(Value::to_string));
        self.public
            .fields
            .extend(schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys()).cloned());
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let letters: String = keyword.chars().filter(char::is_ascii_alphabetic).collect();
            if keyword != KEYWORD && letters.to_lowercase().contains("keryxlab") {
                return Err(Code::InvalidInput
                    .because(format_args!("{keyword:?} would label nothing; write {KEYWORD:?}")));
            }
            match value {
                _ if DATA.contains(&keyword.as_str()) => {}
                Value::Object(named) if NAMING.contains(&keyword.as_str()) => {
                    if named.get(KEYWORD).is_some_and(|value| value.is_string() || value.is_array()) {
                        return Err(Code::InvalidInput.because(format_args!(
                            "{KEYWORD} goes inside a field's schema, not in {keyword}"
                        )));
                    }
                    named.values().try_for_each(|schema| self.collect(schema))?;
                }
                _ => self.collect(value)?,
            }
        }
        Ok(())
    }
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, mut at: Position) {
        if let Value::Array(schemas) = schema {
            return schemas.iter().for_each(|schema| self.visit(schema, at.clone()));
        }
        let Value::Object(keywords) = schema else { return };
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return self.give_up(&at, self.all.clone());
        }
        let labels = labels_of(schema).unwrap_or_default();
        at.own.add(&labels);
        self.places.push(Place { path: at.path.clone(), labels, is_wider: at.is_wider });
        if let Some(pattern) = schema["pattern"].as_str().or(schema["x-keryx-pattern"].as_str())
            && !at.own.is_empty()
        {
            self.formats.push((pattern, at.own.clone()));
        }
        for (keyword, value) in keywords {
            let named = || value.as_object().into_iter().flatten();
            match keyword.as_str() {
                "properties" => named().for_each(|(name, field)| self.visit(field, at.below(name))),
                "items" if value.is_object() => self.visit(value, at.below(ANY)),
                "items"
                | "prefixItems"
                | "additionalItems"
                | "contains"
                | "unevaluatedItems"
                | "additionalProperties"
                | "unevaluatedProperties" => self.visit(value, at.below(ANY).wider()),
                "patternProperties" => {
                    named().for_each(|(_, field)| self.visit(field, at.below(ANY).wider()))
                }
                "allOf" | "anyOf" | "oneOf" => self.visit(value, at.clone()),
                "dependentSchemas" | "dependencies" => {
                    named().for_each(|(_, schema)| self.visit(schema, at.clone().wider()))
                }
                "$ref" | "$dynamicRef" | "$recursiveRef" => self.follow(value.as_str().unwrap_or(""), &at),
                "$defs" | "definitions" => {}
                _ if DATA.contains(&keyword.as_str()) => {}
                // Such as `then` or `propertyNames`.
                _ => self.visit(value, at.clone().wider()),
            }
        }
    }

    fn follow(&mut self, reference: &'a str, at: &Position) {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        match target {
            Some(target) if !self.following.contains(&reference) => {
                self.following.push(reference);
                self.visit(target, at.clone());
                self.following.pop();
            }
            _ => self.give_up(at, self.all.clone()),
        }
    }

    fn give_up(&mut self, at: &Position, labels: Labels) {
        self.places.push(Place { path: at.path.clone(), labels, is_wider: true });
    }
}

impl Position {
    fn below(&self, key: &str) -> Self {
        let path = self.path.iter().cloned().chain([key.to_owned()]).collect();
        Self { path, is_wider: self.is_wider, own: Labels::NONE }
    }

    fn wider(self) -> Self {
        Self { is_wider: true, ..self }
    }
}
