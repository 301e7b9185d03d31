//! Keys, back ends' secrets and mail under a passphrase.

use std::fs;

use crate::support::{COUNTER, LOOPBACK, Node, all_bytes, contains, text};

const RUN: [&str; 3] = ["run", "--listen", "none"];

fn with<'a>(arguments: &[&'a str], file: &'a str) -> Vec<&'a str> {
    [arguments, &["--passphrase-file", file]].concat()
}

#[test]
fn a_nodes_keys_are_encrypted_and_come_back_whole() {
    let mut node = Node::new(&LOOPBACK);
    let did = node.did();
    let peer = node.ready["peer_id"].clone();
    let seed = fs::read(node.path("home/keys/node.key")).unwrap();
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
    assert_eq!(node.ok(&["agent", "import", "export"])["did"], moved);
    node.stop();

    node.ok(&with(&["passphrase", "set", "--new-file", "second"], "first"));
    node.fails(&with(&RUN, "first"), "refused", "wrong");
    node.ok(&with(&["passphrase", "remove"], "second"));
    assert_eq!(fs::read(node.path("home/keys/node.key")).unwrap(), seed);

    node.fails(&["restore", "backup"], "refused", "--backup-passphrase-file");
    assert!(!node.path("home/keys/passphrase.json").exists());
    node.ok(&with(&["restore", "backup"], "first"));
    node.ok(&with(&["connect", &did, "--a2a"], "first"));
    assert_eq!(node.ok(&["agent", "show"])["did"], did);
    node.ok(&["stop"]);
    fs::remove_file(node.path("home/keys/passphrase.json")).unwrap();
    node.fails(&with(&RUN, "first"), "invalid_input", "passphrase.json is missing");
}

/// Gives the node a back end with a secret, which it then replaces, and an unread message.
fn entrust_secrets(node: &Node) -> Node {
    let server = Node::new(&["--listen", "none", "--public", "127.0.0.1:0"]);
    server.add_alone("counter", COUNTER);
    let url = format!("{}/agora/counter", text(&server.ready["public"]));
    let add =
        ["agent", "add", "shop", "--allow", "anyone", "--agora", &url, "--header", "X-Key: hunter2-old"];
    let did = text(&node.ok(&add)["did"]);
    node.ok(&["agent", "update", "shop", "--header", "X-Key: hunter2-new"]);
    node.ok(&["send", &did, "hunter2-mail", "--wait", "delivered"]);
    server
}

fn shows_secrets(node: &Node, name: &str) -> bool {
    let bytes = all_bytes(&node.path(name));
    contains(&bytes, "hunter2") || contains(&bytes, "keryx key 1")
}

#[test]
fn what_a_home_held_in_the_clear_is_encrypted_with_its_earlier_copies() {
    let mut node = Node::new(&LOOPBACK);
    let _server = entrust_secrets(&node);
    node.write("first", "correct horse");
    node.write("second", "battery staple");
    node.ok(&["backup", "plain.backup"]);
    node.stop();
    let aside = text(&node.ok(&["restore", "plain.backup"])["replaced"]);
    assert!(["plain.backup", "home/db", &aside].iter().all(|name| shows_secrets(&node, name)));

    node.ok(&["passphrase", "set", "--new-file", "first"]);
    assert!(!shows_secrets(&node, "home"));
    let first_lock = node.read("home/keys/passphrase.json");
    node.ok(&with(&["passphrase", "set", "--new-file", "second"], "first"));
    assert!(!contains(&all_bytes(&node.path("home")), first_lock.trim()));

    // The old passphrase, with an old copy of its file, opens nothing that is there now.
    let second_lock = node.read("home/keys/passphrase.json");
    node.write("home/keys/passphrase.json", first_lock);
    node.fails(&with(&RUN, "first"), "internal", "damaged");
    node.write("home/keys/passphrase.json", second_lock);

    node.fails(&["restore", "plain.backup"], "refused", "is encrypted, and stays so");
    let restored = node.ok(&with(&["restore", "plain.backup"], "second"));
    assert!(text(&restored["replaced"]).ends_with(".sealed") && restored["notes"] == serde_json::json!([]));
    node.start(&with(&LOOPBACK, "second"));
    assert_eq!(node.ok(&["inbox", "--as", "shop"])["text"], "hunter2-mail");
    node.stop();
    assert!(!shows_secrets(&node, "home"));

    node.ok(&with(&["passphrase", "remove"], "second"));
    assert!(contains(&all_bytes(&node.path("home/db")), "hunter2-new"));
    node.start(&["--listen", "none", "--home", &aside]);
    assert_eq!(node.ok(&["inbox", "--as", "shop", "--home", &aside])["text"], "hunter2-mail");
}

#[test]
fn backups_and_exports_are_encrypted_and_open_anywhere_with_their_passphrase() {
    let [mut node, mut locked, mut open] = [(); 3].map(|()| Node::stopped());
    node.write("node's", "correct horse");
    node.write("export's", "battery staple");
    locked.write("own", "another one");
    node.start(&with(&LOOPBACK, "node's"));
    locked.start(&with(&LOOPBACK, "own"));
    let _server = entrust_secrets(&node);
    let did = node.ok(&["agent", "show", "shop"])["did"].clone();
    for _ in 0..2 {
        node.ok(&["backup", "backup"]);
        node.ok(&["agent", "export", "shop", "export"]);
        node.ok(&["agent", "import", "export"]);
    }
    node.ok(&with(&["agent", "export", "shop", "handed-over"], "export's"));
    assert!(!["home", "backup", "export", "handed-over"].iter().any(|name| shows_secrets(&node, name)));
    let [backup, export, handed_over, nodes, exports] =
        ["backup", "export", "handed-over", "node's", "export's"]
            .map(|name| node.path(name).to_str().unwrap().to_owned());

    locked.fails(&["agent", "import", &export], "refused", "--passphrase-file");
    locked.fails(&with(&["agent", "import", &export], "own"), "refused", "wrong");
    let mut damaged = fs::read(&export).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    locked.write("damaged", damaged);
    locked.fails(&with(&["agent", "import", "damaged"], &nodes), "invalid_input", "damaged");
    assert_eq!(locked.ok(&with(&["agent", "import", &export], &nodes))["did"], did);
    assert_eq!(locked.ok(&["inbox", "--as", "shop"])["text"], "hunter2-mail");
    assert!(!shows_secrets(&locked, "home"));

    open.start(&LOOPBACK);
    open.fails(&with(&["agent", "import", &handed_over], &nodes), "refused", "wrong");
    assert_eq!(open.ok(&with(&["agent", "import", &handed_over], &exports))["did"], did);
    assert!(contains(&all_bytes(&open.path("home/db")), "hunter2-new"));
    open.ok(&with(&["backup", "its.backup"], &exports));
    assert!(!shows_secrets(&open, "its.backup"));

    let mut fresh = Node::stopped();
    fresh.fails(&with(&["restore", &backup], &exports), "refused", "needs the passphrase");
    fresh.ok(&with(&["restore", &backup], &nodes));
    assert!(!shows_secrets(&fresh, "home"));
    fresh.start(&with(&LOOPBACK, &nodes));
    assert_eq!(fresh.ok(&["inbox", "--as", "shop"])["text"], "hunter2-mail");
}

#[test]
fn a_restore_takes_the_backups_passphrase_and_keeps_the_homes_with_its_mail_and_denials() {
    let mut node = Node::stopped();
    node.write("home's", "correct horse");
    node.write("backup's", "battery staple");
    node.start(&with(&LOOPBACK, "home's"));
    let foe = text(&node.ok(&["agent", "add", "foe"])["did"]);
    node.ok(&with(&["backup", "backup"], "backup's"));
    node.ok(&["send", &node.did(), "hunter2-mail", "--wait", "delivered"]);
    node.ok(&["agent", "deny", "default", &foe]);
    node.stop();

    let before = all_bytes(&node.path("home"));
    node.fails(&with(&["restore", "backup", "--force"], "backup's"), "refused", "its own passphrase");
    node.fails(&with(&["restore", "backup"], "home's"), "refused", "--backup-passphrase-file");
    assert!(all_bytes(&node.path("home")) == before);
    let restore = ["restore", "backup", "--backup-passphrase-file", "backup's"];
    assert_eq!(node.ok(&with(&restore, "home's"))["kept"], 1);
    node.fails(&with(&RUN, "backup's"), "refused", "wrong");
    node.start(&with(&LOOPBACK, "home's"));
    assert_eq!(node.ok(&["inbox"])["text"], "hunter2-mail");
    assert_eq!(node.ok(&["agent", "show"])["deny"][0], foe);
    node.stop();
    assert!(!shows_secrets(&node, "home"));

    node.ok(&[&restore[..], &["--home", "fresh"]].concat());
    assert!(!shows_secrets(&node, "fresh"));
    node.ok(&with(&["passphrase", "remove", "--home", "fresh"], "backup's"));
}

#[test]
fn a_change_of_passphrase_names_the_copies_that_keep_another() {
    let mut node = Node::stopped();
    node.write("first", "correct horse");
    node.write("second", "battery staple");
    node.start(&with(&LOOPBACK, "first"));
    node.ok(&["backup", "backup"]);
    node.stop();
    let copy = text(&node.ok(&with(&["restore", "backup"], "first"))["replaced"]);
    fs::rename(&copy, node.path("away")).unwrap();
    node.ok(&with(&["passphrase", "set", "--new-file", "second"], "first"));
    fs::rename(node.path("away"), &copy).unwrap();

    let named = serde_json::json!([copy]);
    assert_eq!(node.ok(&with(&["passphrase", "remove"], "second"))["unchanged"], named);
    assert_eq!(node.ok(&["passphrase", "set", "--new-file", "first"])["unchanged"], named);
    assert_eq!(node.ok(&with(&["passphrase", "remove"], "first"))["unchanged"], serde_json::json!([]));
    assert!(!fs::exists(copy).unwrap());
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

    node.ok(&with(&["owner", "new", "implied"], "right"));
    node.fails(&["owner", "show", "implied"], "refused", "encrypted");

    node.write("greedy", node.read("key").replace("65536", "4000000000"));
    node.fails(&with(&["owner", "show", "greedy"], "right"), "invalid_input", "damaged");
}
