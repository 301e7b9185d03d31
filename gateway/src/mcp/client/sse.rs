//! The HTTP transport of revision 2024-11-05: one stream has all that the server says, and names where to post.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, header::ACCEPT};
use futures::{StreamExt, future::BoxFuture};
use keryx_node::Code;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::{
    connection::Transport,
    endpoint::{Endpoint, fault_of},
    http::unreadable,
    router::{Router, broke_off, turned_away},
};
use crate::{
    http::{is_event_stream, read_events},
    mcp::Fault,
};

/// Such a server names the place to post at once.
const NAMING: Duration = Duration::from_secs(5);

pub(super) struct Sse {
    endpoint: Arc<Endpoint>,
    router: Arc<Router>,
    messages: Url,
}

impl Sse {
    /// `None` if the server is of another kind.
    pub(super) async fn open(
        endpoint: Arc<Endpoint>,
        router: Arc<Router>,
    ) -> Result<Option<Arc<Self>>, Fault> {
        let url = &endpoint.web.url;
        let opening = async {
            let response =
                endpoint.send(Method::GET, url, |request| request.header(ACCEPT, "text/event-stream"));
            let response = response.await.ok().filter(is_event_stream)?;
            let mut events = read_events(response, router.limits.body_bytes);
            loop {
                let event = events.next().await?.ok()?;
                if event.event.as_deref() == Some("endpoint") {
                    return Some((url.join(event.data?.trim()).ok()?, events));
                }
            }
        };
        let Ok(Some((messages, mut events))) = tokio::time::timeout(NAMING, opening).await else {
            return Ok(None);
        };
        if messages.origin() != url.origin() {
            let cause = "it is of the older SSE transport, and wants its messages sent to another server";
            return Err(Code::SkillFailed.because(cause).into());
        }
        let reader = router.clone();
        tokio::spawn(router.closed.clone().run_until_cancelled_owned(async move {
            while let Some(event) = events.next().await {
                let data = match event {
                    Ok(event) if matches!(event.event.as_deref(), None | Some("message")) => event.data,
                    Ok(_) => None,
                    Err(error) => return reader.close(&unreadable(error)),
                };
                if let Some(data) = data.filter(|data| !data.trim().is_empty())
                    && let Err(fault) = reader.receive(data.as_bytes(), None)
                {
                    reader.fail_all(&fault);
                }
                tokio::task::coop::consume_budget().await;
            }
            reader.close(&broke_off());
        }));
        Ok(Some(Arc::new(Self { endpoint, router, messages })))
    }
}

impl Transport for Sse {
    fn send(self: Arc<Self>, message: Value, _: HeaderMap) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async move {
            let response =
                self.endpoint.send(Method::POST, &self.messages, |request| request.json(&message)).await;
            let fault = match response.map(|response| response.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(StatusCode::NOT_FOUND) => turned_away("its session has ended"),
                Ok(status) => fault_of(status),
                Err(fault) => fault,
            };
            if fault.cause() == Some(Code::Unreachable) {
                self.router.close(&broke_off());
            }
            Err(fault)
        })
    }
}
