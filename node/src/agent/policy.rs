//! Who gets in.

use std::{collections::BTreeSet, fmt, str::FromStr};

use keryx_identity::Did;
use keryx_messaging::{Code, Error, Result, inbox::Admission};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whom a rule is about: `anyone`, or a DID.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize, JsonSchema,
)]
#[cbor(flat)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
#[non_exhaustive]
pub enum Who {
    /// Every agent. Allowing this also lists the agent for search.
    #[n(0)]
    Anyone,
    /// One agent.
    #[n(1)]
    Did(#[n(0)] Did),
}

impl From<Did> for Who {
    fn from(did: Did) -> Self {
        Self::Did(did)
    }
}

impl FromStr for Who {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("anyone") => Ok(Self::Anyone),
            did if did.contains("did:") => Ok(Self::Did(did.parse()?)),
            other => {
                Err(Code::InvalidInput
                    .because(format_args!("{other:?} names nobody: write a DID, or anyone")))
            }
        }
    }
}

impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error: Error| error.message().to_owned())
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Did(did) => did.fmt(f),
        }
    }
}

impl From<Who> for String {
    fn from(who: Who) -> Self {
        who.to_string()
    }
}

/// Nobody gets in until allowed, and deny beats allow.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Policy {
    #[n(0)]
    pub(crate) allow: BTreeSet<Who>,
    #[n(1)]
    pub(crate) deny: BTreeSet<Who>,
    /// Those neither allowed nor denied may send messages, as to a mail address.
    #[n(2)]
    pub(crate) hears_strangers: bool,
}

impl Policy {
    pub(crate) fn is_open(&self) -> bool {
        self.allow.contains(&Who::Anyone) && !self.deny.contains(&Who::Anyone)
    }

    pub(crate) fn check(&self, caller: &Did) -> Result<()> {
        if names(&self.allow, caller) && !names(&self.deny, caller) {
            return Ok(());
        }
        Err(Code::Refused.because(format_args!(
            "the agent does not allow {caller}; its operator can change that with `keryx agent allow`"
        )))
    }

    pub(crate) fn admit(&self, sender: &Did) -> Admission {
        match self.check(sender) {
            Ok(()) => Admission::Allowed,
            Err(reason) if names(&self.deny, sender) => Admission::Denied(reason),
            Err(_) if self.hears_strangers => Admission::Stranger,
            Err(reason) => Admission::RepliesOnly(reason),
        }
    }
}

fn names(rules: &BTreeSet<Who>, did: &Did) -> bool {
    rules.contains(&Who::Anyone) || rules.contains(&Who::Did(*did))
}
