//! Keys under a passphrase.

use std::fs;

use crate::support::{LOOPBACK, Node, all_bytes, text};

const RUN: [&str; 3] = ["run", "--listen", "none"];

fn with<'a>(arguments: &[&'a str], file: &'a str) -> Vec<&'a str> {
    [arguments, &["--passphrase-file", file]].concat()
}

#[test]
fn a_nodes_keys_are_encrypted_and_come_back_whole() {
    let mut node = Node::new(&LOOPBACK);
    let (did, peer, seed) =
        (node.did(), node.ready["peer_id"].clone(), fs::read(node.path("home/keys/node.key")).unwrap());
    let holds_seed = |bytes: Vec<u8>| bytes.windows(seed.len()).any(|window| window == seed);
    node.write("first", "\u{feff}correct horse é\r\n");
    node.write("same", "correct horse é");
    node.write("second", "battery staple\n");
    node.fails(&["passphrase", "set", "--new-file", "first"], "invalid_input", "is running");
    node.stop();
    node.fails(
        &["passphrase", "set", "--new-file", "first", "--home", "hmoe"],
        "invalid_input",
        "no node's keys",
    );
    node.write("home/keys/.tmpCRASH", &seed);
    node.ok(&["passphrase", "set", "--new-file", "first"]);
    assert!(!holds_seed(all_bytes(&node.path("home"))));
    node.fails(&RUN, "refused", "--passphrase-file");
    node.fails(&with(&RUN, "second"), "refused", "wrong");

    // As a crash in the middle of encrypting would leave it.
    node.write("home/keys/node.key", &seed);
    node.start(&with(&LOOPBACK, "same"));
    assert!(node.did() == did && node.ready["peer_id"] == peer);
    let moved = text(&node.ok(&["agent", "add", "moved"])["did"]);
    for file in fs::read_dir(node.path("home/keys")).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(
            file.ends_with("passphrase.json") || fs::read(&file).unwrap().starts_with(b"keryx sealed"),
            "{file:?}"
        );
    }
    node.ok(&["backup", "backup"]);
    assert!(!holds_seed(all_bytes(&node.path("backup"))));
    node.ok(&["agent", "export", "moved", "export"]);
    assert_eq!(
        Node::new(&LOOPBACK).ok(&["agent", "import", node.path("export").to_str().unwrap()])["did"],
        moved
    );
    node.stop();

    node.ok(&with(&["passphrase", "set", "--new-file", "second"], "first"));
    node.fails(&with(&RUN, "first"), "refused", "wrong");
    node.ok(&with(&["passphrase", "remove"], "second"));
    assert_eq!(fs::read(node.path("home/keys/node.key")).unwrap(), seed);

    node.fails(&["restore", "backup"], "refused", "--passphrase-file");
    assert!(!node.path("home/keys/passphrase.json").exists());
    node.ok(&with(&["restore", "backup"], "first"));
    node.ok(&with(&["connect", &did, "--a2a"], "first"));
    assert_eq!(node.ok(&["agent", "show"])["did"], did);
    node.ok(&["stop"]);
    fs::remove_file(node.path("home/keys/passphrase.json")).unwrap();
    node.fails(&with(&RUN, "first"), "invalid_input", "passphrase.json is missing");
}

#[test]
fn an_owners_key_is_encrypted() {
    let node = Node::stopped();
    node.write("right", "correct horse");
    node.write("wrong", "battery staple");
    node.fails(&["owner", "new", "key", "--encrypt"], "invalid_input", "no terminal");
    let owner = text(&node.ok(&with(&["owner", "new", "key", "--encrypt"], "right"))["did"]);
    assert!(!node.read("key").contains("secret"));
    node.fails(&["owner", "show", "key"], "refused", "encrypted");
    node.fails(&with(&["owner", "show", "key"], "wrong"), "refused", "wrong");
    assert_eq!(node.ok(&with(&["owner", "issue", "key", &owner], "right"))["owner"], owner);

    node.write("greedy", node.read("key").replace("65536", "4000000000"));
    node.fails(&with(&["owner", "show", "greedy"], "right"), "invalid_input", "damaged");
}
