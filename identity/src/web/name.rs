//! The ways to name an agent, and where each is looked up.

use std::{fmt, str::FromStr};

use super::key::PublicKey;
use crate::{Did, Hash, Invalid, forms::text_encodings, pasted};

const LONGEST: usize = 512;
const BOUND: &str = "e1_";
const BOUND_TO_SECP256K1: &str = "k1_";
/// The characters of a SHA-256 in base64url.
const THUMBPRINT: usize = 43;
const PLAIN_PATH: &str = "its path may have only ASCII letters, digits, '-', '_' and '.'";

/// A DNS name in lower case, with a port unless that is 443.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(String);

/// A `did:web` or a `did:wba`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WebDid {
    wba: bool,
    host: Host,
    path: Vec<String>,
}

/// An ANP handle, such as `alice.example.com`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle {
    local: String,
    host: Host,
}

/// Anything that names an agent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// Its key.
    Key(Did),
    /// Its domain name.
    Web(WebDid),
    /// `wba://` and a handle.
    Handle(Handle),
    /// A handle, or else the domain of ANP agents.
    Host(Host),
    /// The URL of an ANP agent's description.
    Url(String),
    /// What the operator of one node calls it. It has no dot and no colon.
    Nickname(String),
}

text_encodings!(Host);
text_encodings!(WebDid);
text_encodings!(Handle);
crate::text_forms!(Address);

impl WebDid {
    /// A `did:wba`, or else a `did:web`. With a `key`, a `did:wba` that has a path ends in its fingerprint.
    #[doc(hidden)]
    pub fn new(wba: bool, host: &Host, path: &[&str], key: Option<Did>) -> Result<Self, Invalid> {
        let bound = if wba && !path.is_empty() { key.map(fingerprint) } else { None };
        let path = path.iter().map(ToString::to_string).chain(bound).collect();
        let text = Self { wba, host: host.clone(), path }.to_string();
        // Parsing drops what follows a `#`, and the rest would be another name.
        if pasted::bare(&text) != text {
            return Err(Invalid::text(&text, format_args!("is not a usable DID: {PLAIN_PATH}")));
        }
        text.parse()
    }

    /// Its domain.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The path of its document at that domain.
    pub fn location(&self) -> String {
        format!("/{}/did.json", if self.path.is_empty() { ".well-known".into() } else { self.path.join("/") })
    }

    /// Whether it ends in an Ed25519 key's fingerprint, and so changes with the key.
    pub(crate) fn is_bound(&self) -> bool {
        self.wba && self.path.last().is_some_and(|last| last.starts_with(BOUND))
    }

    /// Whether it ends in a secp256k1 key's fingerprint.
    pub(crate) fn is_bound_to_secp256k1(&self) -> bool {
        self.wba && self.path.last().is_some_and(|last| last.starts_with(BOUND_TO_SECP256K1))
    }

    pub(crate) fn ends_in(&self, key: PublicKey) -> bool {
        self.path.last() == Some(&key.fingerprint())
    }

    /// The `did:key` that a node files this name under where no Ed25519 key stands for it. It is a hash of
    /// the name, so nobody has its secret.
    #[doc(hidden)]
    pub fn stand_in(&self) -> Did {
        let mut hash = Hash::tagged("keryx/stand-in", &[self.to_string().as_bytes()]);
        // Half of all hashes are points of the curve.
        while Did::from_bytes(*hash.as_bytes()).key().is_none() {
            hash = Hash::of(hash.as_bytes());
        }
        Did::from_bytes(*hash.as_bytes())
    }

    /// Whether this DID, or DID URL, is a `did:wba` that ends in a fingerprint of another kind than `e1_`
    /// or `k1_`. No document can be held to it.
    #[doc(hidden)]
    pub fn has_foreign_fingerprint(did: &str) -> bool {
        let did = pasted::bare(did);
        let last = did.strip_prefix("did:wba:").and_then(|rest| rest.rsplit_once(':'));
        let Some((kind, digest)) = last.and_then(|(_, last)| last.split_once('_')) else { return false };
        let is_kind = matches!(kind.as_bytes(), [letter, digits @ ..]
            if letter.is_ascii_alphabetic() && !digits.is_empty() && digits.iter().all(u8::is_ascii_digit));
        is_kind && !matches!(kind, "e1" | "k1") && digest.len() >= THUMBPRINT
    }

    /// The same name for another key.
    #[doc(hidden)]
    #[must_use]
    pub fn for_key(&self, key: Did) -> Self {
        let mut name = self.clone();
        if self.is_bound() {
            name.path.pop();
            name.path.push(fingerprint(key));
        }
        name
    }

    /// Whether two names differ at most in their keys.
    #[doc(hidden)]
    pub fn has_stem_of(&self, other: &Self) -> bool {
        let any = Did::from_bytes([0; 32]);
        self.for_key(any) == other.for_key(any)
    }
}

fn fingerprint(key: Did) -> String {
    PublicKey::Ed25519(key).fingerprint()
}

impl Handle {
    /// Its domain.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The path of its document at that domain.
    pub fn location(&self) -> String {
        format!("/.well-known/handle/{}", self.local)
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = in_one_piece(text)?.to_ascii_lowercase();
        let (name, port) = lower.split_once(':').unwrap_or((&lower, "443"));
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.trim_matches('-') == label
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        // An address in any of its spellings ends in a number.
        let is_name =
            name.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_alphabetic()));
        let is_domain = is_name && name.len() <= 253 && name.split('.').all(is_label);
        match port.parse::<u16>() {
            Ok(443) if is_domain => Ok(Self(name.into())),
            Ok(port @ 1..) if is_domain => Ok(Self(format!("{name}:{port}"))),
            _ => Err(Invalid::text(text, "is not a domain, such as example.com or example.com:8443")),
        }
    }
}

impl FromStr for WebDid {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |cause: &str| Invalid::text(text, format_args!("is not a usable DID: {cause}"));
        let mut parts = in_one_piece(text)?.split(':');
        let (Some("did"), Some(method @ ("web" | "wba")), Some(host), ..=LONGEST) =
            (parts.next(), parts.next(), parts.next(), text.len())
        else {
            return Err(invalid("only did:key, did:web and did:wba are supported"));
        };
        let host = host.to_ascii_lowercase().replace("%3a", ":").parse();
        let host = host.map_err(|_| invalid("it must name a domain, with %3A before a port"))?;
        let name = Self { wba: method == "wba", host, path: parts.map(Into::into).collect() };
        let is_segment = |segment: &String| {
            !segment.trim_matches('.').is_empty()
                && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if !name.path.iter().all(is_segment) {
            return Err(invalid(PLAIN_PATH));
        }
        match name.path.as_slice() {
            [_, .., last] if last.len() == BOUND.len() + THUMBPRINT => Ok(name),
            _ if name.is_bound() || name.is_bound_to_secp256k1() => {
                Err(invalid("it must have a path, and then e1_ or k1_ and 43 characters"))
            }
            _ => Ok(name),
        }
    }
}

impl FromStr for Handle {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let whole = in_one_piece(text)?.trim_start_matches("wba://").parse::<Host>().ok();
        let parts = whole
            .as_ref()
            .and_then(|whole| whole.0.split_once('.'))
            .filter(|(local, _)| !local.contains("--"));
        let handle = parts.map(|(local, host)| Self { local: local.into(), host: Host(host.into()) });
        handle.ok_or_else(|| Invalid::text(text, "is not a handle, such as alice.example.com"))
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match pasted::bare(text) {
            url if url.starts_with("https://") || url.starts_with("http://") => {
                in_one_piece(url).map(|url| Self::Url(url.into()))
            }
            handle if handle.starts_with("wba://") => handle.parse().map(Self::Handle),
            did if did.starts_with("did:") && !did.starts_with("did:key:") => did.parse().map(Self::Web),
            node if node.starts_with('/') && node.contains("/p2p/") => {
                Err(Invalid::text(text, "is a node's address, for --join; an agent's DID starts with did:"))
            }
            host if (host.contains(['.', ':']) || host == "localhost")
                && !host.to_ascii_lowercase().contains("did:") =>
            {
                host.parse().map(Self::Host)
            }
            name if is_nickname(name) => Ok(Self::Nickname(name.into())),
            _ => Ok(Self::Key(Did::from_pasted(text)?)),
        }
    }
}

/// A name is never mended, as its pieces may have been two names.
fn in_one_piece(text: &str) -> Result<&str, Invalid> {
    let name =
        Some(pasted::bare(text)).filter(|name| !name.contains(|c| pasted::is_blank(c) || c.is_control()));
    name.ok_or_else(|| {
        Invalid::text(text, "has a space, a line break or a control character in it, which no name has")
    })
}

/// Nothing that could be a part of a `did:key`, pasted badly.
fn is_nickname(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_plain && text.starts_with(char::is_alphanumeric) && text.len() <= 40 && !text.starts_with("z6Mk")
}

impl From<Did> for Address {
    fn from(did: Did) -> Self {
        Self::Key(did)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for WebDid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "did:{}:{}", if self.wba { "wba" } else { "web" }, self.host.0.replace(':', "%3A"))?;
        self.path.iter().try_for_each(|segment| write!(f, ":{segment}"))
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.local, self.host)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(did) => did.fmt(f),
            Self::Web(name) => name.fmt(f),
            Self::Handle(handle) => write!(f, "wba://{handle}"),
            Self::Host(host) => host.fmt(f),
            Self::Url(text) | Self::Nickname(text) => f.write_str(text),
        }
    }
}
