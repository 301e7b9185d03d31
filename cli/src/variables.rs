//! The names of the variables that hold settings, and how their values are read.

use std::{env::VarError, path::Path};

use keryx_node::{Code, Result};
use keryx_text::parse_toml;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

pub(crate) const PREFIX: &str = "KERYX_";

/// `log-format` is `KERYX_LOG_FORMAT`, and `limits.hops` is `KERYX_LIMITS_HOPS`.
pub(crate) fn name_of(key: &str) -> String {
    format!("{PREFIX}{}", key.to_uppercase().replace(['-', '.'], "_"))
}

/// An empty variable is not set, as that is what a template makes of a missing value.
pub(crate) fn read(name: &str) -> Result<Option<String>> {
    match std::env::var(name) {
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Code::InvalidInput.because("it is not valid UTF-8").about(name)),
    }
}

pub(crate) fn boolean(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(Code::InvalidInput.because(format_args!("write true or false, not {text:?}"))),
    }
}

/// Items between commas or white space, or a JSON array for items that hold those.
pub(crate) fn list(text: &str) -> Result<Vec<String>> {
    // An IPv6 address starts with a bracket too.
    let is_json = text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['"', ']']));
    if is_json {
        return serde_json::from_str(text).map_err(|error| {
            Code::InvalidInput.because(format_args!("it is not a JSON array of strings: {error}"))
        });
    }
    let items = text.split(|c: char| c == ',' || c.is_whitespace());
    Ok(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
}

/// The keys that a table of `keryx.toml` can have.
pub(crate) fn keys_of(values: &impl Serialize) -> Vec<String> {
    json!(values).as_object().map(|fields| fields.keys().cloned().collect()).unwrap_or_default()
}

/// Lays the environment over the values of one table of `keryx.toml`.
pub(crate) fn overlay<T: Serialize + DeserializeOwned>(table: &str, values: T) -> Result<T> {
    let mut merged = json!(values);
    for key in keys_of(&values) {
        let name = name_of(&format!("{table}.{key}"));
        if let Some(text) = read(&name)? {
            let given: T = table_with(&key, &text).map_err(|error| error.about(&name))?;
            merged[&key] = json!(given)[&key].take();
        }
    }
    serde_json::from_value(merged).map_err(|error| Code::Internal.because(error))
}

/// A variable has no type, so it is read as the first that the key takes: a number, a boolean or a string.
fn table_with<T: DeserializeOwned>(key: &str, text: &str) -> Result<T> {
    let parse = |literal: &str| parse_toml::<T>(&format!("{key} = {literal}"), Path::new(""));
    let is_number = text.replace('_', "").parse::<f64>().is_ok();
    let parsed = if is_number { parse(text) } else { parse(&json!(text).to_string()) };
    parsed
        .or_else(|error| boolean(text).ok().and_then(|value| parse(&value.to_string()).ok()).ok_or(error))
        .map_err(|error| Code::InvalidInput.because(error.cause))
}
