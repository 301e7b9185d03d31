//! The entries of `NO_PROXY`.

use std::net::IpAddr;

use crate::http::parse_host;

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
    Range {
        base: IpAddr,
        prefix: u32,
    },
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
            Hosts::Range { base, prefix } => match (base, host.parse()) {
                (IpAddr::V4(base), Ok(IpAddr::V4(ip))) => {
                    (base.to_bits() ^ ip.to_bits()).leading_zeros() >= *prefix
                }
                (IpAddr::V6(base), Ok(IpAddr::V6(ip))) => {
                    (base.to_bits() ^ ip.to_bits()).leading_zeros() >= *prefix
                }
                _ => false,
            },
        }
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        let (address, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        if let Ok(base) = address.trim_matches(['[', ']']).parse::<IpAddr>() {
            let bits = if base.is_ipv4() { 32 } else { 128 };
            let prefix = prefix.map_or(Ok(bits), str::parse).ok()?;
            return (prefix <= bits).then_some(Self::Range { base, prefix });
        }
        let domain = text.strip_prefix("*.").unwrap_or(text).trim_matches('.');
        parse_host(domain).ok().map(Self::Domain)
    }
}
