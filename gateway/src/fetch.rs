//! Fetching on a stranger's word: HTTPS only, bounded, and never from a private address.

use std::{net::SocketAddr, time::Duration};

use keryx_node::{Code, Result, support};

const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Fetcher {
    /// Hosts that the operator allows whatever their address, over plain HTTP too.
    pub(crate) trusted: Vec<String>,
}

impl Fetcher {
    pub(crate) async fn get(&self, url: &str, limit: usize) -> Result<Vec<u8>> {
        let late = |_| Code::Timeout.because("it did not answer within 10 seconds");
        let fetched = tokio::time::timeout(PATIENCE, self.fetch(url, limit)).await.map_err(late).flatten();
        fetched.map_err(|error| error.about("its source was not fetched"))
    }

    async fn fetch(&self, url: &str, limit: usize) -> Result<Vec<u8>> {
        let url = support::parse_url("it", url)?;
        let (host, port) = (url.host_str().unwrap_or(""), url.port_or_known_default().unwrap_or(0));
        let mut client = support::http_client(&url).no_proxy();
        if !self.trusted.iter().any(|trusted| trusted.eq_ignore_ascii_case(host)) {
            // One answer for all, or it would tell which private names exist.
            let refused = || {
                Code::Refused.because(
                    "only https URLs of public hosts are, unless the operator names a host with --fetch-from",
                )
            };
            if url.scheme() != "https" {
                return Err(refused());
            }
            let addresses = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
            let addresses: Vec<SocketAddr> = addresses.map_err(|_| refused())?.collect();
            if !addresses.iter().all(|address| support::is_public(address.ip())) {
                return Err(refused());
            }
            // These very addresses, so that the name cannot turn to another.
            client = client.resolve_to_addrs(host, &addresses);
        }
        let client = client.build().map_err(|error| Code::Internal.because(error))?;
        let response = client.get(url.clone()).send().await.map_err(support::http_failure)?;
        match response.status() {
            status if status.is_success() => support::read_response(response, limit).await,
            status => Err(Code::NotFound.because(format_args!("it answered {status}"))),
        }
    }
}
