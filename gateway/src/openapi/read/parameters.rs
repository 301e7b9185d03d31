//! Reading an operation's parameters, and naming their fields in the skill's request.

use std::collections::HashSet;

use indexmap::IndexMap;
use reqwest::header::HeaderName;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Listed, Reader, fields, is_true, schemas::described};
use crate::{
    json::items,
    openapi::{
        Cause,
        call::path::variables,
        catalog::{BODY, BodyKind, Format, Input, Parameter, Place, Style, same_name},
    },
};

/// Several times as many as any real operation has.
const MOST_PARAMETERS: usize = 1_024;

/// No caller sets these. OpenAPI says to ignore the first three. The others frame the request, choose its method
/// or its target, or say whom it is from.
const RESERVED_HEADERS: [&str; 23] = [
    "accept",
    "authorization",
    "content-type",
    "accept-encoding",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "keryx-caller",
    "proxy-authorization",
    "te",
    "traceparent",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub(super) fn read(
    reader: &mut Reader<'_>,
    listed: &Listed<'_>,
) -> Result<(Vec<Parameter>, Vec<Input>), Cause> {
    let documents = reader.documents;
    let in_path = variables(listed.path())?;
    let undeclared = json!({"schema": {"type": "string"}});
    let mut declared: IndexMap<_, _> =
        in_path.iter().map(|name| ((Place::Path, *name), &undeclared)).collect();
    // An operation's own replace those of its path.
    let all = items(&listed.item["parameters"]).iter().chain(items(&listed.operation["parameters"]));
    if all.clone().count() + in_path.len() > MOST_PARAMETERS {
        return Err(format!("it has over {MOST_PARAMETERS} parameters"));
    }
    for parameter in all {
        let parameter = documents.resolve(parameter)?;
        let name = parameter["name"].as_str().ok_or("a parameter has no name")?;
        let place = json!(parameter["in"].as_str().map(|place| place.trim().to_lowercase()));
        let place = Place::deserialize(place).map_err(|_| {
            format!("the parameter {name:?} is not in the path, the query, a header or a cookie")
        })?;
        let is_ignored = match place {
            Place::Path => !in_path.contains(&name),
            Place::Header => is_reserved(name),
            _ => false,
        };
        if !is_ignored {
            declared.insert((place, name), parameter);
        }
    }
    declared.sort_by(|(one, _), _, (other, _), _| one.cmp(other));

    let names: HashSet<_> = declared.keys().map(|(_, name)| *name).collect();
    let mut keys = HashSet::new();
    if !listed.operation["requestBody"].is_null() {
        keys.insert(BODY.to_owned());
    }
    let mut parameters = Vec::new();
    let mut inputs = Vec::new();
    for ((place, name), parameter) in declared {
        if place == Place::Header && HeaderName::try_from(name).is_err() {
            return Err(format!("{name:?} cannot name a header"));
        }
        let mut key = name.to_owned();
        while keys.contains(&key) || (key != name && names.contains(&*key)) {
            key = format!("{}_{key}", json!(place).as_str().unwrap_or_default());
        }
        keys.insert(key.clone());

        let mut format =
            format(parameter, place).map_err(|cause| format!("the parameter {name:?} {cause}"))?;
        let mut schema = &parameter["schema"];
        if let Some((media_type, content)) = fields(&parameter["content"]).next() {
            schema = &content["schema"];
            if BodyKind::of(media_type) == BodyKind::Json {
                format.style = Style::Json;
            }
        }
        // GitHub's mark for a value that may have slashes.
        format.allow_reserved |=
            place == Place::Path && [parameter, schema].iter().any(|it| it["x-multi-segment"] == true);
        let is_required = place == Place::Path || is_true(&parameter["required"]);
        let schema = described(reader.requests.translate(schema), parameter);
        inputs.push(Input { key: key.clone(), schema, is_required });
        parameters.push(Parameter { key, name: name.into(), place, is_required, format });
    }
    Ok((parameters, inputs))
}

/// Of a parameter, or of a field in a form, which is written like one in the query.
pub(super) fn format(parameter: &Value, place: Place) -> Result<Format, Cause> {
    use Style::*;
    let allowed: &[Style] = match place {
        Place::Path => &[Simple, Label, Matrix],
        Place::Query => &[Form, SpaceDelimited, PipeDelimited, DeepObject],
        Place::Header => &[Simple],
        Place::Cookie => &[Form],
    };
    let style = match &parameter["style"] {
        Value::Null => allowed[0],
        given => Style::deserialize(given)
            .ok()
            .filter(|style| allowed.contains(style))
            .ok_or_else(|| format!("has the style {given}, which is not defined there"))?,
    };
    Ok(Format {
        style,
        explode: parameter["explode"].as_bool().unwrap_or(style == Form),
        allow_reserved: parameter["allowReserved"] == true,
    })
}

fn is_reserved(header: &str) -> bool {
    RESERVED_HEADERS.iter().any(|reserved| same_name(reserved, header))
        || header.get(..12).is_some_and(|start| same_name(start, "x-forwarded-"))
}
