//! Owners, and the W3C Verifiable Credentials that they issue to their agents.

use std::time::UNIX_EPOCH;

use data_encoding::HEXLOWER;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de};
use serde_json::{Map, Value, json};
use ssi_claims_core::{DateTimeProvider, InvalidClaims, chrono};
use ssi_vc::v2::{Credential as _, JsonCredential};
use zeroize::Zeroizing;

use crate::{
    AgentKey, Did, Invalid, Notice, ProofForm, Timestamp, WebDid, WebDocument, parse_hex, verify_jws,
};

const KIND: &str = "vc+jwt";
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

struct At(Timestamp);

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
            "@context": ["https://www.w3.org/ns/credentials/v2", "https://www.w3.org/ns/credentials/undefined-terms/v2"],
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
        let (credential, model) = Self::decode(text)?;
        match model.validate_credential(&At(now)) {
            Ok(()) => Ok(credential),
            Err(InvalidClaims::Expired { .. }) => {
                Err(Invalid::because(format_args!("the credential expired at {}", credential.expires)))
            }
            Err(_) => Err(Invalid::because("the credential is not valid yet; check the clocks")),
        }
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

    fn decode(text: &str) -> Result<(Self, JsonCredential<Subject>), Invalid> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Invalid::because(format_args!("the credential is invalid: {cause}"))
        };
        if text.len() > LONGEST {
            return Err(invalid(&"it is over 4 KiB"));
        }
        let (owner, payload) = verify_jws(KIND, text).map_err(|error| invalid(&error))?;
        let model = read_model(&payload).map_err(|error| invalid(&error))?;
        let ([subject], Some(until)) = (model.credential_subjects(), model.valid_until()) else {
            return Err(invalid(&"it must have one subject, and `validUntil`"));
        };
        if !model.additional_types().iter().any(|kind| kind == TYPE) {
            return Err(invalid(&format_args!("its type is not {TYPE}")));
        }
        if subject.roles.len() > MOST_ROLES || !subject.roles.iter().all(|role| Self::is_role(role)) {
            return Err(invalid(&"it may have 16 roles, each of up to 64 letters, digits, '-', '_' and '.'"));
        }
        let owner_name = match model.issuer.id().as_str() {
            issuer if issuer == owner.to_string() => None,
            issuer => Some(issuer.parse().map_err(|_| invalid(&"its issuer is not its signer"))?),
        };
        let until = chrono::DateTime::<chrono::Utc>::from(until).timestamp_millis();
        let expires = Timestamp::from_millis(until.try_into().unwrap_or(0));
        Ok((Self { owner, owner_name, subject: subject.id, roles: subject.roles.clone(), expires }, model))
    }
}

/// `ssi` gets the dates as we write them: it panics on some years, and misreads offsets such as -03:30.
fn read_model(payload: &[u8]) -> serde_json::Result<JsonCredential<Subject>> {
    let mut fields: Map<String, Value> = serde_json::from_slice(payload)?;
    for name in ["validFrom", "validUntil"] {
        if let Some(date) = fields.get_mut(name) {
            let time = Timestamp::deserialize(&*date)
                .map_err(|_| de::Error::custom(format_args!("`{name}` is not an RFC 3339 time")))?;
            *date = time.to_string().into();
        }
    }
    serde_json::from_value(fields.into())
}

impl DateTimeProvider for At {
    fn date_time(&self) -> chrono::DateTime<chrono::Utc> {
        (UNIX_EPOCH + self.0.since(Timestamp::default())).into()
    }
}
