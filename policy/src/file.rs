//! The policy file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use keryx_identity::{Hash, Price, Timestamp, cbor};
use keryx_labels::{Labels, Patterns};
use keryx_messaging::{Code, Result};
use keryx_text::{check_name, line_of, one_or_many, parse_versioned};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::{
    labels::{LabelRules, Sinks, SkillRule},
    limit::Limit,
    nicknames::Nicknames,
    rule::{Rule, RuleSource},
    topic::check_right,
    who::Who,
};

const VERSION: u32 = 1;

/// What a policy file says.
#[derive(Debug, Default)]
pub(crate) struct Parsed {
    /// Each with whom it is about.
    pub(crate) rules: Vec<(Vec<Who>, Arc<Rule>)>,
    /// The skills that wait for a person.
    pub(crate) approval: BTreeSet<String>,
    pub(crate) prices: BTreeMap<String, Price>,
    /// The most that the agent pays each for a call, in the order of the file.
    pub(crate) pays: Vec<(Who, Price)>,
    pub(crate) labels: LabelRules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(default, deserialize_with = "one_or_many")]
    approval: Vec<String>,
    #[serde(default)]
    rule: Vec<Spanned<Entry>>,
    #[serde(default)]
    prices: BTreeMap<String, Price>,
    #[serde(default)]
    pay: Vec<Spanned<Pay>>,
    #[serde(default)]
    skill: BTreeMap<String, SkillRule>,
    #[serde(default)]
    patterns: Patterns,
    #[serde(default)]
    clearance: Sinks,
    model: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pay {
    to: Names,
    max_price: Price,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    allow: Option<Names>,
    deny: Option<Names>,
    skills: Option<Names>,
    from: Option<Value>,
    until: Option<Value>,
    rate: Option<Value>,
    quota: Option<Value>,
    #[serde(default)]
    shared: bool,
    #[serde(default)]
    clearance: Labels,
}

#[derive(Deserialize)]
struct Names(#[serde(deserialize_with = "one_or_many")] Vec<String>);

/// An error names the line.
pub(crate) fn parse(source: &str, path: &Path, nicknames: &Nicknames) -> Result<Parsed> {
    let file: File = parse_versioned(source, path)?;
    // So that a file which was emptied by accident drops no denial.
    if file.version != Some(VERSION) {
        return Err(Code::InvalidInput
            .because(format_args!("{}: a policy starts with `version = 1`", path.display())));
    }
    file.approval
        .iter()
        .chain(file.prices.keys())
        .chain(file.skill.keys().filter(|name| *name != LabelRules::OTHERS))
        .try_for_each(|skill| check_name("a skill", skill))
        .map_err(|error| error.about(path.display()))?;
    let mut pays = Vec::new();
    for pay in &file.pay {
        let place = || format!("{}, line {}", path.display(), line_of(source, pay.span().start));
        let Pay { to: Names(names), max_price } = pay.get_ref();
        if names.is_empty() {
            return Err(Code::InvalidInput.because("`to` may not be empty").about(place()));
        }
        for name in names {
            pays.push((nicknames.who(name).map_err(|error| error.about(place()))?, max_price.clone()));
        }
    }
    let mut offset = 0;
    let mut line = 1;
    let rules = file.rule.into_iter().enumerate().map(|(order, entry)| {
        let start = entry.span().start.max(offset);
        line += line_of(&source[offset..], start - offset) - 1;
        offset = start;
        let origin = format!("{}, line {line}", path.display());
        entry.into_inner().rule(order, &origin, nicknames).map_err(|error| error.about(origin))
    });
    let labels = LabelRules {
        agents: file.clearance.agents(nicknames).map_err(|error| error.about(path.display()))?,
        skills: file.skill,
        patterns: file.patterns,
        clearance: file.clearance,
        has_no_model: file.model == Some(false),
    };
    Ok(Parsed {
        labels,
        rules: rules.collect::<Result<_>>()?,
        approval: file.approval.into_iter().collect(),
        prices: file.prices,
        pays,
    })
}

impl Entry {
    fn rule(self, order: usize, origin: &str, nicknames: &Nicknames) -> Result<(Vec<Who>, Arc<Rule>)> {
        let invalid = |cause: &str| Err(Code::InvalidInput.because(cause));
        let (allows, Names(names)) = match (self.allow, self.deny) {
            (Some(names), None) => (true, names),
            (None, Some(names)) => (false, names),
            _ => return invalid("a rule has either `allow` or `deny`"),
        };
        if names.is_empty() || self.skills.as_ref().is_some_and(|skills| skills.0.is_empty()) {
            return invalid("a list may not be empty; leave `skills` out for all of them");
        }
        let who = names.iter().map(|name| nicknames.who(name)).collect::<Result<Vec<_>>>()?;
        let skills = self.skills.map(|skills| skills.0).unwrap_or_default();
        skills.iter().try_for_each(|skill| check_right(skill))?;
        let from = time("from", self.from)?;
        let until = time("until", self.until)?;
        let rate = limit("rate", self.rate)?;
        let quota = limit("quota", self.quota)?;
        if !allows && (rate.is_some() || quota.is_some()) {
            return invalid("`rate` and `quota` are for a rule that allows");
        } else if !allows && !self.clearance.is_empty() {
            return invalid("`clearance` is for a rule that allows");
        } else if rate.is_some_and(|rate| rate.period.is_none()) {
            return invalid(r#"`rate` needs a period, as in "10/minute""#);
        } else if quota.is_some() && !self.shared && who.contains(&Who::Anyone) {
            return invalid("anyone can make a new DID, so a quota for anyone needs `shared = true`");
        } else if from.zip(until).is_some_and(|(from, until)| until <= from) {
            return invalid("`until` must be after `from`");
        }
        let id = Hash::of(&match self.name {
            Some(name) => cbor::to_vec(&name),
            None => cbor::to_vec(&(self.shared.then_some(&who), &skills, from)),
        });
        let origin = origin.into();
        let shared = self.shared;
        Ok((
            who,
            Arc::new(Rule {
                id,
                origin,
                source: RuleSource::File,
                order,
                allows,
                skills,
                from,
                until,
                rate,
                quota,
                shared,
                clearance: self.clearance,
            }),
        ))
    }
}

fn plain(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into())
}

fn time(key: &str, value: Option<Value>) -> Result<Option<Timestamp>> {
    let read = |text: String| {
        let whole = if text.len() == "2030-01-31".len() { format!("{text}T00:00:00Z") } else { text };
        Timestamp::deserialize(serde_json::Value::String(whole)).map_err(|_| {
            Code::InvalidInput.because(format_args!(
                "`{key}` must be a day in UTC or a time with its zone, such as 2030-01-31 or 2030-01-31T09:00:00+01:00"
            ))
        })
    };
    value.map(plain).map(read).transpose()
}

fn limit(key: &str, value: Option<Value>) -> Result<Option<Limit>> {
    let read = |text: String| {
        Limit::parse(&text).ok_or_else(|| {
            Code::InvalidInput.because(format_args!(
                r#"`{key}` must be 1 or more calls in a second, minute, hour, day or week, such as "10/minute""#
            ))
        })
    };
    value.map(plain).map(read).transpose()
}
