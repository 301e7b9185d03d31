//! JSON Web Signatures (RFC 7515, EdDSA), for what outsiders must be able to check.

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, de::IgnoredAny};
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
    let malformed = || Invalid::because("it is not a JSON Web Signature");
    let decode = |part: &str| BASE64URL_NOPAD.decode(part.as_bytes()).map_err(|_| malformed());
    let (signed, signature) = text.trim().rsplit_once('.').ok_or_else(malformed)?;
    let (header, payload) = signed.split_once('.').ok_or_else(malformed)?;
    let header: Header = serde_json::from_slice(&decode(header)?).map_err(|_| malformed())?;
    let payload = decode(payload)?;
    let signature = decode(signature)?;
    if header.alg != "EdDSA" || header.typ != kind {
        return Err(Invalid::because(format_args!("it is not of the type {kind}, signed with EdDSA")));
    }
    if header.crit.is_some() {
        return Err(Invalid::because("its header requires an extension (`crit`), and Keryx has none"));
    }
    let key = header.kid.split_once('#').map_or("", |(_, key)| key);
    match format!("did:key:{key}").parse::<Did>() {
        Ok(signer) if signer.signed(signed.as_bytes(), &signature) => Ok((signer, payload)),
        _ => Err(Invalid::because("its signature is not valid")),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
    crit: Option<IgnoredAny>,
}
