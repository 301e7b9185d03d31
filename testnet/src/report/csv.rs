//! `events.csv`: a row for each event of each run.

use serde_json::{Value, json};

use super::{Event, Record};

/// A CSV file has no other place for it than a column.
const VERSION: u32 = 1;

pub(super) fn events(records: &[Record]) -> String {
    let row = |first: [Value; 3], rest: Vec<Value>| {
        first.iter().chain(&rest).map(cell).collect::<Vec<_>>().join(",") + "\n"
    };
    let fields = |event: &Event| json!(event).as_object().cloned().unwrap_or_default();
    let header = row(
        ["version", "value", "seed"].map(Value::from),
        fields(&Event::default()).keys().map(|name| json!(name)).collect(),
    );
    let all = records.iter().flat_map(|record| record.events.iter().map(move |event| (record, event)));
    let rows = all.map(|(record, event)| {
        row([json!(VERSION), json!(record.value), json!(record.seed)], fields(event).into_values().collect())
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
    fn the_columns_keep_their_order_and_each_row_has_the_version() {
        let record = json!({
            "settings": keryx_node::Hash::of(b""), "value": "a", "seed": 7, "simulated": false, "groups": [], "figures": {},
            "events": [{"at": 0.5, "step": "s", "kind": "call", "from": 1, "ok": true}],
        });
        assert_eq!(
            events(&[serde_json::from_value(record).unwrap()]),
            "version,value,seed,at,step,kind,from,to,ok,error,ms,concurrency,retries,path,asked,hops,model_calls,\
             tokens,dollars,by_routine,right\n1,a,7,0.5,s,call,1,,true,,,,0,,,,,,,,\n"
        );
    }

    #[test]
    fn text_stays_text_in_a_cell() {
        let cells = ["lookup", "-1.5", "=A1+1", "a,\"b\"\nc"].map(|text| cell(&text.into()));
        assert_eq!(cells, ["lookup", "-1.5", "\"'=A1+1\"", "\"a,\"\"b\"\"\nc\""]);
    }
}
