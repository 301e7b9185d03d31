//! Owners, and the W3C Verifiable Credentials that they issue to their agents.

use data_encoding::HEXLOWER;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{
    AgentKey, Did, Invalid, Notice, ProofForm, Timestamp, WebDid, WebDocument, parse_hex, verify_jws,
};

const KIND: &str = "vc+jwt";
const CONTEXT: &str = "https://www.w3.org/ns/credentials/v2";
const TYPE: &str = "KeryxAgentCredential";
const KEY_FILE_VERSION: u32 = 1;
const LONGEST: usize = 4096;
const MOST_ROLES: usize = 16;
/// A credential is dated back by this, so that a peer whose clock is behind takes it at once.
const CLOCK_SLACK: std::time::Duration = std::time::Duration::from_mins(5);

/// The key of a person or an organization. It needs no node, and can stay offline.
#[derive(Debug, Clone)]
pub struct OwnerKey {
    key: AgentKey,
    name: Option<WebDid>,
}

/// An owner's word that an agent is its own. The signature has been checked, but not the owner's name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Credential {
    /// The key that signed it.
    pub owner: Did,
    /// The owner's domain name, if it has one.
    pub owner_name: Option<WebDid>,
    /// The agent, or the node.
    pub subject: Did,
    /// What the owner says that it is.
    pub roles: Vec<String>,
    /// When it stops being valid.
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile<'a> {
    keryx_owner: u32,
    name: Option<WebDid>,
    secret: &'a str,
}

#[derive(Deserialize)]
struct Subject {
    id: Did,
    #[serde(default)]
    roles: Vec<String>,
}

impl OwnerKey {
    /// A new key. With a `name`, the owner must publish its [document](Self::document).
    pub fn generate(name: Option<WebDid>) -> Self {
        Self { key: AgentKey::generate(), name }
    }

    /// Reads the text of a key file.
    pub fn from_text(text: &str) -> Result<Self, Invalid> {
        let file = serde_json::from_str::<KeyFile<'_>>(text)
            .ok()
            .filter(|file| file.keryx_owner == KEY_FILE_VERSION);
        let read = file.and_then(|file| Some((Zeroizing::new(parse_hex(file.secret, "").ok()?), file.name)));
        let (seed, name) =
            read.ok_or_else(|| Invalid::because("it is not a key file from `keryx owner new`"))?;
        Ok(Self { key: AgentKey::from_seed(&seed), name })
    }

    /// The text of its key file, which is secret.
    pub fn to_text(&self) -> Zeroizing<String> {
        let secret = Zeroizing::new(HEXLOWER.encode(self.key.seed()));
        let file = KeyFile { keryx_owner: KEY_FILE_VERSION, name: self.name.clone(), secret: &secret };
        Zeroizing::new(serde_json::to_string(&file).unwrap_or_default())
    }

    /// Its `did:key`.
    pub fn did(&self) -> Did {
        self.key.did()
    }

    /// Its domain name.
    pub fn name(&self) -> Option<&WebDid> {
        self.name.as_ref()
    }

    /// The DID document to publish under its name.
    pub fn document(&self, now: Timestamp) -> Option<Value> {
        let name = self.name.as_ref()?;
        let key_id = format!("{name}#{}", self.did().multibase());
        Some(WebDocument::write(name, &key_id, &self.key, json!({}), (ProofForm::W3c, now)))
    }

    /// A credential, as a compact JWS (VC Data Model 2.0, `vc+jwt`).
    pub fn issue(
        &self,
        subject: Did,
        roles: &[String],
        now: Timestamp,
        expires: Timestamp,
    ) -> Result<String, Invalid> {
        let issuer = self.name.as_ref().map_or_else(|| self.did().to_string(), WebDid::to_string);
        let credential = json!({
            "@context": [CONTEXT, "https://www.w3.org/ns/credentials/undefined-terms/v2"],
            "type": ["VerifiableCredential", TYPE],
            "issuer": issuer,
            "validFrom": now - CLOCK_SLACK,
            "validUntil": expires,
            "credentialSubject": {"id": subject, "roles": roles},
        });
        let key_id = format!("{issuer}#{}", self.did().multibase());
        let text = self.key.sign_jws_as(&key_id, KIND, credential.to_string().as_bytes());
        Credential::verify(&text, now).map(|_| text)
    }

    /// Cuts an agent or a node off, for good.
    pub fn revoke(&self, subject: Did, now: Timestamp) -> Notice {
        Notice::revocation(&self.key, subject, now)
    }
}

impl Credential {
    /// Checks the signature and the data model, and that it is valid at `now`.
    pub fn verify(text: &str, now: Timestamp) -> Result<Self, Invalid> {
        let (credential, valid_from) = Self::decode(text)?;
        if valid_from.is_some_and(|from| from > now) {
            return Err(Invalid::because("the credential is not valid yet; check the clocks"));
        }
        if credential.expires <= now {
            return Err(Invalid::because(format_args!("the credential expired at {}", credential.expires)));
        }
        Ok(credential)
    }

    /// The same, whatever its dates.
    pub fn read(text: &str) -> Result<Self, Invalid> {
        Self::decode(text).map(|(credential, _)| credential)
    }

    /// Roles stand in rules and in terminals, so they are kept plain.
    #[doc(hidden)]
    pub fn is_role(text: &str) -> bool {
        (1..=64).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    }

    /// Returns its `validFrom` too.
    fn decode(text: &str) -> Result<(Self, Option<Timestamp>), Invalid> {
        if text.len() > LONGEST {
            return Err(invalid("it is over 4 KiB"));
        }
        let (owner, payload) = verify_jws(KIND, text).map_err(invalid)?;
        let claims: Value =
            serde_json::from_slice(&payload).map_err(|_| invalid("its payload is not JSON"))?;
        if one_or_many(&claims["@context"]).first().is_none_or(|first| first != CONTEXT) {
            return Err(invalid(format_args!("its `@context` does not start with {CONTEXT}")));
        }
        let has_type = |name: &str| one_or_many(&claims["type"]).iter().any(|kind| kind == name);
        if !has_type("VerifiableCredential") || !has_type(TYPE) {
            return Err(invalid(format_args!("its type is not VerifiableCredential and {TYPE}")));
        }
        let valid_from = date(&claims, "validFrom")?;
        let expires = date(&claims, "validUntil")?.ok_or_else(|| invalid("it has no `validUntil`"))?;
        let [subject] = one_or_many(&claims["credentialSubject"]) else {
            return Err(invalid("it must have one subject"));
        };
        let Subject { id, roles } = Subject::deserialize(subject).map_err(|_| {
            invalid("its subject must have a did:key as `id`, and may have a list of `roles`")
        })?;
        if roles.len() > MOST_ROLES || !roles.iter().all(|role| Self::is_role(role)) {
            return Err(invalid("it may have 16 roles, each of up to 64 letters, digits, '-', '_' and '.'"));
        }
        let issuer = claims["issuer"].as_str().or(claims["issuer"]["id"].as_str()).unwrap_or_default();
        let owner_name = if issuer == owner.to_string() {
            None
        } else {
            Some(issuer.parse().map_err(|_| invalid("its issuer is not its signer"))?)
        };
        Ok((Self { owner, owner_name, subject: id, roles, expires }, valid_from))
    }
}

/// JSON-LD lets a list of one be written as its only item.
fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn date(claims: &Value, name: &str) -> Result<Option<Timestamp>, Invalid> {
    let time = claims.get(name).map(Timestamp::deserialize).transpose();
    time.map_err(|_| invalid(format_args!("`{name}` is not an RFC 3339 time")))
}

fn invalid(cause: impl std::fmt::Display) -> Invalid {
    Invalid::because(format_args!("the credential is invalid: {cause}"))
}
