//! What the local API, the public address and the metrics' address share.

mod body;
mod events;
mod reply;
mod secret;
mod server;

use std::net::IpAddr;

use axum::{
    Router,
    http::{HeaderMap, header::AsHeaderName},
    routing::MethodRouter,
};
pub(crate) use body::{
    DrainRequest, body_reader, drain, largest_api_request, read_api_body, read_body, read_json,
    read_to_the_end,
};
pub(crate) use events::{is_event_stream, read_events};
pub(crate) use keryx_io::tls::{Tls, TlsFiles};
use keryx_node::Trace;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
pub(crate) use reply::{
    Failure, LINES, Replies, Reply, ServerEvent, cut_off, event_stream, is_failure, lines, list, read_lines,
};
pub(crate) use secret::{bearer, is_secret, new_secret, unauthorized};
pub(crate) use server::{ConnectionLimits, Listener, Origin, Server};

pub(crate) const TRACEPARENT: &str = "traceparent";

/// Escapes all but what RFC 3986 calls unreserved.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `host` has no port.
pub(crate) fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub(crate) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The request's trace. A malformed header is ignored, as W3C Trace Context requires.
pub(crate) fn trace_in(headers: &HeaderMap) -> Option<Trace> {
    header_text(headers, TRACEPARENT)?.parse().ok()
}

/// Serves `path` and every path below it. The handler finds the remainder in the path parameter `rest`.
pub(crate) fn subtree<S: Clone + Send + Sync + 'static>(path: &str, handler: MethodRouter<S>) -> Router<S> {
    Router::new()
        .route(path, handler.clone())
        .route(&format!("{path}/"), handler.clone())
        .route(&format!("{path}/{{*rest}}"), handler)
}
