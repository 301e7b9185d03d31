//! Reading a server's stream of events.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{StreamExt, stream::BoxStream};
use keryx_node::{Code, Error, Result};
use reqwest::{Response, header::CONTENT_TYPE};
use sse_stream::{Sse, SseStream};

use super::header_text;

pub(crate) fn is_event_stream(response: &Response) -> bool {
    header_text(response.headers(), CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/event-stream"))
}

/// An error is `too_large` for an event over `largest`, `outcome_unknown` for a broken connection,
/// and otherwise `invalid_input`.
pub(crate) fn read_events(response: Response, largest: usize) -> BoxStream<'static, Result<Sse>> {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|_| Code::OutcomeUnknown.because("its stream broke off"))?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) > largest {
            return Err(Code::TooLarge.because(format_args!("an event has over {largest} bytes")));
        }
        Ok(chunk)
    });
    let events = SseStream::from_bytes_stream(bytes).map(move |event| {
        unparsed.store(0, Ordering::Relaxed);
        event.map_err(|error| match error {
            sse_stream::Error::Body(cause) => cause
                .downcast::<Error>()
                .map_or_else(|cause| Code::OutcomeUnknown.because(cause), |error| *error),
            sse_stream::Error::Utf8Parse(_) => Code::InvalidInput.because("an event is not UTF-8"),
            _ => Code::InvalidInput.because("its stream has a line that is no part of an event"),
        })
    });
    events.boxed()
}
