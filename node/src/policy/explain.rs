//! Why a caller would be let in or refused.

use std::collections::BTreeSet;

use keryx_identity::{Address, Did, Papers, Purpose, Timestamp, pasted};
use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Act, Index, Policy, Rule, RuleSource, Who, allowance::Account};
use crate::{
    Agent,
    store::tables::PAPERS,
    trust::{Claims, Principal},
};

/// What would become of a call now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// The caller's key.
    pub caller: Did,
    /// Whether the call would be let in.
    pub allowed: bool,
    /// Why.
    pub reason: String,
    /// Where the rule that decides is.
    pub rule: Option<String>,
    /// Whether the call would then wait for a person.
    pub approval: bool,
    /// The calls that its quota has left, if it has one.
    pub quota_left: Option<u32>,
    /// Everything that a rule may call the caller, as far as it holds.
    pub known_as: Vec<Who>,
    /// What it showed that does not count, and the rules about it that do not apply.
    pub notes: Vec<String>,
}

impl Agent {
    /// Decides on a call as if it came now, and counts nothing. The caller shows what it last showed
    /// this node, or else what its record says, and `credential` if that is given.
    pub async fn explain(
        &self,
        caller: &Address,
        skill: Option<&str>,
        credential: Option<&str>,
    ) -> Result<Explanation> {
        let (did, mut papers, has_shown) = self.papers_of(caller).await?;
        let unseen = (!has_shown && credential.is_none())
            .then(|| "it has not called lately, so any credential that it has is unknown here".to_owned());
        papers.credential = credential.map(|text| pasted::unbroken(text).into()).or(papers.credential);
        let (core, profile) = (self.core(), self.serving()?.profile());
        let (policy, act) = (&profile.policy, skill.map_or(Act::Write, Act::Skill));
        let missing =
            skill.and_then(|skill| profile.skill(skill).err()).map(|error| error.message().to_owned());
        let misspelt = profile.unknown_skills().map(|problem| format!("the agent {problem}"));
        let mut explanation = Explanation {
            caller: did,
            allowed: false,
            reason: "no rule allows it".into(),
            rule: None,
            approval: false,
            quota_left: None,
            known_as: Vec::new(),
            notes: misspelt.into_iter().chain(unseen).chain(missing).collect(),
        };
        let caller = match Claims::new(did, papers).confirm_for(core, policy, true).await {
            Ok(caller) => caller,
            Err(error) => return Ok(Explanation { reason: error.message().into(), ..explanation }),
        };
        let verdict = policy.judge(&caller, act);
        explanation.known_as.clone_from(&caller.aliases);
        explanation.notes.extend(caller.doubts.iter().cloned().chain(policy.idle_rules(&caller, act)));
        explanation.notes.extend(policy.invitation_note(&caller));
        let Some(verdict @ (rule, who)) = verdict else {
            if let Some(deferral) = policy.deferral(&caller, act) {
                explanation.reason = deferral.message().into();
            }
            return Ok(explanation);
        };
        (explanation.allowed, explanation.rule) = (rule.allows, Some(rule.origin.clone()));
        explanation.reason = format!(
            "{} {} {who}{}",
            rule.origin,
            if rule.allows { "allows" } else { "denies" },
            rule.terms()
        );
        if let Some(account) = Account::of(verdict, &caller) {
            let paced = account.pace(core, self.did(), false).await;
            match paced.and(account.draw(&self.storage(), false).await) {
                Ok(left) => explanation.quota_left = left,
                Err(error) => {
                    (explanation.allowed, explanation.reason) =
                        (false, format!("{}, but {}", explanation.reason, error.message()))
                }
            }
        }
        explanation.approval =
            explanation.allowed && skill.is_some_and(|skill| profile.needs_approval(skill));
        Ok(explanation)
    }

    /// And whether the caller itself has shown them.
    pub(super) async fn papers_of(&self, caller: &Address) -> Result<(Did, Papers, bool)> {
        let (core, own) = (self.core(), self.did());
        let caller = &core.spell_out(caller)?;
        let (did, name) = match caller {
            Address::Key(did) => (*did, None),
            _ => {
                let document = core.names.current(caller).await?;
                let keyless =
                    || Code::NotFound.because(format_args!("the document of {caller} has no Ed25519 key"));
                let (_, key) = document.keys(Purpose::Authentication).next().ok_or_else(keyless)?;
                (key, Some(document.name().clone()))
            }
        };
        let local = core.agents.get(&did).map(|agent| agent.profile().card.papers.clone());
        let papers = match local.or_else(|| Some(core.seen.last(did)?.papers.clone())) {
            Some(papers) => Some(papers),
            None => core.store.read(move |db| PAPERS.get(db, &(own, did))).await?.map(|(_, papers)| papers),
        };
        let has_shown = papers.is_some();
        let papers = match papers {
            None if name.is_none() => {
                let known = core.resolver.resolve(core, did).await.ok();
                Papers { name: known.and_then(|known| known.record.name.clone()), ..Papers::default() }
            }
            papers => papers.unwrap_or_default(),
        };
        Ok((did, Papers { name: name.or(papers.name), ..papers }, has_shown))
    }
}

impl Policy {
    /// What an invitation gives the caller, if that is not every skill.
    fn invitation_note(&self, caller: &Principal) -> Option<String> {
        let mut indexes = caller.aliases.iter().filter_map(|who| self.by_who.get(who));
        let is_contact = |index: &&Index| {
            index.invitation.is_some()
                || index.messages.as_ref().is_some_and(|rule| rule.source == RuleSource::Contact)
        };
        match &indexes.find(is_contact)?.invitation {
            None => Some("as a contact it may send messages, and call no skill".into()),
            Some(_) if self.has_own_rule(&caller.aliases) => {
                Some("its invitation gives it no skill, since another rule names it".into())
            }
            Some(rule) if rule.skills.is_empty() => None,
            Some(rule) => Some(format!("its invitation holds only{}", rule.terms())),
        }
    }

    fn idle_rules(&self, caller: &Principal, act: Act<'_>) -> BTreeSet<String> {
        let indexes = caller.aliases.iter().filter_map(|who| self.by_who.get(who));
        let rules =
            indexes.flat_map(|index| index.by_skill.values().chain([&index.general])).flatten().flatten();
        let is_idle = |rule: &Rule| {
            !rule.is_in_force(Timestamp::now())
                || matches!(act, Act::Skill(skill) if !rule.skills.is_empty() && !rule.skills.iter().any(|own| own == skill))
        };
        rules
            .filter(|rule| is_idle(rule))
            .map(|rule| format!("{} does not apply: it holds only{}", rule.origin, rule.terms()))
            .collect()
    }
}

impl Rule {
    fn terms(&self) -> String {
        let terms = [
            (!self.skills.is_empty()).then(|| format!(" for {}", self.skills.join(", "))),
            self.from.map(|from| format!(" from {}", from.to_the_second())),
            self.until.map(|until| format!(" until {}", until.to_the_second())),
            self.rate.map(|rate| format!(" at {rate}")),
            self.quota.map(|quota| format!(" with a quota of {quota}")),
        ];
        terms.into_iter().flatten().collect()
    }
}
