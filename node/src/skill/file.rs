//! The skills file, which turns any program into an agent.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use keryx_messaging::{Code, Result};
use serde::Deserialize;
use serde_json::Value;
use toml::{Spanned, de::DeTable};

use super::{Skill, program::Program};
use crate::{agent::ServedSkill, core::Core, text};

/// A program gets this long unless its file says otherwise, whatever its caller would wait.
const DEFAULT_TIMEOUT_SECS: f64 = 300.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    description: Option<String>,
    rules: Option<String>,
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
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"command must be a list of strings, such as ["python3", "count.py"]; no shell splits it"#
)]
enum Command {
    Words(Vec<String>),
}

/// What a skills file says.
#[derive(Default, Clone)]
pub(crate) struct Skills {
    pub(crate) description: Option<String>,
    pub(crate) rules: Option<String>,
    pub(crate) skills: Vec<Arc<ServedSkill>>,
}

/// Parses and checks the text of the skills file at `path`. An error names the skill's line.
pub(crate) fn parse(core: &Core, source: &str, path: &Path) -> Result<Skills> {
    let file: File = text::parse_toml(source, path)?;
    if file.skill.is_empty() {
        return Err(Code::InvalidInput.because(format_args!(
            "{} defines no skill; each starts with a [[skill]] line",
            path.display()
        )));
    }
    let folder = path.parent().map(Path::to_path_buf).unwrap_or_default();
    let mut names = HashSet::new();
    let written = DeTable::parse(source).ok();
    let written = written.as_ref().and_then(|file| file.get_ref().get("skill"));
    let skills = file.skill.into_iter().enumerate().map(|(index, entry)| {
        let place = format!("{}, line {}", path.display(), text::line_of(source, entry.span().start));
        let mut entry = entry.into_inner();
        for (key, schema) in [("input", &mut entry.input), ("output", &mut entry.output)] {
            let written = written.and_then(|skills| skills.get_ref().get(index)?.get_ref().get(key));
            if let (Some(schema), Some(written)) = (schema, written) {
                text::restore_digits(schema, written.get_ref());
            }
        }
        let skill = match names.insert(entry.name.clone()) {
            true => skill(core, entry, folder.clone()),
            false => {
                Err(Code::InvalidInput.because(format_args!("the skill {:?} is defined twice", entry.name)))
            }
        };
        skill.and_then(ServedSkill::new).map_err(|error| error.about(place))
    });
    Ok(Skills { skills: skills.collect::<Result<_>>()?, description: file.description, rules: file.rules })
}

impl Skills {
    /// Calls that are running still count against a skill whose `concurrency` has not changed.
    pub(crate) fn succeeding(mut self, earlier: &Self) -> Self {
        let turns = |skill: &Skill| skill.own_gate.as_ref().map(|gate| gate.turns);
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

fn skill(core: &Core, entry: Entry, folder: PathBuf) -> Result<Skill> {
    let timeout = Duration::try_from_secs_f64(entry.timeout.unwrap_or(DEFAULT_TIMEOUT_SECS))
        .ok()
        .filter(|timeout| !timeout.is_zero());
    let timeout =
        timeout.ok_or_else(|| Code::InvalidInput.because("timeout must be a positive number of seconds"))?;
    if let Some(name) = entry.env.iter().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Code::InvalidInput.because(format_args!(
            "env lists the names of variables to pass on, and {name:?} is not a name"
        )));
    }
    let key = core.config.model.as_ref().and_then(|model| model.key());
    if let Some(name) = entry
        .env
        .iter()
        .find(|name| key.is_some_and(|key| std::env::var(name).is_ok_and(|value| value.trim() == key)))
    {
        return Err(Code::InvalidInput.because(format_args!(
            "{name} holds the key of the node's model, which no program is given; use a key of its own"
        )));
    }
    let Command::Words(command) = entry.command;
    let program = Program::new(core, command, folder, entry.env, timeout, entry.stream)?;
    let watched = program.clone();
    let mut skill = Skill::with_backend(&entry.name, &entry.description, program)
        .idempotent(entry.idempotent)
        .streams(entry.stream)
        .approval(entry.approval)
        .concurrency(entry.concurrency.map_or(core.config.limits.concurrent_runs, Into::into));
    (skill.shared_gate, skill.program) = (Some(core.programs.clone()), Some(watched));
    skill.interface.input = entry.input.unwrap_or(skill.interface.input);
    skill.interface.output = entry.output.unwrap_or(skill.interface.output);
    Ok(skill)
}
