//! Deciding on a caller at a given time.

mod notes;
mod refusal;

use keryx_identity::Timestamp;
use keryx_labels::Labels;
use keryx_messaging::{Result, inbox::SenderStatus};

use crate::{
    policy::Policy,
    principal::Principal,
    rule::{Act, RuleSource, Verdict},
    who::Who,
};

/// A policy at one moment, since rules can start and end.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    policy: &'a Policy,
    now: Timestamp,
}

impl Policy {
    /// What it decides at the time `now`.
    pub fn at(&self, now: Timestamp) -> Access<'_> {
        Access { policy: self, now }
    }
}

impl<'a> Access<'a> {
    /// Whether anyone may call something.
    pub fn is_open(&self) -> bool {
        self.allowing(&[Who::Anyone], Act::Enter).is_some()
    }

    /// Whether a rule about the caller's role, owner or domain lets it call something.
    pub fn is_open_to_partner(&self, caller: &Principal) -> bool {
        let wide: Vec<Who> =
            caller.aliases.iter().filter(|who| who.organization().is_some()).cloned().collect();
        self.allowing(&wide, Act::Enter).is_some() && self.permits(caller, Act::Enter)
    }

    /// Whether anything gets in from a caller that no rule names.
    pub fn admits_strangers(&self) -> bool {
        self.policy.hears_strangers || self.allowing(&[Who::Anyone], Act::Write).is_some()
    }

    /// Whether it is allowed as more than anyone.
    pub fn knows(&self, aliases: &[Who]) -> bool {
        self.allowing(aliases, Act::Write).is_some_and(|(_, who)| *who != Who::Anyone)
    }

    /// The rule that lets the caller do this, or else the error to give it.
    pub fn check(&self, caller: &'a Principal, act: Act<'_>) -> Result<Verdict<'a>> {
        match self.judge(caller, act) {
            Some(verdict @ (rule, _)) if rule.allows => Ok(verdict),
            Some(_) => Err(self.refusal(caller, act)),
            None => Err(self.deferral(caller, act).unwrap_or_else(|| self.refusal(caller, act))),
        }
    }

    /// As [`Self::check`], with no reason.
    pub fn permits(&self, caller: &Principal, act: Act<'_>) -> bool {
        self.judge(caller, act).is_some_and(|(rule, _)| rule.allows)
    }

    /// What the caller may be given of the data that comes of this act. All of its rules that cover the act count.
    pub fn clearance(&self, caller: &Principal, act: Act<'_>) -> Labels {
        let indexes = caller.aliases.iter().filter_map(|who| self.policy.by_who.get(who));
        let rules = indexes.flat_map(|index| &index.clearing);
        rules
            .filter(|rule| rule.is_in_force(self.now) && rule.covers(act))
            .map(|rule| &rule.clearance)
            .collect()
    }

    /// What to do with a sender's mail.
    pub fn admit(&self, sender: &Principal) -> SenderStatus {
        match self.judge(sender, Act::Write) {
            Some((rule, _)) if rule.allows => SenderStatus::Allowed,
            Some(_) => SenderStatus::Denied(self.refusal(sender, Act::Write)),
            // Taken as a stranger's, its durable calls would be refused for good.
            None => match self.deferral(sender, Act::Write) {
                Some(reason) => SenderStatus::Deferred(reason),
                None if self.policy.hears_strangers => SenderStatus::Stranger,
                None => SenderStatus::RepliesOnly(self.refusal(sender, Act::Write)),
            },
        }
    }

    /// Whether an invitation could let it in: nothing denies it, unless its removal as a contact.
    pub fn may_redeem(&self, sender: &Principal) -> bool {
        self.judge(sender, Act::Write)
            .is_none_or(|(rule, _)| rule.allows || rule.source == RuleSource::Contact)
    }

    /// The rule that decides, whether it allows or denies.
    pub fn judge(&self, caller: &'a Principal, act: Act<'_>) -> Option<Verdict<'a>> {
        let denial = self.decide(&caller.suspected, &[], act).filter(|(rule, _)| !rule.allows);
        denial.or_else(|| self.decide(&caller.aliases, &caller.suspected, act))
    }

    fn allowing(&self, aliases: &'a [Who], act: Act<'_>) -> Option<Verdict<'a>> {
        self.decide(aliases, &[], act).filter(|(rule, _)| rule.allows)
    }

    /// A rule about what the caller is only `suspected` to be allows nothing, but still limits a contact.
    fn decide(&self, aliases: &'a [Who], suspected: &[Who], act: Act<'_>) -> Option<Verdict<'a>> {
        let mut allowed = None;
        for (who, index) in aliases.iter().filter_map(|who| Some((who, self.policy.by_who.get(who)?))) {
            if let Some(rule) = index.first(false, act, self.now) {
                return Some((rule, who));
            }
            let as_contact = || match (act, &index.invitation) {
                (Act::Write, _) => index.messages.as_deref(),
                (_, Some(rule))
                    if rule.covers(act) && !self.policy.has_own_rule(aliases.iter().chain(suspected)) =>
                {
                    Some(&**rule)
                }
                _ => None,
            };
            allowed = allowed
                .or_else(|| index.first(true, act, self.now).or_else(as_contact).map(|rule| (rule, who)));
        }
        allowed
    }
}
