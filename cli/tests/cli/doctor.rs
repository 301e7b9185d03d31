//! `keryx doctor`. The cases behind real NATs are in `make nat`.

use crate::support::{COUNTER, LOOPBACK, Node, json_lines, text, until};

/// Each finding as one line. The exit code must say whether any failed.
fn findings(node: &Node, other: &[&str]) -> String {
    let output = node.run(&[&["doctor"], other].concat(), b"");
    let all = json_lines(&output.stdout);
    assert_eq!(output.status.success(), all.iter().all(|finding| finding["verdict"] != "failed"), "{all:?}");
    let line = |it: &serde_json::Value| {
        format!("{} {}: {} {}\n", text(&it["verdict"]), text(&it["check"]), it["detail"], it["advice"])
    };
    all.iter().map(line).collect()
}

#[track_caller]
fn says(findings: &str, start: &str, words: &str) {
    assert!(findings.lines().any(|line| line.starts_with(start) && line.contains(words)), "{findings}");
}

#[test]
fn it_says_what_a_node_lacks() {
    let mut node = Node::stopped();
    says(&findings(&node, &[]), "failed node", "does not exist");
    node.write("home/keryx.toml", "lisen = 'none'");
    says(&findings(&node, &[]), "failed settings", "did you mean `listen`");

    node.write("home/keryx.toml", "listen = 'none'");
    node.start(&[]);
    let alone = findings(&node, &[]);
    says(&alone, "failed peers", "--serve relay,mailbox");
    says(&alone, "failed reachable", "--relay");
    says(&alone, "warning mailbox", "--mailbox");

    let mut host = Node::host();
    node.stop();
    node.start(&["--join", &host.address()]);
    node.published();
    let well = findings(&node, &[]);
    assert!(well.lines().all(|line| line.starts_with("ok ")), "{well}");

    node.write("skills.toml", "[[skill]]\nname = 'gone'\ndescription = ''\ncommand = ['./gone']");
    std::os::unix::fs::symlink("/bin/cat", node.path("gone")).unwrap();
    let shop =
        text(&node.ok(&["agent", "add", "shop", "--skills", "skills.toml", "--allow", "anyone"])["did"]);
    std::fs::remove_file(node.path("gone")).unwrap();
    node.fails(&["call", &shop, "gone"], "skill_failed", "could not be started");
    says(&findings(&node, &[]), "warning agents", "shop cannot start");

    let stray = Node::new(&["--listen", "none", "--network", "other", "--join", &host.address()]);
    let lost = findings(&stray, &[]);
    says(&lost, "failed host", "--network");

    node.stop();
    host.stop();
    node.start(&["--join", &text(&host.ready["addresses"][1])]);
    says(&findings(&node, &[]), "failed host", "firewall");
}

#[test]
fn it_finds_the_step_at_which_a_call_would_fail() {
    let host = Node::host();
    let [alice, mut bob] = [(); 2].map(|()| Node::new(&["--listen", "none", "--join", &host.address()]));
    let shop = bob.add("shop", COUNTER, &bob.did());
    let refused = findings(&alice, &[&shop]);
    says(&refused, "ok connection", "relay");
    says(&refused, "failed access", &format!("keryx agent allow NAME {}", alice.did()));

    bob.ok(&["agent", "allow", "shop", &alice.did()]);
    assert!(findings(&alice, &[&shop]).lines().all(|line| line.starts_with("ok ")));
    assert_eq!(bob.read("runs"), "");

    bob.stop();
    let off = findings(&alice, &[&shop]);
    says(&off, "failed connection", "its relay answers, but its node is not there");
    says(&off, "ok mailbox", "while it is off");
    says(&findings(&alice, &[&Node::new(&LOOPBACK).did()]), "failed record", "no record");
    alice.fails(&["doctor", "nobody"], "invalid_input", "nor a nickname");
}

#[test]
fn two_nodes_that_cannot_be_dialled_are_told_to_get_a_host() {
    let directory = Node::new(&LOOPBACK);
    let [alice, bob] = [(); 2].map(|()| Node::new(&["--listen", "none", "--join", &directory.address()]));
    let found = until("the record is found", || {
        Some(findings(&alice, &[&bob.did()])).filter(|all| all.contains("ok record"))
    });
    says(&found, "failed connection", "neither its node nor this one has a public address");
    says(&found, "failed connection", "keryx run --serve relay,mailbox");
    says(&found, "warning mailbox", "until both are online");
}

#[test]
fn it_names_a_key_file_that_would_keep_the_node_from_starting() {
    let mut node = Node::new(&LOOPBACK);
    let name = format!("{}.key", node.did().trim_start_matches("did:key:"));
    let key = format!("home/keys/{name}");
    std::fs::remove_file(node.path(&key)).unwrap();
    says(&findings(&node, &[]), "failed keys", &format!("{name} is missing"));
    node.fails(&["backup", "backup"], "internal", "is missing");
    node.ok(&["agent", "rekey"]);
    node.stop();
    assert!(!findings(&node, &[]).contains("failed home"));

    let sound = std::fs::read(node.path(&key)).unwrap();
    node.write(&key, &sound[..sound.len() - 1]);
    says(&findings(&node, &[]), "failed home", &format!("{name} is damaged"));
    node.write(&key, sound);
    node.write("passphrase", "correct horse");
    node.ok(&["passphrase", "set", "--new-file", "passphrase"]);
    let unlocked = ["--passphrase-file", "passphrase"];
    assert!(!(findings(&node, &[]) + &findings(&node, &unlocked)).contains("failed home"));

    std::fs::remove_file(node.path(&key)).unwrap();
    says(&findings(&node, &[]), "failed home", &format!("{name} is missing"));
    node.write("home/keys/node.key", "keryx sealed 1\nnot what was sealed");
    says(&findings(&node, &unlocked), "failed home", "node.key is damaged");
}
