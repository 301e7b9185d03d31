//! The addresses that a gateway is told to listen on.

use std::{net::SocketAddr, path::PathBuf};

/// Where a [`Gateway`](crate::Gateway) listens.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A loopback address for the local API. The default is a free port, and then the same one at
    /// each start.
    pub api: Option<SocketAddr>,
    /// A file that holds the local API's token. The default is a random token, and then the same one at each start.
    pub api_token_file: Option<PathBuf>,
    /// Where the API is served to other machines, if it is: with the certificate, or else on loopback for a reverse proxy.
    pub remote_api: Option<SocketAddr>,
    /// Whether other machines may use the API through Keryx itself.
    pub remote: bool,
    /// Where outsiders are served, if they are.
    pub public: Option<SocketAddr>,
    /// The URL by which outsiders reach that address, as through a reverse proxy.
    pub public_url: Option<String>,
    /// A PEM file with the certificate chain for that address and for `remote_api`. It may be renewed while the gateway runs.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    pub tls_key: Option<PathBuf>,
    /// Where `/metrics`, `/healthz` and `/readyz` are served, to anyone who can reach it.
    pub metrics: Option<SocketAddr>,
    /// Whether `/readyz` fails until [`Gateway::finish_set_up`](crate::Gateway::finish_set_up).
    pub awaits_set_up: bool,
}
