//! Reading an operation's request body.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Reader, fields, is_true, parameters,
    schemas::{described, file_schema},
};
use crate::openapi::{
    Cause,
    catalog::{BODY, Body, BodyKind, Input, Place},
};

/// Of several media types, it takes the one that carries JSON's values best.
pub(super) fn read(reader: &mut Reader<'_>, body: &Value) -> Result<Option<(Body, Input)>, Cause> {
    let body = reader.documents.resolve(body)?;
    let forms = fields(&body["content"]).map(|(media_type, content)| {
        let schema = reader.documents.resolve(&content["schema"]).unwrap_or(&Value::Null);
        let is_typed =
            schema.get("properties").is_some() || schema["type"] == "object" || schema["type"] == "array";
        // Generators write a range where the service takes JSON.
        let is_range = media_type.contains('*') && (is_typed || BodyKind::of(media_type) == BodyKind::Json);
        let media_type = if is_range { "application/json" } else { media_type.as_str() };
        (BodyKind::of(media_type), media_type, content)
    });
    let best = forms.min_by_key(|(kind, media_type, _)| (*kind, *media_type != "application/json"));
    let Some((kind, media_type, content)) = best else {
        return if is_true(&body["required"]) { Err("its body has no media type".into()) } else { Ok(None) };
    };
    if kind == BodyKind::Bytes && media_type.to_lowercase().starts_with("multipart/") {
        return Err(format!("its body is {media_type}, and only multipart/form-data is written"));
    }

    let schema = match kind {
        BodyKind::Json | BodyKind::Form => reader.requests.translate(&content["schema"]),
        BodyKind::Multipart => reader.requests.translate_upload(&content["schema"]),
        BodyKind::Text => json!({"type": "string", "contentMediaType": media_type}),
        BodyKind::Bytes => file_schema(),
    };
    let mut formats = BTreeMap::new();
    let mut part_types = BTreeMap::new();
    for (name, encoding) in fields(&content["encoding"]) {
        if ["style", "explode", "allowReserved"].iter().any(|keyword| encoding.get(keyword).is_some()) {
            let format = parameters::format(encoding, Place::Query);
            formats.insert(name.clone(), format.map_err(|cause| format!("the field {name:?} {cause}"))?);
        }
        if let Some(types) = encoding["contentType"].as_str() {
            part_types.insert(name.clone(), types.split(',').next().unwrap_or_default().trim().into());
        }
    }
    let is_required = is_true(&body["required"]);
    let input = Input { key: BODY.into(), schema: described(schema, body), is_required };
    Ok(Some((Body { kind, media_type: media_type.into(), is_required, formats, part_types }, input)))
}
