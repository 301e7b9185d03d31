//! Numbers keep their digits from the caller to a program and back.

use serde_json::Value;

use crate::support::{LOOPBACK, Node, text, until};

const NUMBERS: &str = "[12345678901234567.89,9007199254740993,340282366920938463463374607431768211455,\
    1000000000000000000000000000000000000000000,0.0000001,1.10,-0.1000000000000000000001,1.5e-400]";

const SKILLS: &str = r#"
[[skill]]
name = "echo"
command = ["cat"]

[[skill]]
name = "stream"
command = ["cat"]
stream = true

[[skill]]
name = "bounded"
command = ["cat"]
input = { anyOf = [{ const = 9007199254740993 }, { minimum = +0.1, maximum = 1_000.000000000000000001 }] }
"#;

#[test]
fn calls_streams_durable_calls_and_proofs_keep_every_digit() {
    let host = Node::host();
    let alice = Node::joining(&host);
    let did = host.add("echo", SKILLS, "anyone");
    assert_eq!(alice.ok(&["call", &did, "echo", NUMBERS])["result"].to_string(), NUMBERS);
    assert_eq!(alice.ok(&["call", &did, "stream", NUMBERS])["result"].to_string(), NUMBERS);
    let shown = alice.command(&["call", &did, "echo", NUMBERS]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(shown).unwrap().split_whitespace().collect::<String>(), NUMBERS);

    alice.ok(&["call", &did, "echo", NUMBERS, "--durable"]);
    let reply = until("the reply has come", || alice.lines(&["inbox"]).pop());
    assert_eq!(reply["reply"]["result"].to_string(), NUMBERS);

    let mut signed = alice.ok(&["call", &did, "echo", NUMBERS, "--signed"]);
    let mut with_first = |number: &str| {
        signed["result"][0] = serde_json::from_str::<Value>(number).unwrap();
        alice.write("signed.json", signed.to_string());
    };
    with_first("12345678901234567.890");
    assert_eq!(alice.ok(&["verify", "signed.json"])["request"].to_string(), NUMBERS);
    with_first("12345678901234567.88");
    alice.fails(&["verify", "signed.json"], "invalid_input", "not the reply that was signed");
    alice.fails(&["call", &did, "echo", "1e-999999999"], "invalid_input", "send it as a string");
}

#[test]
fn a_skills_schema_is_checked_as_it_was_written_and_keeps_its_document() {
    let node = Node::new(&LOOPBACK);
    let did = node.add_alone("echo", SKILLS);
    for number in ["9007199254740992", "1000.000000000000000002", "0.09999999999999999999"] {
        node.fails(&["call", &did, "bounded", number], "schema_violation", "");
    }
    assert_eq!(node.ok(&["call", &did, "bounded", "9007199254740993"])["result"], 9_007_199_254_740_993_u64);
    let hash = text(&node.ok(&["call", &did, "bounded", "1000.000000000000000001"])["protocol"]);
    let rendered = r#"{"anyOf":[{"const":9007199254740992},{"maximum":1000,"minimum":0.1}]}"#;
    assert!(text(&node.ok(&["protocol", "show", &hash])["text"]).contains(rendered));
}
