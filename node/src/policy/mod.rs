//! Who gets in, to which skills, and how often.

mod allowance;
mod approvals;
mod explain;
pub(crate) mod file;
pub(crate) mod invite;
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
use keryx_identity::{Did, Hash, Host, Timestamp};
use keryx_messaging::{Code, Error, Result, inbox::Admission};
use minicbor::{Decode, Encode};
pub(crate) use visit::Visit;
pub use who::{Owner, Who};

use crate::{nicknames::Nicknames, trust::Principal};

/// What is stored of an agent's policy.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Rules {
    #[n(0)]
    pub(crate) allow: BTreeSet<Who>,
    #[n(1)]
    pub(crate) deny: BTreeSet<Who>,
    /// Those neither allowed nor denied may send messages, as to a mail address.
    #[n(2)]
    pub(crate) hears_strangers: bool,
    /// Allowed by an invitation. They are apart, so that declaring the others leaves them.
    #[n(3)]
    pub(crate) contacts: BTreeSet<Did>,
    /// The policy file's path, and its text when it was last valid.
    #[n(4)]
    pub(crate) file: Option<(String, String)>,
    /// What the nicknames in that text stood for then.
    #[n(5)]
    nicknames: Option<Nicknames>,
}

impl Rules {
    /// Takes the text of a policy file, if it is valid. A nickname keeps the meaning that it has had in
    /// that file, so that neither a restart nor a move to another node changes who gets in.
    pub(crate) fn set_file(&mut self, home: &std::path::Path, path: String, text: String) -> Result<()> {
        let mut nicknames =
            self.nicknames.clone().filter(|_| self.file.is_some()).unwrap_or_default().used_in(&text);
        if file::parse(&text, path.as_ref(), &nicknames).is_err() {
            nicknames = nicknames.or(Nicknames::read(home)?).used_in(&text);
            file::parse(&text, path.as_ref(), &nicknames)?;
        }
        (self.file, self.nicknames) = (Some((path, text)), Some(nicknames));
        Ok(())
    }
}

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
        let mut policy = Self { hears_strangers: rules.hears_strangers, ..Self::default() };
        if let Some((path, text)) = &rules.file {
            let (rules, approval) =
                file::parse(text, path.as_ref(), &rules.nicknames.clone().unwrap_or_default())?;
            rules.into_iter().for_each(|(who, rule)| policy.add(who, rule));
            policy.approval = approval;
        }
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
        self.judge(caller, act).filter(|(rule, _)| rule.allows).ok_or_else(|| self.refusal(caller, act))
    }

    pub(crate) fn admit(&self, sender: &Principal) -> Admission {
        match self.judge(sender, Act::Enter) {
            Some((rule, _)) if rule.allows => Admission::Allowed,
            Some(_) => Admission::Denied(self.refusal(sender, Act::Enter)),
            None if self.hears_strangers => Admission::Stranger,
            None => match self.refusal(sender, Act::Enter) {
                reason if reason.retry() => Admission::Deferred(reason),
                reason => Admission::RepliesOnly(reason),
            },
        }
    }

    fn judge<'a>(&'a self, caller: &'a Principal, act: Act<'_>) -> Option<Verdict<'a>> {
        let now = Timestamp::now();
        let denial = self.decide(&caller.suspected, act, now).filter(|(rule, _)| !rule.allows);
        denial.or_else(|| self.decide(&caller.aliases, act, now))
    }

    /// It does not tell a caller who is denied from one who is not named.
    fn refusal(&self, caller: &Principal, act: Act<'_>) -> Error {
        let doubts: String = caller.doubts.iter().map(|doubt| format!(" ({doubt})")).collect();
        if self.allowing(&caller.pending, act).is_some() && self.judge(caller, act).is_none() {
            return Code::Unreachable
                .because(format_args!("the agent cannot confirm the caller's name just now{doubts}"));
        }
        let what = match act {
            Act::Skill(skill) => format!(" the skill {skill}"),
            Act::Everything => " every skill".into(),
            Act::Enter => String::new(),
        };
        Code::Refused.because(format_args!(
            "the agent does not allow {}{what}{doubts}; its operator can change that with `keryx agent allow`",
            caller.did
        ))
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

    fn add(&mut self, all: impl IntoIterator<Item = Who>, rule: Rule) {
        let (side, rule) = (usize::from(rule.allows), Arc::new(rule));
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
    fn plain(origin: &str, allows: bool) -> Self {
        let (id, origin) = (Hash::of(origin.as_bytes()), origin.into());
        Self {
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
        }
    }

    fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now) && self.until.is_none_or(|until| now < until)
    }
}
