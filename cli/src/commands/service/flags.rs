//! The options that a node was started with, kept so that its service can have the same.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use keryx_io::{
    file::{absent_is_none, io_error, write_private},
    program::locate,
};
use keryx_node::{Code, Result};
use reqwest::Url;
use serde_json::Value;

use crate::{
    environment,
    input::absolute,
    settings::Settings,
    variables::{PREFIX, name_of},
};

const FILE: &str = "run.json";
const PASSPHRASE_FILE: &str = "passphrase-file";
const ON_DEMAND: &str = "on-demand";
const PATHS: &[&str] =
    &["api-token-file", "apply", "replica", "tls-cert", "tls-key", "membership", PASSPHRASE_FILE];
const NEGOTIATION_POLICIES: [&str; 3] = ["keryx", "paper", "never"];

/// The values of each option of `keryx run` that was given, with whole paths. A setting that has no option
/// is under the name of its variable.
#[derive(Clone, Default, PartialEq)]
pub(in crate::commands) struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    pub(in crate::commands) fn of(settings: &Settings, passphrase_file: Option<&Path>) -> Result<Self> {
        let not_text = |_| Code::InvalidInput.because("a path among the options is not valid UTF-8");
        let mut given = serde_json::to_value(settings).map_err(not_text)?;
        given[PASSPHRASE_FILE] = serde_json::to_value(passphrase_file).map_err(not_text)?;
        let given = given.as_object().into_iter().flatten();
        let mut flags: BTreeMap<_, _> = given.map(|(name, value)| (name.clone(), texts(value))).collect();
        flags.retain(|_, values| !values.is_empty());
        flags.extend(environment::of_tables()?.into_iter().map(|(name, text)| (name, vec![text])));
        if settings.on_demand {
            flags.insert(ON_DEMAND.into(), Vec::new());
        }
        for (name, values) in &mut flags {
            let Some(first) = values.first_mut() else { continue };
            if PATHS.contains(&name.as_str()) || (name == "search-model" && Path::new(first).is_dir()) {
                *first = absolute(Path::new(first))?;
            } else if name == "negotiation"
                && !NEGOTIATION_POLICIES.contains(&first.as_str())
                && let Some(program) = locate(first, Path::new("."))
            {
                *first = absolute(&program)?;
            }
        }
        Ok(Self(flags))
    }

    /// Those of the node that runs in `home`, or that last ran there.
    pub(super) fn last(home: &Path) -> Result<Self> {
        let path = home.join(FILE);
        let Some(bytes) = absent_is_none(fs::read(&path)).map_err(|error| io_error(&path, error))? else {
            return Ok(Self::default());
        };
        serde_json::from_slice(&bytes).map(Self).map_err(|error| {
            Code::InvalidInput.because(format_args!("{} is damaged ({error}); delete it", path.display()))
        })
    }

    /// A node that another program has started adds its options to those that a person gave.
    pub(in crate::commands) fn save(mut self, home: &Path) -> Result<()> {
        let path = home.join(FILE);
        if path.exists()
            && let Ok(last) = Self::last(home)
        {
            if self.0.remove(ON_DEMAND).is_some() {
                self = last.clone().overlaid_with(self);
            }
            if self == last {
                return Ok(());
            }
        }
        let json = serde_json::to_vec(&self.0).map_err(|error| Code::Internal.because(error))?;
        write_private(&path, &json)
    }

    pub(super) fn overlaid_with(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    pub(super) fn passphrase_file(&self) -> Option<PathBuf> {
        self.0.get(PASSPHRASE_FILE)?.first().map(PathBuf::from)
    }

    pub(super) fn forget_passphrase_file(&mut self) {
        self.0.remove(PASSPHRASE_FILE);
    }

    /// What [`Self::arguments`] leaves out.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        self.0.iter().filter_map(|(name, values)| as_variable(name, values)).collect()
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let mut public = self.clone();
        public.0.retain(|name, values| as_variable(name, values).is_none());
        public.all_arguments()
    }

    /// With those that hold a password, so only for use within this process.
    pub(super) fn all_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        for (name, values) in self.0.iter().filter(|(name, _)| !name.starts_with(PREFIX)) {
            if values.is_empty() {
                arguments.push(format!("--{name}"));
            }
            for value in values {
                // Apart, a switch's value would not be read as one, and nor would one that starts with a dash.
                if value.starts_with('-') || value.parse::<bool>().is_ok() {
                    arguments.push(format!("--{name}={value}"));
                } else {
                    arguments.extend([format!("--{name}"), value.clone()]);
                }
            }
        }
        arguments
    }
}

/// A setting is passed as a variable if it has no option, or is a URL with a password: other users can read arguments.
fn as_variable(name: &str, values: &[String]) -> Option<(String, String)> {
    let [value] = values else { return None };
    if name.starts_with(PREFIX) {
        return Some((name.to_owned(), value.clone()));
    }
    let has_login =
        |text: &str| Url::parse(text).is_ok_and(|url| url.password().is_some() || !url.username().is_empty());
    // A proxy may be written without its scheme.
    let is_secret = has_login(value) || (name == "proxy" && value.contains('@'));
    is_secret.then(|| (name_of(name), value.clone()))
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(values) => values.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}
