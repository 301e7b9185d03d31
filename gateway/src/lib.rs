//! The HTTP side of a Keryx node: the local API that the command line uses, and the Agora bridge.
//!
//! It only translates. Everything it does goes through the node's public API.

mod agora;
pub mod api;
mod endpoint;
mod fetch;
mod guard;
mod http;
mod public;
mod routes;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use agora::AgoraBridge;
use axum::serve::ListenerExt;
pub use endpoint::Endpoint;
use keryx_node::{Code, Node, Result};
pub use public::PublicApi;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// How long requests in progress get to hear that the node is stopping.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

/// A node's local API, being served. Dropping it stops that.
#[derive(Debug)]
pub struct LocalApi {
    url: String,
    stop: CancellationToken,
    server: AbortOnDropHandle<std::io::Result<()>>,
    _advertised: endpoint::Advertised,
}

#[derive(Clone)]
struct Shared {
    node: Node,
    endpoint: Arc<Endpoint>,
    public: Option<Arc<str>>,
}

impl LocalApi {
    /// Serves the API on a loopback address, and writes its URL and token to the node's home folder.
    pub async fn start(node: Node, address: SocketAddr, public: Option<&PublicApi>) -> Result<Self> {
        let cannot = |cause: &dyn std::fmt::Display| {
            Code::InvalidInput.because(format_args!("cannot serve the API on {address}: {cause}"))
        };
        if !address.ip().is_loopback() {
            return Err(cannot(&"it can run programs, so it binds to loopback only, such as 127.0.0.1"));
        }
        let listener = TcpListener::bind(address).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::AddrInUse => {
                cannot(&"the port is already in use; stop what uses it, or choose another with --api")
            }
            _ => cannot(&error),
        })?;
        let url = format!("http://{}", listener.local_addr().map_err(|error| cannot(&error))?);
        let (endpoint, advertised) = Endpoint::advertise(node.home(), &url)?;
        let shared =
            Shared { node, endpoint: Arc::new(endpoint), public: public.map(|public| public.url().into()) };
        let guard = axum::middleware::from_fn_with_state(shared.clone(), guard::check);
        let router = routes::router().layer(guard).with_state(shared);

        let stop = CancellationToken::new();
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        Ok(Self {
            url,
            stop,
            server: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
            _advertised: advertised,
        })
    }

    /// Where it is served.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Stops serving. Close the node first, so that waiting requests end with an error that says why.
    pub async fn close(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.server).await;
    }
}
