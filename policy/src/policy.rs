//! An agent's rules, indexed by whom they are about.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use keryx_identity::{Host, Price, Timestamp};
use keryx_messaging::Result;

use crate::{
    labels::LabelRules,
    principal::Principal,
    rule::{Act, Rule, RuleSource},
    rules::Rules,
    skill_set::SkillSet,
    topic::topic_of,
    who::Who,
};

/// Nobody gets in until allowed, and deny beats allow. Of several rules that allow a caller, the one
/// that names it most closely decides, and then the first. An invitation gives its skills only to a
/// contact that no other rule allows by name.
#[derive(Default)]
pub struct Policy {
    /// The name of the agent whose policy it is.
    pub(crate) agent: String,
    pub(crate) by_who: HashMap<Who, Index>,
    /// The domains of the handles that rules name.
    handles: BTreeSet<Host>,
    /// The skills that wait for a person.
    pub approval: BTreeSet<String>,
    /// The prices that the policy file gives skills.
    pub prices: BTreeMap<String, Price>,
    /// The most that the agent pays each for a call.
    pub(crate) pays: HashMap<Who, Price>,
    pub(crate) hears_strangers: bool,
    /// What the policy file says of labels.
    pub labels: LabelRules,
}

/// The rules about one [`Who`]. Each pair is those that deny, and those that allow.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) general: [Vec<Arc<Rule>>; 2],
    pub(crate) by_skill: HashMap<String, [Vec<Arc<Rule>>; 2]>,
    /// Those about some skills.
    pub(crate) limited: [Vec<Arc<Rule>>; 2],
    /// The rule that lets its messages in, whatever skills it has.
    pub(crate) messages: Option<Arc<Rule>>,
    /// The skills that an invitation gave it.
    pub(crate) invitation: Option<Arc<Rule>>,
    /// The rules that clear it for some label.
    pub(crate) clearing: Vec<Arc<Rule>>,
    /// Whether anything but an invitation allows it, now or at another time.
    pub(crate) has_own_rule: bool,
}

impl Policy {
    /// Indexes the rules of the agent with this name.
    pub fn new(agent: &str, rules: &Rules) -> Result<Self> {
        let file = rules.in_file()?;
        let mut policy = Self {
            agent: agent.into(),
            hears_strangers: rules.hears_strangers,
            approval: file.approval.clone(),
            prices: file.prices.clone(),
            labels: file.labels.clone(),
            ..Self::default()
        };
        for (who, limit) in &file.pays {
            policy.pays.entry(who.clone()).or_insert_with(|| limit.clone());
        }
        file.rules.iter().for_each(|(who, rule)| policy.add(who.iter().cloned(), rule.clone()));
        policy.add(
            rules.deny.iter().cloned(),
            Rule::plain("`keryx agent deny`", RuleSource::Operator, false).into(),
        );
        let removed = rules.removed.keys().copied().map(Who::Did);
        policy.add(removed, Rule::plain("`keryx contact remove`", RuleSource::Contact, false).into());
        for (who, (skills, source)) in rules.allowed() {
            let origin =
                if source == RuleSource::Program { "the agent's program" } else { "`keryx agent allow`" };
            let rule = Arc::new(Rule::allowing(origin, source, &skills));
            if skills == SkillSet::NONE {
                for who in policy.spellings(who) {
                    let index = policy.by_who.entry(who).or_default();
                    index.messages = Some(rule.clone());
                    index.has_own_rule = true;
                }
            } else {
                policy.add([who], rule);
            }
        }
        for (did, skills) in &rules.contacts {
            let rule = Arc::new(Rule::allowing("an invitation", RuleSource::Contact, skills));
            let index = policy.by_who.entry(Who::Did(*did)).or_default();
            index.messages.get_or_insert_with(|| rule.clone());
            if *skills != SkillSet::NONE {
                index.invitation = Some(rule);
            }
        }
        Ok(policy)
    }

    /// Adds a rule that allows `who` everything.
    pub fn allow(&mut self, who: Who) {
        self.add([who], Rule::plain("a setting", RuleSource::Operator, true).into());
    }

    /// Whether a rule is about the owner or a role in the caller's credential.
    pub fn names_credential(&self, caller: &Principal) -> bool {
        let mut by_credential =
            caller.aliases.iter().filter(|who| matches!(who, Who::Owner(_) | Who::Role(..)));
        by_credential.any(|who| self.by_who.contains_key(who))
    }

    /// Whether any rule but one for anyone may be about this caller.
    pub fn names(&self, caller: &Principal) -> bool {
        caller.aliases.iter().any(|who| *who != Who::Anyone && self.by_who.contains_key(who))
            || self.has_handles(caller)
    }

    /// Whether a rule names a handle at the caller's domain.
    pub fn has_handles(&self, caller: &Principal) -> bool {
        caller.name.as_ref().is_some_and(|name| self.handles.contains(name.host()))
    }

    /// The skills that rules allow by name.
    pub fn allowed_skills(&self) -> BTreeSet<&String> {
        self.skills_in_rules(true).collect()
    }

    /// The skills that rules deny by name, or that wait for a person.
    pub fn guarded_skills(&self) -> BTreeSet<&String> {
        self.skills_in_rules(false).chain(&self.approval).collect()
    }

    fn skills_in_rules(&self, allows: bool) -> impl Iterator<Item = &String> {
        let rules = self.by_who.values().flat_map(move |index| &index.limited[usize::from(allows)]);
        rules.flat_map(|rule| &rule.skills).filter(|name| topic_of(name).is_none())
    }

    /// Whether any rule is about a name or a credential.
    pub fn uses_names_or_credentials(&self) -> bool {
        self.by_who.keys().any(|who| !matches!(who, Who::Anyone | Who::Did(_)))
    }

    /// Whether a rule other than an invitation allows this very agent, at any time.
    pub(crate) fn has_own_rule<'a>(&self, aliases: impl IntoIterator<Item = &'a Who>) -> bool {
        let mut own =
            aliases.into_iter().filter(|who| matches!(who, Who::Did(_) | Who::Web(_) | Who::Handle(_)));
        own.any(|who| self.by_who.get(who).is_some_and(|index| index.has_own_rule))
    }

    fn add(&mut self, all: impl IntoIterator<Item = Who>, rule: Arc<Rule>) {
        let side = usize::from(rule.allows);
        for named in all {
            for who in self.spellings(named) {
                let index = self.by_who.entry(who).or_default();
                index.has_own_rule |= rule.allows;
                index.clearing.extend((!rule.clearance.is_empty()).then(|| rule.clone()));
                for skill in &rule.skills {
                    index.by_skill.entry(skill.clone()).or_default()[side].push(rule.clone());
                }
                if rule.skills.is_empty() {
                    index.general[side].push(rule.clone());
                } else {
                    index.limited[side].push(rule.clone());
                }
            }
        }
    }

    /// Where a rule about `who` is indexed. It notes the domain of a handle.
    fn spellings(&mut self, who: Who) -> Vec<Who> {
        // As an address, `alice.example.com` is a handle. So it is here, besides being a domain.
        let handle = match &who {
            Who::Domain(host) => host.to_string().parse().ok().map(Who::Handle),
            _ => None,
        };
        let all: Vec<_> = handle.into_iter().chain([who]).collect();
        for who in &all {
            if let Who::Handle(handle) = who {
                self.handles.insert(handle.host().clone());
            }
        }
        all
    }
}

impl Index {
    pub(crate) fn first(&self, allows: bool, act: Act<'_>, now: Timestamp) -> Option<&Rule> {
        let side = usize::from(allows);
        let particular = match act {
            Act::Skill(skill) => self.by_skill.get(skill).map(|rules| &rules[side]),
            Act::Write | Act::Enter if allows => Some(&self.limited[side]),
            Act::Everything if !allows => Some(&self.limited[side]),
            _ => None,
        };
        let lists = particular.into_iter().chain([&self.general[side]]);
        let is_for_skills = matches!(act, Act::Enter | Act::Everything);
        let applies = |rule: &Rule| rule.is_in_force(now) && !(is_for_skills && rule.is_only_about_topics());
        let firsts = lists.filter_map(|rules| rules.iter().find(|rule| applies(rule)));
        firsts.min_by_key(|rule| rule.order).map(|rule| &**rule)
    }
}
