//! The one format for everything that an agent signs.

use std::ops::Deref;

use ed25519_dalek::Signature;
use minicbor::{Decode, Encode, bytes::ByteSlice};

use crate::{AgentKey, Blob, Did, Hash, cbor};

/// Something an agent can sign: a CBOR map with the keys `0..FIELDS`.
pub trait Statement: Encode<()> + for<'a> Decode<'a, ()> {
    /// Goes under the signature, so that one kind of statement never passes for another.
    const TAG: &'static str;
    /// How many fields this build understands. Later ones are ignored unless marked critical.
    const FIELDS: u32;
    /// Changes only when old readers must refuse the statement whole.
    const VERSION: u32 = 1;
}

/// Why bytes were not accepted as a statement.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StatementError {
    /// It does not decode.
    #[error(transparent)]
    Malformed(#[from] cbor::Malformed),
    /// The signer did not sign these bytes as this kind of statement.
    #[error("its signature is not valid")]
    BadSignature,
    /// It has a version that this build does not read.
    #[error("it has version {0}, which this build does not read")]
    Version(u32),
    /// It marks as critical a field that this build does not know.
    #[error("it requires field {0}, which this build does not know")]
    Critical(u32),
}

/// A statement with its signer, and the exact bytes that carry the signature.
#[derive(Debug, Clone)]
pub struct Signed<T> {
    bytes: Blob,
    signer: Did,
    body: T,
}

#[derive(Encode, Decode)]
struct Outer<'a> {
    #[b(0)]
    payload: &'a ByteSlice,
    #[cbor(n(1), with = "minicbor::bytes")]
    signature: [u8; 64],
}

#[derive(Encode, Decode)]
struct Payload<'a> {
    #[n(0)]
    version: u32,
    #[n(1)]
    signer: Did,
    #[n(2)]
    critical: Vec<u32>,
    #[b(3)]
    body: &'a ByteSlice,
}

impl<T: Statement> Signed<T> {
    /// Signs `body`.
    pub fn new(key: &AgentKey, body: T) -> Self {
        let bytes = sign(key, T::TAG, T::VERSION, Vec::new(), &cbor::to_vec(&body));
        Self { bytes, signer: key.did(), body }
    }

    /// Checks the signature over the bytes as received, then decodes them.
    pub fn verify(bytes: Blob) -> Result<Self, StatementError> {
        Self::read(bytes, true)
    }

    /// Decodes bytes that this node verified before it stored them.
    pub fn from_trusted(bytes: Blob) -> Result<Self, StatementError> {
        Self::read(bytes, false)
    }

    fn read(bytes: Blob, check: bool) -> Result<Self, StatementError> {
        let outer: Outer<'_> = cbor::from_slice(&bytes)?;
        let payload: Payload<'_> = cbor::from_slice(outer.payload)?;
        if check {
            // The signature does not cover its wrapping. One form only, or anyone could give a
            // statement a new hash or pad it.
            if cbor::to_vec(&outer) != *bytes {
                return Err(StatementError::BadSignature);
            }
            let key = payload.signer.key().ok_or(StatementError::BadSignature)?;
            key.verify_strict(&message(T::TAG, outer.payload), &Signature::from_bytes(&outer.signature))
                .map_err(|_| StatementError::BadSignature)?;
        }
        if payload.version != T::VERSION {
            return Err(StatementError::Version(payload.version));
        }
        if let Some(field) = payload.critical.iter().find(|field| **field >= T::FIELDS) {
            return Err(StatementError::Critical(*field));
        }
        let signer = payload.signer;
        let body = cbor::from_slice(payload.body)?;
        Ok(Self { bytes, signer, body })
    }
}

impl<T> Signed<T> {
    /// The agent that signed it.
    pub fn signer(&self) -> Did {
        self.signer
    }

    /// The bytes to store or send.
    pub fn bytes(&self) -> &Blob {
        &self.bytes
    }

    /// The SHA-256 of those bytes.
    pub fn hash(&self) -> Hash {
        Hash::of(&self.bytes)
    }
}

impl<T> Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

fn sign(key: &AgentKey, tag: &str, version: u32, critical: Vec<u32>, body: &[u8]) -> Blob {
    let payload = cbor::to_vec(&Payload { version, signer: key.did(), critical, body: body.into() });
    let signature = key.sign(&message(tag, &payload));
    let mut bytes = cbor::to_vec(&Outer { payload: payload.as_slice().into(), signature });
    // Statements are kept for long, and by the thousand.
    bytes.shrink_to_fit();
    bytes.into()
}

fn message(tag: &str, payload: &[u8]) -> Vec<u8> {
    [b"keryx/", tag.as_bytes(), b"\0", payload].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Encode, Decode)]
    #[cbor(map)]
    struct Note {
        #[n(0)]
        text: String,
    }

    impl Statement for Note {
        const TAG: &'static str = "note";
        const FIELDS: u32 = 1;
    }

    fn key() -> AgentKey {
        AgentKey::from_seed(&[7; 32])
    }

    /// `{0: "hi", 1: 5}`: a note from a later build.
    const LATER: &[u8] = &[0xa2, 0, 0x62, b'h', b'i', 1, 5];

    fn verify(tag: &str, version: u32, critical: Vec<u32>) -> Result<String, StatementError> {
        Signed::<Note>::verify(sign(&key(), tag, version, critical, LATER)).map(|note| note.text.clone())
    }

    #[test]
    fn every_flipped_bit_is_refused() {
        let signed = Signed::new(&key(), Note { text: "hi".into() });
        assert_eq!(Signed::<Note>::verify(signed.bytes().clone()).unwrap().signer(), key().did());
        for bit in 0..signed.bytes().len() * 8 {
            let mut bytes = signed.bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Signed::<Note>::verify(bytes.into()).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn padding_outside_the_signature_is_refused() {
        let mut bytes = Signed::new(&key(), Note { text: "hi".into() }).bytes().to_vec();
        bytes[0] += 1;
        bytes.push(0);
        assert_eq!(Signed::<Note>::verify(bytes.into()).unwrap_err(), StatementError::BadSignature);
    }

    #[test]
    fn unknown_fields_are_ignored_unless_critical() {
        assert_eq!(verify("note", 1, vec![0]), Ok("hi".into()));
        assert_eq!(verify("note", 1, vec![1]), Err(StatementError::Critical(1)));
    }

    #[test]
    fn another_kind_or_version_is_refused() {
        assert_eq!(verify("card", 1, vec![]), Err(StatementError::BadSignature));
        assert_eq!(verify("note", 2, vec![]), Err(StatementError::Version(2)));
    }
}
