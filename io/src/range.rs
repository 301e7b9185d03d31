//! Ranges of IP addresses.

use std::net::IpAddr;

/// An IP address, or those that share its first bits, as in `10.0.0.0/8`.
#[derive(Debug, Clone, Copy)]
pub struct IpRange {
    base: IpAddr,
    prefix: u32,
}

impl IpRange {
    /// Reads `IP` or `IP/BITS`.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        let base: IpAddr = address.trim_matches(['[', ']']).parse().ok()?;
        let bits = if base.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(bits), str::parse).ok()?;
        (prefix <= bits).then_some(Self { base, prefix })
    }

    /// Whether the address is one of its own.
    pub fn contains(&self, ip: IpAddr) -> bool {
        let shared_bits = match (self.base, ip) {
            (IpAddr::V4(base), IpAddr::V4(ip)) => (base.to_bits() ^ ip.to_bits()).leading_zeros(),
            (IpAddr::V6(base), IpAddr::V6(ip)) => (base.to_bits() ^ ip.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}
