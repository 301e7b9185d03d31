//! Protocol Documents with their schemas, and the JSON that travels under them.

use keryx_identity::Hash;
use keryx_meta_protocol::{Document, Interface, Schema, json};
use serde_json::{Value, json};

/// Takes the input as a document, as a body, and as the description of a skill.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let rendered = interface(&text, json!(true)).render();
    rendered.iter().for_each(|document| assert_eq!(document.schemas().unwrap().request, json!(true)));
    as_document(input) | as_body(input)
}

/// A typed document, one in prose, and a body that is also a schema.
pub fn seeds() -> Vec<Vec<u8>> {
    let schema = json!({
        "type": "object",
        "properties": {
            "text": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 9},
            "days": {"anyOf": [{"type": "number", "multipleOf": 0.5}, {"$ref": "#/$defs/list"}]},
        },
        "required": ["text"],
        "$defs": {"list": {"type": "array", "items": {"enum": [1, "é\n", null]}, "uniqueItems": true}},
    });
    let prose = format!(
        "\u{feff}---\r\nname: Time\r\ndescription: >\r\n  How long\r\nmultiround: true\r\nimports: [\"{}\"]\r\n---\r\nText.",
        Hash::of(b"")
    );
    let typed = interface("Counts \"words\"", schema.clone()).render().unwrap();
    vec![typed.text().into(), prose.into_bytes(), schema.to_string().into_bytes()]
}

fn as_document(input: &[u8]) -> bool {
    let Ok(document) = Document::parse(input) else { return false };
    assert_eq!((document.text().as_bytes(), document.hash()), (input, Hash::of(input)));
    assert_eq!(document.shape().is_some(), document.schemas().is_some());
    document.schemas().iter().flat_map(|both| [&both.request, &both.reply]).for_each(try_schema);
    true
}

/// A skill gets the very value that was checked.
fn as_body(input: &[u8]) -> bool {
    let Ok(value) = json::parse(input, 100) else { return false };
    let written = serde_json::to_vec(&value).unwrap();
    assert_eq!(json::parse(&written, 100).unwrap(), value);
    try_schema(&value);
    true
}

fn try_schema(schema: &Value) {
    let Ok(compiled) = Schema::of_document(schema, &[], false) else { return };
    for value in [schema, &json!({"text": "aaaaaaaa", "days": [1, 1.5]}), &json!(1e308), &json!([[], "", -3])]
    {
        assert_eq!(compiled.accepts(value), compiled.check(value).is_ok());
    }
}

fn interface(description: &str, input: Value) -> Interface {
    Interface {
        name: "count".into(),
        description: description.into(),
        input,
        output: json!({"type": "integer"}),
    }
}
