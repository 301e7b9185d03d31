//! The DID documents of domain names.

use serde_json::{Value, json};

use super::{key::PublicKey, proof};
use crate::{AgentKey, Did, Invalid, ProofForm, Timestamp, WebDid, jcs};

/// Bounds the work that a document can cause.
const MOST_KEYS: usize = 64;

/// A document that belongs to its name. If the name ends in a fingerprint, only what that key vouches for counts.
#[derive(Debug, Clone)]
pub struct WebDocument {
    name: WebDid,
    json: Value,
    /// The key whose proof it has.
    signer: Option<PublicKey>,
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
                "its name ends in a fingerprint that cannot be checked; only e1_ (Ed25519) and k1_ (secp256k1) are supported",
            ));
        }
        // A k1_ document may go without a proof.
        let needs_proof = name.is_bound() || (name.is_bound_to_secp256k1() && json.get("proof").is_some());
        if needs_proof {
            // For the cause: the proof would fail too.
            jcs::to_vec(&json)?;
        }
        let mut document = Self { name: name.clone(), json, signer: None };
        document.signer = document.proven_signer();
        if needs_proof && !document.signer.is_some_and(|key| name.ends_in(key)) {
            return Err(Invalid::because("its document is not signed by the key that its name ends in"));
        }
        if name.is_bound_to_secp256k1() && document.public_keys(Purpose::Authentication).next().is_none() {
            return Err(Invalid::because(
                "its document does not list the secp256k1 key that its name ends in",
            ));
        }
        Ok(document)
    }

    /// A signed document with one key, and the fields of the object `more`, whose lists add to its own.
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
        for (field, value) in more.as_object().into_iter().flatten() {
            match (&mut document[field], value) {
                (Value::Array(list), Value::Array(more)) => list.extend(more.iter().cloned()),
                (place, value) => *place = value.clone(),
            }
        }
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

    /// The `did:key` of whoever the document as a whole speaks for. Anyone can list another's key, so it is
    /// a real key only if that has signed the document.
    #[doc(hidden)]
    pub fn subject(&self) -> Did {
        match self.signer {
            Some(PublicKey::Ed25519(key))
                if self.name.is_bound() || self.lists(Purpose::Authentication, key) =>
            {
                key
            }
            _ => self.name.stand_in(),
        }
    }

    /// The keys that authenticate its name: each one's DID URL, the key, and the `did:key` that its holder goes by.
    #[doc(hidden)]
    pub fn callers(&self) -> impl Iterator<Item = (String, PublicKey, Did)> {
        self.public_keys(Purpose::Authentication).map(|(id, key)| match key {
            PublicKey::Ed25519(did) if !self.name.is_bound() => (id, key, did),
            _ => (id, key, self.subject()),
        })
    }

    /// Whether it lists a key for a purpose. The name's stand-in always authenticates it.
    #[doc(hidden)]
    pub fn lists(&self, purpose: Purpose, key: Did) -> bool {
        self.keys(purpose).any(|(_, listed)| listed == key)
            || (purpose == Purpose::Authentication && key == self.name.stand_in())
    }

    /// The key with this DID URL, if it is listed for the purpose.
    #[doc(hidden)]
    pub fn key(&self, purpose: Purpose, id: &str) -> Option<Did> {
        self.keys(purpose).find(|(listed, _)| *listed == self.absolute(id)).map(|(_, key)| key)
    }

    /// Its Ed25519 keys for a purpose, each with its DID URL.
    #[doc(hidden)]
    pub fn keys(&self, purpose: Purpose) -> impl Iterator<Item = (String, Did)> {
        self.public_keys(purpose).filter_map(|(id, key)| Some((id, key.ed25519()?)))
    }

    /// The endpoint of its first service of a type.
    #[doc(hidden)]
    pub fn service(&self, kind: &str) -> Option<&str> {
        self.service_entry(kind)?["serviceEndpoint"].as_str()
    }

    /// Its first service of a type.
    #[doc(hidden)]
    pub fn service_entry(&self, kind: &str) -> Option<&Value> {
        self.items("service").find(|service| service["type"] == kind)
    }

    /// A k1_ name is authenticated by its own key alone. Other keys assert for it only if that one has signed.
    fn public_keys(&self, purpose: Purpose) -> impl Iterator<Item = (String, PublicKey)> {
        let field = if purpose == Purpose::Authentication { "authentication" } else { "assertionMethod" };
        let all_count =
            !self.name.is_bound_to_secp256k1() || (purpose == Purpose::Assertion && self.signer.is_some());
        let keys = self.methods(field).filter_map(|(id, method)| Some((id, PublicKey::read(method)?)));
        keys.filter(move |(_, key)| all_count || self.name.ends_in(*key))
    }

    fn proven_signer(&self) -> Option<PublicKey> {
        let id = self.absolute(self.json["proof"]["verificationMethod"].as_str()?);
        // ANP asks of a k1_ key only that it be listed for authentication.
        let field = if self.name.is_bound_to_secp256k1() { "authentication" } else { "assertionMethod" };
        let (_, method) = self.methods(field).find(|(listed, _)| *listed == id)?;
        PublicKey::read(method).filter(|key| proof::holds(&self.json, *key))
    }

    /// The verification methods of a relationship, each with its DID URL.
    pub(super) fn methods(&self, field: &'static str) -> impl Iterator<Item = (String, &Value)> {
        let id = |method: &Value| Some(self.absolute(method["id"].as_str()?));
        self.items(field).filter_map(move |entry| {
            let method = match entry.as_str().map(|named| self.absolute(named)) {
                Some(named) => {
                    self.items("verificationMethod").find(|method| id(method).as_ref() == Some(&named))?
                }
                None => entry,
            };
            Some((id(method)?, method))
        })
    }

    fn items(&self, field: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.json[field].as_array().into_iter().flatten().take(MOST_KEYS)
    }

    pub(super) fn absolute(&self, id: &str) -> String {
        match self.json["id"].as_str() {
            Some(base) if id.starts_with('#') => format!("{base}{id}"),
            _ => id.to_owned(),
        }
    }
}
