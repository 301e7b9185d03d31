//! Settings from the environment. Each option of `keryx run`, and each key of a table of `keryx.toml`, has a variable.

use std::{any::TypeId, collections::BTreeMap};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};
use keryx_node::{Code, Error, Result};
use keryx_text::nearest;

use crate::{
    settings::Settings,
    variables::{self, PREFIX, name_of},
};

/// The variables that mean something else to the node, its programs or the SDKs.
const OTHERS: [&str; 15] = [
    "KERYX_AUTOMATIC",
    "KERYX_BIN",
    "KERYX_CALLER",
    "KERYX_CHAIN",
    "KERYX_HOME",
    "KERYX_LEARNING_MODEL_KEY",
    "KERYX_LEARNING_MODEL_KEY_FILE",
    "KERYX_LOG",
    "KERYX_MODEL_KEY",
    "KERYX_MODEL_KEY_FILE",
    "KERYX_PASSPHRASE_FILE",
    "KERYX_SEARCH_MODEL_KEY",
    "KERYX_SEARCH_MODEL_KEY_FILE",
    "KERYX_TOKEN",
    "KERYX_URL",
];

/// What the environment adds to a command line. An option that the line has is left as it is.
pub(crate) fn arguments_for(line: &ArgMatches) -> Result<Vec<String>> {
    let given = match line.subcommand() {
        Some(("run", run)) => Some(run),
        Some(("service", service)) => service.subcommand_matches("install"),
        _ => None,
    };
    let Some(given) = given else { return Ok(Vec::new()) };
    arguments(|option| given.value_source(option.get_id().as_str()) != Some(ValueSource::CommandLine))
}

/// The options that a `keryx run` with no arguments would have.
pub(crate) fn settings() -> Result<Settings> {
    parse(&arguments(|_| true)?)
}

/// The name of every variable that holds a setting.
pub(crate) fn names() -> Vec<String> {
    keys().iter().map(|key| name_of(key)).collect()
}

/// The variables that are set for tables' keys, for which there is no option.
pub(crate) fn of_tables() -> Result<BTreeMap<String, String>> {
    let mut set = BTreeMap::new();
    for name in Settings::table_keys().iter().map(|key| name_of(key)) {
        if let Some(text) = variables::read(&name)? {
            set.insert(name, text);
        }
    }
    Ok(set)
}

/// Adds to an error the variables whose key or value it speaks of.
pub(crate) fn attribute(error: Error) -> Error {
    let message = error.message();
    let is_spoken_of = |key: &String| {
        let name = name_of(key);
        let Ok(Some(text)) = variables::read(&name) else { return false };
        let last = key.rsplit('.').next().unwrap_or(key);
        let has_key = message.contains(&format!("`{last}`")) || (key.contains('.') && has_word(message, key));
        let has_value = variables::list(&text).unwrap_or_default().iter().any(|item| {
            // Without quotes, a number or a switch's value could be anything's.
            let is_common = item.parse::<f64>().is_ok() || variables::boolean(item).is_ok();
            if is_common { message.contains(&format!("{item:?}")) } else { has_word(message, item) }
        });
        (has_key || has_value) && !has_word(message, &name)
    };
    let named: Vec<_> = keys().into_iter().filter(is_spoken_of).map(|key| name_of(&key)).collect();
    if named.is_empty() { error } else { error.about(named.join(", ")) }
}

/// Warns of each variable that is nearly a setting. It is no error, as the prefix is not ours alone.
pub(crate) fn warn_of_misspellings() {
    let mut known = names();
    known.extend(OTHERS.map(String::from));
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let Some(rest) = name.strip_prefix(PREFIX) else { continue };
        if known.contains(&name) || is_service_link(&name) {
            continue;
        }
        let as_limit = format!("LIMITS_{rest}");
        let candidates = known.iter().filter_map(|name| name.strip_prefix(PREFIX));
        let meant = candidates.clone().find(|name| *name == as_limit).or_else(|| nearest(rest, candidates));
        if let Some(meant) = meant {
            tracing::warn!("{name} is not a setting, and is ignored; did you mean {PREFIX}{meant}?");
        }
    }
}

/// Kubernetes sets these in every pod for a Service whose name starts with `keryx`.
fn is_service_link(name: &str) -> bool {
    name.ends_with("_SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

fn has_word(message: &str, word: &str) -> bool {
    let is_inside = |c: char| c.is_alphanumeric() || c == '_' || c == '/';
    message.match_indices(word).any(|(at, _)| {
        !message[..at].ends_with(is_inside) && !message[at + word.len()..].starts_with(is_inside)
    })
}

fn command() -> Command {
    Settings::augment_args(Command::new("run").no_binary_name(true))
}

/// Each option with its long name. The hidden ones are for the programs that start a node.
fn options() -> Vec<(String, Arg)> {
    let command = command();
    let shown = command.get_arguments().filter(|option| !option.is_hide_set());
    shown.filter_map(|option| Some((option.get_long()?.to_owned(), option.clone()))).collect()
}

fn keys() -> Vec<String> {
    options().into_iter().map(|(long, _)| long).chain(Settings::table_keys()).collect()
}

fn arguments(is_wanted: impl Fn(&Arg) -> bool) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (long, option) in options().iter().filter(|(_, option)| is_wanted(option)) {
        let name = name_of(long);
        if let Some(text) = variables::read(&name)? {
            all.extend(as_arguments(long, option, &text).map_err(|error| error.about(&name))?);
        }
    }
    Ok(all)
}

fn as_arguments(long: &str, option: &Arg, text: &str) -> Result<Vec<String>> {
    let with_value = |value: &str| format!("--{long}={value}");
    let arguments = match option.get_action() {
        ArgAction::SetTrue => Vec::from_iter(variables::boolean(text)?.then(|| format!("--{long}"))),
        ArgAction::Append => variables::list(text)?.iter().map(|item| with_value(item)).collect(),
        _ if option.get_value_parser().type_id() == TypeId::of::<bool>() => {
            vec![with_value(&variables::boolean(text)?.to_string())]
        }
        _ => vec![with_value(text)],
    };
    parse(&arguments)?;
    Ok(arguments)
}

fn parse(arguments: &[String]) -> Result<Settings> {
    let matches = command().try_get_matches_from(arguments);
    matches.and_then(|matches| Settings::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        let paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Code::InvalidInput.because(Vec::from_iter(paragraph.split_whitespace()).join(" "))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_key_of_the_file_has_a_variable_that_means_nothing_else() {
        let names = names();
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
        for name in &names {
            assert!(!OTHERS.contains(&name.as_str()) && !is_service_link(name), "{name}");
        }
        for key in variables::keys_of(&Settings::default()) {
            assert!(names.contains(&name_of(&key)), "{key}");
        }
        // What is no option must be a table whose keys are listed.
        let fields = include_str!("settings.rs").matches("#[arg(skip)]").count();
        let keys = Settings::table_keys();
        let tables = BTreeSet::from_iter(keys.iter().filter_map(|key| key.split('.').next()));
        assert_eq!(tables.len(), fields);
    }
}
