//! A `CONNECT` request and its answer, a reverse proxy's `X-Forwarded-For`, and a request to forward a connection.

use std::net::IpAddr;

use keryx_identity::Hash;
use keryx_node::unstable::{connect_status, connect_target, forward_target, forwarded_client};

const AUTHORIZATION: &[u8] = b"Basic a2VyeXg6MQ==";

/// No tunnel opens without the credentials, no client chooses its own address, and no host is sent to its own machine.
pub fn check(input: &[u8]) -> bool {
    let tunnel = connect_target(input, Hash::of(AUTHORIZATION));
    if let Some(target) = &tunnel {
        assert!(input.windows(AUTHORIZATION.len()).any(|window| window == AUTHORIZATION));
        assert!(!target.contains([' ', '\r', '\n']));
    }
    let extended = [input, b", 192.0.2.1"].concat();
    assert_eq!(forwarded_client(&extended, &[]), Some(IpAddr::from([192, 0, 2, 1])));
    let forwarded = forward_target(input);
    if let Some(address) = &forwarded {
        assert!(!["/ip4/127.", "/ip4/10.", "/ip6/::1/"].iter().any(|near| address.starts_with(near)));
    }
    let is_answer = matches!(connect_status(input), Ok(Some(_)));
    is_answer || tunnel.is_some() || forwarded.is_some() || forwarded_client(input, &[]).is_some()
}

/// One of each, and a WebSocket address with a path.
pub fn seeds() -> Vec<Vec<u8>> {
    let request = |address: &[u8]| [&(address.len() as u16).to_be_bytes()[..], address].concat();
    vec![
        [&b"CONNECT shop.example:443 HTTP/1.1\r\nProxy-Authorization: "[..], AUTHORIZATION, b"\r\n\r\n"]
            .concat(),
        b"HTTP/1.0 200 Connection established\r\nProxy-agent: tinyproxy\r\n\r\n".to_vec(),
        b"192.0.2.7, [2001:db8::1]:4711".to_vec(),
        request(b"\x04\xc0\x00\x02\x01\x06\x15\x03"),
        request(b"\x35\x0chost.example\x06\x01\xbb\xde\x03\xe1\x03\x05keryx"),
    ]
}
