//! One rule, and what a caller can ask of it.

use keryx_identity::{Hash, Timestamp};
use keryx_labels::Labels;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{limit::Limit, skill_set::SkillSet, topic::topic_of, who::Who};

/// One rule of a policy.
#[derive(Debug, Clone)]
pub struct Rule {
    /// Names its counters. It stays when the limits or the list of callers are edited.
    pub id: Hash,
    /// Where the operator finds it.
    pub origin: String,
    pub(crate) source: RuleSource,
    pub(crate) order: usize,
    /// Whether it allows, or else denies.
    pub allows: bool,
    /// All of them, if none.
    pub(crate) skills: Vec<String>,
    pub(crate) from: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) rate: Option<Limit>,
    pub(crate) quota: Option<Limit>,
    /// Its limits are for all of its callers together.
    pub(crate) shared: bool,
    /// What its callers may be given from its skills.
    pub(crate) clearance: Labels,
}

/// Who made a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RuleSource {
    /// The operator, by a command or an agents file.
    Operator,
    /// The program that runs the agent.
    Program,
    /// An invitation, or the removal of a contact.
    Contact,
    /// The policy file.
    File,
}

/// What a caller wants.
#[derive(Debug, Clone, Copy)]
pub enum Act<'a> {
    /// To send messages and files, and to read the card as far as it concerns the caller.
    Write,
    /// What any skill is the right to: documents, tunnels, and the model with the caller's skills.
    Enter,
    /// What no list of skills can bound, such as words for an outside server.
    Everything,
    /// To call this skill, or to subscribe to the topic whose [right](crate::topic_right) it names.
    Skill(&'a str),
}

/// The rule that decides, and what it calls the caller.
pub type Verdict<'a> = (&'a Rule, &'a Who);

impl Rule {
    pub(crate) fn plain(origin: &str, source: RuleSource, allows: bool) -> Self {
        Self {
            id: Hash::of(origin.as_bytes()),
            origin: origin.into(),
            source,
            order: usize::MAX,
            allows,
            skills: Vec::new(),
            from: None,
            until: None,
            rate: None,
            quota: None,
            shared: false,
            clearance: Labels::NONE,
        }
    }

    /// For [`SkillSet::NONE`] it is fit only for [`Index::messages`], as it lists no skills.
    pub(crate) fn allowing(origin: &str, source: RuleSource, skills: &SkillSet) -> Self {
        Self { skills: skills.names().cloned().collect(), ..Self::plain(origin, source, true) }
    }

    /// Whether, as a rule that allows, it is about this.
    pub(crate) fn covers(&self, act: Act<'_>) -> bool {
        match act {
            Act::Write => true,
            Act::Enter => !self.is_only_about_topics(),
            Act::Everything => self.skills.is_empty(),
            Act::Skill(skill) => self.skills.is_empty() || self.skills.iter().any(|own| own == skill),
        }
    }

    /// Opening a topic must not open the agent's model, documents or tunnels, nor closing one close them.
    pub(crate) fn is_only_about_topics(&self) -> bool {
        !self.skills.is_empty() && self.skills.iter().all(|name| topic_of(name).is_some())
    }

    pub(crate) fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now) && self.until.is_none_or(|until| now < until)
    }
}

impl Rule {
    /// Its skills, times and limits in words, each with a space before it.
    pub fn terms(&self) -> String {
        let terms = [
            (!self.skills.is_empty()).then(|| format!(" for {}", self.skills.join(", "))),
            self.from.map(|from| format!(" from {}", from.to_the_second())),
            self.until.map(|until| format!(" until {}", until.to_the_second())),
            self.rate.map(|rate| format!(" at {rate}")),
            self.quota.map(|quota| format!(" with a quota of {quota}")),
            (!self.clearance.is_empty()).then(|| format!(" with a clearance for {}", self.clearance)),
        ];
        terms.into_iter().flatten().collect()
    }
}
