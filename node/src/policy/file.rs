//! The policy file, and reading it again when it changes.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use keryx_identity::{Hash, Timestamp, cbor};
use keryx_messaging::{Code, Result};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Rule, RuleSource, Who, allowance::Limit};
use crate::{
    agent::{self, AgentState},
    config::check_name,
    core::Core,
    nicknames::{self, Nicknames},
    text,
};

const VERSION: u32 = 1;
/// A file is read once it has been the same at two looks, so never while it is being written.
const LOOK: Duration = Duration::from_millis(250);

/// What a policy file says.
#[derive(Debug, Default)]
pub(super) struct Parsed {
    /// Each with whom it is about.
    pub(super) rules: Vec<(Vec<Who>, Arc<Rule>)>,
    /// The skills that wait for a person.
    pub(super) approval: BTreeSet<String>,
}

/// Of a policy file and of the nicknames, which may be what it lacks.
type Stamp = (PathBuf, [Option<(SystemTime, u64)>; 2]);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    #[serde(default, deserialize_with = "text::one_or_many")]
    approval: Vec<String>,
    #[serde(default)]
    rule: Vec<Spanned<Entry>>,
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
}

#[derive(Deserialize)]
struct Names(#[serde(deserialize_with = "text::one_or_many")] Vec<String>);

/// An error names the line.
pub(super) fn parse(source: &str, path: &Path, nicknames: &Nicknames) -> Result<Parsed> {
    let file: File = text::parse_versioned(source, path)?;
    // So that a file which was emptied by accident drops no denial.
    if file.version != Some(VERSION) {
        return Err(Code::InvalidInput
            .because(format_args!("{}: a policy starts with `version = 1`", path.display())));
    }
    file.approval
        .iter()
        .try_for_each(|skill| check_name("a skill", skill))
        .map_err(|error| error.about(path.display()))?;
    let (mut offset, mut line) = (0, 1);
    let rules = file.rule.into_iter().enumerate().map(|(order, entry)| {
        let start = entry.span().start.max(offset);
        (line, offset) = (line + text::line_of(&source[offset..], start - offset) - 1, start);
        let origin = format!("{}, line {line}", path.display());
        entry.into_inner().rule(order, &origin, nicknames).map_err(|error| error.about(origin))
    });
    Ok(Parsed { rules: rules.collect::<Result<_>>()?, approval: file.approval.into_iter().collect() })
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
        skills.iter().try_for_each(|skill| check_name("a skill", skill))?;
        let (from, until) = (time("from", self.from)?, time("until", self.until)?);
        let (rate, quota) = (limit("rate", self.rate)?, limit("quota", self.quota)?);
        if !allows && (rate.is_some() || quota.is_some()) {
            return invalid("`rate` and `quota` are for a rule that allows");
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
        let (origin, shared) = (origin.into(), self.shared);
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

pub(crate) async fn watch(core: Arc<Core>) {
    let mut last: HashMap<_, (Stamp, bool)> = HashMap::new();
    loop {
        tokio::time::sleep(LOOK).await;
        let mut now = HashMap::new();
        let files = core.agents.with_policy_files();
        let names = if files.is_empty() { None } else { look(&core.home.path().join(nicknames::FILE)).await };
        for (agent, path) in files {
            let own = look(&path).await;
            let stamp = (path, [own, names]);
            let was_read =
                last.remove(&agent.did).filter(|(before, _)| *before == stamp).map(|(_, was_read)| was_read);
            if was_read == Some(false) {
                let problem = reload(&core, &agent, stamp.0.clone()).await.err();
                problem.iter().for_each(|error| {
                    tracing::warn!(
                        agent = agent.name,
                        error = error.message(),
                        "the policy file cannot be used"
                    )
                });
                *agent.policy_problem.lock() = problem.map(|error| error.message().into());
            }
            now.insert(agent.did, (stamp, was_read.is_some()));
        }
        last = now;
    }
}

async fn look(path: &Path) -> Option<(SystemTime, u64)> {
    let file = tokio::fs::metadata(path).await.ok()?;
    Some((file.modified().ok()?, file.len()))
}

async fn reload(core: &Arc<Core>, agent: &Arc<AgentState>, path: PathBuf) -> Result<()> {
    let reading = path.clone();
    let source = core.tasks.blocking(move || text::read(&reading)).await?;
    if agent.profile().settings.policy.file.as_ref().is_some_and(|(_, text)| *text == source) {
        return Ok(());
    }
    let change = agent::edit(core, agent, move |core, parts| match parts.settings.policy.file.clone() {
        Some((current, _)) if Path::new(&current) == path => {
            parts.settings.policy.set_file(core.home.path(), current, source)
        }
        _ => Ok(()),
    });
    change.await.inspect(|()| tracing::info!(agent = agent.name, "read the policy file again"))
}
