//! Whom a rule is about.

use std::{fmt, str::FromStr};

use keryx_identity::{Address, Credential, Did, Handle, Host, WebDid, pasted};
use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whom a rule is about.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, Serialize, Deserialize, JsonSchema,
)]
#[cbor(flat)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
#[non_exhaustive]
pub enum Who {
    /// `anyone`. Allowing this also lists the agent for search.
    #[n(0)]
    Anyone,
    /// One agent, by its `did:key`.
    #[n(1)]
    Did(#[n(0)] Did),
    /// One agent, by its `did:web` or `did:wba`.
    #[n(2)]
    Web(#[n(0)] WebDid),
    /// One agent, by its handle: `wba://alice.example.com`.
    #[n(3)]
    Handle(#[n(0)] Handle),
    /// Every agent with a name at exactly this domain: `example.com`.
    #[n(4)]
    Domain(#[n(0)] Host),
    /// Every agent with a credential from this owner: `owner:DID`.
    #[n(5)]
    Owner(#[n(0)] Owner),
    /// Those of them with this role: `role:NAME@DID`.
    #[n(6)]
    Role(#[n(0)] String, #[n(1)] Owner),
}

/// A person or an organization that issues credentials.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(flat)]
#[non_exhaustive]
pub enum Owner {
    /// By its key.
    #[n(0)]
    Key(#[n(0)] Did),
    /// By its domain name.
    #[n(1)]
    Web(#[n(0)] WebDid),
}

impl Who {
    #[doc(hidden)]
    pub fn key(&self) -> Option<Did> {
        if let Self::Did(key) = self { Some(*key) } else { None }
    }
}

impl Owner {
    /// Whether a credential that has been checked is this owner's.
    pub fn issued(&self, credential: &Credential) -> bool {
        Self::of(credential).any(|owner| owner == *self)
    }

    /// What a credential's owner may be called.
    #[doc(hidden)]
    pub fn of(credential: &Credential) -> impl Iterator<Item = Self> + use<> {
        [Self::Key(credential.owner)].into_iter().chain(credential.owner_name.clone().map(Self::Web))
    }
}

impl From<Did> for Who {
    fn from(did: Did) -> Self {
        Self::Did(did)
    }
}

impl From<Did> for Owner {
    fn from(key: Did) -> Self {
        Self::Key(key)
    }
}

impl FromStr for Owner {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse()? {
            Address::Key(did) => Ok(Self::Key(did)),
            Address::Web(name) => Ok(Self::Web(name)),
            Address::Host(host) => Ok(Self::Web(WebDid::new(false, &host, &[], None)?)),
            other => Err(Code::InvalidInput
                .because(format_args!("{other} is no owner: write its DID, its domain or its nickname"))),
        }
    }
}

impl FromStr for Who {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let nobody = || {
            Code::InvalidInput.because(format_args!(
                "{:?} names nobody: write a DID, a nickname, a domain, owner:DID, role:NAME@DID, wba://HANDLE, or anyone",
                text.trim().chars().take(160).collect::<String>()
            ))
        };
        let bare = pasted::bare(text);
        match bare.split_once(':') {
            None if bare.eq_ignore_ascii_case("anyone") => Ok(Self::Anyone),
            Some(("owner", owner)) => Ok(Self::Owner(owner.parse()?)),
            Some(("domain", host)) => Ok(Self::Domain(host.parse()?)),
            Some(("role", rest)) => {
                let (role, owner) =
                    rest.split_once('@').filter(|(role, _)| Credential::is_role(role)).ok_or_else(nobody)?;
                Ok(Self::Role(role.into(), owner.parse()?))
            }
            _ => match text.parse() {
                Ok(Address::Key(did)) => Ok(Self::Did(did)),
                Ok(Address::Web(name)) => Ok(Self::Web(name)),
                Ok(Address::Handle(handle)) => Ok(Self::Handle(handle)),
                Ok(Address::Host(host)) => Ok(Self::Domain(host)),
                Err(error) if text.contains("did:") || bare.contains('.') => Err(error.into()),
                _ => Err(nobody()),
            },
        }
    }
}

impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error: Error| error.message().to_owned())
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(did) => did.fmt(f),
            Self::Web(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Did(did) => did.fmt(f),
            Self::Web(name) => name.fmt(f),
            Self::Handle(handle) => write!(f, "wba://{handle}"),
            Self::Domain(host) => write!(f, "domain:{host}"),
            Self::Owner(owner) => write!(f, "owner:{owner}"),
            Self::Role(role, owner) => write!(f, "role:{role}@{owner}"),
        }
    }
}

impl From<Who> for String {
    fn from(who: Who) -> Self {
        who.to_string()
    }
}
