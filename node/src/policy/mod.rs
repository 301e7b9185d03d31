//! Who gets in, to which skills, and how often.

mod allowance;
mod approvals;
mod explain;
pub(crate) mod file;
pub(crate) mod invite;
mod overview;
mod refusal;
pub(crate) mod restore;
mod rules;
mod skill_set;
mod visit;
mod who;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

pub(crate) use allowance::Rates;
pub use approvals::Approval;
pub(crate) use approvals::{Approvals, Place};
pub use explain::Explanation;
pub use invite::Invitation;
use keryx_identity::{Hash, Host, Timestamp};
use keryx_messaging::{Result, inbox::Admission};
pub use overview::{AccessRule, Contact, InviteeRights, RuleSource};
pub(crate) use rules::Rules;
pub use skill_set::SkillSet;
pub(crate) use visit::Visit;
pub use who::{Owner, Who};

use crate::trust::Principal;

/// Nobody gets in until allowed, and deny beats allow. Of several rules that allow a caller, the one
/// that names it most closely decides, and then the first. An invitation gives its skills only to a
/// contact that no other rule allows by name.
#[derive(Default)]
pub(crate) struct Policy {
    /// The name of the agent whose policy it is.
    agent: String,
    by_who: HashMap<Who, Index>,
    /// The domains of the handles that rules name.
    handles: BTreeSet<Host>,
    pub(crate) approval: BTreeSet<String>,
    hears_strangers: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    /// Names its counters. It stays when the limits or the list of callers are edited.
    id: Hash,
    /// Where the operator finds it.
    origin: String,
    source: RuleSource,
    order: usize,
    allows: bool,
    /// All of them, if none.
    skills: Vec<String>,
    from: Option<Timestamp>,
    until: Option<Timestamp>,
    rate: Option<allowance::Limit>,
    quota: Option<allowance::Limit>,
    /// Its limits are for all of its callers together.
    shared: bool,
}

/// The rules about one [`Who`]. Each pair is those that deny, and those that allow.
#[derive(Default)]
struct Index {
    general: [Vec<Arc<Rule>>; 2],
    by_skill: HashMap<String, [Vec<Arc<Rule>>; 2]>,
    /// Those about some skills.
    limited: [Vec<Arc<Rule>>; 2],
    /// The rule that lets its messages in, whatever skills it has.
    messages: Option<Arc<Rule>>,
    /// The skills that an invitation gave it.
    invitation: Option<Arc<Rule>>,
    /// Whether anything but an invitation allows it, now or at another time.
    has_own_rule: bool,
}

/// What a caller wants.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Act<'a> {
    /// To send messages and files, and to read the card as far as it concerns the caller.
    Write,
    /// What any skill is the right to: documents, tunnels, and the model with the caller's skills.
    Enter,
    /// What no list of skills can bound, such as words for an outside server.
    Everything,
    Skill(&'a str),
}

/// The rule that decides, and what it calls the caller.
pub(crate) type Verdict<'a> = (&'a Rule, &'a Who);

impl Policy {
    pub(crate) fn new(agent: &str, rules: &Rules) -> Result<Self> {
        let file = rules.in_file()?;
        let mut policy = Self {
            agent: agent.into(),
            hears_strangers: rules.hears_strangers,
            approval: file.approval.clone(),
            ..Self::default()
        };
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

    pub(crate) fn allow(&mut self, who: Who) {
        self.add([who], Rule::plain("a setting", RuleSource::Operator, true).into());
    }

    /// Whether anyone may call something.
    pub(crate) fn is_open(&self) -> bool {
        self.allowing(&[Who::Anyone], Act::Enter).is_some()
    }

    /// Whether anything gets in from a caller that no rule names.
    pub(crate) fn admits_strangers(&self) -> bool {
        self.hears_strangers || self.allowing(&[Who::Anyone], Act::Write).is_some()
    }

    /// Whether a rule is about the owner or a role in the caller's credential.
    pub(crate) fn names_credential(&self, caller: &Principal) -> bool {
        let mut by_credential =
            caller.aliases.iter().filter(|who| matches!(who, Who::Owner(_) | Who::Role(..)));
        by_credential.any(|who| self.by_who.contains_key(who))
    }

    /// Whether any rule but one for anyone may be about this caller.
    pub(crate) fn names(&self, caller: &Principal) -> bool {
        caller.aliases.iter().any(|who| *who != Who::Anyone && self.by_who.contains_key(who))
            || self.has_handles(caller)
    }

    /// Whether it is allowed as more than anyone.
    pub(crate) fn knows(&self, aliases: &[Who]) -> bool {
        self.allowing(aliases, Act::Write).is_some_and(|(_, who)| *who != Who::Anyone)
    }

    /// Whether a rule names a handle at the caller's domain.
    pub(crate) fn has_handles(&self, caller: &Principal) -> bool {
        caller.name.as_ref().is_some_and(|name| self.handles.contains(name.host()))
    }

    /// The skills that rules allow by name.
    pub(crate) fn allowed_skills(&self) -> BTreeSet<&String> {
        self.skills_in_rules(true).collect()
    }

    /// The skills that rules deny by name, or that wait for a person.
    pub(crate) fn guarded_skills(&self) -> BTreeSet<&String> {
        self.skills_in_rules(false).chain(&self.approval).collect()
    }

    pub(crate) fn check<'a>(&'a self, caller: &'a Principal, act: Act<'_>) -> Result<Verdict<'a>> {
        match self.judge(caller, act) {
            Some(verdict @ (rule, _)) if rule.allows => Ok(verdict),
            Some(_) => Err(self.refusal(caller, act)),
            None => Err(self.deferral(caller, act).unwrap_or_else(|| self.refusal(caller, act))),
        }
    }

    /// As [`Policy::check`], with no reason.
    pub(crate) fn permits(&self, caller: &Principal, act: Act<'_>) -> bool {
        self.judge(caller, act).is_some_and(|(rule, _)| rule.allows)
    }

    pub(crate) fn admit(&self, sender: &Principal) -> Admission {
        match self.judge(sender, Act::Write) {
            Some((rule, _)) if rule.allows => Admission::Allowed,
            Some(_) => Admission::Denied(self.refusal(sender, Act::Write)),
            // Taken as a stranger's, its durable calls would be refused for good.
            None => match self.deferral(sender, Act::Write) {
                Some(reason) => Admission::Deferred(reason),
                None if self.hears_strangers => Admission::Stranger,
                None => Admission::RepliesOnly(self.refusal(sender, Act::Write)),
            },
        }
    }

    /// Whether an invitation could let it in: nothing denies it, unless its removal as a contact.
    pub(crate) fn may_redeem(&self, sender: &Principal) -> bool {
        self.judge(sender, Act::Write)
            .is_none_or(|(rule, _)| rule.allows || rule.source == RuleSource::Contact)
    }

    fn skills_in_rules(&self, allows: bool) -> impl Iterator<Item = &String> {
        let rules = self.by_who.values().flat_map(move |index| &index.limited[usize::from(allows)]);
        rules.flat_map(|rule| &rule.skills)
    }

    /// Whether any rule is about a name or a credential.
    fn goes_by_papers(&self) -> bool {
        self.by_who.keys().any(|who| !matches!(who, Who::Anyone | Who::Did(_)))
    }

    fn judge<'a>(&'a self, caller: &'a Principal, act: Act<'_>) -> Option<Verdict<'a>> {
        let now = Timestamp::now();
        let denial = self.decide(&caller.suspected, &[], act, now).filter(|(rule, _)| !rule.allows);
        denial.or_else(|| self.decide(&caller.aliases, &caller.suspected, act, now))
    }

    fn allowing<'a>(&'a self, aliases: &'a [Who], act: Act<'_>) -> Option<Verdict<'a>> {
        self.decide(aliases, &[], act, Timestamp::now()).filter(|(rule, _)| rule.allows)
    }

    /// A rule about what the caller is only `suspected` to be allows nothing, but still limits a contact.
    fn decide<'a>(
        &'a self,
        aliases: &'a [Who],
        suspected: &[Who],
        act: Act<'_>,
        now: Timestamp,
    ) -> Option<Verdict<'a>> {
        let mut allowed = None;
        for (who, index) in aliases.iter().filter_map(|who| Some((who, self.by_who.get(who)?))) {
            if let Some(rule) = index.first(false, act, now) {
                return Some((rule, who));
            }
            let as_contact = || match (act, &index.invitation) {
                (Act::Write, _) => index.messages.as_deref(),
                (_, Some(rule))
                    if rule.covers(act) && !self.has_own_rule(aliases.iter().chain(suspected)) =>
                {
                    Some(&**rule)
                }
                _ => None,
            };
            allowed =
                allowed.or_else(|| index.first(true, act, now).or_else(as_contact).map(|rule| (rule, who)));
        }
        allowed
    }

    /// Whether a rule other than an invitation allows this very agent, at any time.
    fn has_own_rule<'a>(&self, aliases: impl IntoIterator<Item = &'a Who>) -> bool {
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
    fn first(&self, allows: bool, act: Act<'_>, now: Timestamp) -> Option<&Rule> {
        let side = usize::from(allows);
        let particular = match act {
            Act::Skill(skill) => self.by_skill.get(skill).map(|rules| &rules[side]),
            Act::Write | Act::Enter if allows => Some(&self.limited[side]),
            Act::Everything if !allows => Some(&self.limited[side]),
            _ => None,
        };
        let lists = particular.into_iter().chain([&self.general[side]]);
        let firsts = lists.filter_map(|rules| rules.iter().find(|rule| rule.is_in_force(now)));
        firsts.min_by_key(|rule| rule.order).map(|rule| &**rule)
    }
}

impl Rule {
    fn plain(origin: &str, source: RuleSource, allows: bool) -> Self {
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
        }
    }

    /// For [`SkillSet::NONE`] it is fit only for [`Index::messages`], as it lists no skills.
    fn allowing(origin: &str, source: RuleSource, skills: &SkillSet) -> Self {
        Self { skills: skills.names().cloned().collect(), ..Self::plain(origin, source, true) }
    }

    /// Whether, as a rule that allows, it is about this.
    fn covers(&self, act: Act<'_>) -> bool {
        match act {
            Act::Write | Act::Enter => true,
            Act::Everything => self.skills.is_empty(),
            Act::Skill(skill) => self.skills.is_empty() || self.skills.iter().any(|own| own == skill),
        }
    }

    fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now) && self.until.is_none_or(|until| now < until)
    }
}
