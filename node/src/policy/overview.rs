//! An agent's rules and contacts, as its operator reads them.

use keryx_identity::{Did, Timestamp};
use keryx_messaging::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Act, Policy, Rules, SkillSet, Who};
use crate::{Agent, nicknames::Nicknames, trust::Claims};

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
}

/// Who made an [`AccessRule`].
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

/// An agent that an invitation has let in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Contact {
    /// The key that it had then.
    pub did: Did,
    /// The operator's name for it.
    pub nickname: Option<String>,
    /// The skills that its key may call now, by any rule.
    pub skills: Vec<String>,
    /// Whether it may call every skill, later ones too.
    pub all_skills: bool,
}

impl Agent {
    /// Those whom it has invited, and those whose invitations it has accepted.
    pub async fn contacts(&self) -> Result<Vec<Contact>> {
        let home = self.core().home.path().to_owned();
        let nicknames = self.core().tasks.blocking(move || Nicknames::read(&home)).await?;
        let profile = self.state().profile();
        let contact = |did: &Did| {
            let caller = Claims::none(*did).bare();
            let address = did.to_string();
            let callable = profile.tools().filter(|(name, _)| profile.offers(&caller, name));
            Contact {
                did: *did,
                nickname: nicknames
                    .iter()
                    .find(|(_, meaning)| *meaning == address)
                    .map(|(name, _)| name.into()),
                skills: callable.map(|(name, _)| name.clone()).collect(),
                all_skills: profile.policy.permits(&caller, Act::Everything),
            }
        };
        Ok(profile.settings.policy.contacts.keys().map(contact).collect())
    }
}

impl Rules {
    /// Every rule. `policy` is the one that was made of them.
    pub(crate) fn overview(&self, policy: &Policy) -> Result<Vec<AccessRule>> {
        let plain = |who: Who, allow, skills, source| AccessRule {
            who,
            allow,
            skills,
            source,
            from: None,
            until: None,
        };
        let mut all = Vec::new();
        for (named, rule) in &self.in_file()?.rules {
            let skills = if rule.skills.is_empty() { SkillSet::All } else { SkillSet::only(&rule.skills) };
            all.extend(named.iter().map(|who| AccessRule {
                from: rule.from,
                until: rule.until,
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
