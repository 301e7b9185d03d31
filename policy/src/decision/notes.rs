//! Remarks for an operator who asks why a caller is let in or refused.

use std::collections::BTreeSet;

use super::Access;
use crate::{
    policy::Index,
    principal::Principal,
    rule::{Act, Rule, RuleSource},
};

impl Access<'_> {
    /// What an invitation gives the caller, if that is not every skill.
    pub fn invitation_note(&self, caller: &Principal) -> Option<String> {
        let mut indexes = caller.aliases.iter().filter_map(|who| self.policy.by_who.get(who));
        let is_contact = |index: &&Index| {
            index.invitation.is_some()
                || index.messages.as_ref().is_some_and(|rule| rule.source == RuleSource::Contact)
        };
        match &indexes.find(is_contact)?.invitation {
            None => Some("as a contact it may send messages, and call no skill".into()),
            Some(_) if self.policy.has_own_rule(&caller.aliases) => {
                Some("its invitation gives it no skill, since another rule names it".into())
            }
            Some(rule) if rule.skills.is_empty() => None,
            Some(rule) => Some(format!("its invitation holds only{}", rule.terms())),
        }
    }

    /// The rules about the caller that are for other skills or other times.
    pub fn idle_rules(&self, caller: &Principal, act: Act<'_>) -> BTreeSet<String> {
        let indexes = caller.aliases.iter().filter_map(|who| self.policy.by_who.get(who));
        let rules =
            indexes.flat_map(|index| index.by_skill.values().chain([&index.general])).flatten().flatten();
        let is_idle = |rule: &Rule| {
            !rule.is_in_force(self.now)
                || matches!(act, Act::Skill(skill) if !rule.skills.is_empty() && !rule.skills.iter().any(|own| own == skill))
        };
        rules
            .filter(|rule| is_idle(rule))
            .map(|rule| format!("{} does not apply: it holds only{}", rule.origin, rule.terms()))
            .collect()
    }
}
