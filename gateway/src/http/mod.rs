//! What the local API, the public address and the metrics' address share.

mod body;
mod params;
mod reply;
mod secret;
mod server;

use axum::http::{HeaderMap, header::AsHeaderName};
pub(crate) use body::{JsonBody, body_reader, drain, largest_request, read_body, read_json};
use keryx_node::Trace;
pub(crate) use params::{Params, seconds};
pub(crate) use reply::{
    Failure, LINES, Replies, Reply, cut_off, event_stream, is_failure, lines, list, read_lines,
};
pub(crate) use secret::{bearer, is_secret, new_secret, unauthorized};
pub(crate) use server::{Audience, Listener, Origin, Server};

pub(crate) const TRACEPARENT: &str = "traceparent";

pub(crate) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// One that is malformed is ignored, as W3C says.
pub(crate) fn trace_in(headers: &HeaderMap) -> Option<Trace> {
    header_text(headers, TRACEPARENT)?.parse().ok()
}
