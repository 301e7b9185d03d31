//! What ends or replaces a key, and what an agent shows of itself.

use data_encoding::BASE64URL_NOPAD;
use minicbor::{Decode, Encode};

use crate::{AgentKey, Blob, Did, Invalid, Signed, Statement, Timestamp, WebDid, pasted};

const PREFIX: &str = "keryx-revocation:";
const LONGEST: usize = 1024;

/// A revocation of a key, or its replacement by another. Neither expires.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// Who signed it: the key itself, or for a revocation whoever says that it is the key's owner.
    pub issuer: Did,
    /// The key that it is about.
    pub subject: Did,
    /// The key that takes its place, which has signed too. Without one, it is a revocation.
    pub successor: Option<Did>,
    /// The bytes to store or send.
    #[doc(hidden)]
    pub bytes: Blob,
}

/// What an agent shows of itself. Nothing in it has been checked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Presentation {
    /// Its domain name.
    #[n(0)]
    pub name: Option<WebDid>,
    /// Its owner's credential.
    #[n(1)]
    pub credential: Option<String>,
    /// The notices by which it replaced earlier keys, newest first.
    #[n(2)]
    pub lineage: Vec<Blob>,
    /// A replica's [`Delegation`](crate::Delegation). The rest is then its agent's.
    #[n(3)]
    pub delegation: Option<String>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Body {
    #[n(0)]
    subject: Did,
    #[n(1)]
    issued: Timestamp,
    /// A signed [`Inheritance`].
    #[n(2)]
    heir: Option<Blob>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Inheritance {
    #[n(0)]
    from: Did,
}

impl Statement for Body {
    const TAG: &'static str = "notice";
    const FIELDS: u32 = 3;
}

impl Statement for Inheritance {
    const TAG: &'static str = "inheritance";
    const FIELDS: u32 = 1;
}

impl Notice {
    /// `key` revokes `subject`, which may be itself.
    #[doc(hidden)]
    pub fn revocation(key: &AgentKey, subject: Did, issued: Timestamp) -> Self {
        let bytes = Signed::new(key, Body { subject, issued, heir: None }).bytes().clone();
        Self { issuer: key.did(), subject, successor: None, bytes }
    }

    /// `new` takes the place of `old`.
    #[doc(hidden)]
    pub fn succession(old: &AgentKey, new: &AgentKey, issued: Timestamp) -> Self {
        let subject = old.did();
        let heir = Signed::new(new, Inheritance { from: old.did() }).bytes().clone();
        let bytes = Signed::new(old, Body { subject, issued, heir: Some(heir) }).bytes().clone();
        Self { issuer: subject, subject, successor: Some(new.did()), bytes }
    }

    /// Checks every signature.
    #[doc(hidden)]
    pub fn verify(bytes: Blob) -> Result<Self, Invalid> {
        if bytes.len() > LONGEST {
            return Err(Invalid::because("it is too long"));
        }
        let body = Signed::<Body>::verify(bytes.clone())?;
        let heir = body.heir.clone().map(Signed::<Inheritance>::verify).transpose()?;
        let issuer = body.signer();
        let subject = body.subject;
        if heir
            .as_ref()
            .is_some_and(|heir| heir.from != subject || issuer != subject || heir.signer() == subject)
        {
            return Err(Invalid::because("a key is replaced only by its own word and its successor's"));
        }
        Ok(Self { issuer, subject, successor: heir.map(|heir| heir.signer()), bytes })
    }

    /// Reads the form that [`Notice::to_text`] gives.
    pub fn from_text(text: &str) -> Result<Self, Invalid> {
        let notice = pasted::bytes_after(PREFIX, text).and_then(|bytes| Self::verify(bytes.into()).ok());
        notice.ok_or_else(|| Invalid::because("it is not a whole revocation from `keryx owner revoke`"))
    }

    /// One line, to carry from an offline machine.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}", BASE64URL_NOPAD.encode(&self.bytes))
    }
}

impl Presentation {
    /// The earlier keys that an agent can show. Each costs its contacts a lookup.
    pub const MAX_LINEAGE: usize = 8;

    /// The keys that `did` replaced, newest first.
    pub fn ancestors(&self, did: Did) -> Result<Vec<Notice>, Invalid> {
        let mut chain: Vec<Notice> = Vec::new();
        for bytes in self.lineage.iter().take(Self::MAX_LINEAGE) {
            let notice = Notice::verify(bytes.clone())?;
            if notice.successor != Some(chain.last().map_or(did, |later| later.subject)) {
                return Err(Invalid::because("its earlier keys do not lead to it"));
            }
            chain.push(notice);
        }
        Ok(chain)
    }
}
