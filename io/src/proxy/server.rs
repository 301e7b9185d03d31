//! One HTTP proxy.

use std::fmt;

use keryx_messaging::{Code, Result};
use reqwest::{ClientBuilder, Url};

use crate::http;

/// A proxy's address and credentials. It prints without the credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct Server(Url);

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

    pub(super) fn url(&self) -> &Url {
        &self.0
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
