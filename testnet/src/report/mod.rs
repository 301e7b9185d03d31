//! What is written of a scenario's runs: `summary.json`, `events.csv` and `report.html`.

mod charts;
mod html;
mod plot;
pub(crate) mod stats;
mod summary;

use std::{collections::BTreeMap, path::Path};

use keryx_node::{Hash, Result, support::io_error};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use summary::{Estimate, Fit, Point, Summary, Verdict};

pub(crate) type Figures = BTreeMap<String, f64>;

/// One run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// Of all that it was run with.
    pub(crate) settings: Hash,
    /// The swept parameter's.
    pub(crate) value: String,
    pub(crate) seed: u64,
    pub(crate) groups: Vec<(String, usize)>,
    pub(crate) figures: Figures,
    pub(crate) events: Vec<Event>,
}

/// A row of `events.csv`. `docs/testnets.md` describes the same fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
}

pub(crate) fn write(folder: &Path, summary: &Summary, records: &[Record]) -> Result<()> {
    let files = [
        ("summary.json", format!("{:#}\n", json!(summary))),
        ("events.csv", csv(records)),
        ("report.html", html::page(summary, records)),
    ];
    files.into_iter().try_for_each(|(name, text)| {
        std::fs::write(folder.join(name), text).map_err(|error| io_error(&folder.join(name), error))
    })
}

fn csv(records: &[Record]) -> String {
    let row = |first: [Value; 2], rest: Vec<Value>| {
        first.iter().chain(&rest).map(cell).collect::<Vec<_>>().join(",") + "\n"
    };
    let fields = |event: &Event| json!(event).as_object().cloned().unwrap_or_default();
    let header = row(
        ["value", "seed"].map(Value::from),
        fields(&Event::default()).keys().map(|name| json!(name)).collect(),
    );
    let all = records.iter().flat_map(|record| record.events.iter().map(move |event| (record, event)));
    let rows = all.map(|(record, event)| {
        row([json!(record.value), json!(record.seed)], fields(event).into_values().collect())
    });
    [header].into_iter().chain(rows).collect()
}

/// Text that a spreadsheet would take for a formula gets an apostrophe.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.parse::<f64>().is_ok() || text.chars().all(|c| c.is_alphanumeric() || c == '_') =>
        {
            text.clone()
        }
        Value::String(text) => {
            let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_cell() {
        let cells = ["lookup", "-1.5", "=A1+1", "a,\"b\"\nc"].map(|text| cell(&text.into()));
        assert_eq!(cells, ["lookup", "-1.5", "\"'=A1+1\"", "\"a,\"\"b\"\"\nc\""]);
    }
}
