//! What is stored about the server that an agent stands for.

mod web;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use keryx_io::{confine::Needs, proxy::Proxy};
use keryx_node::{
    Code, Result,
    bridge::{Site, TUNNEL_PREFIX},
};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use web::{CallerInfo, Trust, Web, late, with_context};

use crate::api::{AgentSettings, Confine, FileBytes, Login, seconds};

const VERSION: u32 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Backend {
    version: u32,
    /// A URL, a command line, or the path of an OpenAPI document.
    pub(crate) source: String,
    /// The URL of a REST service, if the operator has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) server: Option<String>,
    /// Where a command runs.
    pub(crate) folder: String,
    pub(crate) env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) confine: Option<Needs>,
    headers: BTreeMap<String, String>,
    pub(crate) tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resources: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) roots: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) login: Option<Login>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) share_session: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file_bytes: Option<FileBytes>,
    timeout: Option<Duration>,
    pub(crate) rerun_repeats: bool,
    /// What the server said of itself when the operator accepted it.
    pub(crate) pinned: Value,
    /// The node's.
    #[serde(skip)]
    pub(crate) proxy: Proxy,
    #[serde(skip)]
    pub(crate) home: PathBuf,
}

impl Backend {
    pub(crate) fn new(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    pub(crate) fn read(settings: &str) -> Result<Self> {
        let backend =
            serde_json::from_str::<Self>(settings).ok().filter(|backend| backend.version == VERSION);
        backend.ok_or_else(|| Code::InvalidInput.because("its settings are from a later version of keryx"))
    }

    /// One that is ready for requests.
    pub(crate) fn open(settings: &str, site: &Site) -> Result<Self> {
        Ok(Self { proxy: site.proxy.clone(), home: site.home.clone(), ..Self::read(settings)? })
    }

    pub(crate) fn is_url(&self) -> bool {
        self.source.split_whitespace().next().is_some_and(|word| word.contains("://"))
    }

    pub(crate) fn server_url(&self) -> Result<Option<Url>> {
        self.server.as_deref().map(|url| keryx_io::http::parse_url("`server`", url)).transpose()
    }

    /// Their names are in lower case.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&String, &String)> {
        self.headers.iter()
    }

    pub(crate) fn has_headers(&self) -> bool {
        !self.headers.is_empty()
    }

    /// What must not be shown, should the server repeat it. A short value is more likely a flag.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let query = if self.is_url() { self.source.split_once('?').map(|(_, query)| query) } else { None };
        let headers = self.headers.values().flat_map(|value| value.split_whitespace().last());
        let all = self.env.values().map(String::as_str).chain(headers).chain(query);
        all.filter(|secret| secret.len() >= 6).map(Into::into).collect()
    }

    /// The longest that the server may stay silent.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Takes over whatever `settings` set.
    pub(crate) fn overlay(&mut self, settings: &AgentSettings, new_command: bool) -> Result<()> {
        self.version = VERSION;
        if new_command {
            self.folder = settings.folder.clone().unwrap_or_else(|| "/".into());
        }
        if settings.server.is_some() {
            let before = self.server_url()?.map(|url| url.origin());
            self.server.clone_from(&settings.server);
            // Another server gets none of this one's secrets.
            if self.server_url()?.map(|url| url.origin()) != before {
                self.headers.clear();
            }
        }
        match &settings.confine {
            Some(Confine::To(needs)) if needs.keryx => {
                return Err(Code::InvalidInput.because("`keryx` in `confine` is for a skill's program"));
            }
            Some(Confine::To(needs)) => self.confine = Some(needs.clone()),
            Some(Confine::Wholly(is_on)) => self.confine = is_on.then(Needs::default),
            None => {}
        }
        self.env.extend(settings.env.clone());
        self.headers
            .extend(settings.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        self.tools = settings.tools.clone().or(self.tools.take());
        self.resources = settings.resources.clone().or(self.resources.take());
        self.prompts = settings.prompts.clone().or(self.prompts.take());
        self.roots = settings.roots.clone().or(self.roots.take());
        self.login = settings.login.clone().or(self.login.take());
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

/// Another protocol's name for something, as a skill may be named.
pub(crate) fn skill_name(name: &str) -> String {
    let fits = |(index, c): (usize, char)| {
        if c.is_alphanumeric() || (index > 0 && "-.".contains(c)) { c } else { '_' }
    };
    let name: String = name.chars().enumerate().map(fits).collect();
    let name = name.strip_prefix(TUNNEL_PREFIX).map_or_else(|| name.clone(), |rest| format!("keryx_{rest}"));
    if name.is_empty() { "_".into() } else { name[..name.floor_char_boundary(128)].into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_foreign_name_becomes_a_valid_skill_name() {
        for (name, expected) in [
            ("get-weather.v2", "get-weather.v2"),
            ("größe", "größe"),
            ("files/read all", "files_read_all"),
            ("-rf", "_rf"),
            (".hidden", "_hidden"),
            ("keryx.mcp", "keryx_mcp"),
            ("", "_"),
        ] {
            assert_eq!(skill_name(name), expected);
        }
        // 128 bytes would end inside a letter.
        assert_eq!(skill_name(&format!("a{}", "é".repeat(100))), format!("a{}", "é".repeat(63)));
    }
}
