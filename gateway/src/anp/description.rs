//! An agent's description and its OpenRPC interface, and the requests that this promises.

use keryx_node::{Card, Code, Result, SkillInfo};
use serde_json::{Map, Value, json};

use crate::{json::items, tunnel::plain_skills};

/// The one parameter of a skill whose request is no object.
const WHOLE: &str = "request";

pub(super) fn description(card: &Card, base: &str) -> Value {
    let mut description = json!({
        "protocolType": "ANP",
        "protocolVersion": "1.0.0",
        "type": "AgentDescription",
        "url": format!("{base}/ad.json"),
        "name": card.name,
        "did": card.web_did.as_ref().map_or_else(|| card.did.to_string(), ToString::to_string),
        "description": or(&card.description, &card.name),
        "securityDefinitions": {"didwba_sc": {"scheme": "didwba", "in": "header", "name": "Authorization"}},
        "security": "didwba_sc",
        "interfaces": [{
            "type": "StructuredInterface",
            "protocol": "openrpc",
            "url": format!("{base}/interface.json"),
            "description": "The agent's skills",
        }],
    });
    if let Some(credential) = &card.credential {
        let id =
            credential.owner_name.as_ref().map_or_else(|| credential.owner.to_string(), ToString::to_string);
        description["owner"] = json!({"name": id, "@id": id});
    }
    description
}

pub(super) fn interface(card: &Card, base: &str, is_offered: impl Fn(&str) -> bool) -> Value {
    let mut schemas = Map::new();
    let mut method = |(number, skill): (usize, &SkillInfo)| {
        let mut shared = |role: &str, schema: &Value| {
            let name = format!("{role}{number}");
            let mut schema = schema.clone();
            if repoint(&mut schema, &format!("#/components/schemas/{name}")) {
                schemas.insert(name, schema.clone());
            }
            if schema.is_object() { schema } else { json!({}) }
        };
        let input = shared("input", &skill.input);
        let output = shared("output", &skill.output);
        let parameter = |(name, schema): (&String, &Value)| {
            let schema = if schema.is_object() { schema.clone() } else { json!({}) };
            json!({"name": name, "schema": schema, "required": items(&input["required"]).contains(&json!(name))})
        };
        let params: Value = match is_flat(skill) {
            true => input["properties"].as_object().into_iter().flatten().map(parameter).collect(),
            false => json!([{"name": WHOLE, "schema": input, "required": true}]),
        };
        let result = if skill.stream { json!({"type": "array", "items": output}) } else { output };
        json!({
            "name": skill.name,
            "description": or(&skill.description, &skill.name),
            "paramStructure": "either",
            "params": params,
            "result": {"name": "result", "schema": result},
        })
    };
    let methods: Value =
        plain_skills(card).filter(|skill| is_offered(&skill.name)).enumerate().map(&mut method).collect();
    json!({
        "openrpc": "1.3.2",
        "info": {"title": card.name, "version": "1", "description": card.description},
        "servers": [{"name": card.name, "url": format!("{base}/rpc")}],
        "methods": methods,
        "components": {"schemas": schemas},
    })
}

/// The skill's request that a method's parameters stand for, by name or by position.
pub(super) fn request(skill: &SkillInfo, params: &Value) -> Result<Value> {
    let violation = |cause: &str| Code::SchemaViolation.because(cause);
    let named = match params {
        Value::Null => json!({}),
        Value::Array(values) => {
            let names: Vec<_> = if is_flat(skill) {
                skill.input["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .map(String::as_str)
                    .collect()
            } else {
                vec![WHOLE]
            };
            if values.len() > names.len() {
                return Err(violation("there are more parameters than the method has"));
            }
            // A list can leave an optional one out only by a null in its place.
            let is_required =
                |name: &str| !is_flat(skill) || items(&skill.input["required"]).iter().any(|one| one == name);
            let given =
                names.into_iter().zip(values).filter(|(name, value)| !value.is_null() || is_required(name));
            given.map(|(name, value)| (name, value.clone())).collect()
        }
        _ => params.clone(),
    };
    if is_flat(skill) {
        return Ok(named);
    }
    named.get(WHOLE).cloned().ok_or_else(|| violation("the parameter `request` is required"))
}

fn is_flat(skill: &SkillInfo) -> bool {
    skill.input["type"] == "object" || skill.input["properties"].is_object()
}

/// Makes a schema's references to its own parts good from within another document. Returns whether it has any.
fn repoint(schema: &mut Value, root: &str) -> bool {
    let mut found = false;
    match schema {
        Value::Array(list) => list.iter_mut().for_each(|item| found |= repoint(item, root)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field.as_str().and_then(|target| target.strip_prefix('#')) {
                    Some(pointer) if name == "$ref" => {
                        *field = format!("{root}{pointer}").into();
                        found = true;
                    }
                    _ => found |= repoint(field, root),
                }
            }
        }
        _ => {}
    }
    found
}

/// ANP's SDK takes no empty description.
fn or<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.trim().is_empty() { otherwise } else { text }
}
