//! The address for outsiders: DID documents, and agents in ANP, A2A and Agora.

use axum::{Router, http::HeaderMap, middleware::from_fn_with_state};
use keryx_io::http::parse_url;
use keryx_node::{Agent, Code, Guest, Node, Result};
use tokio::net::TcpListener;

use crate::{
    Options, Shared, agora, anp, connect,
    http::{self, Audience, Listener, Origin},
    tls::Tls,
};

/// Every path below these is the node's, also one that only a later version will serve.
const RESERVED: [&str; 4] = ["a2a", "agora", "anp", "connect"];

/// Returns the listener, and the URL by which it is reached.
pub(crate) async fn bind(options: &Options) -> Result<Option<(Listener, String)>> {
    let invalid = |cause: &str| Err(Code::InvalidInput.because(cause));
    let given = options.public_url.as_deref().map(|url| parse_url("public-url", url)).transpose()?;
    let tls = match (&options.tls_cert, &options.tls_key) {
        (None, None) => None,
        (Some(_), Some(_)) if given.as_ref().is_none_or(|url| url.scheme() != "https") => {
            return invalid("TLS needs `public-url`, the https URL that the certificate is for");
        }
        (Some(chain), Some(key)) => Some((chain.clone(), key.clone())),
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
    Ok(Some((Listener { socket, tls: tls.map(Tls::load).transpose()?, audience: Audience::ANYONE }, url)))
}

pub(crate) fn router(shared: &Shared) -> Router {
    anp::router()
        .merge(connect::public())
        .with_state(shared.clone())
        .merge(agora::server::router(shared.node.clone()))
        .layer(from_fn_with_state(shared.clone(), anp::web_files))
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

/// An agent that is not open is not told apart from one that does not exist.
pub(crate) fn guest(node: &Node, agent: &str, origin: &Origin, head: &HeaderMap) -> Result<(Agent, Guest)> {
    let agent = node.agent(agent).map(|agent| agent.traced(http::trace_in(head)));
    let guest = agent.and_then(|agent| Ok((agent.clone(), agent.guest(&origin.to_string())?)));
    guest.map_err(|_| Code::NotFound.because("no agent of this name is open to anyone"))
}
