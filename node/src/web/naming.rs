//! An agent's own domain name, and the files that its domain must serve.

use std::sync::Arc;

use keryx_identity::{AgentKey, Handle, Host, Papers, ProofForm, Timestamp, WebDid, WebDocument};
use keryx_messaging::{Code, Result};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SERVICE;
use crate::{Agent, agent::AgentState, home::Secrets};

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
    name: WebDid,
    credential: Option<String>,
    secrets: Arc<Secrets>,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Naming {
    #[n(0)]
    name: WebDid,
    #[n(1)]
    handle: Option<Handle>,
    #[n(2)]
    proof: ProofForm,
    /// Of the last change. A handle's generation must rise with each.
    #[n(3)]
    changed: Timestamp,
    #[n(4)]
    deactivated: bool,
    /// The last documents of the names that it has had, newest first. Their keys may be gone.
    #[n(5)]
    former: Vec<(WebDid, String)>,
}

impl Domain {
    /// A `did:wba` at this domain that ends in the key's fingerprint.
    pub fn new(host: Host) -> Self {
        Self { host, web: false, path: None, handle: None, proof: ProofForm::default() }
    }
}

impl Agent {
    /// Its domain name, unless it has none or has given it up.
    pub fn web_did(&self) -> Option<WebDid> {
        self.state().profile().card.papers.name.clone()
    }

    /// Gives it a domain name. The name works once the domain serves its [files](Agent::web_files).
    pub async fn set_domain(&self, domain: Domain) -> Result<()> {
        let (default, key) = (format!("agents/{}", self.name()), self.serving()?.secrets().key.clone());
        let path = domain.path.as_ref().unwrap_or(&default).split('/').filter(|segment| !segment.is_empty());
        let name = WebDid::new(!domain.web, &domain.host, &path.collect::<Vec<_>>(), Some(self.did()))?;
        let handle =
            domain.handle.map(|local| format!("{local}.{}", domain.host).parse::<Handle>()).transpose()?;
        if handle.as_ref().is_some_and(|handle| *handle.host() != domain.host) {
            return Err(Code::InvalidInput.because("give only the first part of the handle, such as alice"));
        }
        let paths: Vec<_> = handle.iter().map(Handle::location).chain([name.location()]).collect();
        let is_taken = |other: &Agent| {
            other.did() != self.did() && paths.iter().any(|path| other.has_web_file(&domain.host, path))
        };
        if let Some(other) = self.node().agents().into_iter().find(is_taken) {
            return Err(Code::InvalidInput
                .because(format_args!("the agent {} has that name or handle", other.name())));
        }
        self.edit(move |_, parts| {
            let earlier = parts.settings.naming.take();
            let kept = earlier
                .as_ref()
                .and_then(|earlier| earlier.handle.clone())
                .filter(|kept| kept.host() == name.host());
            let handle = handle.or(kept);
            let former = earlier.map(|earlier| earlier.give_up(&key, &name, None)).unwrap_or_default();
            let changed = Timestamp::now();
            parts.settings.naming =
                Some(Naming { name, handle, proof: domain.proof, changed, deactivated: false, former });
            Ok(())
        })
        .await
    }

    /// Gives its domain name up. Its files then say so, and its `did:key` works as before.
    pub async fn deactivate_domain(&self) -> Result<()> {
        self.edit(|_, parts| {
            let naming = parts.settings.naming.as_mut();
            naming
                .map(Naming::deactivate)
                .ok_or_else(|| Code::NotFound.because("the agent has no domain name"))
        })
        .await
    }

    /// Whether one of its [files](Agent::web_files) is at this place.
    #[doc(hidden)]
    pub fn has_web_file(&self, host: &Host, path: &str) -> bool {
        let profile = self.state().profile();
        profile.settings.naming.as_ref().filter(|_| profile.settings.successor.is_none()).is_some_and(
            |naming| {
                let mut names = naming.former.iter().map(|(name, _)| name).chain([&naming.name]);
                names.any(|name| name.host() == host && name.location() == path)
                    || naming
                        .handle
                        .as_ref()
                        .is_some_and(|handle| handle.host() == host && handle.location() == path)
            },
        )
    }

    /// What its domain must serve. `anp` is the URL below which it is served to ANP agents, if it is.
    #[doc(hidden)]
    pub fn web_files(&self, anp: Option<&str>) -> Vec<WebFile> {
        let profile = self.state().profile();
        let naming = profile.settings.naming.as_ref().filter(|_| profile.settings.successor.is_none());
        naming.map(|naming| naming.files(&self.state().secrets().key, anp)).unwrap_or_default()
    }

    /// Signs as this agent, if it has a domain name.
    #[doc(hidden)]
    pub fn request_signer(&self) -> Option<RequestSigner> {
        RequestSigner::of(self.state())
    }
}

impl RequestSigner {
    pub(crate) fn of(agent: &AgentState) -> Option<Self> {
        let Papers { name, credential, .. } = agent.profile().card.papers.clone();
        Some(Self { name: name?, credential, secrets: agent.secrets() })
    }

    /// Its owner's credential, to go with a request.
    pub fn credential(&self) -> Option<&str> {
        self.credential.as_deref()
    }

    /// The DID URL of the key.
    pub fn key_id(&self) -> String {
        key_id(&self.name)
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
        (self.deactivated, self.changed) = (true, Timestamp::now());
    }

    /// The same name for the next key.
    pub(crate) fn rotated(&self, old: &AgentKey, new: &AgentKey) -> Self {
        let name = self.name.for_key(new.did());
        let former = self.clone().give_up(old, &name, Some(&name).filter(|_| !self.deactivated));
        Self { name, former, changed: Timestamp::now(), ..self.clone() }
    }

    /// The former names, once the agent goes by `next`.
    fn give_up(mut self, key: &AgentKey, next: &WebDid, successor: Option<&WebDid>) -> Vec<(WebDid, String)> {
        let mut last = json!({"deactivated": true});
        successor.inspect(|name| last["successorDid"] = json!(name));
        let document =
            WebDocument::write(&self.name, &key_id(&self.name), key, last, (self.proof, Timestamp::now()));
        self.former.insert(0, (self.name, document.to_string()));
        self.former.retain(|(name, _)| (name.host(), name.location()) != (next.host(), next.location()));
        self.former.truncate(Papers::MAX_LINEAGE);
        self.former
    }

    fn files(&self, key: &AgentKey, anp: Option<&str>) -> Vec<WebFile> {
        let (name, host) = (&self.name, self.name.host());
        let endpoints = [
            ("keryx", SERVICE, Some(key.did().to_string())),
            ("ad", "AgentDescription", anp.map(|base| format!("{base}/ad.json"))),
            ("message", "ANPMessageService", anp.map(|base| format!("{base}/rpc"))),
            (
                "handle",
                "ANPHandleService",
                self.handle.as_ref().map(|handle| format!("https://{host}{}", handle.location())),
            ),
        ];
        let service = |(id, kind, endpoint): (&str, &str, Option<String>)| {
            Some(json!({"id": format!("{name}#{id}"), "type": kind, "serviceEndpoint": endpoint?}))
        };
        let more = match self.deactivated {
            true => json!({"deactivated": true}),
            false => json!({"service": endpoints.into_iter().filter_map(service).collect::<Value>()}),
        };
        let file =
            |name: &WebDid, content| WebFile { host: name.host().clone(), path: name.location(), content };
        let handle = self.handle.as_ref().map(|handle| {
            let (status, generation) =
                (if self.deactivated { "revoked" } else { "active" }, self.changed.as_millis().to_string());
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
