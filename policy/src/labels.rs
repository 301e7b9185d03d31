//! What a policy file says of labels, and whom its rules clear.

use std::collections::BTreeMap;

use keryx_labels::{Labels, Patterns, Places};
use keryx_messaging::Result;
use serde::Deserialize;

use crate::{nicknames::Nicknames, who::Who};

/// The labels and the clearances in a policy file, but for those of callers, which are in its rules.
#[derive(Debug, Clone, Default)]
pub struct LabelRules {
    /// By skill. Each adds to what the skill says of itself.
    pub skills: BTreeMap<String, SkillRule>,
    /// What is labelled wherever it stands in a text.
    pub patterns: Patterns,
    /// What the sinks at the node are cleared for.
    pub clearance: Sinks,
    /// Whether the agent is kept from the node's model.
    pub has_no_model: bool,
    /// What each agent that a skill calls is cleared for.
    pub(crate) agents: Vec<(Who, Labels)>,
}

/// A `[skill.NAME]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SkillRule {
    /// Of all that the skill is given and returns.
    pub labels: Labels,
    /// By path.
    pub request: Places,
    /// By path.
    pub result: Places,
    /// What the skill may be given.
    pub clearance: Labels,
    /// Whether its result may hold an outsider's instructions.
    pub untrusted: bool,
    /// Whether it has no side effect. It replaces the skill's own word.
    pub read_only: Option<bool>,
    /// With `false`, no model is told of it.
    pub model: Option<bool>,
}

/// The `[clearance]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sinks {
    /// By name, so that neither a change of model nor a replica's inherits a clearance.
    pub models: BTreeMap<String, Labels>,
    /// The audit log.
    pub audit: Labels,
    /// The node's log.
    pub log: Labels,
    /// The exchanges that are recorded for learning.
    pub exchanges: Labels,
    agents: BTreeMap<String, Labels>,
}

impl LabelRules {
    /// The name of the table for each skill that has none of its own.
    pub const OTHERS: &str = "*";

    /// That table.
    pub fn for_other_skills(&self) -> Option<&SkillRule> {
        self.skills.get(Self::OTHERS)
    }
}

impl Sinks {
    pub(crate) fn agents(&self, nicknames: &Nicknames) -> Result<Vec<(Who, Labels)>> {
        self.agents.iter().map(|(name, labels)| Ok((nicknames.who(name)?, labels.clone()))).collect()
    }

    /// What a model is cleared for.
    pub fn of_model(&self, name: &str) -> Labels {
        self.models.get(name).cloned().unwrap_or_default()
    }
}
