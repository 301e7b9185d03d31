//! One post to a webhook, and where each kind of caller may have posts go.

use std::time::Duration;

use keryx_io::fetch::Fetcher;
use keryx_node::{Node, Result};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;
use tokio::time::timeout;

use super::config::Config;
use crate::{
    a2a::{Entrance, errors::invalid},
    tunnel::Fault,
};

/// The least that A2A recommends for a webhook.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Poster {
    /// It trusts no host, and checks a name's addresses again at every connection.
    fetcher: Fetcher,
    fetch_from: Vec<String>,
}

/// Why a webhook did not take an update.
pub(super) struct Missed {
    pub(super) cause: String,
    pub(super) may_retry: bool,
}

impl Poster {
    pub(super) fn new(node: &Node) -> Self {
        Self { fetcher: Fetcher::new(&[], node.proxy()), fetch_from: node.fetch_from().into() }
    }

    /// Tells a caller at once if its posts would be refused.
    pub(super) async fn check(&self, entrance: &Entrance, config: &Config) -> Result<(), Fault> {
        let url = config.address()?;
        if self.trusts(entrance, &url) || self.fetcher.is_public(&url).await {
            return Ok(());
        }
        // One answer for all, or it would tell which private names exist.
        let mut cause = String::from("the webhook's `url` must be an https URL of a public host");
        if matches!(entrance, Entrance::Shared(_)) {
            cause.push_str(", unless the node's operator names the host with --fetch-from");
        }
        Err(invalid(cause))
    }

    pub(super) async fn post(
        &self,
        entrance: &Entrance,
        config: &Config,
        update: &Value,
    ) -> Result<(), Missed> {
        let failed = |cause: String| Missed { cause, may_retry: true };
        let status = timeout(PATIENCE, self.send(entrance, config, update))
            .await
            .map_err(|_| failed(format!("it did not answer within {PATIENCE:?}")))?
            .map_err(|fault| failed(fault.message))?;
        if status.is_success() {
            return Ok(());
        }
        let is_busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err(Missed { cause: format!("it answered {status}"), may_retry: is_busy || status.is_server_error() })
    }

    async fn send(&self, entrance: &Entrance, config: &Config, update: &Value) -> Result<StatusCode, Fault> {
        let url = config.address()?;
        let fetcher = match url.host_str() {
            Some(host) if self.trusts(entrance, &url) => self.fetcher.trusting(host),
            _ => self.fetcher.clone(),
        };
        let request = fetcher.request(Method::POST, &url).await?.headers(config.headers()?).json(update);
        Ok(Fetcher::send(request).await?.status())
    }

    fn trusts(&self, entrance: &Entrance, url: &Url) -> bool {
        match entrance {
            // A program on this machine could make the same request itself.
            Entrance::Local(_) => true,
            Entrance::Shared(_) => self.fetch_from.iter().any(|host| Some(host.as_str()) == url.host_str()),
            // `--fetch-from` lets anyone cause a GET. A POST with headers of their choice could do far more.
            Entrance::Public(_) => false,
        }
    }
}
