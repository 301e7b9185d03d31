//! What is written of a scenario's runs: `summary.json`, `events.csv` and `report.html`.

mod charts;
mod csv;
mod html;
mod plot;
mod record;
mod summary;

use std::path::Path;

use keryx_io::file::io_error;
use keryx_node::Result;
pub(crate) use record::{Event, Figures, Record};
use serde_json::json;
pub use summary::{Estimate, Fit, Point, Projection, Summary, Verdict};

pub(crate) fn write(folder: &Path, summary: &Summary, records: &[Record]) -> Result<()> {
    let files = [
        ("summary.json", format!("{:#}\n", json!(summary))),
        ("events.csv", csv::events(records)),
        ("report.html", html::page(summary, records)),
    ];
    files.into_iter().try_for_each(|(name, text)| {
        std::fs::write(folder.join(name), text).map_err(|error| io_error(&folder.join(name), error))
    })
}
