//! Server-sent events, for a client that asks for them in place of JSON lines.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, stream};

use crate::http::{LINES, is_failure, read_lines};

/// Clients and proxies give up on a silent stream; httpx does after 5 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(super) async fn if_accepted(request: Request, next: Next) -> Response {
    let accept = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let wanted = accept.is_some_and(|accept| accept.contains("text/event-stream"));
    let response = next.run(request).await;
    if !wanted || response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != LINES) {
        return response;
    }
    event_stream(read_lines(response.into_body()).map(|line| (is_failure(&line), line)))
}

/// Each event is one line of JSON, with whether it is an error.
pub(crate) fn event_stream(events: impl Stream<Item = (bool, String)> + Send + 'static) -> Response {
    let frames = stream::unfold(events.boxed(), async |mut events| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, events.next()).await {
            Ok(Some((true, json))) => format!("event: error\ndata: {json}\n\n"),
            Ok(Some((false, json))) => format!("data: {json}\n\n"),
            Ok(None) => return None,
            Err(_) => ":\n\n".into(),
        };
        Some((Ok::<_, Infallible>(frame), events))
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-store")];
    (headers, Body::from_stream(frames)).into_response()
}
