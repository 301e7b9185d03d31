//! Writing a request's body: JSON, a form, multipart, text or bytes.

use data_encoding::BASE64_MIME;
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::style::{self, Pair};
use crate::openapi::{
    Cause,
    catalog::{Body, BodyKind, Format, Place, Style, same_name},
};

/// Rails, Laravel and Express take this field of a form or a query as the request's method.
pub(super) const METHOD_FIELD: &str = "_method";
const OCTETS: &str = "application/octet-stream";
/// The boundary and the headers of one part, about.
const PART_BYTES: usize = 128;
/// A form may be this many times as large as a request may be: percent-encoding alone triples it.
const GROWTH: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    base64: String,
    content_type: Option<String>,
    filename: Option<String>,
}

struct Part {
    name: String,
    filename: Option<String>,
    media_type: Option<String>,
    bytes: Vec<u8>,
}

/// Its media type and its bytes. `limit` is that of a request.
pub(super) fn write(body: &Body, value: &Value, limit: usize) -> Result<(String, Vec<u8>), Cause> {
    let bytes = match body.kind {
        BodyKind::Json => value.to_string().into(),
        BodyKind::Text => style::text(value).into(),
        BodyKind::Form => match value {
            Value::String(encoded) if body.formats.is_empty() => {
                let mut names = encoded.split('&').filter_map(|pair| pair.split('=').next());
                names.try_for_each(|name| check_name(&percent_decode_str(name).decode_utf8_lossy()))?;
                encoded.clone().into()
            }
            _ => style::join(&form(body, fields(value, 0, limit)?)?).into(),
        },
        BodyKind::Multipart => return Ok(multipart(&parts(body, fields(value, PART_BYTES, limit)?)?)),
        BodyKind::Bytes => {
            let file = File::deserialize(value).map_err(|_| "the body must be an object with `base64`")?;
            let bytes = file.bytes("body")?;
            // Any other type could make the service read the bytes as something that the document does not offer.
            let media_type = match (body.media_type.split_once('*'), file.content_type) {
                (None, _) => body.media_type.clone(),
                (Some((start, _)), Some(given)) if given.starts_with(start) => given,
                _ => OCTETS.into(),
            };
            return Ok((media_type, bytes));
        }
    };
    Ok((body.media_type.replace('*', "plain"), bytes))
}

/// Each value repeats its name, and costs `overhead` more.
fn fields(value: &Value, overhead: usize, limit: usize) -> Result<&Map<String, Value>, Cause> {
    if style::nested_bytes(overhead, value) > GROWTH * limit {
        return Err("the body has too many fields for a form".into());
    }
    value.as_object().ok_or_else(|| "the body is a form, so it must be an object".into())
}

fn check_name(name: &str) -> Result<(), Cause> {
    if same_name(name, METHOD_FIELD) {
        return Err(format!(
            "a form cannot have the field {METHOD_FIELD:?}, which would choose another operation"
        ));
    }
    Ok(())
}

fn form(body: &Body, fields: &Map<String, Value>) -> Result<Vec<Pair>, Cause> {
    let mut pairs = Vec::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let is_json = value.is_object() || is_json_part(body, name);
        let style = if is_json { Style::Json } else { Style::Form };
        let format = body.formats.get(name).copied();
        let format = format.unwrap_or(Format { style, explode: true, allow_reserved: false });
        pairs.extend(format.pairs(name, value, Place::Query));
    }
    pairs.iter().try_for_each(|(name, _)| check_name(name))?;
    Ok(pairs)
}

fn parts(body: &Body, fields: &Map<String, Value>) -> Result<Vec<Part>, Cause> {
    let mut parts = Vec::new();
    for (name, value) in fields {
        let declared = body.part_types.get(name).filter(|media_type| !media_type.contains('*'));
        let values = match value {
            Value::Array(items) if !is_json_part(body, name) => items.as_slice(),
            one => std::slice::from_ref(one),
        };
        let has_file = values.iter().any(|value| File::read(value).is_some());
        if let Some(format) = body.formats.get(name).filter(|_| !has_file && !value.is_null()) {
            for (name, encoded) in format.pairs(name, value, Place::Query) {
                parts.push(Part {
                    name,
                    filename: None,
                    media_type: None,
                    bytes: percent_decode_str(&encoded).collect(),
                });
            }
            continue;
        }
        for value in values.iter().filter(|value| !value.is_null()) {
            let mut part =
                Part { name: name.clone(), filename: None, media_type: declared.cloned(), bytes: Vec::new() };
            if let Some(file) = File::read(value) {
                part.bytes = file.bytes(name)?;
                // Without a name, a server takes it for text.
                part.filename = file.filename.or_else(|| Some(name.clone()));
                part.media_type = file.content_type.or(part.media_type).or_else(|| Some(OCTETS.into()));
            } else if value.is_object() || value.is_array() {
                part.bytes = value.to_string().into();
                part.media_type.get_or_insert_with(|| "application/json".into());
            } else {
                part.bytes = style::text(value).into();
            }
            parts.push(part);
        }
    }
    parts.iter().try_for_each(|part| check_name(&part.name))?;
    Ok(parts)
}

fn is_json_part(body: &Body, name: &str) -> bool {
    body.part_types.get(name).is_some_and(|media_type| BodyKind::of(media_type) == BodyKind::Json)
}

fn multipart(parts: &[Part]) -> (String, Vec<u8>) {
    // No caller can guess it, and so none can end a part.
    let boundary = format!("{:032x}", rand::random::<u128>());
    let mut bytes = Vec::new();
    for part in parts {
        let mut head =
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"", quoted(&part.name));
        if let Some(filename) = &part.filename {
            head += &format!("; filename=\"{}\"", quoted(filename));
        }
        if let Some(media_type) = &part.media_type {
            head += &format!("\r\nContent-Type: {}", media_type.replace(char::is_control, ""));
        }
        bytes.extend([head.as_bytes(), b"\r\n\r\n", &part.bytes, b"\r\n"].concat());
    }
    bytes.extend(format!("--{boundary}--\r\n").bytes());
    (format!("multipart/form-data; boundary={boundary}"), bytes)
}

/// As browsers write a name: UTF-8, with only what would end it encoded.
fn quoted(name: &str) -> String {
    let mut quoted = String::new();
    for c in name.chars() {
        match c {
            '"' | '\\' | '\0'..' ' => quoted.push_str(percent_encode_byte(c as u8)),
            _ => quoted.push(c),
        }
    }
    quoted
}

impl File {
    fn read(value: &Value) -> Option<Self> {
        Self::deserialize(value).ok().filter(|_| value.is_object())
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>, Cause> {
        BASE64_MIME
            .decode(self.base64.as_bytes())
            .map_err(|_| format!("the `base64` of {name:?} is not base64"))
    }
}
