//! The endpoint for Prometheus and for a supervisor's probes. It needs no token.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use keryx_node::{Code, Node, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::http::{ConnectionLimits, Listener};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

pub(crate) async fn bind(address: Option<SocketAddr>) -> Result<Option<Listener>> {
    let Some(address) = address else { return Ok(None) };
    let cannot =
        |error| Code::InvalidInput.because(format_args!("cannot serve metrics on {address}: {error}"));
    let socket = TcpListener::bind(address).await.map_err(cannot)?;
    let url = format!("http://{}/metrics", socket.local_addr().map_err(cannot)?);
    Ok(Some(Listener { socket, url, tls: None, limits: ConnectionLimits::ANYONE }))
}

/// The node is not ready until `set_up` has ended.
pub(crate) fn router(node: Node, set_up: CancellationToken) -> Router {
    let probed = |outcome: Result<()>| answer(PLAIN, outcome.map(|()| "ok\n".into()));
    Router::new()
        .route("/metrics", get(async |State(node): State<Node>| answer(OPEN_METRICS, node.metrics().await)))
        .route(
            "/healthz",
            get(move |State(node): State<Node>| async move { probed(node.check_health().await) }),
        )
        .route(
            "/readyz",
            get(move |State(node): State<Node>| async move { probed(check_readiness(&node, &set_up).await) }),
        )
        .fallback(async || (StatusCode::NOT_FOUND, "This serves /metrics, /healthz and /readyz.\n"))
        .with_state(node)
}

async fn check_readiness(node: &Node, set_up: &CancellationToken) -> Result<()> {
    if !set_up.is_cancelled() {
        return Err(Code::NodeNotRunning.because("the node is starting"));
    }
    node.check_readiness().await
}

fn answer(kind: &'static str, outcome: Result<String>) -> Response {
    match outcome {
        Ok(text) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", error.message())).into_response(),
    }
}
