//! The entries of `NO_PROXY`.

use crate::{http::parse_host, range::IpRange};

/// Hosts that are reached directly.
#[derive(Debug, Clone)]
pub(super) struct Bypass {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone)]
enum Hosts {
    All,
    /// With its subdomains.
    Domain(String),
    Range(IpRange),
}

pub(super) fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').flat_map(str::split_whitespace)
}

impl Bypass {
    pub(super) fn parse(entry: &str) -> Option<Self> {
        if let Some(hosts) = Hosts::parse(entry) {
            return Some(Self { hosts, port: None });
        }
        let (hosts, port) = entry.rsplit_once(':')?;
        Some(Self { hosts: Hosts::parse(hosts)?, port: Some(port.parse().ok()?) })
    }

    /// A range covers only a host that is written as an address, since no name is resolved for this.
    pub(super) fn covers(&self, host: &str, port: Option<u16>) -> bool {
        if self.port.is_some() && self.port != port {
            return false;
        }
        match &self.hosts {
            Hosts::All => true,
            Hosts::Domain(domain) => {
                host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
            Hosts::Range(range) => host.parse().is_ok_and(|ip| range.contains(ip)),
        }
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        if let Some(range) = IpRange::parse(text) {
            return Some(Self::Range(range));
        }
        let domain = text.strip_prefix("*.").unwrap_or(text).trim_matches('.');
        parse_host(domain).ok().map(Self::Domain)
    }
}
