//! One device of an ANP agent. It answers each line of JSON on its input with one, and leaves HTTP to the test.
//!
//! Every document, bundle, message and session is made or checked by the `anp` crate.

use std::{collections::HashMap, error::Error, io};

use anp::{
    PrivateKeyMaterial,
    authentication::{self, DeviceManifestEntry},
    direct_e2ee::*,
    proof::{ProofGenerationOptions, generate_w3c_proof},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use chrono::{Duration, Utc};
use rand::rngs::OsRng;
use serde_json::{Value, from_value, json};
use x25519_dalek::{PublicKey, StaticSecret};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Device {
    did: String,
    entry: DeviceManifestEntry,
    lasting: StaticSecret,
    prekey: StaticSecret,
    bundle: V2PrekeyBundle,
    one_time: HashMap<String, StaticSecret>,
    /// Newest first.
    sessions: Vec<V2DirectSessionState>,
}

fn main() -> Result<()> {
    let mut lines = io::stdin().lines();
    let (mut device, document) = Device::join(&serde_json::from_str(&lines.next().ok_or("no input")??)?)?;
    println!("{}", json!({"result": document}));
    for line in lines {
        let answer = match device.obey(&serde_json::from_str(&line?)?) {
            Ok(result) => json!({"result": result}),
            Err(error) => {
                let known = error.downcast_ref().and_then(DirectE2eeV2Error::protocol_error);
                let code = known
                    .map_or(if error.to_string() == "no session" { 4005 } else { 1003 }, |known| known.code);
                json!({"error": {"code": code, "message": error.to_string()}})
            }
        };
        println!("{answer}");
    }
    Ok(())
}

impl Device {
    /// Adds a device to an agent's document, and signs that with the agent's key.
    fn join(order: &Value) -> Result<(Self, Value)> {
        let mut document = order["document"].clone();
        let did = text(&document["id"])?.to_owned();
        let id = text(&order["device"])?;
        let profiles = ["core.binding.v1", "identity.discovery.v1", "direct.base.v1", "direct.e2ee.v2"];
        let entry = DeviceManifestEntry {
            device_id: id.into(),
            signing_key_id: format!("{did}#{id}-signing"),
            e2ee_key_id: format!("{did}#{id}-agreement"),
            profiles: profiles.map(|name| format!("anp.{name}")).into(),
        };
        let signing = ed25519_dalek::SigningKey::from_bytes(&rand::random());
        let lasting = StaticSecret::random_from_rng(OsRng);
        let method = |id: &str, curve: &str, key: String| {
            let jwk = json!({"kty": "OKP", "crv": curve, "x": key});
            json!({"id": id, "type": "JsonWebKey2020", "controller": did, "publicKeyJwk": jwk})
        };
        let signs = method(&entry.signing_key_id, "Ed25519", URL_SAFE_NO_PAD.encode(signing.verifying_key()));
        let agrees = method(&entry.e2ee_key_id, "X25519", public(&lasting));
        let root_id = format!("{did}#key-1");
        if document.get("deviceManifest").is_some() {
            document = authentication::add_device_to_did_document(
                &document,
                &root_id,
                &entry,
                &signs,
                &agrees,
                &[],
            )?;
        } else {
            let base = json!({"@context": document["@context"], "id": did, "service": document["service"]});
            let root = &document["verificationMethod"][0];
            document =
                authentication::build_vnext_did_document(&base, &root_id, root, &entry, &signs, &agrees)?;
        }
        let options =
            ProofGenerationOptions { proof_type: Some("DataIntegrityProof".into()), ..Default::default() };
        let document = generate_w3c_proof(
            &document,
            &PrivateKeyMaterial::from_pem(text(&order["key"])?)?,
            &root_id,
            options,
        )?;

        let prekey = StaticSecret::random_from_rng(OsRng);
        let expires_at = (Utc::now() + Duration::days(1)).to_rfc3339();
        let signed = V2SignedPrekey { key_id: "prekey".into(), public_key_b64u: public(&prekey), expires_at };
        let signing = PrivateKeyMaterial::Ed25519(signing);
        let bundle = build_prekey_bundle_v2(
            "bundle",
            &did,
            id,
            &entry.e2ee_key_id,
            signed,
            &signing,
            &entry.signing_key_id,
            None,
        )?;
        Ok((
            Self { did, entry, lasting, prekey, bundle, one_time: HashMap::new(), sessions: Vec::new() },
            document,
        ))
    }

    /// `peer` is the other agent's DID document.
    fn obey(&mut self, order: &Value) -> Result<Value> {
        match text(&order["do"])? {
            "give_bundle" => self.give_bundle(&order["request"]),
            "ask_bundle" => self.ask_bundle(&order["peer"]),
            "seal" => self.seal(order),
            "open" => self.open(&order["peer"], &order["request"]),
            "check_result" => Ok(json!(parse_direct_send_result_v2(&order["result"])?)),
            "forget" => Ok(json!(self.sessions.drain(..).count())),
            _ => Err("unknown order".into()),
        }
    }

    fn give_bundle(&mut self, request: &Value) -> Result<Value> {
        let (meta, body) = parse_get_prekey_bundle_request_v2(request)?;
        let secret = StaticSecret::random_from_rng(OsRng);
        let one_time = V2OneTimePrekey { key_id: meta.operation_id, public_key_b64u: public(&secret) };
        self.one_time.insert(one_time.key_id.clone(), secret);
        Ok(json!(V2GetPrekeyBundleResult {
            target_did: body.target_did,
            target_device_id: body.target_device_id,
            prekey_bundle: self.bundle.clone(),
            one_time_prekey: Some(one_time),
        }))
    }

    fn ask_bundle(&self, peer: &Value) -> Result<Value> {
        let binding = self.binding(peer)?;
        let service = message_service_did_from_document(peer)?;
        let meta = key_service_metadata_v2(&self.did, &self.entry.device_id, &service, "ask");
        let body =
            from_value(json!({"target_did": binding.peer_did, "target_device_id": binding.peer_device_id}))?;
        Ok(get_prekey_bundle_request_v2(meta, body)?)
    }

    /// With a `bundle` it begins a session.
    fn seal(&mut self, order: &Value) -> Result<Value> {
        let peer = &order["peer"];
        let binding = self.binding(peer)?;
        let is_first = !order["bundle"].is_null();
        let meta: V2DirectMetadata = from_value(json!({
            "profile": DIRECT_E2EE_PROFILE_V2,
            "security_profile": DIRECT_E2EE_SECURITY_PROFILE,
            "sender_did": self.did,
            "sender_device_id": self.entry.device_id,
            "target": {"kind": "agent", "did": binding.peer_did},
            "recipient_device_id": binding.peer_device_id,
            "operation_id": order["id"],
            "message_id": order["id"],
            "content_type": if is_first { CONTENT_TYPE_DIRECT_INIT_V2 } else { CONTENT_TYPE_DIRECT_CIPHER_V2 },
        }))?;
        let plaintext = from_value(order["plaintext"].clone())?;
        let body = if is_first {
            let offered = parse_get_prekey_bundle_result_v2(&order["bundle"])?;
            verify_prekey_bundle_v2(&offered.prekey_bundle, peer, Utc::now())?;
            let (session, _, body) = V2DirectE2eeSession::initiate_session(
                &binding,
                &meta,
                &self.lasting,
                &offered.prekey_bundle,
                &extract_x25519_public_key(peer, &binding.peer_e2ee_key_id)?,
                offered.one_time_prekey.as_ref(),
                &plaintext,
            )?;
            self.sessions.insert(0, session);
            V2DirectBody::Init(body)
        } else {
            let id = select_default_outbound_session_v2(&binding, &self.sessions)?
                .ok_or("no session")?
                .session_id
                .clone();
            V2DirectBody::Cipher(
                V2DirectE2eeSession::encrypt_follow_up(self.session(&id)?, &binding, &meta, &plaintext)?.1,
            )
        };
        Ok(direct_send_request_v2(meta, body)?)
    }

    fn open(&mut self, peer: &Value, request: &Value) -> Result<Value> {
        let binding = self.binding(peer)?;
        let (meta, body) = parse_direct_send_request_v2(request)?;
        let plaintext = match body {
            V2DirectBody::Init(body) => {
                let one_time =
                    body.recipient_one_time_prekey_id.as_ref().and_then(|id| self.one_time.remove_entry(id));
                let one_time = one_time.map(|(key_id, secret)| {
                    (V2OneTimePrekey { key_id, public_key_b64u: public(&secret) }, secret)
                });
                let (session, plaintext, _) = V2DirectE2eeSession::accept_incoming_init(
                    &binding,
                    &meta,
                    &self.lasting,
                    &self.bundle,
                    &self.prekey,
                    one_time.as_ref().map(|(key, secret)| (key, secret)),
                    &extract_x25519_public_key(peer, &binding.peer_e2ee_key_id)?,
                    &body,
                )?;
                self.sessions.insert(0, session);
                plaintext
            }
            V2DirectBody::Cipher(body) => V2DirectE2eeSession::decrypt_follow_up(
                self.session(&body.session_id)?,
                &binding,
                &meta,
                &body,
            )?,
        };
        Ok(json!(plaintext))
    }

    fn session(&mut self, id: &str) -> Result<&mut V2DirectSessionState> {
        Ok(self.sessions.iter_mut().find(|session| session.session_id == id).ok_or("no session")?)
    }

    /// With the peer's first device.
    fn binding(&self, peer: &Value) -> Result<V2SessionBinding> {
        if !authentication::validate_did_document_binding(peer, true) {
            return Err("the peer's document is not bound to its DID".into());
        }
        let id = text(&peer["deviceManifest"]["devices"][0]["device_id"])?;
        let device =
            authentication::find_eligible_device(peer, id, DIRECT_E2EE_PROFILE_V2)?.ok_or("not eligible")?;
        Ok(V2SessionBinding {
            local_did: self.did.clone(),
            local_device_id: self.entry.device_id.clone(),
            peer_did: text(&peer["id"])?.into(),
            peer_device_id: device.device_id,
            suite: MTI_DIRECT_E2EE_SUITE_V2.into(),
            local_e2ee_key_id: self.entry.e2ee_key_id.clone(),
            peer_e2ee_key_id: device.e2ee_key_id,
        })
    }
}

fn public(secret: &StaticSecret) -> String {
    URL_SAFE_NO_PAD.encode(PublicKey::from(secret))
}

fn text(value: &Value) -> Result<&str> {
    Ok(value.as_str().ok_or("a field is missing")?)
}
