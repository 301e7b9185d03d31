//! The typed arguments that the local API's handlers take.

use std::{collections::HashMap, convert::Infallible, fmt::Display, str::FromStr, time::Duration};

use axum::{
    Extension,
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    http::{Uri, request::Parts},
    response::{IntoResponse, Response},
};
use keryx_node::{Agent, Code, Error, Group, Result, Trace};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

use crate::{
    api::seconds,
    http::{DrainRequest, Failure, read_api_body, trace_in},
    input,
    state::Shared,
    tokens::Access,
};

/// How long a route waits for the network, unless the request says.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The local agent that `{agent}` in the path names. Its calls join the request's trace.
pub(super) struct PathAgent(pub(super) Agent);

/// That agent's group, which `{group}` in the path names by its id or its name.
pub(super) struct PathGroup(pub(super) Group);

/// The path's last parameter.
pub(super) struct PathParam<T>(pub(super) T);

/// The query's parameters. The doc comments of `T`'s fields go into the OpenAPI document.
pub(super) struct Query<T>(pub(super) T);

/// The query parameter `timeout`, which every route accepts.
#[derive(Clone, Copy)]
pub(super) struct Timeout(pub(super) Option<Duration>);

/// The header `traceparent`.
pub(super) struct Traceparent(pub(super) Option<Trace>);

/// A JSON request body, whatever its content type says.
pub(super) struct JsonBody<T>(pub(super) T);

/// A failure that comes before the body has been read. The body is then discarded, so that a client which is
/// still sending gets the error and not a broken connection.
pub(super) struct Rejection(Error);

impl Timeout {
    /// Bounds a wait for the network.
    pub(super) async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.0.unwrap_or(DEFAULT_TIMEOUT);
        let late = |_| {
            Code::Timeout.because(format_args!(
                "the network did not answer within {timeout:?}; allow it longer with --timeout"
            ))
        };
        tokio::time::timeout(timeout, work).await.map_err(late)?
    }
}

impl FromRequestParts<Shared> for PathAgent {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Rejection> {
        let params = path_params(parts).await?;
        let name = agent_name(&params).ok_or_else(|| Code::Internal.because("the route names no agent"))?;
        let agent = match parts.extensions.get() {
            Some(Access::Program { agent, .. }) => agent.clone(),
            _ => shared.node.agent(name)?,
        };
        Ok(Self(agent.traced(trace_in(&parts.headers))))
    }
}

impl FromRequestParts<Shared> for PathGroup {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Rejection> {
        let PathAgent(agent) = PathAgent::from_request_parts(parts, shared).await?;
        let params = path_params(parts).await?;
        let (_, group) = params
            .iter()
            .find(|(name, _)| *name == "group")
            .ok_or_else(|| Code::Internal.because("the route names no group"))?;
        Ok(Self(agent.group(group).await?))
    }
}

impl<T: FromStr<Err: Display>> FromRequestParts<Shared> for PathParam<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Rejection> {
        let params = path_params(parts).await?;
        let (name, text) =
            params.iter().last().ok_or_else(|| Code::Internal.because("the route has no parameter"))?;
        Ok(Self(text.parse().map_err(|error| Code::InvalidInput.because(format_args!("{name}: {error}")))?))
    }
}

impl<T: DeserializeOwned + JsonSchema> FromRequestParts<Shared> for Query<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Rejection> {
        Ok(Self(parse_query(&parts.uri)?))
    }
}

impl FromRequestParts<Shared> for Timeout {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Rejection> {
        let Some(text) = query_pairs(&parts.uri).remove("timeout") else { return Ok(Self(None)) };
        // Text that is no number gets the same error as a number out of range.
        Ok(Self(Some(seconds("timeout", text.parse().unwrap_or(f64::NAN))?)))
    }
}

impl FromRequestParts<Shared> for Traceparent {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Infallible> {
        Ok(Self(trace_in(&parts.headers)))
    }
}

impl<T: DeserializeOwned + JsonSchema> FromRequest<Shared> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        let bytes = read_api_body(shared.node.limits(), request.into_body()).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        Ok(Self(input::parse("the request's JSON", text)?))
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (Extension(DrainRequest), Failure(self.0)).into_response()
    }
}

pub(super) fn agent_name(params: &RawPathParams) -> Option<&str> {
    params.iter().find(|(name, _)| *name == "agent").map(|(_, value)| value)
}

pub(super) fn query_pairs(uri: &Uri) -> HashMap<String, String> {
    axum::extract::Query::try_from_uri(uri).unwrap_or_default().0
}

async fn path_params(parts: &mut Parts) -> Result<RawPathParams> {
    let params = RawPathParams::from_request_parts(parts, &()).await;
    params.map_err(|_| Code::InvalidInput.because("the path must be percent-encoded UTF-8"))
}

/// Goes by way of JSON, so that a mistake is explained in the same words as one in a body.
fn parse_query<T: DeserializeOwned + JsonSchema>(uri: &Uri) -> Result<T> {
    let schema = input::schema_of::<T>();
    let field = |(name, text): (String, String)| {
        let typed = match input::types(&schema["properties"][&name]).next() {
            Some("boolean") => text.parse().ok().map(Value::Bool),
            Some("integer") => text.parse::<u64>().ok().map(Value::from),
            Some("number") => text.parse().ok().and_then(Number::from_f64).map(Value::Number),
            _ => None,
        };
        (name, typed.unwrap_or(Value::String(text)))
    };
    let fields: Value = query_pairs(uri).into_iter().map(field).collect();
    input::parse("the query", fields.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Example {
        q: String,
        #[serde(default)]
        follow: bool,
        latest: Option<usize>,
        ttl: Option<f64>,
    }

    fn parse(query: &str) -> Result<Example> {
        parse_query(&format!("/?{query}").parse().unwrap())
    }

    #[test]
    fn a_querys_values_take_the_types_of_their_fields() {
        let expected = Example { q: "1 é".into(), follow: true, latest: Some(3), ttl: Some(0.5) };
        assert_eq!(parse("q=1+%C3%A9&follow=true&latest=3&ttl=.5&timeout=1").unwrap(), expected);
        assert_eq!(parse("q=5").unwrap(), Example { q: "5".into(), follow: false, latest: None, ttl: None });
    }

    #[test]
    fn a_bad_query_is_told_what_to_send() {
        for (query, problem) in [
            ("", "`q` is required"),
            ("q=a&follow=yes", "`follow` must be true or false"),
            ("q=a&latest=many", "`latest` must be a whole number"),
            ("q=a&ttl=NaN", "`ttl` must be a number"),
        ] {
            assert_eq!(parse(query).unwrap_err().message(), format!("the query was refused: {problem}"));
        }
    }
}
