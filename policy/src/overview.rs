//! An agent's rules, as its operator reads them.

use keryx_identity::Timestamp;
use keryx_messaging::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{policy::Policy, rule::RuleSource, rules::Rules, skill_set::SkillSet, who::Who};

/// One rule about who gets in. Deny beats allow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AccessRule {
    /// Whom it is about.
    pub who: Who,
    /// Whether it allows, or else denies.
    pub allow: bool,
    /// The skills that it is about.
    pub skills: SkillSet,
    /// Who made it.
    pub source: RuleSource,
    /// When it starts to hold.
    pub from: Option<Timestamp>,
    /// When it ends.
    pub until: Option<Timestamp>,
    /// The labels that it clears its callers for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clearance: Vec<String>,
}

impl Rules {
    /// Every rule. `policy` is the one that was made of them.
    pub fn overview(&self, policy: &Policy) -> Result<Vec<AccessRule>> {
        let plain = |who: Who, allow, skills, source| AccessRule {
            who,
            allow,
            skills,
            source,
            from: None,
            until: None,
            clearance: Vec::new(),
        };
        let mut all = Vec::new();
        for (named, rule) in &self.in_file()?.rules {
            let skills = if rule.skills.is_empty() { SkillSet::All } else { SkillSet::only(&rule.skills) };
            all.extend(named.iter().map(|who| AccessRule {
                from: rule.from,
                until: rule.until,
                clearance: rule.clearance.names(),
                ..plain(who.clone(), rule.allows, skills.clone(), RuleSource::File)
            }));
        }
        for (who, (skills, source)) in self.allowed() {
            all.push(plain(who, true, skills, source));
        }
        for (did, skills) in &self.contacts {
            let who = Who::Did(*did);
            let skills = if policy.has_own_rule([&who]) { SkillSet::NONE } else { skills.clone() };
            all.push(plain(who, true, skills, RuleSource::Contact));
        }
        all.extend(
            self.deny.iter().map(|who| plain(who.clone(), false, SkillSet::All, RuleSource::Operator)),
        );
        all.extend(
            self.removed.keys().map(|did| plain(Who::Did(*did), false, SkillSet::All, RuleSource::Contact)),
        );
        Ok(all)
    }
}
