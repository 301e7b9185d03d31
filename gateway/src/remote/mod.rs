//! The API for other machines: over TLS, behind a reverse proxy, or through Keryx. It has no console and none
//! of `connect`'s endpoints.

mod guard;
mod guesses;
mod peers;

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state};
use guard::Guard;
use keryx_node::{Code, Result};
use tokio::net::TcpListener;

use crate::{
    http::{ConnectionLimits, Listener, Server, Tls, TlsFiles},
    local,
    options::Options,
    state::Shared,
};

pub(crate) async fn bind(options: &Options) -> Result<Option<Listener>> {
    let Some(address) = options.remote_api else { return Ok(None) };
    let cannot = |cause: &dyn std::fmt::Display| {
        Code::InvalidInput.because(format_args!("cannot serve `remote-api` on {address}: {cause}"))
    };
    let tls = match (options.tls_cert.clone(), options.tls_key.clone()) {
        (Some(certificates), Some(key)) => Some(Tls::load(TlsFiles { certificates, key })?),
        (None, None) if address.ip().is_loopback() => None,
        (None, None) => {
            return Err(cannot(
                &"tokens would cross the network in the clear; give `tls-cert` and `tls-key`, or a loopback address behind a reverse proxy",
            ));
        }
        _ => return Err(Code::InvalidInput.because("give both `tls-cert` and `tls-key`, or neither")),
    };
    let socket = TcpListener::bind(address).await.map_err(|error| cannot(&error))?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", socket.local_addr().map_err(|error| cannot(&error))?);
    // Its clients too follow an inbox for as long as they run.
    Ok(Some(Listener { socket, url, tls, limits: ConnectionLimits::LOCAL }))
}

/// Starts whichever ways in are turned on.
pub(crate) fn serve(
    shared: &Shared,
    listener: Option<Listener>,
    through_keryx: bool,
) -> Result<Option<Server>> {
    if listener.is_none() && !through_keryx {
        return Ok(None);
    }
    let guard = Arc::new(Guard::new(shared.clone()));
    let router: Router = local::api(shared).layer(from_fn_with_state(guard.clone(), guard::check));
    if through_keryx {
        tokio::spawn(peers::serve(shared.node.remote_requests()?, guard, router.clone()));
        tracing::info!("taking commands from other machines through Keryx");
    }
    Ok(listener.map(|listener| {
        tracing::info!(url = listener.url, "serving the API to other machines");
        shared.remote_api.get_or_init(|| listener.url.clone());
        listener.serve(router)
    }))
}
