//! What a route of the local API is given: the node, and the request's parameters.

use std::{collections::HashMap, str::FromStr, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::request::Parts,
};
use keryx_node::{Agent, Code, Did, Result, Trace};

use crate::{
    anp,
    api::seconds,
    http::{Failure, read_api_body, trace_in},
    state::Shared,
};

/// For what asks the network and names no time of its own.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The parts of the path and of the query string, by name.
pub(crate) struct Params {
    values: HashMap<String, String>,
    trace: Option<Trace>,
    pub(crate) shared: Shared,
}

impl FromRequestParts<Shared> for Params {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Failure> {
        let invalid = |cause| Code::InvalidInput.because(cause);
        let Query(mut values) = Query::<HashMap<String, String>>::try_from_uri(&parts.uri)
            .map_err(|rejection| invalid(rejection.body_text()))?;
        let Path(path) = Path::<HashMap<String, String>>::from_request_parts(parts, shared)
            .await
            .map_err(|rejection| invalid(rejection.body_text()))?;
        values.extend(path);
        Ok(Self { values, trace: trace_in(&parts.headers), shared: shared.clone() })
    }
}

impl Params {
    pub(crate) fn node(&self) -> &keryx_node::Node {
        &self.shared.node
    }

    /// The local agent that the path names.
    pub(crate) fn agent(&self) -> Result<Agent> {
        Ok(self.node().agent(&self.required::<String>("agent")?)?.traced(self.trace))
    }

    pub(crate) fn optional<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        self.values
            .get(name)
            .map(|text| {
                text.parse().map_err(|error| Code::InvalidInput.because(format_args!("{name}: {error}")))
            })
            .transpose()
    }

    pub(crate) fn required<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Code::InvalidInput.because(format_args!("the parameter {name} is required")))
    }

    /// The key of the agent that a parameter names in any way.
    pub(crate) async fn key(&self, name: &str) -> Result<Did> {
        self.node().key_of(&self.required(name)?).await
    }

    /// Calls ANP agents in the name of the agent that the path names.
    pub(crate) fn anp(&self) -> Result<anp::Client> {
        Ok(anp::Client {
            fetcher: self.node().fetcher().clone(),
            signer: self.agent()?.request_signer(),
            limits: self.node().limits().clone(),
            trace: self.trace,
        })
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub(crate) fn timeout(&self) -> Result<Option<Duration>> {
        self.optional("timeout")?.map(|secs| seconds("timeout", secs)).transpose()
    }

    /// Bounds a wait for the network.
    pub(crate) async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.timeout()?.unwrap_or(DEFAULT_TIMEOUT);
        let late = |_| {
            Code::Timeout.because(format_args!(
                "the network did not answer within {timeout:?}; allow it longer with --timeout"
            ))
        };
        tokio::time::timeout(timeout, work).await.map_err(late)?
    }
}

/// A JSON request body, whatever its content type says.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: serde::de::DeserializeOwned> FromRequest<Shared> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        let bytes = read_api_body(shared.node.limits(), request.into_body()).await?;
        let body = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        Ok(Self(body.map_err(|error| {
            Code::InvalidInput.because(format_args!("the request's JSON was refused: {error}"))
        })?))
    }
}
