//! A node's log on standard error: one line for each event, whatever a peer has put into it.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tracing_subscriber::{EnvFilter, field::MakeExt, fmt::format::debug_fn};

use crate::{
    output::{escape_json, inline},
    variables,
};

#[derive(Clone, Copy, Default, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Each write is one whole event.
struct JsonLines;

/// `filter` holds unless the environment gives one.
pub(crate) fn start(filter: &str, format: Format) {
    let given = ["KERYX_LOG", "RUST_LOG"].into_iter().find_map(|name| variables::read(name).ok().flatten());
    let filter = given.unwrap_or_else(|| filter.into());
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).log_internal_errors(false);
    let fields = debug_fn(|out, field, value| match (field.name(), inline(&format!("{value:?}"))) {
        ("message", text) => out.write_str(&text),
        (name, text) => write!(out, "{name}={text}"),
    });
    match format {
        Format::Json => logs.json().flatten_event(true).with_writer(|| JsonLines).init(),
        Format::Text => {
            let logs = logs.with_ansi(io::stderr().is_terminal()).with_target(false);
            logs.fmt_fields(fields.delimited(" ")).with_writer(io::stderr).init()
        }
    }
}

impl Write for JsonLines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape_json(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
