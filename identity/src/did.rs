//! An agent's address, and its W3C DID document.

use std::{fmt, str::FromStr};

use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::{Value, json};

use crate::pasted;

const PREFIX: &str = "did:key:z";
/// The multicodec `ed25519-pub`, as a varint.
const ED25519: [u8; 2] = [0xed, 0x01];
/// Base58 decoding is quadratic, so longer text is refused before it.
const LONGEST: usize = 1024;

/// An agent's address: the `did:key` of its Ed25519 key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Did([u8; 32]);

crate::id_encodings!(Did, 32, #[doc(hidden)]);

/// Text that is not a usable DID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a usable DID: {reason}")]
pub struct DidError {
    text: String,
    reason: &'static str,
}

impl DidError {
    fn new(text: &str, reason: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), reason }
    }
}

impl Did {
    /// Parses a DID as people paste it: spaces, line breaks, quotes, angle brackets and a `#fragment` are dropped.
    pub fn from_pasted(text: &str) -> Result<Self, DidError> {
        pasted::unbroken(text).parse().map_err(|error: DidError| DidError::new(text, error.reason))
    }

    /// The DID document that the `did:key` method derives from the key, as JSON-LD.
    pub fn document(&self) -> Value {
        let key = self.multibase();
        let method = format!("{self}#{key}");
        json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
            "id": self,
            "authentication": [method],
            "assertionMethod": [method],
            "verificationMethod": [{"id": method, "type": "Multikey", "controller": self, "publicKeyMultibase": key}],
        })
    }

    /// Whether this key made an Ed25519 signature over `message`.
    #[doc(hidden)]
    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let signature = Signature::from_slice(signature).ok();
        self.key()
            .zip(signature)
            .is_some_and(|(key, signature)| key.verify_strict(message, &signature).is_ok())
    }

    /// The key in multibase, which is all of the DID after `did:key:`.
    pub(crate) fn multibase(&self) -> String {
        self.to_string().split_off("did:key:".len())
    }

    /// The key, unless it is off the curve or of small order: anyone can sign for the latter.
    pub(crate) fn key(&self) -> Option<VerifyingKey> {
        VerifyingKey::from_bytes(&self.0).ok().filter(|key| !key.is_weak())
    }
}

impl fmt::Display for Did {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", bs58::encode([&ED25519[..], &self.0].concat()).into_string())
    }
}

impl FromStr for Did {
    type Err = DidError;

    /// Parses exactly the text that a DID is displayed as. For what a person typed, see [`Did::from_pasted`].
    fn from_str(text: &str) -> Result<Self, DidError> {
        let error = |reason| DidError::new(text, reason);
        let Some(encoded) = text.strip_prefix(PREFIX) else {
            return Err(error(if text.starts_with("did:") && !text.starts_with("did:key:") {
                "only a did:key will do here"
            } else {
                "an agent's DID starts with did:key:z6Mk, and `keryx status` prints yours"
            }));
        };
        if encoded.len() > LONGEST || (text.starts_with("did:key:z6Mk") && text.len() > 56) {
            return Err(error("it is too long; an agent's DID has 56 characters"));
        }
        let bytes = bs58::decode(encoded).into_vec();
        let bytes = bytes.map_err(|_| error("it has a character that is not base58; copy it again"))?;
        let key = bytes.strip_prefix(&ED25519).and_then(|key| key.try_into().ok());
        let did = Self(key.ok_or_else(|| {
            error("it does not hold an Ed25519 key; check that all 56 characters were copied")
        })?);
        did.key().ok_or_else(|| error("its key is not a valid Ed25519 key; copy it again"))?;
        Ok(did)
    }
}
