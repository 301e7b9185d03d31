//! Server-sent events, for a client that asks for them in place of JSON lines.

use axum::{extract::Request, http::header, middleware::Next, response::Response};
use futures::StreamExt;

use crate::http::{LINES, ServerEvent, event_stream, header_text, is_failure, read_lines};

pub(super) async fn if_accepted(request: Request, next: Next) -> Response {
    let accept = header_text(request.headers(), header::ACCEPT);
    let wanted = accept.is_some_and(|accept| accept.contains("text/event-stream"));
    let response = next.run(request).await;
    if !wanted || response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != LINES) {
        return response;
    }
    event_stream(
        read_lines(response.into_body()).map(|json| ServerEvent { is_error: is_failure(&json), json }),
    )
}
