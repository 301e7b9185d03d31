//! `keryx apply`.

use std::{collections::BTreeMap, path::Path};

use keryx_gateway::api::{AgentSettings, Applied, Apply, Confine, FileBytes};
use keryx_io::file::read_text;
use keryx_node::{Audit, Code, Result};
use keryx_text::{one_or_many, parse_versioned};
use serde::Deserialize;

use super::Invocation;
use crate::{
    backend,
    input::{absolute_in, whole},
    output::Outcome,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    agent: Vec<Declared>,
}

/// The keys are the flags of `agent add`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Declared {
    name: String,
    description: Option<String>,
    rules: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    allow: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    deny: Vec<String>,
    skills: Option<String>,
    mcp: Option<Source>,
    a2a: Option<String>,
    anp: Option<String>,
    agora: Option<String>,
    openapi: Option<String>,
    server: Option<String>,
    policy: Option<String>,
    credential: Option<String>,
    #[serde(alias = "token_file")]
    token_file: Option<String>,
    audit: Option<Audit>,
    tools: Option<Names>,
    resources: Option<Names>,
    prompts: Option<Names>,
    roots: Option<Names>,
    #[serde(alias = "share_session")]
    share_session: Option<bool>,
    #[serde(alias = "file_bytes")]
    file_bytes: Option<FileBytes>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    confine: Option<Confine>,
    #[serde(default, alias = "header")]
    headers: BTreeMap<String, String>,
    #[serde(alias = "backend_timeout")]
    backend_timeout: Option<f64>,
    #[serde(alias = "rerun_repeats")]
    rerun_repeats: Option<bool>,
    #[serde(alias = "on_message")]
    on_message: Option<Source>,
    #[serde(alias = "on_message_timeout")]
    on_message_timeout: Option<f64>,
    #[serde(default, alias = "on_message_env")]
    on_message_env: BTreeMap<String, String>,
    #[serde(default, alias = "on-message-header", alias = "on_message_headers")]
    on_message_headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Names(#[serde(deserialize_with = "one_or_many")] Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a URL, a command line, or a list of a program and its arguments")]
enum Source {
    Line(String),
    Words(Vec<String>),
}

pub(super) async fn run(it: &Invocation, path: &Path, dry_run: bool) -> Outcome {
    let asked = Apply { agents: read(path)?, dry_run, tell_outages: false };
    it.print_all(it.client()?.post(&["apply"], &asked), "", line).await?;
    if dry_run {
        it.output.note("This was a dry run: nothing has changed, and no server was started or asked.");
    } else {
        let names = Vec::from_iter(asked.agents.iter().map(|agent| agent.name.as_str()));
        super::agent::warn_about(it, &names).await;
    }
    Ok(())
}

pub(super) fn read(path: &Path) -> Result<Vec<AgentSettings>> {
    let file: File = parse_versioned(&read_text(path)?, path)?;
    let invalid = |cause: &str| Code::InvalidInput.because(format_args!("{}: {cause}", path.display()));
    if file.agent.is_empty() {
        return Err(invalid("it declares no agent; start each with [[agent]]"));
    }
    let place = whole(path)?;
    let folder = Path::new(&place).parent().unwrap_or(Path::new("/"));
    let settings = |agent: Declared| {
        let about = format!("{}: the agent {:?}", path.display(), agent.name);
        agent.settings(folder).map_err(|error| error.about(about))
    };
    file.agent.into_iter().map(settings).collect()
}

fn line(applied: &Applied) -> String {
    let did = applied.did.map_or_else(String::new, |did| format!("  {did}"));
    let changes = if applied.action == "updated" {
        format!("  ({})", applied.changes.join(", "))
    } else {
        String::new()
    };
    format!("{:<10}{}{did}{changes}", applied.action, applied.name)
}

impl Source {
    fn into_line(self) -> Result<String> {
        match self {
            Self::Line(line) => Ok(line),
            Self::Words(words) => shlex::try_join(words.iter().map(String::as_str))
                .map_err(|error| Code::InvalidInput.because(error)),
        }
    }
}

impl Declared {
    fn settings(self, folder: &Path) -> Result<AgentSettings> {
        let expand = |values: BTreeMap<String, String>| {
            values
                .into_iter()
                .map(|(name, value)| Ok((name, backend::expand(&value)?)))
                .collect::<Result<_>>()
        };
        let mcp = self.mcp.map(Source::into_line);
        let token = self.token_file.map(|file| read_text(&folder.join(file))).transpose()?;
        let hook = self.on_message.map(Source::into_line).transpose()?;
        Ok(AgentSettings {
            allow: self.allow,
            deny: self.deny,
            skills_file: self.skills.map(|file| absolute_in(folder, file.as_ref())).transpose()?,
            mcp: mcp.transpose()?.map(|source| backend::source(&source, folder)).transpose()?,
            folder: backend::working_folder(whole(folder)?),
            env: expand(self.env)?,
            confine: self.confine.map(|confine| backend::with_whole_paths(confine, folder)).transpose()?,
            headers: expand(self.headers)?,
            on_message: hook.map(|given| super::agent::hook(&given, folder)).transpose()?,
            on_message_timeout: self.on_message_timeout,
            on_message_env: expand(self.on_message_env)?,
            on_message_headers: expand(self.on_message_headers)?,
            name: self.name,
            description: self.description,
            rules: self.rules,
            a2a: self.a2a,
            agora: self.agora,
            anp: self.anp,
            openapi: self.openapi.map(|given| backend::document(&given, folder)).transpose()?,
            server: self.server.as_deref().map(backend::expand).transpose()?,
            token: token.map(|token| token.trim().to_owned()),
            audit: self.audit,
            policy_file: self.policy.map(|file| absolute_in(folder, file.as_ref())).transpose()?,
            credential: self
                .credential
                .map(|file| super::owner::credential(&folder.join(file)))
                .transpose()?,
            tools: self.tools.map(|Names(names)| names),
            resources: self.resources.map(|Names(names)| names),
            prompts: self.prompts.map(|Names(names)| names),
            roots: self.roots.map(|Names(names)| backend::roots(names, folder)).transpose()?,
            share_session: self.share_session,
            file_bytes: self.file_bytes,
            backend_timeout: self.backend_timeout,
            rerun_repeats: self.rerun_repeats,
            ..AgentSettings::default()
        })
    }
}
