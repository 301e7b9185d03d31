//! A2A across an upgrade. `tests/interop` tests the rest against its SDK.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use keryx_gateway::Bridges;
use serde_json::{Value, json};

use crate::support::{LOOPBACK, Node, text};

/// Answers each message with the `contextId` that it came with, also as its text.
fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let mut length = 0;
    for line in reader.by_ref().lines() {
        let line = line?.to_lowercase();
        if line.is_empty() {
            break;
        }
        if let Some(value) = line.strip_prefix("content-length: ") {
            length = value.parse().unwrap();
        }
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    let reply = match serde_json::from_slice::<Value>(&body) {
        Ok(request) => {
            let sent = &request["params"]["message"];
            let context = &sent["contextId"];
            let message =
                json!({"messageId": sent["messageId"], "contextId": context, "parts": [{"text": context}]});
            json!({"jsonrpc": "2.0", "id": 1, "result": {"message": message}})
        }
        Err(_) => {
            let interface = json!({"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            json!({"name": "mirror", "supportedInterfaces": [interface]})
        }
    };
    let reply = reply.to_string();
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{reply}", reply.len())
}

#[test]
fn a_context_of_the_first_format_stays_its_owners_and_no_longer_expires() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(stream))));
    let mut node = Node::new(&LOOPBACK);
    let did = text(&node.ok(&["agent", "add", "mirror", "--a2a", &url, "--allow", "anyone"])["did"]);
    node.ok(&["agent", "add", "eve"]);
    let owner = node.did();
    node.stop();

    // The row that `keryx 1` wrote, just past its time.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let builder = keryx_node::Node::builder(node.path("home")).listen("none");
        let earlier = Bridges::default().install(builder).start().await.unwrap();
        let storage = earlier.agent("mirror").unwrap().storage().charged_to(owner.parse().unwrap());
        storage.put("a2a.context-owners", "diary", Some(Duration::ZERO), owner).await.unwrap();
        earlier.close().await;
    });

    node.start(&LOOPBACK);
    let seen_by_server = |caller: &str| {
        let message = json!({"messageId": caller, "role": "ROLE_USER", "contextId": "diary", "parts": [{}]});
        let request = json!({"method": "SendMessage", "params": {"message": message}}).to_string();
        let reply = node.ok(&["call", &did, "keryx.a2a", &request, "--as", caller]);
        let message = &reply["result"]["result"]["message"];
        assert_eq!(message["contextId"], "diary", "{reply}");
        text(&message["parts"][0]["text"])
    };
    assert_ne!(seen_by_server("eve"), "diary");
    assert_eq!(seen_by_server("default"), "diary");
}
