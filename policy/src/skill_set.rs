//! Which skills a rule or an invitation gives.

use std::{collections::BTreeSet, fmt, str::FromStr};

use keryx_identity::pasted;
use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::topic::check_right;

/// Some or all of an agent's skills, and of its topics as `topic:NAME`. In JSON it is `"all"` or a list; as text `all`, `none` or `A,B`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(flat)]
pub enum SkillSet {
    /// Every skill, later ones too.
    #[n(0)]
    #[serde(rename = "all")]
    All,
    /// These skills. With none, only messages and files get in.
    #[n(1)]
    #[serde(untagged)]
    Only(#[n(0)] BTreeSet<String>),
}

impl SkillSet {
    /// No skill: only messages and files.
    pub const NONE: Self = Self::Only(BTreeSet::new());

    /// These skills.
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Only(names.into_iter().map(Into::into).collect())
    }

    /// The skills that it lists, which for [`SkillSet::All`] is none.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &String> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        }
        .into_iter()
        .flatten()
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.names().try_for_each(|name| check_right(name))
    }
}

impl FromStr for SkillSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let names: Vec<_> = text.split(',').map(pasted::bare).filter(|name| !name.is_empty()).collect();
        let skills = match names[..] {
            [] => return Err(Code::InvalidInput.because("name the skills as A,B, or write all or none")),
            ["all"] => Self::All,
            ["none"] => Self::NONE,
            _ => Self::only(names),
        };
        skills.check().map(|()| skills)
    }
}

impl fmt::Display for SkillSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Only(names) if names.is_empty() => f.write_str("none"),
            Self::Only(names) => f.write_str(&Vec::from_iter(names.iter().map(String::as_str)).join(",")),
        }
    }
}
