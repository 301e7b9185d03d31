//! Reading requests and writing responses, so that every failure has the same JSON shape.

use std::{collections::HashMap, convert::Infallible, str::FromStr, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Agent, Code, Did, Error, Limits, Result, Trace};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::{Shared, anp, api::Failed};

/// For what asks the network and names no time of its own.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Lines that are ready together are written together, up to this many.
const LINES_AT_ONCE: usize = 16;

/// An outsider's request must have come whole by then.
const UPLOAD: Duration = Duration::from_secs(30);
/// What is read of a body that its handler did not want, to keep the connection.
const UNREAD_BYTES: usize = 1 << 20;
const UNREAD_WAIT: Duration = Duration::from_secs(1);
pub(crate) const TRACEPARENT: &str = "traceparent";
pub(crate) const LINES: &str = "application/x-ndjson";

pub(crate) type Reply<T> = Result<axum::Json<T>, Failure>;
pub(crate) type Replies<T> = Result<Lines<T>, Failure>;

pub(crate) struct Failure(pub(crate) Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::InvalidInput => StatusCode::BAD_REQUEST,
            Code::Refused | Code::Revoked => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Cancelled | Code::Expired => StatusCode::GONE,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::NotUnderstood | Code::SchemaViolation => StatusCode::UNPROCESSABLE_ENTITY,
            Code::RateLimited | Code::BudgetExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unreachable | Code::OutcomeUnknown | Code::SkillFailed => StatusCode::BAD_GATEWAY,
            Code::Overloaded | Code::NodeNotRunning => StatusCode::SERVICE_UNAVAILABLE,
            Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Code::MailboxFull | Code::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, axum::Json(Failed { error: self.0 })).into_response()
    }
}

/// A JSON request body, whatever its content type says.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<Shared> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        let largest = shared.node.limits().body_bytes;
        let mut bytes = Vec::with_capacity(largest.min(request.body().size_hint().lower() as usize) + 32);
        let (mut body, limit) = (body_reader(request.into_body()), largest_request(shared) as u64);
        (&mut body)
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .await
            .map_err(|error| Code::InvalidInput.because(error))?;
        if bytes.len() as u64 > limit {
            drain(body).await;
            return Err(Code::TooLarge
                .because(format_args!("a body has at most {largest} bytes (limits.body_bytes)"))
                .into());
        }
        let body = serde_json::from_slice(&bytes);
        Ok(Self(body.map_err(|error| {
            Code::InvalidInput.because(format_args!("the request's JSON was refused: {error}"))
        })?))
    }
}

/// JSON can spend six bytes on one byte of a body.
pub(crate) fn largest_request(shared: &Shared) -> usize {
    6 * shared.node.limits().body_bytes + (2 << 20)
}

/// The JSON of a request from outside the node's API.
pub(crate) async fn read_json(limits: &Limits, body: Body) -> Result<Option<serde_json::Value>> {
    let bytes = read_body(limits, body).await?;
    (!bytes.is_empty()).then(|| keryx_node::support::parse_json(limits, "the request", &bytes)).transpose()
}

pub(crate) async fn read_body(limits: &Limits, body: Body) -> Result<Bytes> {
    let bytes = tokio::time::timeout(UPLOAD, to_bytes(body, limits.body_bytes)).await;
    bytes.map_err(|_| Code::Timeout.because("the request came too slowly"))?.map_err(|_| {
        Code::TooLarge.because(format_args!("a request has at most {} bytes", limits.body_bytes))
    })
}

pub(crate) fn body_reader(body: Body) -> impl AsyncRead + Unpin {
    StreamReader::new(body.into_data_stream().map_err(std::io::Error::other))
}

/// Reads the rest of a refused request. A client that is still writing would otherwise see a broken
/// connection in place of the error.
pub(crate) async fn drain(mut body: impl AsyncRead + Unpin) {
    let _ = tokio::time::timeout(DEFAULT_TIMEOUT, tokio::io::copy(&mut body, &mut tokio::io::sink())).await;
}

/// An answer may be ready before its request's body has come. Hyper would then close the connection
/// without saying so, and the client's next request on it would be lost.
pub(crate) async fn read_to_the_end(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let body = Arc::new(Mutex::new(body.into_data_stream().fuse()));
    let lend = || {
        let body = body.clone();
        Body::from_stream(stream::poll_fn(move |context| body.lock().poll_next_unpin(context)))
    };
    let mut response = next.run(Request::from_parts(head, lend())).await;
    if !matches!(tokio::time::timeout(UNREAD_WAIT, to_bytes(lend(), UNREAD_BYTES)).await, Ok(Ok(_))) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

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

/// One that is malformed is ignored, as W3C says.
pub(crate) fn trace_in(headers: &HeaderMap) -> Option<Trace> {
    headers.get(TRACEPARENT)?.to_str().ok()?.parse().ok()
}

pub(crate) fn seconds(name: &str, secs: f64) -> Result<Duration> {
    let duration =
        Duration::try_from_secs_f64(secs).ok().filter(|duration| duration.as_secs() < u32::MAX.into());
    duration.ok_or_else(|| {
        Code::InvalidInput
            .because(format_args!("{name} must be a number of seconds from 0 to {}", u32::MAX - 1))
    })
}

/// An answer of one JSON object a line. An error ends it, as a line with an `error` field.
pub(crate) struct Lines<T>(BoxStream<'static, Result<T>>);

pub(crate) fn lines<T>(items: impl Stream<Item = Result<T>> + Send + 'static) -> Replies<T> {
    Ok(Lines(items.boxed()))
}

pub(crate) fn list<T: Send + 'static>(items: Vec<T>) -> Replies<T> {
    lines(stream::iter(items).map(Ok))
}

impl<T: Serialize + Send + 'static> IntoResponse for Lines<T> {
    fn into_response(self) -> Response {
        let items = stream::unfold(Some(self.0), async |items| {
            let mut items = items?;
            let item = items.next().await?;
            let rest = item.is_ok().then_some(items);
            Some((item, rest))
        });
        let chunks = items.ready_chunks(LINES_AT_ONCE).map(|items| {
            let mut chunk = Vec::with_capacity(2048 * items.len());
            for item in items {
                // Our own types always serialise, and a vector always takes the bytes.
                let _ = match item {
                    Ok(item) => serde_json::to_writer(&mut chunk, &item),
                    Err(error) => serde_json::to_writer(&mut chunk, &Failed { error }),
                };
                chunk.push(b'\n');
            }
            Ok::<_, Infallible>(chunk)
        });
        ([(header::CONTENT_TYPE, LINES)], Body::from_stream(chunks)).into_response()
    }
}

/// The lines of one of our own answers, whose chunks are whole lines.
pub(crate) fn read_lines(body: Body) -> impl Stream<Item = String> + Unpin {
    body.into_data_stream().flat_map(|chunk| {
        let chunk = chunk.unwrap_or_default();
        stream::iter(str::from_utf8(&chunk).unwrap_or_default().lines().map(String::from).collect::<Vec<_>>())
    })
}

pub(crate) fn is_failure(line: &str) -> bool {
    line.starts_with(r#"{"error":"#)
}

/// Breaks off a response that is still streaming once its right to be read has `ended`.
pub(crate) fn cut_off(response: Response, ended: impl Future<Output = ()> + Send + 'static) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), Box::pin(ended))), async |state| {
            let (mut chunks, mut ended) = state?;
            tokio::select! {
                biased;
                () = &mut ended => Some((Err(axum::Error::new("access was revoked")), None)),
                chunk = chunks.next() => Some((chunk?, Some((chunks, ended)))),
            }
        }))
    })
}

pub(crate) fn new_secret() -> String {
    data_encoding::HEXLOWER.encode(&rand::random::<[u8; 32]>())
}

pub(crate) fn is_secret(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}
