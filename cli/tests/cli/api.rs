//! The local API's guards, over a plain socket.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::*;

#[test]
fn only_a_local_request_with_the_token_is_answered() {
    let node = Node::new(&LOOPBACK);
    let address = text(&node.ready["api"]).replace("http://", "");
    let token = format!("Authorization: Bearer {}\r\n", node.read("home/api.token").trim());
    let ask = |line: &str, host: &str, headers: &str, body: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        let length = body.len();
        write!(stream, "{line} HTTP/1.1\r\nHost: {host}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].to_owned(), response.contains(r#"{"error":{"code":"#))
    };
    let status = |host, headers: &str| ask("GET /v1/status", host, headers, "");
    let ok = ("200".to_owned(), false);
    let failure = |code: &str| (code.to_owned(), true);
    assert_eq!(status(&address, &token), ok);
    assert_eq!(status(&address, &format!("{token}Origin: http://{address}\r\n")), ok);
    assert_eq!(status(&address, ""), failure("401"));
    assert_eq!(status(&address, &format!("Authorization: Bearer {}\r\n", "0".repeat(64))), failure("401"));
    assert_eq!(status("rebound.example", &token), failure("403"));
    assert_eq!(status(&address, &format!("{token}Origin: http://site.example\r\n")), failure("403"));
    assert_eq!(ask("GET /v1/nothing", &address, "", ""), failure("401"));
    assert_eq!(ask("GET /v1/nothing", &address, &token, ""), failure("404"));
    assert_eq!(ask("POST /v1/agents", &address, &token, "{"), failure("400"));
    assert_eq!(ask("GET /v1/search?q=x&timeout=-1", &address, &token, ""), failure("400"));
}
