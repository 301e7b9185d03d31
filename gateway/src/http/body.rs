//! Reading a request's body, within a size and a time.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::Request,
    http::{HeaderValue, header},
    middleware::Next,
    response::Response,
};
use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{Code, Limits, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

/// A body that is held in memory must have come whole by then. A file, which may come from a pipe, need not.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// What is read of a body that its handler did not want, to keep the connection.
const UNREAD_BYTES: usize = 1 << 20;
const UNREAD_WAIT: Duration = Duration::from_secs(1);

/// Marks a response whose request must be read to its end, however long. Only for clients that have a token.
#[derive(Clone, Copy)]
pub(crate) struct DrainRequest;

/// The body of a request to the local API, which may be larger than the message that it carries.
pub(crate) async fn read_api_body(limits: &Limits, body: Body) -> Result<Vec<u8>> {
    let body_bytes = limits.body_bytes;
    let mut bytes = Vec::with_capacity(body_bytes.min(body.size_hint().lower() as usize) + 32);
    let mut reader = body_reader(body);
    let largest = largest_api_request(limits);
    let read = with_upload_timeout((&mut reader).take(largest as u64 + 1).read_to_end(&mut bytes)).await?;
    read.map_err(|error| Code::InvalidInput.because(error))?;
    if bytes.len() > largest {
        drain(reader).await;
        let cause = format!("a body has at most {body_bytes} bytes (limits.body_bytes)");
        return Err(Code::TooLarge.because(cause));
    }
    Ok(bytes)
}

/// A JSON escape can spend six bytes on one byte of a message, and the fields around it need room too.
pub(crate) fn largest_api_request(limits: &Limits) -> usize {
    6 * limits.body_bytes + (2 << 20)
}

/// The JSON of a request from outside the node's API.
pub(crate) async fn read_json(limits: &Limits, body: Body) -> Result<Option<serde_json::Value>> {
    let bytes = read_body(limits, body).await?;
    (!bytes.is_empty()).then(|| limits.parse_json("the request", &bytes)).transpose()
}

pub(crate) async fn read_body(limits: &Limits, body: Body) -> Result<Bytes> {
    with_upload_timeout(to_bytes(body, limits.body_bytes)).await?.map_err(|_| {
        Code::TooLarge
            .because(format_args!("a request has at most {} bytes (limits.body_bytes)", limits.body_bytes))
    })
}

pub(crate) fn body_reader(body: Body) -> impl AsyncRead + Unpin {
    StreamReader::new(body.into_data_stream().map_err(std::io::Error::other))
}

/// Reads the rest of a refused request. A client that is still writing would otherwise see a broken
/// connection in place of the error.
pub(crate) async fn drain(mut body: impl AsyncRead + Unpin) {
    let _ = with_upload_timeout(tokio::io::copy(&mut body, &mut tokio::io::sink())).await;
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
    if response.extensions().get::<DrainRequest>().is_some() {
        drain(body_reader(lend())).await;
    }
    if !matches!(tokio::time::timeout(UNREAD_WAIT, to_bytes(lend(), UNREAD_BYTES)).await, Ok(Ok(_))) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn with_upload_timeout<T>(reading: impl Future<Output = T>) -> Result<T> {
    let late =
        |_| Code::Timeout.because(format_args!("the request's body did not come within {UPLOAD_TIMEOUT:?}"));
    tokio::time::timeout(UPLOAD_TIMEOUT, reading).await.map_err(late)
}
