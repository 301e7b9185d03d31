//! Filling in a path's variables, so that no value makes it the path of something else.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::openapi::{
    Cause,
    catalog::{Operation, Parameter, Place},
};

/// The names between braces.
pub(in crate::openapi) fn variables(template: &str) -> Result<Vec<&str>, Cause> {
    if template.matches('{').count() != template.matches('}').count() {
        return Err("the braces in its path do not match".into());
    }
    let names = template.split('{').skip(1).map(|piece| Some(piece.split_once('}')?.0));
    names.collect::<Option<_>>().ok_or_else(|| "the braces in its path do not match".into())
}

/// The encoded path. `routes` are all of the document's methods and paths.
pub(super) fn fill(
    operation: &Operation,
    request: &Value,
    routes: &[(String, String)],
) -> Result<String, Cause> {
    let mut pieces = operation.path.split('{');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, literal) = piece.split_once('}').unwrap_or((piece, ""));
        let parameter = operation.parameters.iter().find(|one| one.place == Place::Path && one.name == name);
        let parameter = parameter.ok_or_else(|| format!("its path has no parameter {name:?}"))?;
        path += &write(parameter, &request[&parameter.key])?;
        path += literal;
    }

    // Many servers decode a path before they route it, and some ignore its case.
    let decoded = percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    if decoded.split(['/', '\\']).any(is_dots) {
        return Err("a part of the path cannot be `.` or `..`".into());
    }
    let own = specificity(&operation.path);
    let is_same_method =
        |method: &str| method == operation.method || (method, &*operation.method) == ("GET", "HEAD");
    let is_taken = |(method, other): &(String, String)| {
        is_same_method(method) && matches(&other.to_lowercase(), &decoded) && specificity(other) > own
    };
    if operation.path.contains('{') && routes.iter().any(is_taken) {
        return Err("these values would make the path of another operation".into());
    }
    Ok(path)
}

fn write(parameter: &Parameter, value: &Value) -> Result<String, Cause> {
    let Parameter { key, name, format, .. } = parameter;
    let written = format.write(name, value, Place::Path);
    let decoded = percent_decode_str(&written).decode_utf8_lossy();
    if value.is_null() || decoded.is_empty() {
        return Err(format!("{key:?} is part of the path, so it cannot be empty"));
    }
    // Even as %2F, a slash starts a new segment in FastAPI and Flask.
    let has_bad_slash =
        if format.allow_reserved { decoded.split('/').any(str::is_empty) } else { decoded.contains('/') };
    if has_bad_slash || decoded.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(format!(
            "{key:?} is part of the path, so it cannot have that slash or control character"
        ));
    }
    Ok(written)
}

/// What stands around the variables of one segment.
fn literals(segment: &str) -> impl Iterator<Item = &str> {
    segment.split(['{', '}']).step_by(2)
}

/// Of two templates that match a path, a router takes the one that is fixed sooner.
fn specificity(template: &str) -> Vec<usize> {
    template.split('/').map(|segment| literals(segment).map(str::len).sum()).collect()
}

fn matches(template: &str, path: &str) -> bool {
    // Routers commonly ignore a trailing slash, or redirect to it.
    let wanted = template.trim_end_matches('/').split('/');
    let given = path.trim_end_matches('/').split('/');
    wanted.clone().count() == given.clone().count()
        && wanted.zip(given).all(|(wanted, given)| matches_segment(wanted, given))
}

fn matches_segment(template: &str, segment: &str) -> bool {
    let literals: Vec<_> = literals(template).collect();
    let [first, middle @ .., last] = &literals[..] else { return template == segment };
    let between = segment.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let rest =
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)));
    rest.is_some_and(|rest| !rest.is_empty())
}
