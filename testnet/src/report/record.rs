//! What one run measured. It is kept in `runs/`, so that an experiment can be resumed.

use std::{collections::BTreeMap, path::Path};

use keryx_io::file::write_private;
use keryx_node::{Code, Hash, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const VERSION: u64 = 1;

pub(crate) type Figures = BTreeMap<String, f64>;

/// One run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// Of all that it was run with.
    pub(crate) settings: Hash,
    /// The swept parameter's.
    pub(crate) value: String,
    pub(crate) seed: u64,
    /// Whether a scripted model answered in it.
    pub(crate) simulated: bool,
    pub(crate) groups: Vec<(String, usize)>,
    pub(crate) figures: Figures,
    pub(crate) events: Vec<Event>,
    /// What went wrong with some node's policy program.
    pub(crate) policy_failure: Option<String>,
    pub(crate) model_failure: Option<String>,
}

/// A row of `events.csv`. `docs/testnets.md` describes the same fields, and new ones go last.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Event {
    pub(crate) at: f64,
    pub(crate) step: String,
    pub(crate) kind: String,
    pub(crate) from: Option<usize>,
    pub(crate) to: Option<usize>,
    pub(crate) ok: bool,
    pub(crate) error: Option<String>,
    pub(crate) ms: Option<f64>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) retries: u32,
    pub(crate) path: Option<String>,
    pub(crate) asked: Option<u32>,
    pub(crate) hops: Option<u32>,
    pub(crate) model_calls: Option<u64>,
    pub(crate) tokens: Option<u64>,
    pub(crate) dollars: Option<f64>,
    pub(crate) by_routine: Option<bool>,
    pub(crate) right: Option<bool>,
    pub(crate) line: Option<usize>,
    pub(crate) reply: Option<String>,
    pub(crate) measured: Option<f64>,
}

impl Event {
    /// The kind of a step that had nothing to act on.
    pub(crate) const SKIPPED: &str = "skipped";
    /// The kind of a value that a driving program has recorded. Its name is the event's `step`.
    pub(crate) const MEASUREMENT: &str = "measurement";
}

impl Record {
    /// None if the file is missing or damaged, so that the run is made again. That must not befall
    /// one that a later release wrote.
    pub(crate) fn load(path: &Path) -> Result<Option<Self>> {
        let saved: Value =
            serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default();
        match saved["version"].as_u64() {
            Some(version) if version > VERSION => Err(Code::InvalidInput.because(format_args!(
                "{} has version {version}, and this release reads {VERSION}; resume it with the release that began it",
                path.display()
            ))),
            _ => Ok(Self::deserialize(saved).ok()),
        }
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let mut saved = json!(self);
        saved["version"] = VERSION.into();
        write_private(path, saved.to_string().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_run_is_read_again_unless_it_is_damaged_and_a_later_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("1.json");
        let (value, groups, figures) = Default::default();
        assert!(Record::load(&path).unwrap().is_none());
        let events = vec![Event::default()];
        let record = Record {
            settings: Hash::of(b""),
            value,
            seed: 7,
            simulated: true,
            groups,
            figures,
            events,
            policy_failure: None,
            model_failure: None,
        };
        record.save(&path).unwrap();
        assert_eq!(json!(Record::load(&path).unwrap()), json!(record));

        let saved = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, &saved[..saved.len() / 2]).unwrap();
        assert!(Record::load(&path).unwrap().is_none());
        std::fs::write(&path, saved.replace(r#""version":1"#, r#""version":2"#)).unwrap();
        assert!(Record::load(&path).is_err_and(|error| error.message().contains("version 2")));
    }
}
