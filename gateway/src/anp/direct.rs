//! ANP's messaging: `direct.send` into the inbox, and `anp.get_capabilities`.

use std::time::Duration;

use keryx_node::{
    Agent, Code, Did, Error, Hash, Result, Timestamp, WebDid, WebKey,
    bridge::{Rows, Storage},
};
use serde_json::{Value, json};

use super::{
    Service, auth,
    content::{self, Content},
    e2ee,
    rpc::{self, failure, fault},
    signature::{self, AuthError, Signature},
};
use crate::tunnel::Fault;

pub(super) const SEND: &str = "direct.send";
pub(super) const CAPABILITIES: &str = "anp.get_capabilities";
pub(super) const PROFILE: &str = "anp.direct.base.v1";
pub(super) const SECURITY: &str = "transport-protected";
/// Ids are stored, and a DID is the longest of them.
pub(super) const LONGEST_ID: usize = 1024;
const CORE: &str = "anp.core.binding.v1";
const OPERATIONS: &str = "anp.operations";
const REMEMBERED: Duration = Duration::from_hours(7 * 24);

/// What the `meta` of a `direct.send` has in either profile.
pub(super) struct Envelope<'a> {
    pub(super) operation: &'a str,
    pub(super) message: &'a str,
    pub(super) content_type: &'a str,
    pub(super) sender: &'a str,
    target: &'a str,
}

/// A `direct.send` as it is remembered, so that a repeat gets the first answer.
pub(super) struct Operation {
    row: String,
    digest: Hash,
}

pub(super) fn capabilities(service: &Service, agent: &Agent, request: &Value) -> Result<Value, Fault> {
    check_binding(request, CORE, SECURITY)?;
    let largest = service.node.limits().body_bytes.to_string();
    let mut profiles = vec![CORE, PROFILE];
    let mut security = vec![SECURITY];
    let mut content_types = content::TYPES.map(|(kind, _)| kind).to_vec();
    // Its device is in the document of its domain name.
    if agent.web_did().is_some() {
        profiles.extend(["anp.identity.discovery.v1", e2ee::PROFILE]);
        security.push(e2ee::SECURITY);
        content_types.extend([e2ee::INIT, e2ee::CIPHER]);
    }
    Ok(json!({
        "service_did": agent.web_did().map_or_else(|| agent.did().to_string(), |name| name.to_string()),
        "supported_profiles": profiles,
        "supported_security_profiles": security,
        "limits": {"max_request_bytes": largest, "max_message_bytes": largest},
        "supported_content_types": content_types,
    }))
}

/// The policy decides on whoever signed the message, who need not be the one that brought it.
pub(super) async fn send(
    service: &Service,
    agent: &Agent,
    request: &Value,
    credential: Option<&str>,
) -> Result<Value, Fault> {
    check_binding(request, PROFILE, SECURITY)?;
    let meta = &request["params"]["meta"];
    let body = &request["params"]["body"];
    if !meta["sender_device_id"].is_null() || !meta["recipient_device_id"].is_null() {
        return Err(fault(rpc::SHAPE, "this profile has no devices"));
    }
    let envelope = Envelope::read(agent, meta)?;
    let content = Content::read(envelope.message, envelope.content_type, body)?;
    let (name, key) = origin(service, &request["params"], envelope.sender).await?;
    let storage = agent.storage().charged_to(key);
    let operation = Operation::new(json!([name, envelope.operation]), &envelope, body);
    let guest = agent.visitor(key, Some(name), credential).await.map_err(refused)?;
    if let Some(at) = operation.accepted_at(&storage).await? {
        return Ok(envelope.accepted(at));
    }
    content.deliver(&guest).await?;
    let at = Timestamp::now();
    // A failure is harmless: the message is stored, and the inbox detects duplicates too.
    let _ = storage.write(move |rows| operation.keep(rows, at)).await;
    Ok(envelope.accepted(at))
}

/// Why a message was not taken, as ANP says it.
pub(super) fn refused(error: Error) -> Fault {
    match error.code() {
        Code::Refused | Code::Revoked => fault(rpc::POLICY, error.message()),
        _ => failure(error),
    }
}

impl<'a> Envelope<'a> {
    pub(super) fn read(agent: &Agent, meta: &'a Value) -> Result<Self, Fault> {
        let field = |name: &str| {
            let text = meta[name].as_str().filter(|text| (1..=LONGEST_ID).contains(&text.len()));
            text.ok_or_else(|| fault(rpc::SHAPE, format_args!("meta.{name} must be a string")))
        };
        Ok(Self {
            operation: field("operation_id")?,
            message: field("message_id")?,
            content_type: field("content_type")?,
            sender: field("sender_did")?,
            target: check_target(agent, &meta["target"])?,
        })
    }

    pub(super) fn accepted(&self, at: Timestamp) -> Value {
        json!({
            "accepted": true,
            "message_id": self.message,
            "operation_id": self.operation,
            "target_did": self.target,
            "accepted_at": at,
        })
    }
}

impl Operation {
    /// `name` has its sender and its id.
    pub(super) fn new(name: Value, envelope: &Envelope<'_>, body: &Value) -> Self {
        let digest = crate::json::digest(json!([envelope.message, envelope.content_type, body]));
        Self { row: name.to_string(), digest }
    }

    pub(super) async fn accepted_at(&self, storage: &Storage) -> Result<Option<Timestamp>, Fault> {
        match storage.get::<(Hash, Timestamp)>(OPERATIONS, &self.row).await.map_err(failure)? {
            Some((first, _)) if first != self.digest => {
                Err(fault(rpc::CONFLICT, "this operation_id was used for another message"))
            }
            known => Ok(known.map(|(_, at)| at)),
        }
    }

    pub(super) fn keep(&self, rows: &mut Rows<'_, '_>, at: Timestamp) -> Result<()> {
        rows.put(OPERATIONS, &self.row, Some(REMEMBERED), (self.digest, at))
    }
}

pub(super) fn check_binding(request: &Value, profile: &str, security: &str) -> Result<(), Fault> {
    let meta = &request["params"]["meta"];
    if request["id"].as_str().is_none_or(str::is_empty) {
        Err(fault(rpc::REQUEST_ID, "the id must be a string"))
    } else if !meta.is_object() || !request["params"]["body"].is_object() {
        Err(fault(rpc::SHAPE, "params must have the objects meta and body"))
    } else if meta["profile"] != profile {
        Err(fault(rpc::PROFILE, format_args!("this method has the profile {profile}")))
    } else if meta["security_profile"] != security {
        Err(fault(
            rpc::SECURITY_PROFILE,
            format_args!("this method has the security profile {security} in {profile}"),
        ))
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

async fn origin(service: &Service, params: &Value, sender: &str) -> Result<(WebDid, Did), Fault> {
    let proof = &params["auth"]["origin_proof"];
    let bad_proof = |AuthError { cause, .. }| fault(rpc::ORIGIN_PROOF, cause);
    let covered = signature::origin_components(params).map_err(|error| fault(rpc::ORIGIN_PROOF, error))?;
    let [.., (_, digest)] = &covered;
    if params["auth"]["scheme"] != signature::ORIGIN_SCHEME || proof["contentDigest"] != digest.as_str() {
        return Err(fault(rpc::ORIGIN_PROOF, "the origin proof is missing, or is for another message"));
    }
    let value = |name: &str| covered.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
    let text = |name: &str| proof[name].as_str().unwrap_or_default();
    let signature = Signature::read(
        text("signatureInput"),
        text("signature"),
        &covered.each_ref().map(|(name, _)| *name),
        Timestamp::now(),
        value,
    )
    .map_err(bad_proof)?;
    if signature.key_id.split_once('#').is_none_or(|(did, _)| did != sender) {
        return Err(fault(rpc::ORIGIN_DID, "the origin proof's key is not sender_did's"));
    }
    let WebKey { name, key, public, .. } = auth::key(service, &signature.key_id).await.map_err(bad_proof)?;
    signature.check(public).map(|_| (name, key)).map_err(bad_proof)
}
