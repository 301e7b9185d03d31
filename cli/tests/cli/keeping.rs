//! Files, streams, durable calls, moves and backups, through the commands.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn a_file_and_a_reply_arrive_with_their_fields() {
    let bob = Node::new(&LOOPBACK);
    let alice = Node::joining(&bob);
    let bytes: Vec<u8> = (0..700_000u32).map(|n| (n % 251) as u8).collect();
    alice.write("my report.bin", &bytes);
    let send = ["send", &bob.did(), "--file", "my report.bin", "--wait", "delivered"];
    alice.fails(&send, "refused", "files");
    bob.ok(&["agent", "allow", "default", &alice.did()]);
    let keyed = [&send[..], &["--id", "report"]].concat();
    let sent = alice.ok(&keyed);
    assert_eq!(
        (&sent["progress"], &alice.ok(&keyed)["id"]),
        (&json!({"done": 700_000, "total": 700_000}), &sent["id"])
    );
    let mail = bob.ok(&["inbox", "--ack"]);
    assert!(
        fs::read(text(&mail["file"])).unwrap() == bytes
            && mail["file_name"] == "my report.bin"
            && mail.get("base64").is_none()
    );

    bob.ok(&["send", &alice.did(), "got it", "--reply-to", &text(&mail["id"]), "--wait", "delivered"]);
    let reply = alice.ok(&["inbox"]);
    assert_eq!((&reply["reply_to"], &reply["thread"]), (&sent["id"], &sent["id"]));
    fs::File::create(alice.path("huge")).unwrap().set_len((4 << 30) + 1).unwrap();
    alice.fails(&["send", &bob.did(), "--file", "huge"], "too_large", "limits.file_bytes");
    alice.fails(&["send", &bob.did(), "--file", "home"], "invalid_input", "is a folder");
}

#[test]
fn a_program_streams_its_lines_and_answers_a_durable_call_after_a_restart() {
    let mut bob = Node::new(&LOOPBACK);
    let alice = Node::joining(&bob);
    let stream =
        "[[skill]]\nname = \"seq\"\ncommand = [\"sh\", \"-c\", \"seq 100; exit $(cat)\"]\nstream = true\n";
    let did = bob.add("tools", &format!("{COUNTER}{stream}"), &alice.did());
    let results: Vec<_> = alice
        .lines(&["call", &did, "seq", "0"])
        .iter()
        .map(|line| line["result"].as_u64().unwrap())
        .collect();
    assert_eq!(results, Vec::from_iter(1..=100));
    alice.fails(&["call", &did, "seq", "3"], "skill_failed", "exit status: 3");

    bob.kill();
    let sent = alice.ok(&["call", &did, "count-words", r#"{"text": "a b"}"#, "--durable"]);
    bob.start_in_place(&[]);
    let mail = alice.await_inbox(1).remove(0);
    assert_eq!((&mail["reply_to"], &mail["reply"]["result"]), (&sent["id"], &json!({"words": 2})));
    alice.await_state(&sent["id"], "processed");
    assert_eq!(bob.read("runs").lines().count(), 1);
}

#[test]
fn an_agent_moves_with_its_rules_and_routines_and_stays_moved() {
    let alice = Node::new(&LOOPBACK);
    let mut old = Node::joining(&alice);
    let new = Node::joining(&alice);
    let did = old.add("counter", COUNTER, &alice.did());
    old.write("pd.md", "Say anything.");
    old.write("routine.js", "function handle(text) { return text + '!' }");
    let hash =
        text(&old.ok(&["protocol", "add", "pd.md", "--routine", "routine.js", "--as", "counter"])["sha256"]);
    old.fails(&["agent", "export", "counter", "pd.md"], "invalid_input", "is something else");
    old.ok(&["agent", "export", "counter", "counter.agent"]);
    old.fails(&["agent", "export", "default", "counter.agent"], "invalid_input", "another node or agent");
    old.stop();
    old.start(&LOOPBACK);
    old.fails(&["send", &alice.did(), "hi", "--as", "counter"], "not_found", "was exported");
    let listed = old.lines(&["agent", "list"]);
    assert!(listed[0]["stopped"].is_null() && text(&listed[1]["stopped"]).contains("was exported"));

    let exported = fs::read(old.path("counter.agent")).unwrap();
    new.write("cut.agent", &exported[..exported.len() - 1]);
    new.fails(&["agent", "import", "cut.agent"], "invalid_input", "damaged");
    new.write("whole.agent", &exported);
    assert_eq!(new.ok(&["agent", "import", "whole.agent"])["did"], did);
    new.fails(&["agent", "import", "whole.agent"], "invalid_input", "already");
    new.ok(&["agent", "rekey", "counter"]);
    new.published();
    assert_eq!(alice.ok(&["call", &did, "--protocol", &hash, "hi"])["result"], "hi!");
    old.fails(&["call", &did, "--protocol", &hash, "hi"], "refused", "does not allow");
}

#[test]
fn a_backup_of_a_running_node_restores_elsewhere_and_a_damaged_one_changes_nothing() {
    let mut node = Node::new(&LOOPBACK);
    let mut other = Node::new(&LOOPBACK);
    node.ok(&["send", &node.did(), "keep me", "--wait", "delivered"]);
    for own in ["home/keryx.toml", "home/db/../keys/new.key"] {
        node.fails(&["backup", own], "invalid_input", "the node's own");
    }
    node.fails(&["agent", "export", "default", "home/nicknames.toml"], "invalid_input", "the node's own");
    node.ok(&["backup", "node.backup"]);
    node.fails(&["restore", "node.backup"], "invalid_input", "in use");
    node.fails(&["agent", "import", "node.backup"], "invalid_input", "keryx restore");
    node.stop();

    let mut backup = fs::read(node.path("node.backup")).unwrap();
    let own = other.did();
    other.write("whole", &backup);
    let middle = backup.len() / 2;
    backup[middle] ^= 1;
    other.write("damaged", backup);
    other.stop();
    other.fails(&["restore", "damaged"], "invalid_input", "damaged");
    other.start(&LOOPBACK);
    assert_eq!(other.did(), own);
    other.stop();

    let replaced = text(&other.ok(&["restore", "whole"])["replaced"]);
    other.start(&LOOPBACK);
    assert_eq!((other.did(), &other.ready["peer_id"]), (node.did(), &node.ready["peer_id"]));
    assert_eq!(other.ok(&["inbox"])["text"], "keep me");
    assert!(fs::exists(format!("{replaced}/keys/{}.key", &own[8..])).unwrap());
}

#[test]
fn a_restore_over_a_node_that_cannot_be_read_says_what_is_lost_and_waits_to_be_forced() {
    let mut node = Node::new(&LOOPBACK);
    node.ok(&["send", &node.did(), "before", "--wait", "delivered"]);
    node.ok(&["backup", "node.backup"]);
    node.ok(&["send", &node.did(), "after", "--wait", "delivered"]);
    node.stop();
    fs::rename(node.path("home/db/CURRENT"), node.path("CURRENT")).unwrap();
    node.fails(&["restore", "node.backup"], "invalid_input", "--force");
    fs::rename(node.path("CURRENT"), node.path("home/db/CURRENT")).unwrap();
    node.start(&LOOPBACK);
    assert_eq!(node.lines(&["inbox"]).len(), 2);
    node.stop();

    fs::remove_file(node.path("home/db/CURRENT")).unwrap();
    assert!(text(&node.ok(&["restore", "node.backup", "--force"])["lost"][0]).contains("all mail since"));
    node.start(&LOOPBACK);
    assert_eq!(node.ok(&["inbox"])["text"], "before");
}

#[test]
fn a_restore_revives_no_token_that_was_removed() {
    let mut node = Node::new(&LOOPBACK);
    let kept = node.ok(&["token", "add", "kept"]);
    let removed = node.ok(&["token", "add", "removed"]);
    node.ok(&["backup", "node.backup"]);
    node.ok(&["token", "remove", &text(&removed["id"])]);
    node.stop();
    node.ok(&["restore", "node.backup"]);
    node.start(&LOOPBACK);
    assert_eq!(node.ok(&["token", "list"])["id"], kept["id"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_backup_or_export_leaves_no_file_and_gives_up_no_mail() {
    let mut node = Node::new(&LOOPBACK);
    let did = node.add_alone("shop", COUNTER);
    node.write("letter", "unread");
    node.ok(&["send", &did, "--file", "letter", "--wait", "delivered"]);
    // The node comes to a halt at this pipe, after it has written the keys.
    let pipe = text(&node.ok(&["inbox", "--as", "shop"])["file"]);
    fs::remove_file(&pipe).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    fs::create_dir(node.path("out")).unwrap();
    for command in [&["backup", "out/file"][..], &["agent", "export", "shop", "out/file"]] {
        let mut writing = node.command(command).stderr(std::process::Stdio::null()).spawn().unwrap();
        let _reached = fs::File::create(&pipe).unwrap();
        node.kill();
        assert!(!writing.wait().unwrap().success());
        assert_eq!(fs::read_dir(node.path("out")).unwrap().count(), 0);
        node.start(&LOOPBACK);
    }
    node.fails(&["agent", "remove", "shop"], "invalid_input", "--force");
    assert_eq!(node.ok(&["inbox", "--as", "shop"])["file_name"], "letter");

    fs::remove_file(&pipe).unwrap();
    node.ok(&["agent", "export", "shop", "out/file"]);
    node.fails(&["agent", "remove", "shop"], "invalid_input", "export it again");
    node.ok(&["agent", "remove", "shop", "--force"]);
}
