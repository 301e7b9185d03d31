//! What is written of a scenario's runs: `summary.json`, `events.csv` and `report.html`.

mod charts;
mod events;
mod html;
mod plot;
mod record;
mod remarks;
mod summary;

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use keryx_io::file::io_error;
use keryx_node::Result;
pub(crate) use record::{Event, Figures, Record};
use serde_json::json;
pub use summary::{Estimate, Fit, Point, Projection, Summary, Verdict};

pub(crate) fn write(folder: &Path, summary: &Summary, records: &[Record]) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| io_error(folder, error))?;
    create(&folder.join("summary.json"), |file| {
        file.write_all(format!("{:#}\n", json!(summary)).as_bytes())
    })?;
    create(&folder.join("events.csv"), |file| events::write(records, file))?;
    create(&folder.join("report.html"), |file| file.write_all(html::page(summary, records).as_bytes()))
}

fn create(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    File::create(path).and_then(|mut file| fill(&mut file)).map_err(|error| io_error(path, error))
}
