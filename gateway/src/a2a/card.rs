//! Agent cards: what of a server's may be passed on, and what is served in an agent's name.

use keryx_identity::jcs;
use keryx_node::{Agent, Card, SkillInfo};
use serde_json::{Value, json};

use super::{Dialect, Entrance, Front};
use crate::{
    backend::skill_name,
    json::{items, items_mut, set},
    tunnel::plain_skills,
};

/// The names of an object's fields that pass: those that are a string, and those that are a list of them.
struct Shape {
    texts: &'static [&'static str],
    lists: &'static [&'static str],
}

const ABOUT: Shape = Shape {
    texts: &["name", "description", "version", "documentationUrl", "iconUrl"],
    lists: &["defaultInputModes", "defaultOutputModes"],
};
const PROVIDER: Shape = Shape { texts: &["organization", "url"], lists: &[] };
const EXTENSION: Shape = Shape { texts: &["uri", "description"], lists: &[] };
const SKILL: Shape = Shape {
    texts: &["id", "name", "description"],
    lists: &["tags", "examples", "inputModes", "outputModes"],
};

/// A server's card of either version, without its addresses, credentials and signatures, and without
/// whatever 1.0's schema does not allow.
pub(super) fn portable(card: &Value) -> Value {
    let mut kept = pick(card, &ABOUT);
    if card["provider"].is_object() {
        kept["provider"] = pick(&card["provider"], &PROVIDER);
    }
    let offers = &card["capabilities"];
    kept["capabilities"] = json!({
        "streaming": offers["streaming"] == true,
        "pushNotifications": false,
        "extendedAgentCard": offers["extendedAgentCard"] == true || card["supportsAuthenticatedExtendedCard"] == true,
        "extensions": items(&offers["extensions"]).iter().map(extension).collect::<Value>(),
    });
    kept["skills"] = items(&card["skills"]).iter().map(|skill| pick(skill, &SKILL)).collect();
    kept
}

fn extension(given: &Value) -> Value {
    let mut kept = pick(given, &EXTENSION);
    if given["params"].is_object() {
        kept["params"] = given["params"].clone();
    }
    // ProtoJSON drops a false `required`, and a signature must not depend on that.
    if given["required"] == true {
        kept["required"] = true.into();
    }
    kept
}

/// Keeps the skills of a server's card for whose names here `keep` holds.
pub(super) fn retain_skills(card: &mut Value, keep: impl Fn(&str) -> bool) {
    if let Some(skills) = card.get_mut("skills").and_then(Value::as_array_mut) {
        skills.retain(|skill| keep(&skill_name(skill["id"].as_str().unwrap_or_default())));
    }
}

pub(super) fn of_native(card: &Card) -> Value {
    let skill = |skill: &SkillInfo| {
        let how = format!(
            "Send a data part with this JSON Schema, and the message's metadata {}: {}",
            json!({"skill": skill.name}),
            skill.input
        );
        json!({"id": skill.name, "name": skill.name, "description": format!("{}\n{how}", skill.description).trim_start()})
    };
    portable(&json!({
        "name": card.name,
        "description": card.description,
        "capabilities": {"streaming": true},
        "skills": plain_skills(card).map(skill).collect::<Value>(),
    }))
}

/// The card of one endpoint. Unless the client asked for 1.0, it has the fields of 0.3 too.
pub(super) fn served(card: &Value, front: &Front, signer: Option<&Agent>, old: bool) -> Value {
    let given = portable(card);
    let mut card = complete(given.clone());
    // The endpoint's own node posts them, whatever the agent can do.
    card["capabilities"]["pushNotifications"] = true.into();
    let needs_token = matches!(front.entrance, Entrance::Shared(_));
    // A signature over a number that RFC 8785 rounds would be good for other numbers too.
    let signer = if jcs::to_vec(&given).is_ok() { signer } else { None };
    // Only a signature needs empty values gone, and in an extension's parameters they may mean something.
    if signer.is_none() && !card["capabilities"]["extensions"].is_null() {
        card["capabilities"]["extensions"] = given["capabilities"]["extensions"].clone();
    }
    let interface = |dialect: Dialect| json!({"url": front.url, "protocolBinding": dialect.binding(), "protocolVersion": dialect.version()});
    card["supportedInterfaces"] = Dialect::ALL.into_iter().map(interface).collect();
    if needs_token {
        card["securitySchemes"] = json!({"token": {"httpAuthSecurityScheme": {"scheme": "bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"token": {}}}]);
    }
    let mut signatures = Vec::from_iter(signer.and_then(|signer| sign(signer, &card)));
    if old {
        let interface = |dialect: Dialect| json!({"url": front.url, "transport": dialect.binding()});
        card["url"] = front.url.as_str().into();
        card["protocolVersion"] = "0.3.0".into();
        card["preferredTransport"] = Dialect::OldRpc.binding().into();
        card["additionalInterfaces"] =
            [Dialect::OldRpc, Dialect::OldRest].into_iter().map(interface).collect();
        card["supportsAuthenticatedExtendedCard"] = card["capabilities"]["extendedAgentCard"].clone();
        if needs_token {
            set(&mut card["securitySchemes"]["token"], "type", "http");
            set(&mut card["securitySchemes"]["token"], "scheme", "bearer");
            card["security"] = json!([{"token": []}]);
        }
        // Some verifiers take the card as it came, and others only the fields that 1.0 knows.
        signatures.splice(..0, signer.and_then(|signer| sign(signer, &card)));
    }
    if !signatures.is_empty() {
        card["signatures"] = signatures.into();
    }
    card
}

fn sign(signer: &Agent, card: &Value) -> Option<Value> {
    let jws = signer.sign_jws(&jcs::to_vec(card).ok()?);
    let (protected, _) = jws.split_once('.')?;
    let (_, signature) = jws.rsplit_once('.')?;
    Some(json!({"protected": protected, "signature": signature}))
}

/// Verifiers disagree on whether empty values count, so a signed card has none.
fn complete(mut card: Value) -> Value {
    prune(&mut card);
    let modes = json!(["text/plain", "application/json"]);
    fill(
        &mut card,
        json!({"name": "agent", "version": "0", "defaultInputModes": modes, "defaultOutputModes": modes}),
    );
    let about = card.get("description").unwrap_or(&card["name"]).clone();
    fill(
        &mut card,
        json!({"description": about, "skills": [{"id": "message", "description": "Takes a message"}]}),
    );
    for skill in items_mut(&mut card, "skills") {
        let name = skill.get("name").or(skill.get("id")).cloned().unwrap_or("skill".into());
        fill(skill, json!({"id": name, "name": name, "description": name, "tags": [name]}));
    }
    card
}

fn fill(object: &mut Value, defaults: Value) {
    for (name, value) in defaults.as_object().into_iter().flatten() {
        if object[name].is_null() {
            set(object, name, value.clone());
        }
    }
}

/// Returns whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Array(list) => list.retain_mut(prune),
        Value::Object(fields) => fields.retain(|_, value| prune(value)),
        _ => {}
    }
    ![Value::Null, json!(""), json!([]), json!({})].contains(value)
}

fn pick(object: &Value, shape: &Shape) -> Value {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        // Such as a version.
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let texts = shape.texts.iter().filter_map(|name| Some((*name, Value::from(text(&object[name])?))));
    let lists = shape.lists.iter().filter_map(|name| {
        Some((*name, object[name].as_array()?.iter().filter_map(text).collect::<Value>()))
    });
    texts.chain(lists).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_schema_allows_is_kept_of_a_servers_card() {
        let kept = portable(&json!({
            "version": 2,
            "iconUrl": null,
            "provider": {"organization": "Shop", "email": "a@shop.example"},
            "capabilities": {"extensions": [{"uri": "u", "params": [1], "required": "yes"}]},
            "skills": [{"id": "a", "tags": "b", "examples": ["c", {"input": "d"}], "price": 1}],
        }));
        assert_eq!(kept["version"], "2");
        assert_eq!(kept.get("iconUrl"), None);
        assert_eq!(kept["provider"], json!({"organization": "Shop"}));
        assert_eq!(kept["capabilities"]["extensions"], json!([{"uri": "u"}]));
        assert_eq!(kept["skills"], json!([{"id": "a", "examples": ["c"]}]));
    }
}
