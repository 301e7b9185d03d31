//! Fetching on a stranger's word: HTTPS only, bounded, and never from a private address.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use keryx_messaging::{Code, Error, Result};
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode, Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::sync::OnceCell;

use crate::http;

const PATIENCE: Duration = Duration::from_secs(10);

/// Makes the requests whose URLs a stranger chose.
#[derive(Clone, Default)]
pub struct Fetcher {
    /// Hosts that the operator allows whatever their address, over plain HTTP too.
    trusted: Vec<String>,
    /// For public hosts, trusted ones, and trusted ones without TLS.
    clients: Arc<[OnceCell<Client>; 3]>,
}

/// Gives a connection the very addresses that it has checked, so a name cannot turn to another.
struct PublicOnly;

impl Fetcher {
    /// One that trusts these hosts, whatever their address.
    pub fn new(trusted: &[String]) -> Self {
        Self { trusted: trusted.into(), ..Self::default() }
    }

    /// The same, for which one more host is trusted.
    #[must_use]
    pub fn trusting(&self, host: &str) -> Self {
        Self { trusted: [&self.trusted[..], &[host.into()]].concat(), clients: self.clients.clone() }
    }

    /// Begins a request, unless its URL is refused.
    pub async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        let host = url.host_str().unwrap_or("");
        let secure = url.scheme() == "https";
        let trusted = self.trusted.iter().any(|trusted| trusted.eq_ignore_ascii_case(host));
        if !trusted && (!secure || host.trim_matches(['[', ']']).parse().is_ok_and(|ip| !http::is_public(ip)))
        {
            return Err(refused());
        }
        let make = async || {
            let client = http::client(url).no_proxy().pool_max_idle_per_host(0);
            if trusted { client } else { client.dns_resolver(Arc::new(PublicOnly)) }.build()
        };
        let client = self.clients[usize::from(trusted) + usize::from(!secure)].get_or_try_init(make).await;
        Ok(client.map_err(|error| Code::Internal.because(error))?.request(method, url.clone()))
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
        tokio::time::timeout(PATIENCE, fetch).await.map_err(late)?
    }
}

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await;
            let addresses: Vec<SocketAddr> = found.map_err(|_| refused())?.collect();
            match addresses.iter().all(|address| http::is_public(address.ip())) {
                true => Ok(Box::new(addresses.into_iter()) as Addrs),
                false => Err(refused().into()),
            }
        })
    }
}

/// One answer for all, or it would tell which private names exist.
fn refused() -> Error {
    Code::Refused.because(
        "only https URLs of public hosts are fetched, unless the operator names a host with --fetch-from",
    )
}
