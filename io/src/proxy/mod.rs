//! Which HTTP proxy a connection goes through, if any.

mod bypass;
mod server;
mod tunnel;

use std::net::IpAddr;

use keryx_messaging::{Code, Result};
use reqwest::{ClientBuilder, Url};

use self::bypass::Bypass;
pub use self::{
    server::Server,
    tunnel::{Refusal, Tunnel, connect_status},
};
use crate::http;

/// A node's proxy settings. The default is no proxy.
#[derive(Debug, Clone, Default)]
pub struct Proxy {
    /// An unusable variable fails the requests that it is for, as they must not go around the proxy.
    /// It does not stop the node, which may never make one.
    http: Option<Result<Server>>,
    https: Option<Result<Server>>,
    bypass: Vec<Bypass>,
    /// The operator's word that the proxy refuses private addresses, so that it may resolve strangers' names.
    pub resolves: bool,
}

impl Proxy {
    /// What `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say, or their lower-case forms.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Takes this proxy for both schemes. `none` is no proxy.
    pub fn set_url(&mut self, url: &str) -> Result<()> {
        self.https = match url.trim() {
            "none" => None,
            url => Some(Ok(Server::parse("`proxy`", url)?)),
        };
        self.http.clone_from(&self.https);
        Ok(())
    }

    /// Adds hosts that are reached directly, written as in `NO_PROXY`.
    pub fn bypass(&mut self, hosts: &str) -> Result<()> {
        for entry in bypass::entries(hosts) {
            self.bypass.push(Bypass::parse(entry).ok_or_else(|| {
                Code::InvalidInput.because(format_args!(
                    "`no-proxy` has {:?}; give domains, IP addresses or ranges such as 10.0.0.0/8",
                    entry.rsplit('@').next().unwrap_or_default()
                ))
            })?);
        }
        Ok(())
    }

    /// The proxy for a URL. With none, its host is reached directly.
    pub fn server_for(&self, url: &Url) -> Result<Option<&Server>> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
        let port = url.port_or_known_default();
        if is_this_machine(host) || self.bypass.iter().any(|bypass| bypass.covers(host, port)) {
            return Ok(None);
        }
        let setting = match url.scheme() {
            "https" | "wss" => self.https.as_ref(),
            // It needs a tunnel too, so RFC 6455 prefers the proxy for HTTPS.
            "ws" => self.https.as_ref().or(self.http.as_ref()),
            _ => self.http.as_ref(),
        };
        setting.map(|server| server.as_ref().map_err(Clone::clone)).transpose()
    }

    /// The same for a request, which an unusable setting fails as a server that is down would.
    pub fn route(&self, url: &Url) -> Result<Option<&Server>> {
        self.server_for(url).map_err(|error| http::cannot_reach(error.message()))
    }

    /// A client for one URL, through the proxy that is set for it.
    pub fn client(&self, url: &Url) -> Result<ClientBuilder> {
        let needs_tls = url.scheme() != "http";
        Ok(self.route(url)?.map_or_else(|| http::direct(needs_tls), |server| server.client(needs_tls)))
    }

    /// Each proxy that is set, or why its setting cannot be used.
    pub fn servers(&self) -> Vec<Result<Server>> {
        let mut all: Vec<_> = self.https.iter().chain(&self.http).cloned().collect();
        all.dedup();
        all
    }

    fn from_variables(read: impl Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&'static str]| {
            let mut set = names.iter().filter_map(|name| Some((*name, read(name)?)));
            set.find(|(_, value)| !value.trim().is_empty())
        };
        let server = |names: &[&'static str]| first(names).map(|(name, url)| Server::parse(name, url.trim()));
        let for_http = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
        // Under CGI, whoever makes the request sets HTTP_PROXY.
        let untrusted = usize::from(read("REQUEST_METHOD").is_some());
        let hosts = first(&["NO_PROXY", "no_proxy"]).map(|(_, hosts)| hosts).unwrap_or_default();
        Self {
            http: server(&for_http[untrusted..]),
            https: server(&["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]),
            // The variable may have entries that are meant for other programs.
            bypass: bypass::entries(&hosts).filter_map(Bypass::parse).collect(),
            resolves: false,
        }
    }
}

/// A proxy would take such a host for itself.
fn is_this_machine(host: &str) -> bool {
    match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(ip) => ip.is_loopback() || ip.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(variables: &[(&str, &str)]) -> Proxy {
        Proxy::from_variables(|name| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned()))
    }

    fn route(proxy: &Proxy, url: &str) -> String {
        match proxy.server_for(&url.parse().unwrap()) {
            Ok(server) => server.map_or_else(|| "direct".into(), ToString::to_string),
            Err(error) => error.message().into(),
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_an_unusable_one_is_not_gone_around() {
        let proxy = from(&[
            ("HTTPS_PROXY", ""),
            ("https_proxy", "me:secret@a:1"),
            ("ALL_PROXY", "socks5://me:secret@b"),
        ]);
        assert_eq!(route(&proxy, "https://shop.example"), "http://a:1");
        assert!(route(&proxy, "http://shop.example").starts_with("ALL_PROXY"));
        assert!(!format!("{proxy:?}").contains("secret"));
        let cgi = from(&[("HTTP_PROXY", "a:1"), ("REQUEST_METHOD", "GET")]);
        assert_eq!(route(&cgi, "http://shop.example"), "direct");
    }

    #[test]
    fn loopback_and_the_hosts_of_no_proxy_are_reached_directly() {
        let hosts =
            "corp.example, .b.example,*.c.example d.example:8443,10.0.0.0/8,fd00::/8,192.0.2.1,<local>";
        let proxy = from(&[("ALL_PROXY", "a:1"), ("no_proxy", hosts)]);
        let direct = "localhost. a.localhost 127.0.0.2 [::1] [::ffff:127.0.0.1] 0.0.0.0 CORP.example \
            a.corp.example b.example a.c.example d.example:8443 10.1.2.3 [fd00::1] 192.0.2.1";
        for host in direct.split(' ') {
            assert_eq!(route(&proxy, &format!("https://{host}")), "direct", "{host}");
        }
        for host in ["notcorp.example", "d.example", "11.0.0.1", "192.0.2.10", "localhost.example"] {
            assert_eq!(route(&proxy, &format!("https://{host}")), "http://a:1", "{host}");
        }
        assert_eq!(route(&from(&[("ALL_PROXY", "a:1"), ("NO_PROXY", "*")]), "http://192.0.2.1"), "direct");
    }
}
