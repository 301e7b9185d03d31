//! What an address stands for: an agent's key, and its DID document.

use std::sync::Arc;

use keryx_discovery::Contact;
use keryx_identity::{Address, Did, Host, PublicKey, Purpose, WebDid, WebDocument};
use keryx_io::{proxy::Proxy, scope::Scope};
use keryx_messaging::{Code, Result};
use serde_json::{Value, json};

use super::node::Node;
use crate::{
    address::Peer,
    core::Core,
    mail::Carrier,
    trust::key_status,
    web::{MESSAGE_SERVICE, SERVICE, resolve},
};

impl Node {
    /// The W3C DID document of an agent on the network, with its node and mailboxes as services.
    pub async fn resolve(&self, did: Did) -> Result<Value> {
        let core = self.core();
        let did = core.trust.current_key(did).await?;
        let known = core.tasks.guard(core.resolver.refresh(did)).await?;
        core.trust.check_key(did, known.record.owner, key_status::INBOUND).await?;
        let service = |fragment: String, kind: &str, contact: &Contact| {
            let peer = Peer::from_contact(contact, Scope::Loopback)?;
            let endpoint = json!({"peerId": peer.id.to_string(), "addresses": peer.dialable()});
            Some(json!({"id": format!("{did}#{fragment}"), "type": kind, "serviceEndpoint": endpoint}))
        };
        let mailboxes = known
            .record
            .mailboxes
            .iter()
            .enumerate()
            .map(|(index, contact)| service(format!("mailbox-{}", index + 1), "KeryxMailbox", contact));
        let services = [service("node".into(), "KeryxNode", &known.record.home)].into_iter().chain(mailboxes);
        let mut document = did.document();
        if let Some(fields) = document.as_object_mut() {
            fields.insert("service".into(), services.flatten().collect());
            fields.extend(known.record.name.iter().map(|name| ("alsoKnownAs".into(), json!([name]))));
        }
        Ok(document)
    }

    /// Finds what a DID, a handle, a domain or a URL stands for. A domain name leads to an agent of
    /// this network only if its document and that agent's record name each other.
    pub async fn locate(&self, address: &Address) -> Result<Located> {
        self.core().tasks.guard(locate(self.core(), address)).await
    }

    /// The key of the agent of this network that an address stands for.
    pub async fn key_of(&self, address: &Address) -> Result<Did> {
        let outside = || {
            Code::NotFound.because(format_args!(
                "{address} is not an agent of this network; an ANP agent outside it takes only `find`, `call` of a method, and `send` without a file"
            ))
        };
        match self.locate(address).await? {
            Located::Network(did) => Ok(did),
            // It is taken for a domain when it is no handle, and this says why it is none.
            Located::Domain(_) => self.web_document(address).await.and(Err(outside())),
            Located::Description(_) => Err(outside()),
        }
    }

    /// The key that an agent has now, after any changes, and the owner that its record names.
    pub async fn current_key(&self, address: &Address) -> Result<CurrentKey> {
        let did = self.core().trust.current_key(self.key_of(address).await?).await?;
        let known = self.core().tasks.guard(self.core().resolver.refresh(did)).await?;
        Ok(CurrentKey { did, owner: known.record.owner })
    }

    /// The DID document in use under a domain name or a handle.
    pub async fn web_document(&self, address: &Address) -> Result<Arc<WebDocument>> {
        self.core().trust.names.current(&self.core().spell_out(address)?).await
    }

    /// The key with this DID URL, by which a domain name that is in use authenticates.
    pub async fn web_key(&self, key_id: &str) -> Result<WebKey> {
        let name = key_id.parse()?;
        let key = |document: &WebDocument| document.callers().find(|(id, ..)| id == key_id);
        match self.core().trust.names.document(&name, |document| key(document).is_some()).await? {
            document if document.is_deactivated() => Err(resolve::deactivated(&name)),
            document => {
                key(&document).map(|(_, public, key)| WebKey { name, key, public }).ok_or_else(|| {
                    Code::Refused.because("the DID's document lists no such key for authentication")
                })
            }
        }
    }

    /// Sets what takes messages to agents outside the network. Until then they wait. The first one stays.
    #[doc(hidden)]
    pub fn carry_with(&self, carrier: impl Carrier) {
        let _ = self.core().mail.carrier.set(Box::new(carrier));
    }

    /// The hosts that it [may fetch from](crate::Builder::fetch_from) even if their address is private.
    pub fn fetch_from(&self) -> &[String] {
        &self.core().config.fetch_from
    }

    /// Which [proxy](crate::Builder::proxy) its HTTP requests go through.
    #[doc(hidden)]
    pub fn proxy(&self) -> &Proxy {
        &self.core().config.proxy
    }
}

pub(crate) async fn locate(core: &Arc<Core>, address: &Address) -> Result<Located> {
    let address = &core.spell_out(address)?;
    let document = match address {
        Address::Key(did) => return Ok(Located::Network(*did)),
        Address::Url(url) => return Ok(Located::Description(url.clone())),
        Address::Host(host) => match core.trust.names.current(address).await {
            Err(error) if error.code() != Code::Revoked => return Ok(Located::Domain(host.clone())),
            document => document?,
        },
        _ => core.trust.names.current(address).await?,
    };
    let name = document.name();
    let described = document.service("AgentDescription");
    let outside = described.map(|url| Located::Description(url.into()));
    let key = document.service(SERVICE).and_then(|key| key.parse().ok());
    let Some(key) = key.filter(|key| document.lists(Purpose::Authentication, *key)) else {
        let lack = match document.service(MESSAGE_SERVICE) {
            Some(_) => "has only a message service, which takes `send` without a file",
            None => "names no agent",
        };
        return outside.ok_or_else(|| Code::NotFound.because(format_args!("the document of {name} {lack}")));
    };
    let record = match core.resolver.resolve(key).await {
        Ok(known) if known.record.name.as_ref() != Some(name) => core.resolver.refresh(key).await,
        known => known,
    };
    match record {
        Ok(known) if known.record.name.as_ref() == Some(name) => Ok(Located::Network(key)),
        Ok(_) => Err(Code::Refused
            .because(format_args!("{name} names the agent {key}, which does not go by that name"))),
        // It may be in another network.
        Err(error) => outside.ok_or(error),
    }
}

/// Whom a message to an address is for. A name leads outside only if no agent of this network has it.
pub(super) async fn recipient(core: &Arc<Core>, address: &Address) -> Result<Recipient> {
    let address = &core.spell_out(address)?;
    let located = match locate(core, address).await {
        Ok(Located::Network(did)) => return Ok(Recipient::Network(did)),
        Err(error) if error.code() == Code::Refused => return Err(error),
        located => located,
    };
    if matches!(address, Address::Url(_)) {
        return Err(Code::InvalidInput.because(
            "a message goes to an ANP agent's DID or handle, not to a URL; `keryx find --at URL` shows the DID",
        ));
    }
    let document = core.trust.names.current(address).await?;
    if document.service(MESSAGE_SERVICE).is_some() {
        return Ok(Recipient::Outside(document.name().clone()));
    }
    located?;
    Err(Code::NotFound.because(format_args!(
        "{address} takes no messages: it is not in this network, and its document has no {MESSAGE_SERVICE}"
    )))
}

/// Whom a message is for.
#[derive(Clone)]
pub(super) enum Recipient {
    Network(Did),
    Outside(WebDid),
}

impl Recipient {
    /// What the outbox files it under.
    pub(super) fn key(&self) -> Did {
        match self {
            Self::Network(did) => *did,
            Self::Outside(name) => name.stand_in(),
        }
    }
}

/// What an address has led to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Located {
    /// An agent of this network.
    Network(Did),
    /// The URL of the description of an ANP agent outside it.
    Description(String),
    /// A domain that may list ANP agents.
    Domain(Host),
}

/// The key that an agent has now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct CurrentKey {
    /// Its DID.
    pub did: Did,
    /// The owner that its record names.
    pub owner: Option<Did>,
}

/// A key that a domain name authenticates by.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WebKey {
    /// The name.
    pub name: WebDid,
    /// The `did:key` that its holder goes by. For a secp256k1 key, that is derived from the name.
    pub key: Did,
    /// What checks its signatures.
    #[doc(hidden)]
    pub public: PublicKey,
}
