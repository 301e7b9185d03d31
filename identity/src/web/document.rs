//! The DID documents of domain names.

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};

use super::proof;
use crate::{AgentKey, Did, Invalid, ProofForm, Timestamp, WebDid, jcs};

/// Bounds the work that a document can cause.
const MOST_KEYS: usize = 32;

/// A document that belongs to its name. If the name ends in a fingerprint, that key has signed it.
#[derive(Debug, Clone)]
pub struct WebDocument {
    name: WebDid,
    json: Value,
}

/// What a document lets a key do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Be the agent.
    Authentication,
    /// Issue credentials, and sign the document.
    Assertion,
}

impl WebDocument {
    /// Checks a document that was fetched for `name`.
    #[doc(hidden)]
    pub fn verify(name: &WebDid, json: Value) -> Result<Self, Invalid> {
        if json["id"].as_str().and_then(|id| id.parse().ok()).as_ref() != Some(name) {
            return Err(Invalid::because("its document has another id"));
        }
        if WebDid::has_foreign_fingerprint(&name.to_string()) {
            return Err(Invalid::because(
                "its name ends in a fingerprint that cannot be checked; only e1_ (Ed25519) is supported",
            ));
        }
        if name.is_bound() {
            // For the cause: the proof would fail too.
            jcs::to_vec(&json)?;
        }
        let document = Self { name: name.clone(), json };
        let signer = document.json["proof"]["verificationMethod"].as_str();
        let signer = signer.and_then(|id| document.key(Purpose::Assertion, id));
        if name.is_bound()
            && !signer.is_some_and(|key| name.for_key(key) == *name && proof::holds(&document.json, key))
        {
            return Err(Invalid::because("its document is not signed by the key that its name ends in"));
        }
        Ok(document)
    }

    /// A signed document with one key, and the fields of the object `more`.
    #[doc(hidden)]
    pub fn write(
        name: &WebDid,
        key_id: &str,
        key: &AgentKey,
        more: Value,
        form: (ProofForm, Timestamp),
    ) -> Value {
        let mut document = json!({
            "@context": [
                "https://www.w3.org/ns/did/v1",
                "https://w3id.org/security/data-integrity/v2",
                "https://w3id.org/security/multikey/v1",
            ],
            "id": name,
            "verificationMethod": [
                {"id": key_id, "type": "Multikey", "controller": name, "publicKeyMultibase": key.did().multibase()},
            ],
            "authentication": [key_id],
            "assertionMethod": [key_id],
        });
        more.as_object().into_iter().flatten().for_each(|(field, value)| document[field] = value.clone());
        proof::add(document, key_id, key, form)
    }

    /// Its name.
    pub fn name(&self) -> &WebDid {
        &self.name
    }

    /// As it was fetched.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Whether the name has been given up.
    pub fn is_deactivated(&self) -> bool {
        self.json["deactivated"] == true
    }

    /// The same name for the next key, if the last one has signed for that.
    #[doc(hidden)]
    pub fn successor(&self) -> Option<WebDid> {
        let next: WebDid = self.json["successorDid"].as_str()?.parse().ok()?;
        (self.name.is_bound() && next != self.name && next.has_stem_of(&self.name)).then_some(next)
    }

    /// Whether it lists a key for a purpose.
    #[doc(hidden)]
    pub fn lists(&self, purpose: Purpose, key: Did) -> bool {
        self.keys(purpose).any(|(_, listed)| listed == key)
    }

    /// The key with this DID URL, if it is listed for the purpose.
    #[doc(hidden)]
    pub fn key(&self, purpose: Purpose, id: &str) -> Option<Did> {
        self.keys(purpose).find(|(listed, _)| *listed == self.absolute(id)).map(|(_, key)| key)
    }

    /// Its Ed25519 keys for a purpose, each with its DID URL.
    #[doc(hidden)]
    pub fn keys(&self, purpose: Purpose) -> impl Iterator<Item = (String, Did)> {
        let field = if purpose == Purpose::Authentication { "authentication" } else { "assertionMethod" };
        let id = |method: &Value| Some(self.absolute(method["id"].as_str()?));
        self.items(field).filter_map(move |entry| {
            let method = match entry.as_str().map(|named| self.absolute(named)) {
                Some(named) => {
                    self.items("verificationMethod").find(|method| id(method).as_ref() == Some(&named))?
                }
                None => entry,
            };
            Some((id(method)?, public_key(method)?))
        })
    }

    /// The endpoint of its first service of a type.
    #[doc(hidden)]
    pub fn service(&self, kind: &str) -> Option<&str> {
        self.items("service").find(|service| service["type"] == kind)?["serviceEndpoint"].as_str()
    }

    fn items(&self, field: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.json[field].as_array().into_iter().flatten().take(MOST_KEYS)
    }

    fn absolute(&self, id: &str) -> String {
        match self.json["id"].as_str() {
            Some(base) if id.starts_with('#') => format!("{base}{id}"),
            _ => id.to_owned(),
        }
    }
}

fn public_key(method: &Value) -> Option<Did> {
    let jwk = &method["publicKeyJwk"];
    let short = |field: &str| method[field].as_str().filter(|text| text.len() < 64);
    let bytes = match (short("publicKeyMultibase"), short("publicKeyBase58")) {
        (Some(multibase), _) => return format!("did:key:{multibase}").parse().ok(),
        (_, Some(base58)) if method["type"] == "Ed25519VerificationKey2018" => {
            bs58::decode(base58).into_vec().ok()?
        }
        _ if jwk["crv"] == "Ed25519" => BASE64URL_NOPAD.decode(jwk["x"].as_str()?.as_bytes()).ok()?,
        _ => return None,
    };
    Some(Did::from_bytes(bytes.try_into().ok()?)).filter(|did| did.key().is_some())
}
