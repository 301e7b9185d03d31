//! The keys that a DID document can list.

use aws_lc_rs::signature::{ECDSA_P256K1_SHA256_FIXED, UnparsedPublicKey};
use data_encoding::BASE64URL_NOPAD;
use serde_json::Value;

use crate::{Did, Hash};

/// The multicodec `x25519-pub`, as a varint.
pub(super) const X25519: [u8; 2] = [0xec, 0x01];

/// A key that signs for a domain name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublicKey {
    /// The kind that every agent of the network has.
    Ed25519(Did),
    /// A wallet's kind, by its coordinates.
    Secp256k1 {
        /// Big-endian.
        x: [u8; 32],
        /// Big-endian.
        y: [u8; 32],
    },
}

impl PublicKey {
    /// Whether this key signed `message`. ECDSA is over SHA-256, and written as r and then s.
    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519(key) => key.signed(message, signature),
            Self::Secp256k1 { x, y } => {
                let point = [&[4][..], x, y].concat();
                UnparsedPublicKey::new(&ECDSA_P256K1_SHA256_FIXED, point).verify(message, signature).is_ok()
            }
        }
    }

    /// The key of a verification method.
    pub(super) fn read(method: &Value) -> Option<Self> {
        let jwk = &method["publicKeyJwk"];
        let bytes = match (short(&method["publicKeyMultibase"]), short(&method["publicKeyBase58"])) {
            (Some(multibase), _) => return format!("did:key:{multibase}").parse().ok().map(Self::Ed25519),
            (_, Some(base58)) if method["type"] == "Ed25519VerificationKey2018" => {
                bs58::decode(base58).into_vec().ok()?.try_into().ok()?
            }
            _ if jwk["crv"] == "Ed25519" => coordinate(&jwk["x"])?,
            _ if jwk["crv"] == "secp256k1" => {
                return Some(Self::Secp256k1 { x: coordinate(&jwk["x"])?, y: coordinate(&jwk["y"])? });
            }
            _ => return None,
        };
        let did = Did::from_bytes(bytes);
        did.key().map(|_| Self::Ed25519(did))
    }

    pub(super) fn ed25519(self) -> Option<Did> {
        match self {
            Self::Ed25519(key) => Some(key),
            Self::Secp256k1 { .. } => None,
        }
    }

    /// What a `did:wba` that is bound to it ends in: its kind, and RFC 7638's thumbprint.
    pub(super) fn fingerprint(&self) -> String {
        let text = |bytes: &[u8]| BASE64URL_NOPAD.encode(bytes);
        let (kind, jwk) = match self {
            Self::Ed25519(key) => {
                ("e1", format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{}"}}"#, text(key.as_bytes())))
            }
            Self::Secp256k1 { x, y } => {
                ("k1", format!(r#"{{"crv":"secp256k1","kty":"EC","x":"{}","y":"{}"}}"#, text(x), text(y)))
            }
        };
        format!("{kind}_{}", text(Hash::of(jwk.as_bytes()).as_bytes()))
    }
}

/// The X25519 key of a verification method. ANP's Python SDK leaves the multicodec out.
pub(super) fn agreement_key(method: &Value) -> Option<[u8; 32]> {
    let Some(multibase) = short(&method["publicKeyMultibase"]) else {
        let jwk = &method["publicKeyJwk"];
        return if jwk["crv"] == "X25519" { coordinate(&jwk["x"]) } else { None };
    };
    let bytes = bs58::decode(multibase.strip_prefix('z')?).into_vec().ok()?;
    let is_bare = bytes.len() == 32 && method["type"] == "X25519KeyAgreementKey2019";
    let key = if is_bare { &bytes[..] } else { bytes.strip_prefix(&X25519)? };
    key.try_into().ok()
}

/// Base58 decoding is quadratic.
fn short(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| text.len() < 64)
}

fn coordinate(text: &Value) -> Option<[u8; 32]> {
    BASE64URL_NOPAD.decode(short(text)?.as_bytes()).ok()?.try_into().ok()
}
