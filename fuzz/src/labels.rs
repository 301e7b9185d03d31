//! The labels in a schema, and the stand-ins in what a model writes.

use keryx_labels::{Clearance, Labels, Patterns, Places, Source, StandIns, View, has_stand_in};
use keryx_meta_protocol::json;
use serde_json::{Value, json};

/// Takes the input as a schema, a value under it, and what a model writes after it has seen that value.
pub fn check(input: &[u8]) -> bool {
    let Ok(Value::Array(parts)) = json::parse(input, 100) else { return false };
    let [schema, value, written] = &parts[..] else { return false };
    let Ok(places) = Places::of_schema(schema, &[]) else { return false };
    let mut marks = places.mark(value);
    marks.add_repeats(value, written);
    marks.add_matches(value, &Patterns::of_schema(schema).unwrap());
    assert!(marks.labels().are_within(&places.labels()));

    let mut stand_ins = StandIns::default();
    let view = View {
        key: [0; 32],
        source: &Source::Request,
        places: &places,
        model: &Labels::NONE,
        caller: &Clearance::All,
    };
    let (mut shown, read) = stand_ins.mask(value, &marks, &view);
    assert!(read.is_empty());
    assert!(!marks.is_empty() || shown == *value);
    assert_eq!(marks.redact(value, &places.labels()).is_object(), value.is_object());
    stand_ins.conceal_all(&mut shown);

    // Nothing is put into a text that has no stand-in.
    if let Ok(restored) = stand_ins.restore(written, false) {
        assert!(
            !restored.uses.is_empty() || restored.value == *written || has_stand_in(&written.to_string())
        );
    }
    true
}

/// A schema with each kind of place.
pub fn seeds() -> Vec<Vec<u8>> {
    let ssn = json!({"x-keryx-label": "personal", "pattern": "^\\d{3}-\\d{4}$"});
    let schema = json!({
        "properties": {"ssn": ssn, "kin": {"items": {"$ref": "#"}}, "map": {"additionalProperties": {"x-keryx-label": ["a", "b"]}}},
    });
    let value =
        json!({"ssn": "123-4567", "note": "é 123-4567 é", "kin": [{"ssn": 1}], "map": "{\"k\": true}"});
    let written = json!({"to": "[masked:personal:0123456789ab] é", "text": "{\"a\": \"[masked:\"}"});
    vec![json!([schema, value, written]).to_string().into_bytes()]
}
