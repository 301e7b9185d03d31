//! What programs declare, and what their agent offers when they differ.

use std::collections::HashSet;

use keryx_node::{Code, Result};
use serde::{Deserialize, Serialize};

use crate::api::SkillSpec;

const VERSION: u32 = 1;

/// As JSON, it is the settings of the agent's bridge.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    version: u32,
    pub(super) skills: Vec<SkillSpec>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) ask: bool,
}

/// What a request needs of a program.
pub(super) enum Wanted {
    /// The skill as the agent offered it when the call was checked.
    Skill(Box<SkillSpec>),
    Ask,
}

impl Offer {
    pub(super) fn new(skills: Vec<SkillSpec>, ask: bool) -> Result<Self> {
        let mut names = HashSet::new();
        if let Some(SkillSpec { name, .. }) = skills.iter().find(|skill| !names.insert(skill.name.clone())) {
            return Err(Code::InvalidInput.because(format_args!("the skill name {name:?} is used twice")));
        }
        Ok(Self { version: VERSION, skills, ask })
    }

    pub(super) fn read(settings: &str) -> Result<Self> {
        let offer = serde_json::from_str::<Self>(settings).ok().filter(|offer| offer.version == VERSION);
        offer.ok_or_else(|| Code::InvalidInput.because("its skills are from a later version of keryx"))
    }

    /// All of their skills. Of those with one name, the first counts.
    pub(super) fn merge<'a>(offers: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self { version: VERSION, skills: Vec::new(), ask: false };
        let mut names = HashSet::new();
        for offer in offers {
            merged.ask |= offer.ask;
            merged
                .skills
                .extend(offer.skills.iter().filter(|skill| names.insert(skill.name.clone())).cloned());
        }
        merged
    }

    pub(super) fn skill(&self, name: &str) -> Option<&SkillSpec> {
        self.skills.iter().find(|skill| skill.name == name)
    }

    pub(super) fn has(&self, wanted: &Wanted) -> bool {
        match wanted {
            Wanted::Skill(wanted) => {
                self.skill(&wanted.name).is_some_and(|skill| same_interface(skill, wanted))
            }
            Wanted::Ask => self.ask,
        }
    }
}

impl Wanted {
    pub(super) fn skill_name(&self) -> Option<&str> {
        match self {
            Self::Skill(skill) => Some(&skill.name),
            Self::Ask => None,
        }
    }
}

/// The description and the concurrency may differ, as neither changes what a call may be or do.
fn same_interface(one: &SkillSpec, other: &SkillSpec) -> bool {
    one.input == other.input
        && one.output == other.output
        && one.stream == other.stream
        && one.idempotent == other.idempotent
        && one.approval == other.approval
        && one.errors == other.errors
        && one.labels == other.labels
        && one.clearance == other.clearance
        && one.untrusted == other.untrusted
        && one.read_only == other.read_only
        && one.model == other.model
}
