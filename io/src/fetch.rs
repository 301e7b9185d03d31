//! Fetching on a stranger's word: HTTPS only, bounded, and never from a private address.

use std::{sync::Arc, time::Duration};

use keryx_messaging::{Code, Error, Result};
use libp2p::multiaddr::Protocol;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode, Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    http::{self, public_addresses},
    pinning,
    proxy::Proxy,
    scope::Scope,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Makes the requests whose URLs a stranger chose.
#[derive(Clone)]
pub struct Fetcher {
    /// Hosts that the operator allows whatever their address, over plain HTTP too.
    trusted: Vec<String>,
    proxy: Proxy,
    direct: Arc<Clients>,
    proxied: Arc<Clients>,
}

#[derive(Default)]
struct Clients {
    public: OnceCell<Client>,
    trusted: OnceCell<Client>,
    trusted_without_tls: OnceCell<Client>,
}

/// Gives a connection the very addresses that it has checked, so a name cannot turn to another.
struct PublicOnly;

impl Fetcher {
    /// One that trusts these hosts, whatever their address.
    pub fn new(trusted: &[String], proxy: &Proxy) -> Self {
        Self {
            trusted: trusted.into(),
            proxy: proxy.clone(),
            direct: Arc::default(),
            proxied: Arc::default(),
        }
    }

    /// The same, for which one more host is trusted.
    #[must_use]
    pub fn trusting(&self, host: &str) -> Self {
        let mut trusting = self.clone();
        trusting.trusted.push(host.into());
        trusting
    }

    /// Begins a request, unless its URL is refused.
    pub async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        let host = url.host_str().unwrap_or("");
        let is_trusted = self.trusted.iter().any(|trusted| trusted.eq_ignore_ascii_case(host));
        if !is_trusted && !may_be_public(url) {
            return Err(refused());
        }
        let server = self.proxy.route(url).map_err(|error| Code::Unreachable.because(error.message()))?;
        // The connection checks again, but cannot say why it failed.
        if !is_trusted && server.is_some() && !self.is_public(url).await {
            return Err(refused_at_proxy());
        }
        let make = async || {
            let builder = match server {
                None if !is_trusted => http::direct(true).dns_resolver(Arc::new(PublicOnly)),
                Some(server) if !is_trusted && !self.proxy.resolves => pinning::client(server).await?,
                _ => self.proxy.client(url)?,
            };
            builder.pool_max_idle_per_host(0).build().map_err(|error| Code::Internal.because(error))
        };
        let clients = if server.is_some() { &self.proxied } else { &self.direct };
        let client = match url.scheme() {
            _ if !is_trusted => &clients.public,
            "https" => &clients.trusted,
            _ => &clients.trusted_without_tls,
        };
        Ok(client.get_or_try_init(make).await?.request(method, url.clone()))
    }

    /// Whether a request to this URL would now be made, were its host not trusted.
    pub async fn is_public(&self, url: &Url) -> bool {
        if !may_be_public(url) {
            return false;
        }
        let host = url.host_str().unwrap_or("");
        if self.proxy.resolves && matches!(self.proxy.server_for(url), Ok(Some(_))) {
            let is_public_name =
                |name: &str| Scope::of(&Protocol::Dns(name.into()).into()) == Some(Scope::Public);
            return url.domain().is_none_or(is_public_name);
        }
        matches!(timeout(PATIENCE, public_addresses(&format!("{host}:0"))).await, Ok(Some(_)))
    }

    /// Sends a request, and returns once its response has begun.
    pub async fn send(request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let mut causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            match (causes.any(|cause| cause.is::<Error>()), error.is_connect()) {
                (true, _) => refused(),
                (_, true) => Code::Unreachable.because(http::failure(error).message()),
                _ => http::failure(error),
            }
        })
    }

    /// The body at a URL, if it has at most `limit` bytes and comes within 10 seconds.
    pub async fn get(&self, url: &str, limit: usize) -> Result<Vec<u8>> {
        let fetch = async {
            let response = Self::send(self.request(Method::GET, &http::parse_url("it", url)?).await?).await?;
            match response.status() {
                status if status.is_success() => http::read(response, limit).await,
                StatusCode::GONE => Err(Code::Revoked.because("it answered that it is gone")),
                status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    Err(Code::Unreachable.because(format_args!("it answered {status}")))
                }
                status => Err(Code::NotFound.because(format_args!("it answered {status}"))),
            }
        };
        let late = |_| Code::Timeout.because("it did not answer within 10 seconds");
        timeout(PATIENCE, fetch).await.map_err(late)?
    }
}

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = public_addresses(&format!("{}:0", name.as_str())).await.ok_or_else(refused)?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// What can be told without resolving its name.
fn may_be_public(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    url.scheme() == "https" && host.parse().ok().is_none_or(http::is_public)
}

/// One answer for all, or it would tell which private names exist.
fn refused() -> Error {
    Code::Refused.because(
        "only https URLs of public hosts are fetched, unless the operator names a host with --fetch-from",
    )
}

fn refused_at_proxy() -> Error {
    Code::Refused.because(
        "only hosts that are known to be public are fetched through the proxy, unless the operator names a host \
         with --fetch-from, or leaves the check to the proxy with --proxy-resolves",
    )
}
