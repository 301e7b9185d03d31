//! What every HTTP client of the node and its gateway shares.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use keryx_identity::pasted;
use keryx_messaging::{Code, Error, Result};
use reqwest::{ClientBuilder, Response, Url, redirect};

use crate::scope::Scope;

/// Some firewalls refuse a request that has none.
pub const USER_AGENT: &str = concat!("keryx/", env!("CARGO_PKG_VERSION"));
pub(crate) const CONNECTING: Duration = Duration::from_secs(10);

/// Reads an `http` or `https` URL that the operator gave.
pub fn parse_url(what: &str, text: &str) -> Result<Url> {
    let url = pasted::bare(text)
        .parse()
        .ok()
        .filter(|url: &Url| matches!(url.scheme(), "http" | "https") && url.has_host());
    url.ok_or_else(|| {
        Code::InvalidInput.because(format_args!("{what} must start with http:// or https:// and a host"))
    })
}

/// Reads a host that the operator gave, into the form that it has in a parsed URL.
pub fn parse_host(text: &str) -> Result<String> {
    let bare = pasted::bare(text);
    let host = bare.parse::<Ipv6Addr>().map_or_else(|_| bare.into(), |ip| format!("[{ip}]"));
    // With a port added, only a lone host makes a URL that has nothing else.
    let is_alone = !host.contains(['/', '\\', '?', '@', '\t', '\r', '\n']);
    let url = if is_alone { format!("http://{host}:1").parse::<Url>().ok() } else { None };
    url.and_then(|url| url.host_str().map(Into::into)).ok_or_else(|| {
        Code::InvalidInput.because(format_args!(
            "{text:?} is not a host: give a name or an IP address, with no scheme or port"
        ))
    })
}

/// It follows no redirect, which could take a key or a request elsewhere.
pub(crate) fn direct(needs_tls: bool) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .user_agent(USER_AGENT)
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECTING);
    // Reading the system's certificates takes longer than starting the node.
    if needs_tls { builder } else { builder.tls_certs_only([]) }
}

/// Whether an address is on the open internet, and so may be contacted on a stranger's word.
pub fn is_public(ip: IpAddr) -> bool {
    // Other IPv6 ranges, and 6to4, can carry a private IPv4 address inside.
    let plain = match ip.to_canonical() {
        IpAddr::V6(ip) => matches!(ip.segments()[0], 0x2000..=0x3fff) && ip.segments()[0] != 0x2002,
        IpAddr::V4(_) => true,
    };
    plain && Scope::of(&ip.into()) == Some(Scope::Public)
}

/// The addresses of `HOST:PORT`, if it resolves and all of them are public.
pub(crate) async fn public_addresses(authority: &str) -> Option<Vec<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host(authority).await.ok()?.collect();
    addresses.iter().all(|address| is_public(address.ip())).then_some(addresses)
}

/// A response's body, if it has at most `limit` bytes.
pub async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        if body.len() + chunk.len() > limit {
            return Err(Code::TooLarge.because(format_args!("its response has over {limit} bytes")));
        }
        body.extend(chunk);
    }
    Ok(body)
}

/// Names the root cause, and not the URL, which may hold a secret.
pub fn failure(error: reqwest::Error) -> Error {
    let connecting = error.is_connect();
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    let cause = causes.last().map_or("", String::as_str);
    // hyper-util does not export the type of a tunnel's error.
    match causes.iter().find_map(|cause| cause.strip_prefix("tunnel error: ")) {
        Some("proxy authorization required") => cannot_reach("the proxy wants other credentials"),
        Some("unsuccessful") => {
            cannot_reach("the proxy refused the request or its credentials, or could not reach the host")
        }
        Some("unexpected end of file") => cannot_reach("the proxy did not answer"),
        Some(_) => cannot_reach(&format!("the connection to the proxy failed: {cause}")),
        None if connecting => cannot_reach(cause),
        None => Code::OutcomeUnknown.because(format_args!("the connection to it broke: {cause}")),
    }
}

pub(crate) fn cannot_reach(cause: &str) -> Error {
    Code::Overloaded.because(format_args!("it cannot be reached: {cause}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_is_read_as_a_url_has_it_and_anything_more_is_refused() {
        let forms = [
            ("LocalHost", "localhost"),
            ("::1", "[::1]"),
            ("[0::1]", "[::1]"),
            ("bücher.test", "xn--bcher-kva.test"),
        ];
        for (given, read) in forms {
            assert_eq!(super::parse_host(given).unwrap(), read);
        }
        for given in ["localhost:8443", "https://localhost", "localhost/a", "me@localhost", "a b", ""] {
            assert!(super::parse_host(given).unwrap_err().message().contains("no scheme or port"), "{given}");
        }
    }

    #[test]
    fn only_the_open_internet_is_public() {
        let is_public = |text: &str| super::is_public(text.parse().unwrap());
        assert!(["8.8.8.8", "2606:4700::1"].into_iter().all(is_public));
        let private = [
            "127.0.0.1",
            "0.0.0.0",
            "10.1.2.3",
            "169.254.1.1",
            "100.64.0.1",
            "::1",
            "fd00::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ];
        assert_eq!(private.into_iter().find(|text| is_public(text)), None);
    }
}
