//! What is stored about the MCP, A2A, ANP or Agora server that an agent stands for.

mod web;

use std::{collections::BTreeMap, time::Duration};

use keryx_identity::pasted;
use keryx_node::{Code, Limits, RequestSigner, Result, bridge::TUNNEL_PREFIX};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use web::{Behalf, Web, late, with_context};

use crate::{
    a2a, agora, anp,
    api::{AgentSettings, FileBytes},
    http::seconds,
    mcp,
};

const VERSION: u32 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Backend {
    version: u32,
    /// A URL, or a command line.
    pub(crate) source: String,
    /// Where a command runs.
    pub(crate) folder: String,
    pub(crate) env: BTreeMap<String, String>,
    headers: BTreeMap<String, String>,
    pub(crate) tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resources: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) share_session: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file_bytes: Option<FileBytes>,
    timeout: Option<Duration>,
    pub(crate) rerun_repeats: bool,
    /// What the server said of itself when the operator accepted it.
    pub(crate) pinned: Value,
}

/// How settings meet those that an agent has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// What they leave out stays.
    Update,
    /// What they leave out is cleared.
    Exact,
    /// The same, with no server started or contacted.
    DryRun,
}

impl Backend {
    pub(crate) fn read(settings: &str) -> Result<Self> {
        let backend =
            serde_json::from_str::<Self>(settings).ok().filter(|backend| backend.version == VERSION);
        backend.ok_or_else(|| Code::InvalidInput.because("its settings are from a later version of keryx"))
    }

    /// The kind and the stored form of the bridge that `settings` ask for, unless they say nothing of one.
    pub(crate) async fn settle(
        settings: &AgentSettings,
        current: Option<(String, String)>,
        mode: Mode,
        (limits, signer): (&Limits, Option<RequestSigner>),
    ) -> Result<Option<(String, String)>> {
        let kinds = [
            (mcp::KIND, &settings.mcp),
            (a2a::KIND, &settings.a2a),
            (anp::KIND, &settings.anp),
            (agora::KIND, &settings.agora),
        ];
        let mut named =
            kinds.into_iter().filter_map(|(kind, source)| Some((kind, unwrapped(source.as_ref()?))));
        let (named, second) = (named.next(), named.next());
        if second.is_some() || (named.is_some() && settings.detach) {
            return Err(Code::InvalidInput.because("give only one of mcp, a2a, anp, agora and detach"));
        }
        let current = current.and_then(|(kind, stored)| Some((kind, Self::read(&stored).ok()?)));
        let current = current.filter(|(kind, _)| kinds.iter().any(|(known, _)| known == kind));
        let (kind, mut backend) = match (named, current) {
            (Some((kind, source)), Some((same, current))) if kind == same && source == current.source => {
                let pinned = Self {
                    source: current.source.clone(),
                    pinned: current.pinned.clone(),
                    ..Self::default()
                };
                (same, if mode == Mode::Update { current } else { pinned })
            }
            // Another server gets none of this one's secrets.
            (Some((kind, source)), _) => (kind.into(), Self { source: source.into(), ..Self::default() }),
            (None, _) if given(settings).is_empty() => return Ok(None),
            (None, Some(current)) if mode == Mode::Update && !settings.detach => current,
            (None, _) => {
                let cause = format!("`{}` is for an agent with mcp, a2a, anp or agora", given(settings)[0].0);
                return Err(Code::InvalidInput.because(cause));
            }
        };
        let is_command = kind == mcp::KIND && !backend.is_url();
        let misplaced = given(settings).into_iter().find(|(name, _)| match *name {
            "env" => !is_command,
            "headers" => is_command || kind == anp::KIND,
            "tools" | "resources" | "prompts" | "share_session" => kind != mcp::KIND,
            "rerun_repeats" | "file_bytes" => kind != a2a::KIND,
            _ => false,
        });
        if let Some((name, fits)) = misplaced {
            return Err(Code::InvalidInput.because(format_args!("`{name}` is for {fits}")));
        }
        backend.overlay(settings, named.is_some() && is_command)?;
        if mode != Mode::DryRun && (backend.pinned.is_null() || settings.accept) {
            backend.pinned = match kind.as_str() {
                mcp::KIND => mcp::inspect(&backend, limits).await?,
                a2a::KIND => a2a::inspect(&backend, limits).await?,
                anp::KIND => anp::inspect(&backend, limits, signer).await?,
                _ => Value::Null,
            };
        }
        Ok(Some((kind, json!(backend).to_string())))
    }

    pub(crate) fn is_url(&self) -> bool {
        self.source.split_whitespace().next().is_some_and(|word| word.contains("://"))
    }

    /// What must not be shown, should the server repeat it. A short value is more likely a flag.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let query = self.source.split_once('?').filter(|_| self.is_url()).map(|(_, query)| query);
        let headers = self.headers.values().flat_map(|value| value.split_whitespace().last());
        let all = self.env.values().map(String::as_str).chain(headers).chain(query);
        all.filter(|secret| secret.len() >= 6).map(Into::into).collect()
    }

    /// The longest that the server may stay silent.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn overlay(&mut self, settings: &AgentSettings, new_command: bool) -> Result<()> {
        self.version = VERSION;
        if new_command {
            self.folder = settings.folder.clone().unwrap_or_else(|| "/".into());
        }
        self.env.extend(settings.env.clone());
        self.headers
            .extend(settings.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        self.tools = settings.tools.clone().or(self.tools.take());
        self.resources = settings.resources.clone().or(self.resources.take());
        self.prompts = settings.prompts.clone().or(self.prompts.take());
        self.share_session = settings.share_session.unwrap_or(self.share_session);
        self.file_bytes = settings.file_bytes.or(self.file_bytes);
        self.rerun_repeats = settings.rerun_repeats.unwrap_or(self.rerun_repeats);
        let timeout = settings.backend_timeout.map(|secs| seconds("backend_timeout", secs)).transpose()?;
        self.timeout = timeout.or(self.timeout);
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Code::InvalidInput.because("backend_timeout must be more than 0 seconds"));
        }
        match self
            .env
            .iter()
            .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
        {
            Some((name, _)) => {
                Err(Code::InvalidInput.because(format_args!("{name:?} cannot be set in an environment")))
            }
            None => Ok(()),
        }
    }
}

/// The settings for a server that are set, each with what it fits.
fn given(settings: &AgentSettings) -> Vec<(&'static str, &'static str)> {
    let all = [
        ("env", !settings.env.is_empty(), "an MCP server that is a command"),
        ("headers", !settings.headers.is_empty(), "an MCP, A2A or Agora server that has a URL"),
        ("tools", settings.tools.is_some(), "an MCP server"),
        ("resources", settings.resources.is_some(), "an MCP server"),
        ("prompts", settings.prompts.is_some(), "an MCP server"),
        ("share_session", settings.share_session.is_some(), "an MCP server"),
        ("file_bytes", settings.file_bytes.is_some(), "an A2A server"),
        ("rerun_repeats", settings.rerun_repeats.is_some(), "an A2A server"),
        ("backend_timeout", settings.backend_timeout.is_some(), ""),
        ("accept", settings.accept, ""),
    ];
    all.into_iter().filter_map(|(name, set, fits)| set.then_some((name, fits))).collect()
}

/// A URL without what came with its paste. In a command line, quotes have a meaning.
fn unwrapped(source: &str) -> &str {
    let bare = pasted::bare(source);
    if bare.starts_with("http://") || bare.starts_with("https://") { bare } else { source.trim() }
}

/// Another protocol's name for something, as a skill may be named.
pub(crate) fn skill_name(name: &str) -> String {
    let fits = |(index, c): (usize, char)| {
        if c.is_alphanumeric() || (index > 0 && "-.".contains(c)) { c } else { '_' }
    };
    let name: String = name.chars().enumerate().map(fits).collect();
    let name = name.strip_prefix(TUNNEL_PREFIX).map_or_else(|| name.clone(), |rest| format!("keryx_{rest}"));
    if name.is_empty() { "_".into() } else { name[..name.floor_char_boundary(128)].into() }
}
