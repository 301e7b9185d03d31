//! The dialling side of a WebSocket's handshake, with TLS.

use std::{io, sync::Arc};

use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::OnceCell;
use tokio_rustls::{
    TlsConnector,
    rustls::{self, CertificateError, ClientConfig, crypto::aws_lc_rs, pki_types::ServerName},
};
use tokio_tungstenite::tungstenite::{
    self,
    client::IntoClientRequest,
    http::{HeaderValue, header::USER_AGENT},
};

use super::stream::{Framed, settings};
use crate::{
    address::{Scheme, WebSocket},
    hooks::Duplex,
    net::dials::explained,
};

/// Made at the first use, since reading the system's certificates takes longer than starting the node.
static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();

/// Opens a WebSocket on a connection that leads to its port.
pub(in crate::net) async fn handshake(
    socket: Box<dyn Duplex>,
    target: &WebSocket,
) -> io::Result<Box<dyn Duplex>> {
    let socket: Box<dyn Duplex> = match target.scheme {
        Scheme::Ws => socket,
        Scheme::Wss => {
            let host = target.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned())
                .map_err(|_| explained("its name is not one that a certificate can have"))?;
            let connector = CONNECTOR.get_or_try_init(connector).await?;
            Box::new(connector.connect(name, socket).await.map_err(|error| tls_failure(host, &error))?)
        }
    };
    let mut request = target.url.as_str().into_client_request().map_err(io::Error::other)?;
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(keryx_io::http::USER_AGENT));
    match tokio_tungstenite::client_async_with_config(request, socket, Some(settings())).await {
        Ok((socket, _)) => Ok(Framed::boxed(socket)),
        Err(tungstenite::Error::Http(response)) => Err(explained(format_args!(
            "{} answers {}, and opens no WebSocket",
            target.url,
            response.status()
        ))),
        Err(error) => {
            tracing::debug!(%error, "a WebSocket handshake failed");
            Err(explained(format_args!("{} does not speak WebSocket", target.url)))
        }
    }
}

async fn connector() -> io::Result<TlsConnector> {
    let load = || {
        ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_platform_verifier()
    };
    let builder = tokio::task::spawn_blocking(load).await?.map_err(|error| {
        explained(format_args!("this machine's trusted certificates cannot be read: {error}"))
    })?;
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// In this node's words, since those of rustls may quote the certificate.
fn tls_failure(host: &str, error: &io::Error) -> io::Error {
    tracing::debug!(?error, "a TLS handshake failed");
    let Some(rustls::Error::InvalidCertificate(problem)) =
        error.get_ref().and_then(|error| error.downcast_ref())
    else {
        return explained(format_args!(
            "TLS with {host} failed: its port has no TLS, or a firewall cuts it off"
        ));
    };
    let problem = match problem {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is from a CA that this machine does not trust; if a proxy inspects TLS, install the company's CA, or \
             name it in SSL_CERT_FILE"
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "is for another name"
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "has expired",
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "is not valid yet",
        _ => "is not valid",
    };
    explained(format_args!("the certificate of {host} {problem}"))
}
