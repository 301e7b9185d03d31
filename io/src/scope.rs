//! How far an address reaches.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libp2p::{Multiaddr, multiaddr::Protocol};
use minicbor::{Decode, Encode};

/// How far an address reaches. A peer may point us only at addresses that reach as far as its own,
/// so that nobody on the internet can make a node dial into its LAN.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Scope {
    /// This machine.
    #[n(0)]
    Loopback,
    /// A LAN.
    #[n(1)]
    Private,
    /// The internet.
    #[n(2)]
    Public,
}

impl Scope {
    /// `None` for an address that nobody should dial.
    pub fn of(address: &Multiaddr) -> Option<Self> {
        match address.iter().next()? {
            Protocol::Ip4(ip) => Self::of_v4(ip),
            Protocol::Ip6(ip) => Self::of_v6(ip),
            Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => {
                let name = name.trim_end_matches('.').to_lowercase();
                match name.rsplit_once('.').map_or(name.as_str(), |(_, top)| top) {
                    _ if name.parse::<IpAddr>().is_ok() => None,
                    "localhost" => Some(Self::Loopback),
                    top if top == name || ["local", "internal", "lan", "home", "arpa"].contains(&top) => {
                        Some(Self::Private)
                    }
                    _ => Some(Self::Public),
                }
            }
            _ => None,
        }
    }

    fn of_v4(ip: Ipv4Addr) -> Option<Self> {
        match ip.octets() {
            [127, ..] => Some(Self::Loopback),
            // Link-local is where cloud machines keep their metadata service.
            [0 | 224.., ..] | [169, 254, ..] => None,
            [100, 64..128, ..] => Some(Self::Private),
            _ => Some(if ip.is_private() { Self::Private } else { Self::Public }),
        }
    }

    fn of_v6(ip: Ipv6Addr) -> Option<Self> {
        let v4 =
            |high: u16, low: u16| Self::of_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
        match ip.segments() {
            _ if ip.is_loopback() => Some(Self::Loopback),
            [0, 0, 0, 0, 0, 0xffff, high, low] => v4(high, low),
            // A NAT64 or 6to4 gateway, which may be on the LAN, passes these on to the IPv4 address within.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                v4(high, low).filter(|scope| *scope == Self::Public)
            }
            // Unique local, site-local, and a site's own NAT64.
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Some(Self::Private),
            [0x2000..=0x3fff, ..] => Some(Self::Public),
            // Overlay networks, such as Yggdrasil.
            [0x200..=0x3ff, ..] => Some(Self::Public),
            _ => None,
        }
    }

    /// Whether an address learned from a peer in this scope may be dialled.
    pub fn admits(self, address: &Multiaddr) -> bool {
        Self::of(address).is_some_and(|scope| scope >= self)
    }
}
