//! An encrypted `direct.send`, into the inbox.

use keryx_identity::OwnDevice;
use keryx_node::{Agent, Code, Timestamp};
use serde_json::{Value, json};

use super::{INIT, PROFILE, SECURITY, vault::Vault};
use crate::{
    anp::{
        Service, auth,
        content::Content,
        direct::{self, Envelope, Operation, check_binding},
        rpc::{self, failure, fault},
    },
    tunnel::Fault,
};

/// The policy decides on the DID whose device has encrypted the message. None of its keys may be denied.
pub(in crate::anp) async fn receive(
    service: &Service,
    agent: &Agent,
    request: &Value,
    credential: Option<&str>,
) -> Result<Value, Fault> {
    check_binding(request, PROFILE, SECURITY)?;
    let params = &request["params"];
    let meta = &params["meta"];
    let envelope = Envelope::read(agent, meta)?;
    if envelope.operation != envelope.message || params.get("auth").is_some() {
        return Err(fault(rpc::BINDING, "in this profile operation_id is message_id, and there is no auth"));
    }
    let own = own_device(agent, &meta["target"]["did"], &meta["recipient_device_id"])?;
    let document = auth::document(service, envelope.sender).await?;
    let devices = document.devices().map_err(|error| fault(rpc::NO_AGREEMENT_KEY, error))?;
    // The copy that this node has of the document can be a minute old.
    let unlisted =
        || rpc::passing(rpc::NO_AGREEMENT_KEY, "the sender's DID document does not list this device");
    let peer = devices
        .into_iter()
        .find(|device| meta["sender_device_id"] == device.id.as_str())
        .ok_or_else(unlisted)?;

    let key = document.subject();
    let storage = agent.storage().charged_to(key);
    let vault = Vault::of_sessions(&own, document.name(), &peer);
    // Before the operation, so that a repeat which finds the session moved on finds its operation too.
    let mut sessions = vault.read(&storage).await.map_err(failure)?;
    let operation =
        Operation::new(json!([document.name(), peer.id, envelope.operation]), &envelope, &params["body"]);
    let accepted = |at| {
        let mut result = envelope.accepted(at);
        result["recipient_device_id"] = own.id().into();
        result
    };
    if let Some(at) = operation.accepted_at(&storage).await? {
        return Ok(accepted(at));
    }

    let now = Timestamp::now();
    let mut prekeys = Vault::of_prekeys(&own).read(&storage).await.map_err(failure)?;
    prekeys.forget_old(now);
    let plaintext = sessions.open(&own, &peer, &prekeys, params)?;
    let delivery = async {
        let content = read(service, &plaintext, envelope.message)?;
        // Its calls and its other messages come from these keys.
        agent.ensure_not_denied(document.callers().map(|(.., key)| key)).map_err(direct::refused)?;
        let guest =
            agent.visitor(key, Some(document.name().clone()), credential).await.map_err(direct::refused)?;
        content.deliver(&guest).await
    };
    let delivered = delivery.await;
    // A session moves past a message that is refused for good, but such a message begins none.
    if let Err(refusal) = &delivered
        && (envelope.content_type == INIT || rpc::is_passing(refusal))
    {
        return Err(refusal.clone());
    }

    // The message is in the inbox first. If this fails, the sender repeats it, and the inbox takes it only once.
    let result = accepted(now);
    let is_delivered = delivered.is_ok();
    let params = params.clone();
    let moved_on = storage.write(move |rows| {
        // Anew, as the session may have changed meanwhile.
        vault.update(rows, |sessions| Ok(sessions.open(&own, &peer, &prekeys, &params).is_ok()))?;
        if is_delivered { operation.keep(rows, now) } else { Ok(()) }
    });
    match moved_on.await {
        Ok(()) => delivered.map(|()| result),
        Err(error) if is_delivered => Err(rpc::unfinished(error.message())),
        Err(error) => Err(failure(Code::Overloaded.because(error.message()))),
    }
}

/// The agent's device, if it is the one that a request names.
pub(super) fn own_device(agent: &Agent, did: &Value, device: &Value) -> Result<OwnDevice, Fault> {
    let own = agent.request_signer().map(|signer| signer.device());
    let own = own.filter(|own| did.as_str().and_then(|did| did.parse().ok()).as_ref() == Some(own.name()));
    let own =
        own.ok_or_else(|| fault(rpc::NO_TARGET, "this endpoint's agent does not have that domain name"))?;
    if *device != own.id() {
        return Err(rpc::passing(rpc::BINDING, "the agent has no such device; fetch its DID document again"));
    }
    Ok(own)
}

fn read(service: &Service, plaintext: &[u8], outer_id: &str) -> Result<Content, Fault> {
    let inner = service.node.limits().parse_json("the plaintext", plaintext);
    let inner = inner.map_err(|error| fault(rpc::PAYLOAD, error.message()))?;
    // A message that is encrypted a second time keeps only this id.
    let id = inner["logical_message_id"].as_str().unwrap_or(outer_id);
    Content::read(id, inner["application_content_type"].as_str().unwrap_or_default(), &inner)
}
