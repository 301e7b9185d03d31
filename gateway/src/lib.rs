//! The HTTP side of a Keryx node: the local API, the console, metrics, and the bridges to programs, MCP, A2A, ANP and Agora.
//!
//! It only translates. Everything it does goes through the node's public API.
//!
//! # What is supported
//!
//! Everything that these pages show, and the HTTP and JSON that a gateway serves. Hidden items are shared
//! with the `keryx` command alone. Any release may change them, and the `unstable` feature.

mod a2a;
mod agora;
mod anp;
#[doc(hidden)]
pub mod api;
mod backend;
mod connect;
mod console;
mod endpoint;
mod http;
mod json;
mod local;
#[doc(hidden)]
pub mod mcp;
mod metrics;
mod program;
mod public;
mod routes;
mod tls;
mod tunnel;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

#[doc(inline)]
pub use api::Status;
use endpoint::Advertised;
pub use endpoint::Endpoint;
use keryx_node::{Builder, Node, Result};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

/// What fuzzers need of the gateway's insides. Any release may change it.
#[cfg(feature = "unstable")]
pub mod unstable {
    pub use crate::{anp::fuzz::signature_base, mcp::exposure::fits_template};
}

/// Where a [`Gateway`] listens.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A loopback address for the local API. The default is a free port, and then the same one at
    /// each start.
    pub api: Option<SocketAddr>,
    /// Where outsiders are served, if they are.
    pub public: Option<SocketAddr>,
    /// The URL by which outsiders reach that address, as through a reverse proxy.
    pub public_url: Option<String>,
    /// A PEM file with the certificate chain for that address. It may be renewed while the gateway runs.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    pub tls_key: Option<PathBuf>,
    /// Where `/metrics`, `/healthz` and `/readyz` are served, to anyone who can reach it.
    pub metrics: Option<SocketAddr>,
}

/// The bridges of one node, before it has started.
#[derive(Default)]
pub struct Bridges {
    programs: program::Programs,
}

impl Bridges {
    /// Lets the node's agents stand for programs and for MCP, A2A, ANP and Agora servers.
    pub fn install(&self, builder: Builder) -> Builder {
        builder
            .bridge(program::KIND, self.programs.clone())
            .bridge(mcp::KIND, mcp::McpBridge)
            .bridge(a2a::KIND, a2a::A2aBridge)
            .bridge(anp::KIND, anp::AnpBridge)
            .bridge(agora::KIND, agora::AgoraBridge)
    }
}

/// A node's HTTP endpoints, being served. Dropping it stops that.
pub struct Gateway {
    shared: Shared,
    closed: DropGuard,
    servers: Vec<http::Server>,
    _advertised: Advertised,
}

/// What every route is given.
type Shared = Arc<State>;

struct State {
    node: Node,
    endpoint: Endpoint,
    public: Option<String>,
    metrics: Option<String>,
    console: console::Sessions,
    programs: program::Programs,
    tasks: a2a::Running,
    anp: anp::Tokens,
    /// Changes whenever a token or a connection is removed.
    revocations: watch::Sender<()>,
    stop_asked: CancellationToken,
    closed: CancellationToken,
}

impl Gateway {
    /// Starts serving, and writes the local API's URL and token to the node's home folder.
    pub async fn start(node: Node, bridges: Bridges, options: Options) -> Result<Self> {
        let outside = public::bind(&options).await?;
        let watched = metrics::bind(options.metrics).await?;
        let (listener, url) = local::bind(node.home(), options.api).await?;
        let (endpoint, advertised) = Endpoint::advertise(node.home(), &url)?;
        let shared = Arc::new(State {
            node,
            endpoint,
            public: outside.as_ref().map(|(_, url)| url.clone()),
            metrics: watched.as_ref().map(|(_, url)| url.clone()),
            console: console::Sessions::default(),
            programs: bridges.programs,
            tasks: a2a::Running::default(),
            anp: anp::Tokens::default(),
            revocations: watch::Sender::new(()),
            stop_asked: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        let servers = [
            Some(listener.serve(local::router(&shared))),
            outside.map(|(listener, _)| listener.serve(public::router(&shared))),
            watched.map(|(listener, _)| listener.serve(metrics::router(shared.node.clone()))),
        ];
        let closed = shared.closed.clone().drop_guard();
        let servers = servers.into_iter().flatten().collect();
        Ok(Self { shared, closed, servers, _advertised: advertised })
    }

    /// The node's status, with these endpoints.
    pub async fn status(&self) -> Result<Status> {
        self.shared.status().await
    }

    /// Waits until a client of the API asks the node to stop.
    pub async fn stop_asked(&self) {
        self.shared.stop_asked.cancelled().await;
    }

    /// Stops serving. Close the node first, so that waiting requests end with an error that says why.
    pub async fn close(self) {
        drop(self.closed);
        futures::future::join_all(self.servers.into_iter().map(http::Server::close)).await;
    }
}

impl State {
    async fn status(&self) -> Result<Status> {
        let mut node = self.node.status().await?;
        node.warnings.extend(mcp::warnings(&self.node).await?);
        Ok(Status {
            node,
            api: self.endpoint.url.clone(),
            public: self.public.clone(),
            metrics: self.metrics.clone(),
        })
    }
}
