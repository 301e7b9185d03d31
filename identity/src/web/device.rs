//! Devices: the ends of ANP's end-to-end encryption, as a DID document lists them.

use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use x25519_dalek::StaticSecret;
use zeroize::Zeroizing;

use super::{
    key::{self, PublicKey},
    proof,
};
use crate::{AgentKey, Did, Hash, Invalid, ProofForm, Purpose, Timestamp, WebDid, WebDocument};

const ENCRYPTION: &str = "anp.direct.e2ee.v2";
const PROFILES: [&str; 4] =
    ["anp.core.binding.v1", "anp.identity.discovery.v1", "anp.direct.base.v1", ENCRYPTION];
/// A message is encrypted and sent once for each.
const MOST_DEVICES: usize = 16;

/// Another agent's device that takes encrypted messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// Its name within its DID.
    pub id: String,
    /// The DID URL of its long-term X25519 key.
    pub agreement_id: String,
    /// That key.
    pub agreement_key: [u8; 32],
    signing_id: String,
    signing_key: Did,
}

/// An agent's one device. Its keys are derived from the agent's, so they need no file of their own.
#[derive(Clone)]
pub struct OwnDevice {
    name: WebDid,
    signing: AgentKey,
    agreement: StaticSecret,
    storage: Zeroizing<[u8; 32]>,
}

impl WebDocument {
    /// Its devices that take encrypted messages. One that cannot be used is an error: to pass over it
    /// could mean sending in the clear.
    #[doc(hidden)]
    pub fn devices(&self) -> Result<Vec<Device>, Invalid> {
        let encrypts = |entry: &&Value| {
            entry["profiles"].as_array().is_some_and(|profiles| profiles.iter().any(|one| one == ENCRYPTION))
        };
        let listed = self.json()["deviceManifest"]["devices"].as_array().into_iter().flatten();
        let entries: Vec<_> = listed.filter(encrypts).collect();
        if entries.len() > MOST_DEVICES {
            return Err(Invalid::because(format_args!("its document lists over {MOST_DEVICES} devices")));
        }
        let devices = entries.into_iter().map(|entry| self.device(entry));
        devices.collect::<Option<_>>().ok_or_else(|| {
            Invalid::because("its document lists a device without an Ed25519 and an X25519 key that count")
        })
    }

    fn device(&self, entry: &Value) -> Option<Device> {
        let signing_id = self.absolute(entry["signing_key_id"].as_str()?);
        let agreement_id = self.absolute(entry["e2ee_key_id"].as_str()?);
        let (_, method) = self.methods("keyAgreement").find(|(id, _)| *id == agreement_id)?;
        Some(Device {
            id: entry["device_id"].as_str()?.into(),
            agreement_key: key::agreement_key(method)?,
            agreement_id,
            signing_key: self.key(Purpose::Assertion, &signing_id)?,
            signing_id,
        })
    }
}

impl Device {
    /// Whether it made an object's proof.
    pub fn signed(&self, object: &Value) -> bool {
        object["proof"]["verificationMethod"] == self.signing_id.as_str()
            && proof::holds(object, PublicKey::Ed25519(self.signing_key))
    }
}

impl OwnDevice {
    /// The device of the agent with this name and key.
    pub fn new(name: &WebDid, key: &AgentKey) -> Self {
        let derive = |purpose| Zeroizing::new(*Hash::tagged(purpose, &[key.seed()]).as_bytes());
        Self {
            name: name.clone(),
            signing: AgentKey::from_seed(&derive("keryx/device/signing")),
            agreement: StaticSecret::from(*derive("keryx/device/agreement")),
            storage: derive("keryx/device/storage"),
        }
    }

    /// The agent's name.
    pub fn name(&self) -> &WebDid {
        &self.name
    }

    /// It changes with the keys, as ANP requires.
    pub fn id(&self) -> String {
        format!("dev-{}", HEXLOWER.encode(&Hash::of(self.signing.did().as_bytes()).short()))
    }

    /// The DID URL of its X25519 key.
    pub fn agreement_id(&self) -> String {
        format!("{}#device-agreement", self.name)
    }

    /// That key's secret.
    pub fn agreement(&self) -> &StaticSecret {
        &self.agreement
    }

    /// The key under which its sessions are stored.
    pub fn storage_key(&self) -> &[u8; 32] {
        &self.storage
    }

    /// Adds its proof to an object.
    pub fn sign(&self, object: Value, created: Timestamp) -> Value {
        proof::add(object, &self.signing_id(), &self.signing, (ProofForm::W3c, created))
    }

    /// What it adds to the agent's DID document.
    pub fn document_fields(&self) -> Value {
        let signing_id = self.signing_id();
        let agreement_id = self.agreement_id();
        let public = x25519_dalek::PublicKey::from(&self.agreement);
        let agreement_key = bs58::encode([&key::X25519[..], public.as_bytes()].concat()).into_string();
        let method = |id: &str, kind: &str, key: String| json!({"id": id, "type": kind, "controller": self.name, "publicKeyMultibase": key});
        json!({
            "@context": ["https://w3id.org/security/suites/x25519-2019/v1"],
            "verificationMethod": [
                method(&signing_id, "Multikey", self.signing.did().multibase()),
                method(&agreement_id, "X25519KeyAgreementKey2019", format!("z{agreement_key}")),
            ],
            "authentication": [signing_id],
            "assertionMethod": [signing_id],
            "keyAgreement": [agreement_id],
            "deviceManifest": {
                "type": "ANPDeviceManifest",
                "devices": [{
                    "device_id": self.id(),
                    "signing_key_id": signing_id,
                    "e2ee_key_id": agreement_id,
                    "profiles": PROFILES,
                }],
            },
        })
    }

    fn signing_id(&self) -> String {
        format!("{}#device-signing", self.name)
    }
}
