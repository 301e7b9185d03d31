//! Data Integrity proofs with `eddsa-jcs-2022`, in both of the encodings that share that name, and with ANP's
//! suite for secp256k1.

use data_encoding::BASE64URL_NOPAD;
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key::PublicKey;
use crate::{AgentKey, Hash, Timestamp, jcs};

/// How a document's proof is written. Both are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ProofForm {
    /// As ANP's SDKs write it. Every version of them reads it.
    #[default]
    #[n(0)]
    Sdk,
    /// As the W3C's and ANP's specifications have it.
    #[n(1)]
    W3c,
}

pub(super) fn add(
    mut document: Value,
    key_id: &str,
    key: &AgentKey,
    (form, created): (ProofForm, Timestamp),
) -> Value {
    let mut proof = json!({
        "type": "DataIntegrityProof",
        "cryptosuite": "eddsa-jcs-2022",
        "created": created.to_the_second(),
        "verificationMethod": key_id,
        "proofPurpose": "assertionMethod",
    });
    if form == ProofForm::W3c
        && let Some(context) = document.get("@context")
    {
        proof["@context"] = context.clone();
    }
    let signature = key.sign(&input(&proof, &document).unwrap_or_default());
    proof["proofValue"] = match form {
        ProofForm::Sdk => BASE64URL_NOPAD.encode(&signature),
        ProofForm::W3c => format!("z{}", bs58::encode(signature).into_string()),
    }
    .into();
    document["proof"] = proof;
    document
}

/// Whether `key` made the document's proof.
pub(super) fn holds(document: &Value, key: PublicKey) -> bool {
    let suite = match key {
        PublicKey::Ed25519(_) => "eddsa-jcs-2022",
        PublicKey::Secp256k1 { .. } => "didwba-jcs-ecdsa-secp256k1-2025",
    };
    let checked = || {
        let mut document = document.clone();
        let mut proof = document.as_object_mut()?.shift_remove("proof")?;
        let value = proof.as_object_mut()?.shift_remove("proofValue")?;
        let value = value.as_str().filter(|value| value.len() < 128)?;
        // One base64url value in 64 starts with a z too.
        let base58 = value.strip_prefix('z').and_then(|text| bs58::decode(text).into_vec().ok());
        let signature = base58
            .filter(|bytes| bytes.len() == 64)
            .or_else(|| BASE64URL_NOPAD.decode(value.as_bytes()).ok())?;
        let is_ours = proof["type"] == "DataIntegrityProof"
            && proof["cryptosuite"] == suite
            && proof["proofPurpose"] == "assertionMethod";
        Some(is_ours && key.signed(&input(&proof, &document)?, &signature))
    };
    checked().unwrap_or(false)
}

fn input(options: &Value, document: &Value) -> Option<Vec<u8>> {
    let hash = |value| jcs::to_vec(value).ok().map(|bytes| *Hash::of(&bytes).as_bytes());
    Some([hash(options)?, hash(document)?].concat())
}
