//! WebSocket addresses, in each of the forms that libp2p's implementations write.

use keryx_io::scope::Scope;
use libp2p::{Multiaddr, multiaddr::Protocol};
use reqwest::Url;

/// Several addresses must fit a record.
const LONGEST_PATH: usize = 128;
/// As in DNS.
const LONGEST_NAME: usize = 253;
/// The one port that every proxy allows.
const HTTPS_PORT: u16 = 443;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    Ws,
    Wss,
}

/// An address that can be dialled.
#[derive(Debug)]
pub(crate) struct WebSocket {
    pub(crate) address: Multiaddr,
    pub(crate) scheme: Scheme,
    pub(crate) port: u16,
    /// Where the connection goes.
    pub(crate) origin: Url,
    /// What is asked for on it. `/sni` gives it another host.
    pub(crate) url: Url,
}

impl Scheme {
    /// Reads what follows the port in an address to listen on.
    pub(crate) fn of(parts: &[Protocol<'_>]) -> Option<Self> {
        match parts {
            [Protocol::Ws(path)] if path == "/" => Some(Self::Ws),
            [Protocol::Wss(path)] | [Protocol::Tls, Protocol::Ws(path)] if path == "/" => Some(Self::Wss),
            _ => None,
        }
    }

    pub(crate) fn protocol(self) -> Protocol<'static> {
        match self {
            Self::Ws => Protocol::Ws("/".into()),
            Self::Wss => Protocol::Wss("/".into()),
        }
    }

    /// `None` for a name that a URL, and so a proxy, would read as something else, such as `127.1` or `a@b`.
    fn url(self, host: &Protocol<'_>, port: u16) -> Option<Url> {
        let scheme = if self == Self::Wss { "wss" } else { "ws" };
        let url = |host: &str| format!("{scheme}://{host}:{port}").parse::<Url>().ok();
        match host {
            Protocol::Ip4(ip) => url(&ip.to_string()),
            Protocol::Ip6(ip) => url(&format!("[{ip}]")),
            Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) | Protocol::Sni(name) => {
                let is_plain =
                    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
                if !is_plain || name.len() > LONGEST_NAME {
                    return None;
                }
                url(name).filter(|url| url.domain().is_some())
            }
            _ => None,
        }
    }
}

impl WebSocket {
    pub(crate) fn parse(address: &Multiaddr) -> Option<Self> {
        Scope::of(address)?;
        let parts: Vec<_> = address.iter().collect();
        let [host, Protocol::Tcp(port @ 1..), rest @ ..] = &parts[..] else { return None };
        let (scheme, server, path, rest) = match rest {
            [Protocol::Ws(path), rest @ ..] => (Scheme::Ws, host, path, rest),
            [Protocol::Wss(path), rest @ ..] | [Protocol::Tls, Protocol::Ws(path), rest @ ..] => {
                (Scheme::Wss, host, path, rest)
            }
            [Protocol::Tls, name @ Protocol::Sni(_), Protocol::Ws(path), rest @ ..] => {
                (Scheme::Wss, name, path, rest)
            }
            _ => return None,
        };
        let path = match rest {
            [] => path,
            [Protocol::HttpPath(given)] if path == "/" => given,
            _ => return None,
        };
        if path.len() > LONGEST_PATH || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let mut url = scheme.url(server, *port)?;
        url.set_path(path);
        Some(Self { address: address.clone(), scheme, port: *port, origin: scheme.url(host, *port)?, url })
    }
}

pub(crate) fn is_websocket(address: &Multiaddr) -> bool {
    address.iter().any(|part| matches!(part, Protocol::Ws(_) | Protocol::Wss(_)))
}

/// The addresses that the operator gave for a host. If none is a WebSocket, port 443 of each public name is added.
pub(crate) fn with_fallback(addresses: &[Multiaddr]) -> Vec<Multiaddr> {
    let mut all = addresses.to_vec();
    if addresses.iter().any(is_websocket) {
        return all;
    }
    for address in addresses.iter().filter(|address| Scope::Public.admits(address)) {
        if let Some(name @ (Protocol::Dns(_) | Protocol::Dns4(_) | Protocol::Dns6(_))) = address.iter().next()
        {
            let guess = Multiaddr::from(name).with(Protocol::Tcp(HTTPS_PORT)).with(Scheme::Wss.protocol());
            if !all.contains(&guess) {
                all.push(guess);
            }
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(address: &str) -> Option<String> {
        WebSocket::parse(&address.parse().unwrap()).map(|target| target.url.into())
    }

    #[test]
    fn each_form_of_address_gives_its_url() {
        for (address, expected) in [
            ("/ip6/::1/tcp/8/ws", "ws://[::1]:8/"),
            ("/dns/Host.example/tcp/443/wss", "wss://host.example/"),
            ("/dns/host.example/tcp/443/tls/ws/http-path/a%2Fb", "wss://host.example/a/b"),
            ("/dns/host.example/tcp/443/x-parity-wss/%2Fa", "wss://host.example/a"),
            ("/ip4/192.0.2.1/tcp/443/tls/sni/host.example/ws", "wss://host.example/"),
        ] {
            assert_eq!(url(address).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_name_or_a_path_that_could_be_read_as_more_is_refused() {
        for name in ["127.1", "0x7f.1", "a.example@10.0.0.1", "10.0.0.1#.example"] {
            assert_eq!(url(&format!("/dns/{name}/tcp/443/wss")), None, "{name}");
        }
        assert_eq!(url("/dns/host.example/tcp/443/wss/http-path/a%0D%0Ab"), None);
    }
}
