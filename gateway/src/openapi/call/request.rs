//! From a skill's request to a URL, headers and a body.

use percent_encoding::percent_decode_str;
use reqwest::{
    Url,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;

use super::{
    Call, body, path,
    style::{self, Pair},
};
use crate::{
    http::header_text,
    openapi::{
        Cause,
        catalog::{BODY, BodyKind, Parameter, Place, same_name},
    },
};

/// More than any server takes in a URL or a header, and less than the 64 KiB that a URL can have at all.
const LONGEST: usize = 60 << 10;

pub(in crate::openapi) struct Prepared {
    pub(in crate::openapi) url: Url,
    /// Besides the operator's.
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Call {
    pub(in crate::openapi) fn prepare(&self, request: &Value) -> Result<Prepared, Cause> {
        let operation = &self.operation;
        let mut query = Vec::new();
        let mut cookies = Vec::new();
        let mut headers = HeaderMap::new();
        for parameter in &operation.parameters {
            let Parameter { key, name, place, format, .. } = parameter;
            let value = &request[key];
            if value.is_null() || self.is_fixed(*place, name) {
                continue;
            }
            if value.to_string().len() > LONGEST || style::nested_bytes(name.len(), value) > LONGEST {
                return Err(format!("{key:?} is too long for a URL or a header"));
            }
            match place {
                Place::Path => {}
                Place::Query => query.extend(self.pairs(parameter, value)?),
                Place::Cookie => cookies.extend(self.pairs(parameter, value)?),
                Place::Header => {
                    let header = HeaderName::try_from(name).map_err(|error| error.to_string())?;
                    headers.insert(header, header_value(key, &format.write(name, value, *place))?);
                }
            }
        }

        let body = self.add_body(request.get(BODY), &mut headers)?;
        let fixed = self.host.web.headers();
        let defaults = [
            (header::USER_AGENT, Some(keryx_io::http::USER_AGENT)),
            (header::ACCEPT, operation.accept.as_deref()),
        ];
        for (name, value) in defaults {
            if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok())
                && !fixed.contains_key(&name)
            {
                headers.entry(name).or_insert(value);
            }
        }
        if !cookies.is_empty() {
            let theirs = cookies.iter().map(|(name, value)| format!("{}={value}", style::encode(name)));
            let ours = fixed.get(header::COOKIE).map(|ours| String::from_utf8_lossy(ours.as_bytes()).into());
            let all: Vec<String> = ours.into_iter().chain(theirs).collect();
            headers.insert(header::COOKIE, header_value("a cookie", &all.join("; "))?);
        }
        Ok(Prepared { url: self.url(request, &query)?, headers, body })
    }

    /// Whether the operator's settings, or the path itself, give this parameter its value.
    pub(super) fn is_fixed(&self, place: Place, name: &str) -> bool {
        let headers = self.host.web.headers();
        let is_in = |pairs: &str, separator: char| {
            let names = pairs.split(separator).filter_map(|pair| pair.split('=').next());
            let mut names = names.filter(|fixed| !fixed.is_empty());
            names.any(|fixed| same_name(&percent_decode_str(fixed).decode_utf8_lossy(), name))
        };
        match place {
            Place::Path => false,
            Place::Query => {
                is_in(self.base.query().unwrap_or_default(), '&') || is_in(&self.operation.query, '&')
            }
            Place::Header => headers.keys().any(|fixed| same_name(fixed.as_str(), name)),
            Place::Cookie => is_in(header_text(headers, header::COOKIE).unwrap_or_default(), ';'),
        }
    }

    /// An exploded object lets the caller choose names, which must not be those of anything else.
    fn pairs(&self, parameter: &Parameter, value: &Value) -> Result<Vec<Pair>, Cause> {
        let Parameter { key, name: own, place, format, .. } = parameter;
        let pairs = format.pairs(own, value, *place);
        for (name, _) in pairs.iter().filter(|(name, _)| name != own) {
            let stem = name.split('[').next().unwrap_or_default();
            let is_other = |other: &Parameter| {
                other.key != *key && other.place == *place && same_name(&other.name, name)
            };
            let is_taken = self.is_fixed(*place, name) || self.is_fixed(*place, stem);
            if is_taken
                || same_name(stem, body::METHOD_FIELD)
                || self.operation.parameters.iter().any(is_other)
            {
                return Err(format!("{key:?} cannot have a field that sets {:?}", keryx_text::cut(name)));
            }
        }
        Ok(pairs)
    }

    fn add_body(&self, value: Option<&Value>, headers: &mut HeaderMap) -> Result<Vec<u8>, Cause> {
        let operation = &self.operation;
        let written = match (&operation.body, value) {
            (Some(body), Some(value))
                if !value.is_null() || (body.is_required && body.kind == BodyKind::Json) =>
            {
                Some((body.kind, body::write(body, value, self.service.limits.body_bytes)?))
            }
            _ => None,
        };
        let Some((kind, (media_type, bytes))) = written else {
            // Some servers answer 411 without it.
            if matches!(operation.method.as_str(), "POST" | "PUT" | "PATCH") {
                headers.insert(header::CONTENT_LENGTH, 0.into());
            }
            return Ok(Vec::new());
        };
        // Only this one knows the boundary between the parts.
        if kind == BodyKind::Multipart || !self.host.web.headers().contains_key(header::CONTENT_TYPE) {
            headers.insert(header::CONTENT_TYPE, header_value("content_type", &media_type)?);
        }
        Ok(bytes)
    }

    /// Only the path and the query are set, so no text can change the host.
    fn url(&self, request: &Value, query: &[Pair]) -> Result<Url, Cause> {
        let operation = &self.operation;
        let routes = self.service.sources.get(operation.source).map_or(&[][..], |source| &source.routes);
        let path = path::fill(operation, request, routes)?;
        let given = style::join(query);
        let mut parts = vec![self.base.query().unwrap_or_default(), &operation.query, &given];
        parts.retain(|part| !part.is_empty());

        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url.set_query((!parts.is_empty()).then(|| parts.join("&")).as_deref());
        url.set_fragment(None);
        if url.as_str().len() > LONGEST {
            return Err("the request is too long for a URL".into());
        }
        Ok(url)
    }
}

fn header_value(what: &str, text: &str) -> Result<HeaderValue, Cause> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| format!("{what:?} goes in a header, so it cannot have a control character"))
}
