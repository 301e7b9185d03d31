//! JSON Web Signatures (RFC 7515, EdDSA), for what outsiders must be able to check.

use data_encoding::BASE64URL_NOPAD;
use serde_json::json;

use crate::{AgentKey, Did, Invalid};

impl AgentKey {
    /// A compact JWS of the type `kind`, whose `kid` is the key's DID URL. What is signed starts with
    /// base64 of a JSON object, so it can pass for no statement.
    pub fn sign_jws(&self, kind: &str, payload: &[u8]) -> String {
        self.sign_jws_as(&format!("{}#{}", self.did(), self.did().multibase()), kind, payload)
    }

    pub(crate) fn sign_jws_as(&self, key_id: &str, kind: &str, payload: &[u8]) -> String {
        let header = json!({"alg": "EdDSA", "typ": kind, "kid": key_id}).to_string();
        let input =
            format!("{}.{}", BASE64URL_NOPAD.encode(header.as_bytes()), BASE64URL_NOPAD.encode(payload));
        format!("{input}.{}", BASE64URL_NOPAD.encode(&self.sign(input.as_bytes())))
    }
}

/// The signer and the payload of a compact JWS of the type `kind`. The fragment of its `kid` is the key.
pub fn verify_jws(kind: &str, text: &str) -> Result<(Did, Vec<u8>), Invalid> {
    let malformed = |error| Invalid::because(format_args!("it is not a JSON Web Signature: {error}"));
    let (header, payload, signature) = ssi_jws::split_jws(text.trim()).map_err(malformed)?;
    let jws = ssi_jws::decode_jws_parts(header, payload.as_bytes(), signature).map_err(malformed)?;
    let header = jws.header();
    if header.algorithm.as_str() != "EdDSA" || header.type_.as_deref() != Some(kind) {
        return Err(Invalid::because(format_args!("it is not of the type {kind}, signed with EdDSA")));
    }
    let key = header.key_id.as_deref().and_then(|id| id.split_once('#')).map_or("", |(_, key)| key);
    match format!("did:key:{key}").parse::<Did>() {
        Ok(signer) if signer.signed(&jws.signing_bytes.bytes, &jws.signature) => {
            Ok((signer, jws.signing_bytes.payload))
        }
        _ => Err(Invalid::because("its signature is not valid")),
    }
}
