//! The HTTP side of a Keryx node: the local API, the console, metrics, and the bridges to programs, MCP, A2A, ANP, Agora and OpenAPI.
//!
//! It only translates. Everything it does goes through the node's public API.
//!
//! # What is supported
//!
//! Everything that these pages show, and the HTTP and JSON that a gateway serves. Hidden items are shared
//! with the `keryx` command and the testnet alone. Any release may change them, and the `unstable` feature.

mod a2a;
mod agora;
mod anp;
#[doc(hidden)]
pub mod api;
mod backend;
mod bridges;
mod connect;
mod console;
mod endpoint;
mod guest;
mod http;
mod input;
mod json;
mod local;
#[doc(hidden)]
pub mod mcp;
mod metrics;
#[doc(hidden)]
pub mod oauth;
mod openapi;
mod options;
mod program;
mod public;
mod remote;
mod routes;
mod schema;
mod state;
#[cfg(test)]
mod testing;
mod thing;
mod tokens;
mod tunnel;
mod wake;

#[doc(inline)]
pub use api::Status;
pub use bridges::Bridges;
use endpoint::Advertised;
pub use endpoint::Endpoint;
use keryx_node::{Node, Result};
pub use options::Options;
use state::Shared;
use tokio_util::sync::{CancellationToken, DropGuard};

/// What fuzzers need of the gateway's insides. Any release may change it.
#[cfg(feature = "unstable")]
pub mod unstable {
    pub use crate::{
        anp::fuzz::{open_changed, signature_base},
        mcp::{exposure::fits_template, reread_message},
        openapi::fuzz::openapi_urls,
    };
}

/// A node's HTTP endpoints, being served. Dropping it stops that.
pub struct Gateway {
    shared: Shared,
    closed: DropGuard,
    set_up: CancellationToken,
    servers: Vec<http::Server>,
    _advertised: Advertised,
}

impl Gateway {
    /// Starts serving, and writes the local API's URL and token to the node's home folder.
    pub async fn start(node: Node, bridges: Bridges, options: Options) -> Result<Self> {
        node.carry_with(anp::AnpCarrier::new(&node));
        let public = public::bind(&options).await?;
        let remote = remote::bind(&options).await?;
        let metrics = metrics::bind(options.metrics).await?;
        let local = local::bind(node.home(), options.api).await?;
        let (endpoint, advertised) =
            Endpoint::advertise(node.home(), &local.url, options.api_token_file.as_deref())?;
        let port = keryx_io::http::parse_url("the API's URL", &local.url)?.port_or_known_default();
        node.serve_programs_at(&local.url, port.unwrap_or_default());
        let public_url = public.as_ref().map(|listener| listener.url.clone());
        let metrics_url = metrics.as_ref().map(|listener| listener.url.clone());
        let shared = Shared::new(node, bridges.programs, endpoint, public_url, metrics_url);

        let set_up = CancellationToken::new();
        if !options.awaits_set_up {
            set_up.cancel();
        }
        let mut servers = vec![local.serve(local::router(&shared))];
        servers.extend(remote::serve(&shared, remote, options.remote)?);
        if let Some(listener) = public {
            let router = public::router(&shared, &listener.url);
            servers.push(listener.serve(router));
        }
        if let Some(listener) = metrics {
            servers.push(listener.serve(metrics::router(shared.node.clone(), set_up.clone())));
        }
        let closed = shared.closed.clone().drop_guard();
        Ok(Self { shared, closed, set_up, servers, _advertised: advertised })
    }

    /// Lets `/readyz` succeed, if it [waits](Options::awaits_set_up) for this.
    pub fn finish_set_up(&self) {
        self.set_up.cancel();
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
        self.shared.wakers.stopped().await;
        futures::future::join_all(self.servers.into_iter().map(http::Server::close)).await;
    }
}
