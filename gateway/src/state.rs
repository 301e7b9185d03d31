//! The state of a running gateway. The bridges lie below it, and are handed only their own parts.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
};

use axum::extract::FromRef;
use keryx_io::fetch::Fetcher;
use keryx_node::{Node, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{a2a, api::Status, console, endpoint::Endpoint, mcp, program::Programs, wake::Wakers};

/// A handle to the state, which is cheap to clone.
#[derive(Clone)]
pub(crate) struct Shared(Arc<State>);

pub(crate) struct State {
    pub(crate) node: Node,
    pub(crate) fetcher: Fetcher,
    pub(crate) endpoint: Endpoint,
    pub(crate) public_url: Option<String>,
    metrics_url: Option<String>,
    /// Where the API listens for other machines, once it does.
    pub(crate) remote_api: OnceLock<String>,
    pub(crate) console: Arc<console::Sessions>,
    pub(crate) programs: Programs,
    pub(crate) mcp_hosts: mcp::Hosts,
    pub(crate) a2a: Arc<a2a::Service>,
    pub(crate) wakers: Arc<Wakers>,
    /// Changes whenever a token or a connection is removed.
    pub(crate) revocations: watch::Sender<()>,
    /// Cancelled when a client of the API asks the node to stop.
    pub(crate) stop_asked: CancellationToken,
    /// Cancelled when the gateway stops serving.
    pub(crate) closed: CancellationToken,
}

impl Shared {
    pub(crate) fn new(
        node: Node,
        programs: Programs,
        endpoint: Endpoint,
        public_url: Option<String>,
        metrics_url: Option<String>,
    ) -> Self {
        let closed = CancellationToken::new();
        Self(Arc::new(State {
            a2a: a2a::Service::start(&node, closed.clone()),
            wakers: Wakers::start(&node, closed.clone()),
            fetcher: Fetcher::new(node.fetch_from(), node.proxy()),
            console: Arc::new(console::Sessions::load(node.home(), endpoint.clone())),
            node,
            endpoint,
            public_url,
            metrics_url,
            remote_api: OnceLock::new(),
            mcp_hosts: mcp::Hosts::default(),
            programs,
            revocations: watch::Sender::new(()),
            stop_asked: CancellationToken::new(),
            closed,
        }))
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        let mut node = self.node.status().await?;
        node.warnings.extend(mcp::warnings(&self.node).await?);
        Ok(Status {
            node,
            api: self.endpoint.url.clone(),
            public: self.public_url.clone(),
            metrics: self.metrics_url.clone(),
        })
    }
}

impl Deref for Shared {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl FromRef<Shared> for Node {
    fn from_ref(shared: &Shared) -> Self {
        shared.node.clone()
    }
}
