//! An agent's signing key.

use std::fmt;

use ed25519_dalek::{Signer, SigningKey};
use zeroize::Zeroizing;

use crate::Did;

/// An agent's Ed25519 key. It signs no bytes as they are given, and is wiped when dropped.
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

    /// Signs the base of an HTTP message signature (RFC 9421), given its lines for the covered
    /// components and its parameters. It starts with a quote, so it can pass for nothing else.
    pub fn sign_request(&self, components: &[(&str, &str)], parameters: &str) -> [u8; 64] {
        let lines: String = components.iter().map(|(name, value)| format!("\"{name}\": {value}\n")).collect();
        self.sign(format!("{lines}\"@signature-params\": {parameters}").as_bytes())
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
