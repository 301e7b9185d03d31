//! The skills file, which turns any program into an agent.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use keryx_identity::Price;
use keryx_io::confine::Needs;
use keryx_messaging::{Code, Result};
use keryx_text::{line_of, one_or_many, parse_toml, restore_digits};
use serde::Deserialize;
use serde_json::Value;
use toml::{Spanned, de::DeTable};
use zeroize::Zeroizing;

use super::{
    ServedSkill, Skill,
    gate::Gate,
    program::{Launch, Program},
    shares::Shares,
    tokens::RunTokens,
};
use crate::limits::Limits;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    description: Option<String>,
    rules: Option<String>,
    model: Option<bool>,
    #[serde(default)]
    skill: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    description: String,
    command: Command,
    input: Option<Value>,
    output: Option<Value>,
    #[serde(default)]
    idempotent: bool,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    approval: bool,
    concurrency: Option<std::num::NonZeroUsize>,
    timeout: Option<f64>,
    #[serde(default)]
    env: Vec<String>,
    #[serde(default)]
    errors: Vec<String>,
    price: Option<Price>,
    confine: Option<Needs>,
    #[serde(default, deserialize_with = "one_or_many")]
    labels: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    clearance: Vec<String>,
    #[serde(default)]
    untrusted: bool,
    #[serde(default)]
    read_only: bool,
    model: Option<bool>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected a list of strings, such as ["python3", "count.py"]; no shell splits it"#
)]
enum Command {
    Words(Vec<String>),
}

/// What all programs of a node's skills files share.
pub(crate) struct Programs {
    limits: Limits,
    /// No confined program reaches it.
    home: PathBuf,
    pub(crate) tokens: Arc<RunTokens>,
    gate: Arc<Gate>,
    job_shares: Arc<Shares>,
    /// No program is given these.
    model_keys: Vec<Zeroizing<String>>,
}

impl Programs {
    pub(crate) fn new<'a>(limits: &Limits, home: &Path, model_keys: impl Iterator<Item = &'a str>) -> Self {
        Self {
            limits: limits.clone(),
            home: home.into(),
            tokens: Arc::default(),
            gate: Gate::new(limits.concurrent_runs),
            job_shares: Shares::new(limits.concurrent_runs),
            model_keys: model_keys.map(|key| key.to_owned().into()).collect(),
        }
    }
}

/// What a skills file says.
#[derive(Default, Clone)]
pub(crate) struct Skills {
    pub(crate) description: Option<String>,
    pub(crate) rules: Option<String>,
    /// Whether the agent is kept from the node's model.
    pub(crate) has_no_model: bool,
    pub(crate) skills: Vec<Arc<ServedSkill>>,
    /// Not served, but their labels still hold for what callers write.
    pub(crate) withdrawn: Vec<Arc<ServedSkill>>,
}

/// Parses and checks the text of the skills file at `path`. An error names the skill's line.
pub(crate) fn parse(programs: &Programs, source: &str, path: &Path) -> Result<Skills> {
    let file: File = parse_toml(source, path)?;
    if file.skill.is_empty() {
        return Err(Code::InvalidInput.because(format_args!(
            "{} defines no skill; each starts with a [[skill]] line",
            path.display()
        )));
    }
    let mut names = HashSet::new();
    let written = DeTable::parse(source).ok();
    let written = written.as_ref().and_then(|file| file.get_ref().get("skill"));
    let skills = file.skill.into_iter().enumerate().map(|(index, entry)| {
        let place = format!("{}, line {}", path.display(), line_of(source, entry.span().start));
        let mut entry = entry.into_inner();
        for (key, schema) in [("input", &mut entry.input), ("output", &mut entry.output)] {
            let written = written.and_then(|skills| skills.get_ref().get(index)?.get_ref().get(key));
            if let (Some(schema), Some(written)) = (schema, written) {
                restore_digits(schema, written.get_ref());
            }
        }
        let skill = match names.insert(entry.name.clone()) {
            true => skill(programs, entry, path),
            false => {
                Err(Code::InvalidInput.because(format_args!("the skill {:?} is defined twice", entry.name)))
            }
        };
        skill.and_then(ServedSkill::new).map_err(|error| error.about(place))
    });
    Ok(Skills {
        skills: skills.collect::<Result<_>>()?,
        withdrawn: Vec::new(),
        description: file.description,
        rules: file.rules,
        has_no_model: file.model == Some(false),
    })
}

/// Whether two texts differ in the lines that confine, label or guard a skill. A broken file
/// does not parse, so its lines must do.
pub(crate) fn differs_in_protection(one: &str, other: &str) -> bool {
    const KEYS: [&str; 10] = [
        "confine",
        "read",
        "write",
        "network",
        "x-keryx-label",
        "labels",
        "clearance",
        "untrusted",
        "model",
        "approval",
    ];
    let sets_key = |line: &&str| {
        let after =
            KEYS.iter().flat_map(|key| line.match_indices(key).map(|(at, key)| &line[at + key.len()..]));
        after
            .map(|rest| rest.trim_start_matches(['"', '\'', ' ', '\t']))
            .any(|rest| rest.starts_with(['=', ']']))
            || line.trim_start().starts_with("confine")
    };
    one.lines().filter(sets_key).ne(other.lines().filter(sets_key))
}

impl Skills {
    /// In the place of a file that cannot be used, and that may have kept the agent from the model.
    pub(crate) fn none_of(earlier: Self) -> Self {
        Self { has_no_model: true, withdrawn: earlier.skills, ..Self::default() }
    }

    /// Calls that are running still count against a skill whose `concurrency` has not changed.
    pub(crate) fn succeeding(mut self, earlier: &Self) -> Self {
        let turns = |skill: &Skill| skill.own_gate.as_ref().map(|gate| gate.turns());
        for ServedSkill { skill, .. } in self.skills.iter_mut().filter_map(Arc::get_mut) {
            let mut all = earlier.skills.iter().map(|served| &served.skill);
            if let Some(old) =
                all.find(|old| old.interface.name == skill.interface.name && turns(old) == turns(skill))
            {
                skill.own_gate.clone_from(&old.own_gate);
            }
        }
        self
    }
}

fn skill(programs: &Programs, entry: Entry, file: &Path) -> Result<Skill> {
    let positive = |seconds: f64| {
        let timeout = Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero());
        timeout.ok_or_else(|| Code::InvalidInput.because("timeout must be a positive number of seconds"))
    };
    let timeout = entry.timeout.map(positive).transpose()?;
    if let Some(name) = entry.env.iter().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Code::InvalidInput.because(format_args!(
            "env lists the names of variables to pass on, and {name:?} is not a name"
        )));
    }
    let is_key = |value: String| programs.model_keys.iter().any(|key| value.trim() == key.as_str());
    if let Some(name) = entry.env.iter().find(|name| std::env::var(name).is_ok_and(is_key)) {
        return Err(Code::InvalidInput.because(format_args!(
            "{name} holds the key of the node's model, which no program is given; use a key of its own"
        )));
    }
    let Command::Words(command) = entry.command;
    let launch = Launch {
        command,
        file,
        env: entry.env,
        needs: entry.confine,
        home: &programs.home,
        tokens: &programs.tokens,
    };
    let program = Program::new(&programs.limits, launch, timeout, entry.stream, entry.errors.clone())?;
    let watched = program.clone();
    let mut skill = Skill::with_backend(&entry.name, &entry.description, program)
        .idempotent(entry.idempotent)
        .errors(entry.errors)
        .streams(entry.stream)
        .approval(entry.approval)
        .labels(entry.labels)
        .clearance(entry.clearance)
        .untrusted(entry.untrusted)
        .read_only(entry.read_only)
        .model(entry.model != Some(false))
        .concurrency(entry.concurrency.map_or(programs.limits.concurrent_runs, Into::into));
    skill.price = entry.price;
    skill.shared_gate = Some(programs.gate.clone());
    skill.job_shares = Some(programs.job_shares.clone());
    skill.program = Some(watched);
    skill.interface.input = entry.input.unwrap_or(skill.interface.input);
    skill.interface.output = entry.output.unwrap_or(skill.interface.output);
    Ok(skill)
}
