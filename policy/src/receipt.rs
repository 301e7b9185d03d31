//! A receipt as one of its two sides keeps it.

use std::fmt;

use keryx_identity::{Terms, WebDid};
use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    principal::Principal,
    who::{Owner, Who},
};

/// Which side of a priced call an agent was on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trade {
    /// It answered the call.
    Sold,
    /// It made the call.
    Bought,
}

/// What one call has cost. The direction and the partner are its keeper's own notes, and are not signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Receipt {
    /// What is signed.
    #[serde(flatten)]
    pub terms: Terms,
    /// The answering side's compact JWS over the terms.
    pub signature: String,
    /// The caller's compact JWS over the hash of that. Until it has come, the receipt is unsigned.
    pub caller_signature: Option<String>,
    /// Which side keeps this copy.
    pub direction: Trade,
    /// The other side: its owner's key, or else its domain, or else its own key.
    pub partner: Who,
    /// That owner's domain name, if its domain agreed.
    pub owner_name: Option<WebDid>,
}

impl Receipt {
    /// One that the caller has yet to sign. `other` is what has been confirmed of the other side.
    #[doc(hidden)]
    pub fn new(terms: Terms, signature: String, direction: Trade, other: &Principal) -> Self {
        let owner_name = other.credential.as_ref().and_then(|credential| credential.owner_name.clone());
        Self { terms, signature, caller_signature: None, direction, partner: other.partner(), owner_name }
    }

    /// Checks its terms against the signatures that it has. It needs no node.
    pub fn verify(&self) -> Result<()> {
        if Terms::verify(&self.signature)? != self.terms {
            return Err(Code::InvalidInput.because("the receipt's fields are not those that were signed"));
        }
        let Some(countersignature) = &self.caller_signature else { return Ok(()) };
        Ok(self.terms.verify_countersignature(&self.signature, countersignature)?)
    }

    /// Whether `who` names its partner, or its caller.
    #[doc(hidden)]
    pub fn is_with(&self, who: &Who) -> bool {
        match who {
            Who::Owner(Owner::Web(name)) => self.owner_name.as_ref() == Some(name),
            _ => self.partner == *who || who.key() == Some(self.terms.caller),
        }
    }
}

impl Principal {
    /// Whom its receipts are summed under.
    pub fn partner(&self) -> Who {
        match (&self.credential, &self.name) {
            (Some(credential), _) => Who::Owner(Owner::Key(credential.owner)),
            (None, Some(name)) => Who::Domain(name.host().clone()),
            (None, None) => Who::Did(self.did),
        }
    }
}

impl fmt::Display for Trade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sold => "sold",
            Self::Bought => "bought",
        })
    }
}
