//! The HTTP headers in which revision 2026-07-28 repeats parts of a request.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use data_encoding::BASE64;
use serde_json::Value;

use super::{
    Fault,
    rpc::{CALL, HEADER_MISMATCH},
};
use crate::http::header_text;

pub(super) const REVISION: &str = "mcp-protocol-version";
pub(super) const SESSION: &str = "mcp-session-id";
const ENCODED: (&str, &str) = ("=?base64?", "?=");

struct Repeated {
    header: HeaderName,
    /// `None` if the request lacks it, and so must lack the header.
    value: Option<String>,
    is_number: bool,
}

/// `tool` is the one that is called, if any.
pub(super) fn of_request(method: &str, params: &Value, tool: Option<&Value>) -> HeaderMap {
    let header =
        |repeated: Repeated| Some((repeated.header, HeaderValue::try_from(encode(repeated.value?)).ok()?));
    repeated(method, params, tool).into_iter().filter_map(header).collect()
}

pub(super) fn check(
    headers: &HeaderMap,
    method: &str,
    params: &Value,
    tool: Option<&Value>,
) -> Result<(), Fault> {
    for Repeated { header, value, is_number } in repeated(method, params, tool) {
        let given = header_text(headers, &header).and_then(decode);
        let number = |text: &Option<String>| text.as_ref()?.parse::<f64>().ok();
        let matches = match &value {
            None => !headers.contains_key(&header),
            Some(_) if is_number => number(&given).is_some() && number(&given) == number(&value),
            Some(_) => given == value,
        };
        if !matches {
            return Err(Fault::new(
                HEADER_MISMATCH,
                format_args!("the header {header} does not match the request"),
            ));
        }
    }
    Ok(())
}

fn repeated(method: &str, params: &Value, tool: Option<&Value>) -> Vec<Repeated> {
    let name = match method {
        CALL | "prompts/get" => Some(&params["name"]),
        "resources/read" => Some(&params["uri"]),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some(&params["taskId"]),
        _ => None,
    };
    let mut all = vec![repeat(HeaderName::from_static("mcp-method"), &method.into())];
    all.extend(name.map(|name| repeat(HeaderName::from_static("mcp-name"), name)));
    if let Some(tool) = tool {
        add_arguments(&tool["inputSchema"], &params["arguments"], &mut all);
    }
    all
}

fn add_arguments(schema: &Value, arguments: &Value, all: &mut Vec<Repeated>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let header = property["x-mcp-header"].as_str().filter(|name| !name.is_empty());
        let header = header.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
        all.extend(header.map(|header| repeat(header, &arguments[name])));
        add_arguments(property, &arguments[name], all);
    }
}

fn repeat(header: HeaderName, value: &Value) -> Repeated {
    let text = match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    Repeated { header, value: text, is_number: value.is_number() }
}

fn encode(text: String) -> String {
    let (start, end) = ENCODED;
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(start) && text.ends_with(end));
    if is_plain { text } else { format!("{start}{}{end}", BASE64.encode(text.as_bytes())) }
}

fn decode(text: &str) -> Option<String> {
    let (start, end) = ENCODED;
    match text.strip_prefix(start).and_then(|text| text.strip_suffix(end)) {
        Some(encoded) => String::from_utf8(BASE64.decode(encoded.as_bytes()).ok()?).ok(),
        None => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_argument_survives_its_header_and_another_value_does_not_match() {
        let place = json!({"properties": {"region": {"x-mcp-header": "Region"}}});
        let tool = json!({"inputSchema": {"properties": {"place": place}}});
        let call = |region: Value| json!({"name": "größe", "arguments": {"place": {"region": region}}});
        for region in [json!("eu"), json!(" a\r\nb: é"), json!("=?base64?ZXU=?="), json!(7), json!(null)] {
            let headers = of_request(CALL, &call(region.clone()), Some(&tool));
            assert_eq!(headers.contains_key("mcp-param-region"), !region.is_null());
            assert!(check(&headers, CALL, &call(region), Some(&tool)).is_ok());
            assert_eq!(
                check(&headers, CALL, &call("us".into()), Some(&tool)).unwrap_err().code,
                HEADER_MISMATCH
            );
        }
    }
}
