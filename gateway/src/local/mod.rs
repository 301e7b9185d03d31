//! The listener of the local API, and what stands between it and the routes.

mod events;
mod guard;
mod session;

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
    path::Path,
};

use axum::{
    Router,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
pub(crate) use guard::run_as;
use keryx_io::file::write_private;
use keryx_node::{Code, Result};
use tokio::net::TcpListener;

use crate::{
    connect, console,
    http::{ConnectionLimits, Listener},
    routes,
    state::Shared,
};

/// Below those that systems hand out, so that the port is still free at the next start.
const PORTS: Range<u16> = 20_000..32_000;
const PORT_FILE: &str = "api.port";

/// The routes alone. Each request must have been [given its access](run_as).
pub(crate) fn api(shared: &Shared) -> Router {
    let api = routes::router().with_state(shared.clone());
    Router::new()
        .route("/v1/session", get(session::open).with_state((shared.clone(), api.clone())))
        .fallback_service(api.layer(from_fn(events::if_accepted)))
}

pub(crate) fn router(shared: &Shared) -> Router {
    api(shared)
        .layer(from_fn_with_state(shared.clone(), guard::token))
        .merge(connect::local_router().with_state(shared.clone()))
        .merge(console::router(shared.console.clone()))
        .layer(from_fn(guard::origin))
}

pub(crate) async fn bind(home: &Path, address: Option<SocketAddr>) -> Result<Listener> {
    let address = address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let cannot = |cause: &dyn std::fmt::Display| {
        Code::InvalidInput.because(format_args!("cannot serve the API on {address}: {cause}"))
    };
    if !address.ip().is_loopback() {
        return Err(cannot(
            &"it can run programs, so it binds to loopback only, such as 127.0.0.1; see --remote-api",
        ));
    }
    let listener = match address.port() {
        0 => bind_as_before(home, address).await,
        _ => TcpListener::bind(address).await,
    };
    let listener = listener.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            cannot(&"the port is already in use; stop what uses it, or choose another with --api")
        }
        _ => cannot(&error),
    })?;
    let url = format!("http://{}", listener.local_addr().map_err(|error| cannot(&error))?);
    Ok(Listener { socket: listener, url, tls: None, limits: ConnectionLimits::LOCAL })
}

/// The URLs of `connect` are pasted into other programs, so the port must outlast a restart.
async fn bind_as_before(home: &Path, address: SocketAddr) -> std::io::Result<TcpListener> {
    let path = home.join(PORT_FILE);
    let before = std::fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u16>().ok());
    for port in before.into_iter().chain((0..32).map(|_| rand::random_range(PORTS))) {
        let Ok(listener) = TcpListener::bind((address.ip(), port)).await else { continue };
        match before {
            Some(before) if before == port => {}
            Some(before) => {
                tracing::warn!(before, port, "the API's port is taken, so `connect` URLs differ for now")
            }
            None => write_private(&path, format!("{port}\n").as_bytes()).map_err(std::io::Error::other)?,
        }
        return Ok(listener);
    }
    TcpListener::bind(address).await
}
