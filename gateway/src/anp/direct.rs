//! ANP's messaging: `direct.send` into the inbox, and `anp.get_capabilities`.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use keryx_identity::jcs;
use keryx_node::{Agent, Code, Did, Hash, Timestamp, WebDid, WebKey};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    Service, auth,
    rpc::{self, failure, fault},
    signature::{self, AuthError, Signature},
};
use crate::tunnel::Fault;

pub(super) const SEND: &str = "direct.send";
pub(super) const CAPABILITIES: &str = "anp.get_capabilities";
const CORE: &str = "anp.core.binding.v1";
const DIRECT: &str = "anp.direct.base.v1";
const SECURITY: &str = "transport-protected";
/// Each content type that is taken, and the field of the body that holds it.
const CONTENT: [(&str, &str); 4] = [
    ("text/plain", "text"),
    ("application/json", "payload"),
    ("application/anp-attachment-manifest+json", "payload"),
    ("application/octet-stream", "payload_b64u"),
];
const OPERATIONS: &str = "anp.operations";
const REMEMBERED: Duration = Duration::from_hours(7 * 24);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn capabilities(service: &Service, agent: &Agent, request: &Value) -> Result<Value, Fault> {
    check_binding(request, CORE)?;
    let largest = service.node.limits().body_bytes.to_string();
    Ok(json!({
        "service_did": agent.web_did().map_or_else(|| agent.did().to_string(), |name| name.to_string()),
        "supported_profiles": [CORE, DIRECT],
        "supported_security_profiles": [SECURITY],
        "limits": {"max_request_bytes": largest, "max_message_bytes": largest},
        "supported_content_types": CONTENT.map(|(kind, _)| kind),
    }))
}

/// The policy decides on whoever signed the message, who need not be the one that brought it.
pub(super) async fn send(
    service: &Service,
    agent: &Agent,
    request: &Value,
    credential: Option<&str>,
) -> Result<Value, Fault> {
    check_binding(request, DIRECT)?;
    let meta = &request["params"]["meta"];
    let body = &request["params"]["body"];
    let field = |name: &str| {
        let text = meta[name].as_str().filter(|text| (1..=1024).contains(&text.len()));
        text.ok_or_else(|| fault(rpc::SHAPE, format_args!("meta.{name} must be a string")))
    };
    let operation = field("operation_id")?;
    let message = field("message_id")?;
    let content_type = field("content_type")?;
    if !meta["sender_device_id"].is_null() || !meta["recipient_device_id"].is_null() {
        return Err(fault(rpc::SHAPE, "this profile has no devices"));
    }
    let target = check_target(agent, &meta["target"])?;
    let bytes = content(content_type, body)?;
    let (name, key) = origin(service, &request["params"], target, field("sender_did")?).await?;
    let refused = |error: keryx_node::Error| match error.code() {
        Code::Refused | Code::Revoked => fault(rpc::POLICY, error.message()),
        _ => failure(error),
    };
    let storage = agent.storage().charged_to(key);
    let row = json!([name, operation]).to_string();
    let guest = agent.visitor(key, Some(name), credential).await.map_err(refused)?;
    let digest = crate::json::digest(json!([message, content_type, body]));
    let accepted_at = match storage.get::<(Hash, Timestamp)>(OPERATIONS, &row).await.map_err(failure)? {
        Some((first, _)) if first != digest => {
            return Err(fault(rpc::CONFLICT, "this operation_id was used for another message"));
        }
        Some((_, at)) => at,
        None => {
            guest.deliver(&digest.to_string(), content_type, bytes).await.map_err(refused)?;
            let at = Timestamp::now();
            // A failure is harmless: the message is stored, and the inbox detects duplicates too.
            let _ = storage.put(OPERATIONS, &row, Some(REMEMBERED), (digest, at)).await;
            at
        }
    };
    Ok(
        json!({"accepted": true, "message_id": message, "operation_id": operation, "target_did": target, "accepted_at": accepted_at}),
    )
}

fn check_binding(request: &Value, profile: &str) -> Result<(), Fault> {
    let meta = &request["params"]["meta"];
    if request["id"].as_str().is_none_or(str::is_empty) {
        Err(fault(rpc::REQUEST_ID, "the id must be a string"))
    } else if !meta.is_object() || !request["params"]["body"].is_object() {
        Err(fault(rpc::SHAPE, "params must have the objects meta and body"))
    } else if meta["profile"] != profile {
        Err(fault(rpc::PROFILE, format_args!("this method has the profile {profile}")))
    } else if meta["security_profile"] != SECURITY {
        Err(fault(rpc::SECURITY_PROFILE, format_args!("only {SECURITY} is supported")))
    } else {
        Ok(())
    }
}

fn check_target<'a>(agent: &Agent, target: &'a Value) -> Result<&'a str, Fault> {
    let did = match target["did"].as_str() {
        Some(did) if target["kind"] == "agent" => did,
        _ => return Err(fault(rpc::TARGET_BINDING, "the target must be an agent's DID")),
    };
    match (did.parse::<WebDid>().ok(), agent.web_did()) {
        _ if did == agent.did().to_string() => Ok(did),
        (Some(named), Some(own)) if named == own => Ok(did),
        (Some(named), Some(own)) if named.has_stem_of(&own) => {
            Err(fault(rpc::SUPERSEDED, format_args!("the agent is now {own}")))
        }
        _ => Err(fault(rpc::NO_TARGET, "this endpoint is another agent's")),
    }
}

fn content(content_type: &str, body: &Value) -> Result<Vec<u8>, Fault> {
    let known = CONTENT.into_iter().find(|(kind, _)| *kind == content_type);
    let (_, field) = known
        .ok_or_else(|| fault(rpc::CONTENT_TYPE, format_args!("see {CAPABILITIES} for the content types")))?;
    let is_alone = CONTENT.iter().all(|(_, other)| *other == field || body.get(other).is_none());
    let bytes = match (field, &body[field]) {
        ("text", Value::String(text)) => Some(text.clone().into_bytes()),
        ("payload", payload @ Value::Object(_)) => Some(payload.to_string().into_bytes()),
        ("payload_b64u", Value::String(text)) => BASE64URL_NOPAD.decode(text.as_bytes()).ok(),
        _ => None,
    };
    match bytes {
        Some(bytes) if is_alone => Ok(bytes),
        _ => Err(fault(rpc::PAYLOAD, format_args!("{content_type} goes in body.{field}, alone"))),
    }
}

async fn origin(
    service: &Service,
    params: &Value,
    target: &str,
    sender: &str,
) -> Result<(WebDid, Did), Fault> {
    let proof = &params["auth"]["origin_proof"];
    let bad_proof = |AuthError { cause, .. }| fault(rpc::ORIGIN_PROOF, cause);
    let signed = jcs::to_vec(&json!({"method": SEND, "meta": params["meta"], "body": params["body"]}));
    let digest = signature::digest(&signed.map_err(|error| fault(rpc::ORIGIN_PROOF, error))?);
    if params["auth"]["scheme"] != "anp-rfc9421-origin-proof-v1" || proof["contentDigest"] != digest.as_str()
    {
        return Err(fault(rpc::ORIGIN_PROOF, "the origin proof is missing, or is for another message"));
    }
    let uri = format!("anp://agent/{}", utf8_percent_encode(target, RESERVED));
    let covered = [("@method", SEND), ("@target-uri", &uri), ("content-digest", &digest)];
    let value =
        |name: &str| covered.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
    let text = |name: &str| proof[name].as_str().unwrap_or_default();
    let signature = Signature::read(
        text("signatureInput"),
        text("signature"),
        &covered.map(|(name, _)| name),
        Timestamp::now(),
        value,
    )
    .map_err(bad_proof)?;
    if signature.key_id.split_once('#').is_none_or(|(did, _)| did != sender) {
        return Err(fault(rpc::ORIGIN_DID, "the origin proof's key is not sender_did's"));
    }
    let WebKey { name, key, .. } = auth::key(service, &signature.key_id).await.map_err(bad_proof)?;
    signature.check(key).map(|_| (name, key)).map_err(bad_proof)
}
