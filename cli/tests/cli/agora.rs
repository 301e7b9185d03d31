//! Agora over HTTP, as its draft has it. `tests/interop` tests against its library.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use data_encoding::BASE64;
use keryx_scripted::{Says, ScriptedModel};
use serde_json::{Value, json};

use crate::{
    models::{counting, with_model},
    support::*,
};

const PUBLIC: [&str; 2] = ["--public", "127.0.0.1:0"];

fn http(node: &Node, method: &str, path: &str, body: &str) -> (u16, Value) {
    let mut stream = TcpStream::connect(text(&node.ready["public"]).trim_start_matches("http://")).unwrap();
    write!(
        stream,
        "{method} {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (
        response[9..12].parse().unwrap(),
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap_or_default(),
    )
}

fn post(node: &Node, request: Value) -> Value {
    let (status, reply) = http(node, "POST", "/agora/counter", &request.to_string());
    assert_eq!(status, 200, "{reply}");
    reply
}

#[test]
fn an_open_agent_with_no_model_serves_its_documents_under_either_hash() {
    let node = Node::new(&[LOOPBACK, PUBLIC].concat());
    node.add_alone("counter", COUNTER);
    for (path, length) in [("wellknown", 40), (".wellknown", 28)] {
        let listed = http(&node, "GET", &format!("/agora/counter/{path}"), "").1;
        let (hash, sources) = listed.as_object().unwrap().iter().next().unwrap();
        assert!(hash.len() == length && text(&sources[0]).starts_with("data:text/plain;charset=utf-8,"));
        assert_eq!(
            post(&node, json!({"protocolHash": hash, "body": r#"{"text": "a b"}"#})),
            json!({"status": "success", "body": r#"{"words":2}"#})
        );
        assert_eq!(
            post(&node, json!({"protocolHash": hash, "body": {"text": "a"}}))["body"],
            json!({"words": 1})
        );
        assert_eq!(post(&node, json!({"protocolHash": hash, "body": {}}))["code"], "schema_violation");
    }
    assert!(text(&post(&node, json!({"body": "Hello"}))["error"]).contains("typed skills: count-words"));
    assert!(
        text(&post(&node, json!({"protocolHash": "0".repeat(40), "body": ""}))["error"])
            .starts_with("Unsupported protocol")
    );

    // A sender that copies the offered document, trimmed as the library trims it, is served at once.
    let offer = post(
        &node,
        json!({"protocolHash": "negotiation", "protocolSources": null, "body": "Hi", "multiround": true}),
    );
    let offered = text(&offer["body"]).split_once("\n\n").unwrap().1.trim().to_owned();
    node.write("copy.md", &offered);
    let sources = [format!("data:text/plain;charset=utf-8;base64,{}", BASE64.encode(offered.as_bytes()))];
    let request = json!({"protocolHash": node.ok(&["protocol", "hash", "copy.md"])["sha1_base64"], "protocolSources": sources, "body": {"text": "a"}});
    assert_eq!(post(&node, request)["status"], "success");

    for (path, body, status) in [
        ("counter", "{", 400),
        ("counter", "[]", 400),
        ("default", r#"{"body": ""}"#, 404),
        ("nobody", "", 404),
    ] {
        assert_eq!(http(&node, "POST", &format!("/agora/{path}"), body).0, status, "{path} {body}");
    }
    assert_eq!(http(&node, "GET", "/v1/status", "").0, 404);
    node.ok(&["agent", "forget", "counter", "anyone"]);
    assert_eq!(http(&node, "GET", "/agora/counter/wellknown", "").0, 404);
}

#[test]
fn a_conversation_has_rounds_and_an_end() {
    let model = ScriptedModel::start(counting).unwrap();
    let node = with_model(&model, &PUBLIC);
    node.add_alone("counter", COUNTER);
    let first = post(&node, json!({"protocolHash": null, "body": "Count it", "multiround": true}));
    assert!(text(&first["body"]).ends_with("what?") && first["conversationExpires"].is_u64());
    let path = format!("/agora/counter/conversations/{}", text(&first["conversationId"]));
    assert_eq!(http(&node, "POST", &path, r#"{"body": "a b c"}"#).1["body"], "3 words.");
    assert_eq!(model.asked()[1].said(), ["Count it", "a b c"]);
    assert_eq!(
        [("DELETE", ""), ("POST", r#"{"body": "a"}"#)]
            .map(|(method, body)| http(&node, method, &path, body).0),
        [200, 404]
    );
}

#[test]
fn a_source_is_fetched_from_a_private_host_only_if_the_operator_names_it() {
    let model = ScriptedModel::start(|_| Says::Text("Hello.".into())).unwrap();
    let files = ScriptedModel::start(|_| Says::Http(200, "", "Greet.".into())).unwrap();
    let ask = |node: &Node, url: &str| {
        node.write("pd.md", "Greet.");
        post(
            node,
            json!({"protocolHash": node.ok(&["protocol", "hash", "pd.md"])["sha1_hex"], "protocolSources": ["other", url], "body": "Hi"}),
        )
    };
    let [closed, open] =
        [&[][..], &["--fetch-from", "127.0.0.1"]].map(|flags| with_model(&model, &[&PUBLIC, flags].concat()));
    for node in [&closed, &open] {
        node.add_alone("counter", COUNTER);
    }
    for url in [
        files.url(),
        &files.url().replace("http:", "https:"),
        &files.url().replace("http://127.0.0.1", "https://localhost"),
    ] {
        assert!(text(&ask(&closed, url)["error"]).contains("--fetch-from"), "{url}");
    }
    assert_eq!((files.asked().len(), &ask(&open, files.url())["body"]), (0, &json!("Hello.")));
}

#[test]
fn a_server_of_the_draft_is_tried_again_in_hex_and_its_replies_are_checked() {
    let server = ScriptedModel::start(|asked| {
        let reply = match (asked.body["protocolHash"].as_str().map(str::len), asked.body["body"].as_str()) {
            (Some(28), _) => json!({"status": "failure", "error": "Unsupported protocol"}),
            (_, Some("1")) => json!({"status": "success", "body": "2"}),
            (_, Some("2")) => json!({"status": "success", "body": "\"two\""}),
            (_, Some("3")) => json!({"status": "failure", "error": "out of stock"}),
            _ => json!("<html>"),
        };
        Says::Http(200, "", reply.to_string())
    })
    .unwrap();
    let mut node = Node::new(&LOOPBACK);
    node.fails(&["agent", "add", "far", "--agora", "ftp://x"], "invalid_input", "http://");
    let did = text(&node.ok(&["agent", "add", "far", "--agora", server.url(), "--allow", "anyone"])["did"]);
    node.stop();
    node.start(&LOOPBACK);
    node.write("task.json", r#"{"description": "Double it", "input": {}, "output": {"type": "integer"}}"#);
    assert_eq!(node.ok(&["call", &did, "--task", "task.json", "1"])["result"], 2);
    for (request, cause) in
        [("2", "breaks the protocol"), ("3", "out of stock"), ("4", "not with an Agora reply")]
    {
        node.fails(&["call", &did, "--task", "task.json", request], "skill_failed", cause);
    }
    assert_eq!(server.asked().len(), 8);
}
