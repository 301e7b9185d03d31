//! An agent's signing key.

use std::fmt;

use ed25519_dalek::{Signer, SigningKey};
use zeroize::Zeroizing;

use crate::Did;

/// An agent's Ed25519 key. It signs only [`Statement`](crate::Statement)s and JWS payloads, and is wiped when dropped.
#[derive(Clone)]
pub struct AgentKey(SigningKey);

impl AgentKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self::from_seed(&Zeroizing::new(rand::random()))
    }

    /// The key with this RFC 8032 seed.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The secret seed, for the key file.
    pub fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The agent's address.
    pub fn did(&self) -> Did {
        Did::from_bytes(self.0.verifying_key().to_bytes())
    }

    /// A detached JWS (RFC 7515, EdDSA) whose `kid` is the key's DID URL: its `protected` and its
    /// `signature`. What is signed starts with base64 of a JSON object, so it can pass for no statement.
    pub fn sign_jws(&self, payload: &[u8]) -> (String, String) {
        let (did, encode) =
            (self.did().to_string(), |bytes: &[u8]| data_encoding::BASE64URL_NOPAD.encode(bytes));
        let kid = format!("{did}#{}", did.trim_start_matches("did:key:"));
        let protected =
            encode(serde_json::json!({"alg": "EdDSA", "typ": "JOSE", "kid": kid}).to_string().as_bytes());
        let signature = self.sign(format!("{protected}.{}", encode(payload)).as_bytes());
        (protected, encode(&signature))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for AgentKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AgentKey").field(&self.did()).finish()
    }
}
