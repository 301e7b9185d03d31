//! The streamable HTTP transport, in which each message is a POST.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, HeaderValue, header::ACCEPT};
use futures::{StreamExt, future::BoxFuture};
use keryx_node::{Code, Error};
use parking_lot::Mutex;
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    connection::Transport,
    endpoint::{Endpoint, fault_of},
    router::{Router, broke_off, own_id, turned_away},
};
use crate::{
    http::{is_event_stream, read_events},
    mcp::{
        Fault,
        event::too_large,
        headers::{REVISION, SESSION},
        rpc::{Message, bad_response},
    },
};

/// Before a stream is opened again, unless the server says otherwise.
const RETRY: Duration = Duration::from_secs(1);
/// So that a server cannot make the node spin.
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
/// For the stream of unrelated messages to open. Some servers send its head only with its first event.
const OPENING: Duration = Duration::from_secs(1);
const ENDING: Duration = Duration::from_secs(2);
const LARGEST_ERROR: usize = 1 << 20;

pub(super) struct Http {
    endpoint: Arc<Endpoint>,
    router: Arc<Router>,
    /// The session and the revision, once the server has named them.
    session: Mutex<HeaderMap>,
}

/// How far a stream has been read.
struct Place {
    last_event: Option<String>,
    retry: Duration,
}

impl Http {
    pub(super) fn new(endpoint: Arc<Endpoint>, router: Arc<Router>) -> Arc<Self> {
        Arc::new(Self { endpoint, router, session: Mutex::default() })
    }

    async fn post(&self, message: Value, mut headers: HeaderMap) -> Result<(), Fault> {
        let id = message.get("method").and(message["id"].as_u64());
        let has_session = self.session.lock().contains_key(SESSION);
        headers.extend(self.session.lock().clone());
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let url = &self.endpoint.web.url;
        let fill = |request: reqwest::RequestBuilder| request.headers(headers.clone()).json(&message);
        let response = self.endpoint.send(Method::POST, url, fill).await?;
        let Some(id) = id else { return Ok(()) };
        if !response.status().is_success() {
            return Err(self.refusal(response, id, has_session).await);
        }
        if message["method"] == "initialize"
            && let Some(session) = response.headers().get(SESSION)
        {
            self.session.lock().insert(SESSION, session.clone());
        }
        if is_event_stream(&response) {
            return self.follow(response, id).await;
        }
        let body = keryx_io::http::read(response, self.router.limits.body_bytes).await.map_err(unreadable)?;
        self.router.receive(&body, Some(id))?;
        if self.router.is_pending(id) { Err(bad_response("it is not for this request")) } else { Ok(()) }
    }

    async fn refusal(&self, response: Response, id: u64, has_session: bool) -> Fault {
        let status = response.status();
        let body = keryx_io::http::read(response, LARGEST_ERROR).await.unwrap_or_default();
        let own = match Message::parse(&self.router.limits, &body) {
            Ok(Message::Response { id: answered, outcome: Err(fault) }) if own_id(&answered) == Some(id) => {
                Some(fault)
            }
            _ => None,
        };
        // A server that has restarted turns away its old sessions, and not always with the 404 that MCP asks for.
        let is_about_session =
            own.as_ref().is_none_or(|fault| fault.message.to_lowercase().contains("session"));
        if has_session
            && is_about_session
            && matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
        {
            return turned_away("its session has ended");
        }
        match own {
            Some(fault) if status != StatusCode::UNAUTHORIZED => fault,
            _ => fault_of(status),
        }
    }

    /// Reads a request's stream. A server that numbers its events may close it early, to be asked for the rest.
    async fn follow(&self, mut response: Response, id: u64) -> Result<(), Fault> {
        let mut place = Place { last_event: None, retry: RETRY };
        loop {
            let read = self.read(response, Some(id), &mut place).await;
            if !self.router.is_pending(id) {
                return Ok(());
            }
            match read {
                Err(fault) if fault.cause() != Some(Code::OutcomeUnknown) => return Err(fault),
                _ if place.last_event.is_none() => return Err(broke_off()),
                _ => sleep(place.retry).await,
            }
            response = self.open(&place).await.ok().filter(is_event_stream).ok_or_else(broke_off)?;
        }
    }

    async fn read(&self, response: Response, related: Option<u64>, place: &mut Place) -> Result<(), Fault> {
        let mut events = read_events(response, self.router.limits.body_bytes);
        while let Some(event) = events.next().await {
            let event = event.map_err(unreadable)?;
            place.last_event = event.id.or(place.last_event.take());
            place.retry = event.retry.map_or(place.retry, Duration::from_millis).max(SHORTEST_RETRY);
            match (event.event.as_deref(), event.data.filter(|data| !data.trim().is_empty())) {
                (Some("endpoint"), _) => return Err(bad_response("it is of the older SSE transport")),
                (None | Some("message" | "error"), Some(data)) => {
                    self.router.receive(data.as_bytes(), related)?
                }
                _ => {}
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn open(&self, place: &Place) -> Result<Response, Fault> {
        let mut headers = self.session.lock().clone();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(id) = place.last_event.as_ref().and_then(|id| HeaderValue::try_from(id).ok()) {
            headers.insert("last-event-id", id);
        }
        self.endpoint
            .send(Method::GET, &self.endpoint.web.url, |request| request.headers(headers.clone()))
            .await
    }

    /// Reads what the server says outside any request, if it has a stream for that.
    async fn listen(&self, opened: oneshot::Sender<()>) {
        let mut place = Place { last_event: None, retry: RETRY };
        let mut opened = Some(opened);
        loop {
            let response = self.open(&place).await;
            let is_first = opened.take().is_some();
            match response {
                Ok(response) if response.status().is_success() && is_event_stream(&response) => {
                    let _ = self.read(response, None, &mut place).await;
                }
                _ if is_first => return,
                // A proxy may fail for a moment, and the server may still have the stream that broke (409).
                Ok(response) if matches!(response.status().as_u16(), 409 | 429 | 500..) => sleep(RETRY).await,
                Err(fault) if fault.cause() != Some(Code::Unreachable) => sleep(RETRY).await,
                _ => return self.router.close(&broke_off()),
            }
            sleep(place.retry).await;
        }
    }
}

impl Transport for Http {
    fn send(self: Arc<Self>, message: Value, headers: HeaderMap) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async move {
            self.post(message, headers).await.inspect_err(|fault| {
                if fault.cause() == Some(Code::Unreachable) {
                    // Other requests may be turned away too, and then each can say so for itself.
                    self.router.closed.cancel();
                }
            })
        })
    }

    fn begin(self: Arc<Self>, revision: &str) -> BoxFuture<'static, ()> {
        if let Ok(revision) = HeaderValue::try_from(revision) {
            self.session.lock().insert(REVISION, revision);
        }
        Box::pin(async move {
            let (opened, has_opened) = oneshot::channel();
            let closed = self.router.closed.clone();
            tokio::spawn(closed.run_until_cancelled_owned(async move { self.listen(opened).await }));
            let _ = timeout(OPENING, has_opened).await;
        })
    }

    fn end(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let headers = std::mem::take(&mut *self.session.lock());
        Box::pin(async move {
            if headers.contains_key(SESSION) {
                let url = &self.endpoint.web.url;
                let ending =
                    self.endpoint.send(Method::DELETE, url, |request| request.headers(headers.clone()));
                let _ = timeout(ENDING, ending).await;
            }
        })
    }

    fn has_responses(&self) -> bool {
        true
    }
}

pub(super) fn unreadable(error: Error) -> Fault {
    match error.code() {
        Code::TooLarge => too_large(),
        Code::InvalidInput => bad_response(error.message()),
        _ => broke_off(),
    }
}
