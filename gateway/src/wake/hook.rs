//! The command or the URL of `--on-message`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use keryx_identity::pasted;
use keryx_io::{
    http::{self, parse_url},
    program::{INHERITED, locate},
};
use keryx_node::{Code, Node, Result};
use reqwest::{
    Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde::{Deserialize, Serialize};
use tokio::{process::Command, sync::OnceCell};

use super::{command, time_limit};
use crate::api::{AgentSettings, Outgoing, Woken};

/// As an argument, each shows that a shell was expected to read the line.
const SHELL_OPERATORS: [&str; 6] = ["|", "||", "&&", ">", ">>", "<"];
const JSON: &str = "application/json";

/// What is stored of a hook. It has no `Debug`, as it may hold secrets.
#[derive(Serialize, Deserialize)]
pub(crate) struct HookSettings {
    target: Target,
    time_limit: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Command { program: String, arguments: Vec<String>, folder: PathBuf, env: BTreeMap<String, String> },
    Url { url: String, headers: BTreeMap<String, String> },
}

pub(super) struct Hook {
    target: Target,
    client: OnceCell<Client>,
}

impl HookSettings {
    /// `None` if the settings say nothing of a hook, and `Some(None)` if they turn it off.
    pub(crate) fn from_api(node: &Node, settings: &AgentSettings) -> Result<Option<Option<Self>>> {
        let env = &settings.on_message_env;
        let headers = &settings.on_message_headers;
        let given = settings.on_message.as_deref().unwrap_or_default().trim();
        if given.is_empty() {
            if settings.on_message_timeout.is_some() || !env.is_empty() || !headers.is_empty() {
                return Err(Code::InvalidInput
                    .because("a hook's timeout, variables and headers need `on-message` too"));
            }
            return Ok(settings.on_message.is_some().then_some(None));
        }
        let is_url = pasted::bare(given).split_whitespace().next().is_some_and(|word| word.contains("://"));
        let target = match is_url {
            true if env.is_empty() => {
                header_map(headers)?;
                Target::Url {
                    url: parse_url("the URL of `on-message`", given)?.into(),
                    headers: headers.clone(),
                }
            }
            false if headers.is_empty() => {
                Target::command(given, settings.folder.as_ref().map_or(node.home(), Path::new), env)?
            }
            _ => {
                return Err(Code::InvalidInput
                    .because("a hook's variables are for a command, and its headers for a URL"));
            }
        };
        Ok(Some(Some(Self {
            target,
            time_limit: time_limit("on-message-timeout", settings.on_message_timeout)?,
        })))
    }

    /// What is shown of it, and what [`Self::read`] reads. All of a URL but its host may be a secret.
    pub(crate) fn stored(&self) -> (String, String) {
        let label = match &self.target {
            Target::Command { program, arguments, .. } => {
                shlex::try_join([program].into_iter().chain(arguments).map(String::as_str)).ok()
            }
            Target::Url { url, .. } => parse_url("", url).ok().map(|url| url.origin().ascii_serialization()),
        };
        (label.unwrap_or_default(), serde_json::to_string(self).unwrap_or_default())
    }

    pub(super) fn read(stored: &str) -> Result<Self> {
        serde_json::from_str(stored)
            .map_err(|_| Code::Internal.because("an agent's hook cannot be read; give --on-message again"))
    }

    pub(super) fn time_limit(&self) -> Duration {
        self.time_limit
    }
}

impl Target {
    fn command(line: &str, folder: &Path, env: &BTreeMap<String, String>) -> Result<Self> {
        let invalid =
            |cause: &str| Code::InvalidInput.because(format_args!("the command of `on-message` {cause}"));
        if line.contains('\0') {
            return Err(invalid("cannot be read, as it has a null character"));
        }
        let words = shlex::split(line).unwrap_or_default();
        let (name, arguments) =
            words.split_first().ok_or_else(|| invalid("cannot be read; is a quote open?"))?;
        if let Some(operator) = arguments.iter().find(|word| SHELL_OPERATORS.contains(&word.as_str())) {
            return Err(invalid(&format!("has `{operator}`, but no shell reads it; write sh -c '…'")));
        }
        if env
            .iter()
            .any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
        {
            return Err(invalid("has a variable that no program can be given"));
        }
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let program = locate(name, &folder).ok_or_else(|| {
            invalid(&format!("names {name:?}, which is not an executable file, here or on the PATH"))
        })?;
        let (Some(program), Some(_)) = (program.to_str(), folder.to_str()) else {
            return Err(invalid("has a path that is not valid UTF-8"));
        };
        Ok(Self::Command { program: program.into(), arguments: arguments.into(), folder, env: env.clone() })
    }
}

impl From<HookSettings> for Hook {
    fn from(settings: HookSettings) -> Self {
        Self { target: settings.target, client: OnceCell::new() }
    }
}

impl Hook {
    /// Its reply, if it has one.
    pub(super) async fn run(&self, node: &Node, woken: &Woken) -> Result<Option<Outgoing>, String> {
        let mut input = serde_json::to_vec(woken).map_err(|error| error.to_string())?;
        input.push(b'\n');
        let limit = node.limits().body_bytes;
        let output = match &self.target {
            Target::Command { program, arguments, folder, env } => {
                if !folder.is_dir() {
                    return Err(format!("its folder {} is gone", folder.display()));
                }
                let mut command = Command::new(program);
                command
                    .args(arguments)
                    .current_dir(folder)
                    .env_clear()
                    .envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
                    .envs(env)
                    .env("KERYX_HOME", std::path::absolute(node.home()).map_err(|error| error.to_string())?)
                    .env("KERYX_CALLER", woken.message.from.to_string())
                    .env(
                        "KERYX_AUTOMATIC",
                        woken.message.automatic.unwrap_or(0).saturating_add(1).to_string(),
                    );
                command::run(command, &input, limit).await?
            }
            Target::Url { url, headers } => self
                .post(node, url, headers, input, limit)
                .await
                .map_err(|error| error.message().to_owned())?,
        };
        if !woken.may_reply {
            return Ok(None);
        }
        let text =
            keryx_text::to_text(&output).map_err(|error| format!("its reply must be UTF-8: {error}"))?;
        let text = text.trim_end();
        if text.is_empty() {
            return Ok(None);
        }
        let content_type = woken.message.schema.is_some().then(|| JSON.into());
        Ok(Some(Outgoing { body: text.as_bytes().to_vec().into(), content_type, ..Outgoing::default() }))
    }

    async fn post(
        &self,
        node: &Node,
        url: &str,
        headers: &BTreeMap<String, String>,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<Vec<u8>> {
        let url = parse_url("its URL", url)?;
        let build = async || node.proxy().client(&url)?.build().map_err(http::failure);
        let client = self.client.get_or_try_init(build).await?;
        let request =
            client.post(url.clone()).header(CONTENT_TYPE, JSON).headers(header_map(headers)?).body(body);
        let response = request.send().await.map_err(http::failure)?;
        if !response.status().is_success() {
            return Err(Code::SkillFailed.because(format_args!("it answered {}", response.status())));
        }
        http::read(response, limit).await
    }
}

fn header_map(headers: &BTreeMap<String, String>) -> Result<HeaderMap> {
    let header = |(name, value): (&String, &String)| {
        let (Ok(key), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Code::InvalidInput
                .because(format_args!("the header {name:?} has a character that HTTP does not allow")));
        };
        value.set_sensitive(true);
        Ok((key, value))
    };
    headers.iter().map(header).collect()
}
