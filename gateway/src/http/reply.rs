//! Writing answers: one object, lines or events. Every failure has the same JSON shape.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Code, Error, Result};
use serde::Serialize;

use crate::api::Failed;

pub(crate) const LINES: &str = "application/x-ndjson";
/// Lines that are ready together are written together, up to this many.
const LINES_AT_ONCE: usize = 16;
/// Clients and proxies give up on a silent stream; httpx does after 5 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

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

/// A server-sent event.
pub(crate) struct ServerEvent {
    pub(crate) is_error: bool,
    /// One line.
    pub(crate) json: String,
}

pub(crate) fn event_stream(events: impl Stream<Item = ServerEvent> + Send + 'static) -> Response {
    let frames = stream::unfold(events.boxed(), async |mut events| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, events.next()).await {
            Ok(Some(ServerEvent { is_error: true, json })) => format!("event: error\ndata: {json}\n\n"),
            Ok(Some(ServerEvent { is_error: false, json })) => format!("data: {json}\n\n"),
            Ok(None) => return None,
            Err(_) => ":\n\n".into(),
        };
        Some((Ok::<_, Infallible>(frame), events))
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-store")];
    (headers, Body::from_stream(frames)).into_response()
}
