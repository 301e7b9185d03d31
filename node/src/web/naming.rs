//! An agent's own domain name, and the files that its domain must serve.

use std::sync::Arc;

use keryx_identity::{
    AgentKey, Handle, Host, OwnDevice, Presentation, ProofForm, Timestamp, WebDid, WebDocument,
};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{MESSAGE_SERVICE, SERVICE};
use crate::home::Secrets;

/// The domain name that an agent is to have.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Domain {
    /// Such as `example.com`.
    pub host: Host,
    /// Makes it a `did:web` rather than a `did:wba`.
    #[serde(default)]
    pub web: bool,
    /// Where it is below the domain. The default is `agents/NAME`; `/` is the domain itself.
    pub path: Option<String>,
    /// The first part of an ANP handle for it: `alice` gives `alice.example.com`.
    pub handle: Option<String>,
    /// How its document is signed.
    #[serde(default)]
    pub proof: ProofForm,
}

/// A JSON file that an agent's domain must serve.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WebFile {
    /// The domain.
    pub host: Host,
    /// The path of its URL.
    pub path: String,
    /// What it holds.
    pub content: Value,
}

/// Signs HTTP requests (RFC 9421) under an agent's domain name.
#[derive(Debug, Clone)]
pub struct RequestSigner {
    pub(crate) name: WebDid,
    pub(crate) credential: Option<String>,
    pub(crate) secrets: Arc<Secrets>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Naming {
    #[n(0)]
    pub(crate) name: WebDid,
    #[n(1)]
    pub(crate) handle: Option<Handle>,
    #[n(2)]
    pub(crate) proof: ProofForm,
    /// Of the last change. A handle's generation must rise with each.
    #[n(3)]
    pub(crate) changed: Timestamp,
    #[n(4)]
    pub(crate) deactivated: bool,
    /// The last documents of the names that it has had, newest first. Their keys may be gone.
    #[n(5)]
    pub(crate) former: Vec<(WebDid, String)>,
}

impl Domain {
    /// A `did:wba` at this domain that ends in the key's fingerprint.
    pub fn new(host: Host) -> Self {
        Self { host, web: false, path: None, handle: None, proof: ProofForm::default() }
    }
}

impl RequestSigner {
    /// Its owner's credential, to go with a request.
    pub fn credential(&self) -> Option<&str> {
        self.credential.as_deref()
    }

    /// The DID URL of the key.
    pub fn key_id(&self) -> String {
        key_id(&self.name)
    }

    /// The keys with which it encrypts for ANP agents.
    #[doc(hidden)]
    pub fn device(&self) -> OwnDevice {
        OwnDevice::new(&self.name, &self.secrets.key)
    }

    /// The signature over the covered components and the signature's parameters.
    pub fn sign(&self, components: &[(&str, &str)], parameters: &str) -> [u8; 64] {
        self.secrets.key.sign_request(components, parameters)
    }
}

impl Naming {
    pub(crate) fn name(&self) -> Option<WebDid> {
        (!self.deactivated).then(|| self.name.clone())
    }

    pub(crate) fn deactivate(&mut self) {
        self.deactivated = true;
        self.changed = Timestamp::now();
    }

    /// The same name for the next key.
    pub(crate) fn rotated(&self, old: &AgentKey, new: &AgentKey) -> Self {
        let name = self.name.for_key(new.did());
        let successor = if self.deactivated { None } else { Some(&name) };
        let former = self.clone().give_up(old, &name, successor);
        Self { name, former, changed: Timestamp::now(), ..self.clone() }
    }

    /// The former names, once the agent goes by `next`.
    pub(crate) fn give_up(
        mut self,
        key: &AgentKey,
        next: &WebDid,
        successor: Option<&WebDid>,
    ) -> Vec<(WebDid, String)> {
        let mut last = json!({"deactivated": true});
        successor.inspect(|name| last["successorDid"] = json!(name));
        let document =
            WebDocument::write(&self.name, &key_id(&self.name), key, last, (self.proof, Timestamp::now()));
        self.former.insert(0, (self.name, document.to_string()));
        self.former.retain(|(name, _)| (name.host(), name.location()) != (next.host(), next.location()));
        self.former.truncate(Presentation::MAX_LINEAGE);
        self.former
    }

    pub(crate) fn files(&self, key: &AgentKey, anp: Option<&str>) -> Vec<WebFile> {
        let name = &self.name;
        let host = self.name.host();
        let endpoints = [
            ("keryx", SERVICE, Some(key.did().to_string())),
            ("ad", "AgentDescription", anp.map(|base| format!("{base}/ad.json"))),
            ("message", MESSAGE_SERVICE, anp.map(|base| format!("{base}/rpc"))),
            (
                "handle",
                "ANPHandleService",
                self.handle.as_ref().map(|handle| format!("https://{host}{}", handle.location())),
            ),
        ];
        let service = |(id, kind, endpoint): (&str, &str, Option<String>)| {
            let mut service =
                json!({"id": format!("{name}#{id}"), "type": kind, "serviceEndpoint": endpoint?});
            if kind == MESSAGE_SERVICE {
                service["serviceDid"] = json!(name);
            }
            Some(service)
        };
        let more = if self.deactivated {
            json!({"deactivated": true})
        } else {
            let mut fields = OwnDevice::new(name, key).document_fields();
            fields["service"] = endpoints.into_iter().filter_map(service).collect();
            fields
        };
        let file =
            |name: &WebDid, content| WebFile { host: name.host().clone(), path: name.location(), content };
        let handle = self.handle.as_ref().map(|handle| {
            let status = if self.deactivated { "revoked" } else { "active" };
            let generation = self.changed.as_millis().to_string();
            let content =
                json!({"handle": handle, "did": name, "status": status, "binding_generation": generation});
            WebFile { path: handle.location(), ..file(name, content) }
        });
        let former =
            self.former.iter().map(|(name, text)| file(name, serde_json::from_str(text).unwrap_or_default()));
        let own = file(name, WebDocument::write(name, &key_id(name), key, more, (self.proof, self.changed)));
        [own].into_iter().chain(handle).chain(former).collect()
    }
}

/// ANP's SDKs take only absolute ids.
fn key_id(name: &WebDid) -> String {
    format!("{name}#key-1")
}
