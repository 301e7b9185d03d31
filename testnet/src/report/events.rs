//! `events.csv`: a row for each event of each run.

use std::io;

use csv::{QuoteStyle, Terminator, WriterBuilder};
use serde_json::{Map, Value, json};

use super::{Event, Record};

/// Of this format. It is in every row, since a CSV file has no other place for it.
const VERSION: u32 = 1;

pub(super) fn write(records: &[Record], out: impl io::Write) -> io::Result<()> {
    // `cell` chooses what to quote, since a writer has one style for all cells.
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::Never).from_writer(out);
    let names = fields(&Event::default()).into_iter().map(|(name, _)| name);
    writer.write_record(["version", "value", "seed"].map(String::from).into_iter().chain(names))?;
    for record in records {
        let run = [json!(VERSION), json!(record.value), json!(record.seed)];
        for event in &record.events {
            let cells: io::Result<Vec<_>> = run.iter().chain(fields(event).values()).map(cell).collect();
            writer.write_record(cells?)?;
        }
    }
    writer.flush()
}

fn fields(event: &Event) -> Map<String, Value> {
    json!(event).as_object().cloned().unwrap_or_default()
}

/// Text that a spreadsheet would take for a formula gets an apostrophe. All text but a word or a number is
/// quoted, so that a spreadsheet which also splits at `;` or a tab finds no formula within it.
fn cell(value: &Value) -> io::Result<Vec<u8>> {
    let is_plain =
        |text: &str| text.parse::<f64>().is_ok() || text.chars().all(|c| c.is_alphanumeric() || c == '_');
    match value {
        Value::Null => Ok(Vec::new()),
        Value::String(text) if is_plain(text) => Ok(text.as_bytes().into()),
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            quoted(&format!("'{text}"))
        }
        Value::String(text) => quoted(text),
        other => Ok(other.to_string().into()),
    }
}

fn quoted(text: &str) -> io::Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::Always)
        .terminator(Terminator::Any(b'\n'))
        .from_writer(Vec::new());
    // Only the end of a record closes the quotes.
    writer.write_record([text])?;
    let mut line = writer.into_inner().map_err(|error| error.into_error())?;
    line.pop();
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_columns_keep_their_order_and_each_row_has_the_version() {
        let record = json!({
            "settings": keryx_node::Hash::of(b""), "value": "a", "seed": 7, "simulated": false, "groups": [], "figures": {},
            "events": [{"at": 0.5, "step": "s", "kind": "call", "from": 1, "ok": true}],
        });
        let mut written = Vec::new();
        write(&[serde_json::from_value(record).unwrap()], &mut written).unwrap();
        assert_eq!(
            String::from_utf8(written).unwrap(),
            "version,value,seed,at,step,kind,from,to,ok,error,ms,concurrency,retries,path,asked,hops,model_calls,\
             tokens,dollars,by_routine,right,line,reply,measured\n1,a,7,0.5,s,call,1,,true,,,,0,,,,,,,,,,,\n"
        );
    }

    #[test]
    fn text_stays_text_in_a_cell() {
        let cells = ["lookup", "-1.5", "=A1+1", "a,\"b\"\nc", "a;=1"]
            .map(|text| String::from_utf8(cell(&text.into()).unwrap()).unwrap());
        assert_eq!(cells, ["lookup", "-1.5", "\"'=A1+1\"", "\"a,\"\"b\"\"\nc\"", "\"a;=1\""]);
    }
}
