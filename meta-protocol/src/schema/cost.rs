//! Bounds what a stranger's JSON Schema can cost. References and a few keywords let a short schema
//! take exponential time or a great deal of memory.

use serde_json::Value;

/// Objects in a schema, with every reference written out.
const MOST_PARTS: usize = 2000;
const MOST_PATTERNS: usize = 16;
const DEEPEST: usize = 64;
const REFUSED: [&str; 4] = ["$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

struct Walk<'a, F> {
    imported: &'a F,
    parts: usize,
    patterns: usize,
}

/// `imported` gives the schema that a reference into another document starts at.
pub(crate) fn check<'v>(
    schema: &'v Value,
    imported: &impl Fn(&str) -> Option<&'v Value>,
) -> Result<(), String> {
    Walk { imported, parts: 0, patterns: 0 }.visit(schema, schema, 0)
}

impl<'v, F: Fn(&str) -> Option<&'v Value>> Walk<'_, F> {
    /// It takes every object for a schema, which can only overcount.
    fn visit(&mut self, root: &'v Value, part: &'v Value, depth: usize) -> Result<(), String> {
        if depth > DEEPEST {
            return Err("it nests too deeply, or refers to itself".into());
        }
        let keywords = match part {
            Value::Object(keywords) => keywords,
            Value::Array(items) => {
                return items.iter().try_for_each(|item| self.visit(root, item, depth + 1));
            }
            _ => return Ok(()),
        };
        self.parts += 1;
        self.patterns += usize::from(part["pattern"].is_string())
            + part["patternProperties"].as_object().map_or(0, |all| all.len());
        if self.parts > MOST_PARTS || self.patterns > MOST_PATTERNS {
            return Err(format!("it has over {MOST_PARTS} parts or {MOST_PATTERNS} patterns"));
        }
        // Below the root, an id changes what references mean.
        let id = ["$id", "id"].into_iter().find(|key| part[key].is_string() && !std::ptr::eq(root, part));
        let moves_references = id.is_some() && refers(part);
        let refused = REFUSED.into_iter().find(|key| keywords.contains_key(*key));
        if let Some(keyword) = refused.or(if moves_references { id } else { None }) {
            return Err(format!("it uses {keyword}"));
        }
        if let Some(reference) = part["$ref"].as_str() {
            let (document, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            let root = if document.is_empty() { Some(root) } else { (self.imported)(document) };
            let found = match root {
                Some(root) if !pointer.contains('%') => root.pointer(pointer).map(|target| (root, target)),
                _ => None,
            };
            let (root, target) = found
                .ok_or("a reference is not a plain pointer into it or into a document that it imports")?;
            self.visit(root, target, depth + 1)?;
        }
        keywords.values().try_for_each(|inner| self.visit(root, inner, depth + 1))
    }
}

fn refers(part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.contains_key("$ref") || fields.values().any(refers),
        Value::Array(items) => items.iter().any(refers),
        _ => false,
    }
}
