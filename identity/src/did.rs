//! An agent's address, and its W3C DID document.

use std::{cell::RefCell, fmt, str::FromStr};

use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::{Value, json};

use crate::pasted;

const PREFIX: &str = "did:key:z";
/// The multicodec `ed25519-pub`, as a varint.
const ED25519: [u8; 2] = [0xed, 0x01];
/// Base58 decoding is quadratic, so longer text is refused before it.
const LONGEST: usize = 1024;

/// The base58 of [`ED25519`] and any key has this length.
const DIGITS: usize = 47;

/// Some DIDs with their base58. Each has one place, which its last byte or digit gives.
type Recent = RefCell<[Option<(Did, [u8; DIGITS])>; PLACES]>;
const PLACES: usize = 32;

// Base58 and the check of a key take microseconds, and the API has the same few DIDs in every call and message.
thread_local! {
    static SHOWN: Recent = const { RefCell::new([None; PLACES]) };
    static PARSED: Recent = const { RefCell::new([None; PLACES]) };
}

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
        let digits = SHOWN.with_borrow_mut(|shown| match &mut shown[usize::from(self.0[31]) % PLACES] {
            Some((did, digits)) if did == self => Ok(*digits),
            place => {
                let mut digits = [0; DIGITS];
                bs58::encode([&ED25519[..], &self.0].concat())
                    .onto(&mut digits[..])
                    .map_err(|_| fmt::Error)?;
                Ok(place.insert((*self, digits)).1)
            }
        })?;
        f.write_str(PREFIX)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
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
        let place = usize::from(encoded.bytes().last().unwrap_or(0)) % PLACES;
        if let Some((did, digits)) = PARSED.with_borrow(|parsed| parsed[place])
            && digits == encoded.as_bytes()
        {
            return Ok(did);
        }
        let bytes = bs58::decode(encoded).into_vec();
        let bytes = bytes.map_err(|_| error("it has a character that is not base58; copy it again"))?;
        let key = bytes.strip_prefix(&ED25519).and_then(|key| key.try_into().ok());
        let did = Self(key.ok_or_else(|| {
            error("it does not hold an Ed25519 key; check that all 56 characters were copied")
        })?);
        did.key().ok_or_else(|| error("its key is not a valid Ed25519 key; copy it again"))?;
        PARSED.with_borrow_mut(|parsed| parsed[place] = Some(did).zip(encoded.as_bytes().try_into().ok()));
        Ok(did)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AgentKey;

    #[test]
    fn a_did_that_was_shown_or_parsed_before_is_taken_for_no_other() {
        let valid = (0..=u8::MAX).map(|seed| AgentKey::from_seed(&[seed; 32]).did());
        let all: Vec<_> = valid.chain([Did([0; 32]), Did([u8::MAX; 32])]).collect();
        for did in all.iter().flat_map(|did| [did, did]).chain(&all) {
            let text = format!("{PREFIX}{}", bs58::encode([&ED25519[..], &did.0].concat()).into_string());
            assert_eq!(did.to_string(), text);
            assert_eq!(text.parse().ok(), did.key().map(|_| *did));
        }
    }
}
