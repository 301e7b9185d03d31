//! One HTTP proxy, and tunnels through it.

use std::fmt;

use keryx_messaging::{Code, Error, Result};
use reqwest::{ClientBuilder, Method, StatusCode, Upgraded, Url};

use crate::http;

/// A proxy's address and credentials. It prints without the credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct Server(Url);

/// Why a proxy opened no tunnel.
#[derive(Debug)]
pub enum Refusal {
    /// It gave no answer in HTTP.
    Unreachable(Error),
    /// It wants credentials, or other ones.
    Credentials,
    /// It does not allow the host, or cannot reach it.
    Host(StatusCode),
}

impl Server {
    /// The error names the `setting`, and nothing of its value.
    pub(super) fn parse(setting: &str, text: &str) -> Result<Self> {
        let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse::<Url>() };
        // What follows the port may be the rest of a password.
        let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        let cause = match url {
            Ok(url) if url.scheme().starts_with("socks") => {
                "names a SOCKS proxy; give an HTTP proxy with --proxy, or `--proxy none`"
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") && is_bare(&url) => {
                // reqwest would go around a proxy whose host is not one for HTTP.
                if url.host_str().is_some_and(is_plain_host) {
                    return Ok(Self(url));
                }
                "has a character that no host has"
            }
            _ => {
                "must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with any / ? # % in the password percent-encoded"
            }
        };
        Err(Code::InvalidInput.because(format_args!("{setting} {cause}")))
    }

    /// Whether its URL has a user or a password.
    pub fn has_credentials(&self) -> bool {
        !self.0.username().is_empty() || self.0.password().is_some()
    }

    /// A connection to `HOST:PORT`, by `CONNECT`. The caller bounds the time.
    pub async fn tunnel(&self, authority: &str) -> Result<Upgraded, Refusal> {
        let unreachable = |error| Refusal::Unreachable(http::failure(error));
        let client = self.client(false).build().map_err(unreachable)?;
        // With `https`, reqwest would open a tunnel of its own for this request.
        let request = client.request(Method::CONNECT, format!("http://{authority}"));
        let response = request.send().await.map_err(unreachable)?;
        match response.status() {
            status if status.is_success() => response.upgrade().await.map_err(unreachable),
            // tinyproxy answers a wrong password with 401.
            StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED => Err(Refusal::Credentials),
            status => Err(Refusal::Host(status)),
        }
    }

    /// A client that sends everything through it.
    pub(crate) fn client(&self, needs_tls: bool) -> ClientBuilder {
        let url = self.0.clone();
        let proxy = reqwest::Proxy::custom(move |_| Some(url.clone()));
        http::direct(needs_tls || self.0.scheme() == "https").proxy(proxy)
    }
}

fn is_plain_host(host: &str) -> bool {
    host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
