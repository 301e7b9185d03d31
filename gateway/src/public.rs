//! The address for outsiders: DID documents, and agents in ANP, A2A and Agora.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Path, Request, State},
    middleware::from_fn_with_state,
    response::Response,
    routing::any,
};
use keryx_io::http::parse_url;
use keryx_node::{Code, Result};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    a2a, agora, anp, connect, guest,
    http::{ConnectionLimits, Failure, Listener, Origin, Tls, TlsFiles, subtree},
    options::Options,
    state::Shared,
};

/// Every path below these is the node's, also one that only a later version will serve.
const RESERVED: [&str; 4] = ["a2a", "agora", "anp", "connect"];

#[derive(Deserialize)]
struct A2aPath {
    agent: String,
    #[serde(default)]
    rest: String,
}

pub(crate) async fn bind(options: &Options) -> Result<Option<Listener>> {
    // The certificate is then for the API alone.
    if options.remote_api.is_some() && options.public.is_none() && options.public_url.is_none() {
        return Ok(None);
    }
    let invalid = |cause: &str| Err(Code::InvalidInput.because(cause));
    let given = options.public_url.as_deref().map(|url| parse_url("public-url", url)).transpose()?;
    let tls = match (&options.tls_cert, &options.tls_key) {
        (None, None) => None,
        (Some(_), Some(_)) if given.as_ref().is_none_or(|url| url.scheme() != "https") => {
            return invalid("TLS needs `public-url`, the https URL that the certificate is for");
        }
        (Some(certificates), Some(key)) => {
            Some(TlsFiles { certificates: certificates.clone(), key: key.clone() })
        }
        _ => return invalid("give both `tls-cert` and `tls-key`, or neither"),
    };
    let Some(address) = options.public else {
        return given.map_or(Ok(None), |_| invalid("`public-url` needs `public`, the address behind it"));
    };
    let cannot =
        |error| Code::InvalidInput.because(format_args!("cannot serve outsiders on {address}: {error}"));
    let socket = TcpListener::bind(address).await.map_err(cannot)?;
    let url = match given {
        Some(url) => url.as_str().trim_end_matches('/').into(),
        None => format!("http://{}", socket.local_addr().map_err(cannot)?),
    };
    let tls = tls.map(Tls::load).transpose()?;
    Ok(Some(Listener { socket, url, tls, limits: ConnectionLimits::ANYONE }))
}

pub(crate) fn router(shared: &Shared, url: &str) -> Router {
    let anp = Arc::new(anp::Service::new(shared.node.clone(), url));
    anp::router(anp.clone())
        .merge(connect::public_router().with_state(shared.clone()))
        .merge(subtree("/a2a/{agent}", any(a2a_for_guest)).with_state(shared.clone()))
        .merge(agora::server::router(shared.node.clone()))
        .layer(from_fn_with_state(anp, anp::web_files))
}

/// Whether a DID may have this path below its domain.
pub(crate) fn check_free(path: &str) -> Result<()> {
    match path.split('/').find(|segment| !segment.is_empty()) {
        Some(first) if RESERVED.contains(&first) => Err(Code::InvalidInput.because(format_args!(
            "a node serves its agents below /{first}, so no name can be there; choose another path"
        ))),
        _ => Ok(()),
    }
}

async fn a2a_for_guest(
    State(shared): State<Shared>,
    Path(path): Path<A2aPath>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Response, Failure> {
    let (agent, guest) = guest::admit(&shared.node, &path.agent, &origin, request.headers())?;
    let public_url = shared.public_url.as_deref().unwrap_or_default();
    let url = format!("{public_url}/a2a/{}", utf8_percent_encode(agent.name(), CONTROLS));
    let front = a2a::Front { url, entrance: a2a::Entrance::Public(origin.to_string()) };
    Ok(a2a::serve(shared.a2a.clone(), a2a::Target::Guest(agent, guest), front, path.rest, request).await)
}
