//! Who gets in, to which skills, and how often.

mod allowance;
mod approvals;
mod explain;
pub(crate) mod file;
pub(crate) mod invite;
mod rules;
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
use keryx_messaging::{Code, Error, Result, inbox::Admission};
pub(crate) use rules::Rules;
pub(crate) use visit::Visit;
pub use who::{Owner, Who};

use crate::trust::Principal;

/// Nobody gets in until allowed, and deny beats allow. Of several rules that allow a caller, the one
/// that names it most closely decides, and then the first.
#[derive(Default)]
pub(crate) struct Policy {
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
}

/// What a caller wants.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Act<'a> {
    /// What any skill is the right to: the card, messages, and the model with the caller's skills.
    Enter,
    /// What no list of skills can bound, such as words for an outside server.
    Everything,
    Skill(&'a str),
}

/// The rule that decides, and what it calls the caller.
pub(crate) type Verdict<'a> = (&'a Rule, &'a Who);

impl Policy {
    pub(crate) fn new(rules: &Rules) -> Result<Self> {
        let (file, hears_strangers) = (rules.in_file()?, rules.hears_strangers);
        let mut policy = Self { hears_strangers, approval: file.approval.clone(), ..Self::default() };
        file.rules.iter().for_each(|(who, rule)| policy.add(who.iter().cloned(), rule.clone()));
        policy.add(rules.deny.iter().cloned(), Rule::plain("`keryx agent deny`", false));
        policy.add(rules.allow.iter().cloned(), Rule::plain("`keryx agent allow`", true));
        policy.add(rules.contacts.iter().copied().map(Who::Did), Rule::plain("an invitation", true));
        Ok(policy)
    }

    pub(crate) fn allow(&mut self, who: Who) {
        self.add([who], Rule::plain("a setting", true));
    }

    pub(crate) fn is_open(&self) -> bool {
        self.allowing(&[Who::Anyone], Act::Enter).is_some()
    }

    /// Whether any rule but one for anyone may be about this caller.
    pub(crate) fn names(&self, caller: &Principal) -> bool {
        caller.aliases.iter().any(|who| *who != Who::Anyone && self.by_who.contains_key(who))
            || self.has_handles(caller)
    }

    /// Whether it is allowed as more than anyone.
    pub(crate) fn knows(&self, aliases: &[Who]) -> bool {
        self.allowing(aliases, Act::Enter).is_some_and(|(_, who)| *who != Who::Anyone)
    }

    /// Whether a rule names a handle at the caller's domain.
    pub(crate) fn has_handles(&self, caller: &Principal) -> bool {
        caller.name.as_ref().is_some_and(|name| self.handles.contains(name.host()))
    }

    /// The skills that it names.
    pub(crate) fn skills(&self) -> BTreeSet<&String> {
        self.by_who.values().flat_map(|index| index.by_skill.keys()).chain(&self.approval).collect()
    }

    pub(crate) fn check<'a>(&'a self, caller: &'a Principal, act: Act<'_>) -> Result<Verdict<'a>> {
        match self.judge(caller, act) {
            Some(verdict @ (rule, _)) if rule.allows => Ok(verdict),
            Some(_) => Err(refusal(caller, act)),
            None => Err(self.deferral(caller, act).unwrap_or_else(|| refusal(caller, act))),
        }
    }

    pub(crate) fn admit(&self, sender: &Principal) -> Admission {
        match self.judge(sender, Act::Enter) {
            Some((rule, _)) if rule.allows => Admission::Allowed,
            Some(_) => Admission::Denied(refusal(sender, Act::Enter)),
            None if self.hears_strangers => Admission::Stranger,
            None => match self.deferral(sender, Act::Enter) {
                Some(reason) => Admission::Deferred(reason),
                None => Admission::RepliesOnly(refusal(sender, Act::Enter)),
            },
        }
    }

    fn judge<'a>(&'a self, caller: &'a Principal, act: Act<'_>) -> Option<Verdict<'a>> {
        let now = Timestamp::now();
        let denial = self.decide(&caller.suspected, act, now).filter(|(rule, _)| !rule.allows);
        denial.or_else(|| self.decide(&caller.aliases, act, now))
    }

    /// For a caller that no rule is about, and that one would allow if its domain answered.
    fn deferral(&self, caller: &Principal, act: Act<'_>) -> Option<Error> {
        self.allowing(&caller.pending, act)?;
        let cause = "the agent cannot confirm the caller's name just now";
        Some(Code::Unreachable.because(format_args!("{cause}{}", doubts(caller))))
    }

    fn allowing<'a>(&'a self, aliases: &'a [Who], act: Act<'_>) -> Option<Verdict<'a>> {
        self.decide(aliases, act, Timestamp::now()).filter(|(rule, _)| rule.allows)
    }

    fn decide<'a>(&'a self, aliases: &'a [Who], act: Act<'_>, now: Timestamp) -> Option<Verdict<'a>> {
        let mut allowed = None;
        for (who, index) in aliases.iter().filter_map(|who| Some((who, self.by_who.get(who)?))) {
            if let Some(rule) = index.first(false, act, now) {
                return Some((rule, who));
            }
            allowed = allowed.or_else(|| index.first(true, act, now).map(|rule| (rule, who)));
        }
        allowed
    }

    fn add(&mut self, all: impl IntoIterator<Item = Who>, rule: Arc<Rule>) {
        let side = usize::from(rule.allows);
        // As an address, `alice.example.com` is a handle. So it is here, besides being a domain.
        let as_handle =
            |who: &Who| if let Who::Domain(host) = who { host.to_string().parse().ok() } else { None };
        for who in all.into_iter().flat_map(|who| as_handle(&who).map(Who::Handle).into_iter().chain([who])) {
            if let Who::Handle(handle) = &who {
                self.handles.insert(handle.host().clone());
            }
            let index = self.by_who.entry(who).or_default();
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

impl Index {
    fn first(&self, allows: bool, act: Act<'_>, now: Timestamp) -> Option<&Rule> {
        let side = usize::from(allows);
        let particular = match act {
            Act::Skill(skill) => self.by_skill.get(skill).map(|rules| &rules[side]),
            Act::Enter if allows => Some(&self.limited[side]),
            Act::Everything if !allows => Some(&self.limited[side]),
            _ => None,
        };
        let lists = particular.into_iter().chain([&self.general[side]]);
        let firsts = lists.filter_map(|rules| rules.iter().find(|rule| rule.is_in_force(now)));
        firsts.min_by_key(|rule| rule.order).map(|rule| &**rule)
    }
}

impl Rule {
    fn plain(origin: &str, allows: bool) -> Arc<Self> {
        let (id, origin) = (Hash::of(origin.as_bytes()), origin.into());
        Arc::new(Self {
            id,
            origin,
            order: usize::MAX,
            allows,
            skills: Vec::new(),
            from: None,
            until: None,
            rate: None,
            quota: None,
            shared: false,
        })
    }

    fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now) && self.until.is_none_or(|until| now < until)
    }
}

/// It does not tell a caller who is denied from one who is not named.
fn refusal(caller: &Principal, act: Act<'_>) -> Error {
    let what = match act {
        Act::Skill(skill) => format!(" the skill {skill}"),
        Act::Everything => " every skill".into(),
        Act::Enter => String::new(),
    };
    Code::Refused.because(format_args!(
        "the agent does not allow {}{what}{}; its operator can change that with `keryx agent allow`",
        caller.did,
        doubts(caller)
    ))
}

fn doubts(caller: &Principal) -> String {
    caller.doubts.iter().map(|doubt| format!(" ({doubt})")).collect()
}
