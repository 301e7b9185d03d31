//! Bad input gets an error that names the cause, and the node goes on.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use crate::support::*;

const DID: &str = "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp";

#[test]
fn malformed_arguments_are_named() {
    let node = Node::new(&LOOPBACK);
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let cases: [(&[&str], &str, &str); 14] = [
        (&["send", "bob", "hi"], "invalid_input", "did:key"),
        (&["resolve", &DID[..50]], "invalid_input", "56 characters"),
        (&["call", DID, "skill", "{text: 1}"], "invalid_input", "not valid JSON"),
        (&["call", DID, "skill", &deep], "too_large", "limits.json_depth"),
        (&["call", DID, "--protocol", "abc", "x"], "invalid_input", "64 hexadecimal"),
        (&["call", DID, "skill"], "unreachable", "--join"),
        (&["send", DID, "hi", "--as", "nobody"], "not_found", "its agents: default"),
        (&["send", DID, "hi", "--ttl", "0"], "invalid_input", "time to live"),
        (&["send", DID, "hi", "--wait", "read"], "invalid_input", "delivered"),
        (&["send", DID, "--file", "absent.bin"], "invalid_input", "absent.bin"),
        (&["agent", "add", "../up"], "invalid_input", "cannot name an agent"),
        (&["agent", "add", "default"], "invalid_input", "exists"),
        (&["agent", "allow", "default", "everyone"], "invalid_input", "anyone"),
        (&["inbox", "ack", &"0".repeat(32)], "not_found", "no unacknowledged message"),
    ];
    for (arguments, code, cause) in cases {
        node.fails(arguments, code, cause);
    }
    node.fails_on(&["send", DID], &vec![0; 8 << 20], "too_large", "limits.body_bytes");
    node.fails(&["send", DID, "-5 degrees"], "invalid_input", "-- -5");
    assert!(node.lines(&["outbox"]).is_empty());
}

#[test]
fn a_node_that_cannot_start_says_why() {
    let running = Node::new(&LOOPBACK);
    let other = Node::stopped();
    running.fails(&["run", "--listen", "127.0.0.1:0"], "invalid_input", "in use by another node");
    for address in running.ready["addresses"].as_array().unwrap() {
        other.fails(&["run", "--listen", &text(address)], "invalid_input", "port is already in use");
    }
    let api = text(&running.ready["api"]).replace("http://", "");
    let cases: [(&[&str], &str); 6] = [
        (&["--api", &api], "port is already in use"),
        (&["--api", "192.0.2.1:80"], "loopback only"),
        (&["--join", "/ip4/127.0.0.1/tcp/1"], "must end in /p2p/"),
        (&["--serve", "coffee"], "relay or mailbox"),
        (&["--serve", "relay"], "must listen"),
        (&["--listen", "5379"], "IP:PORT"),
    ];
    for (arguments, cause) in cases {
        other.fails(&[&["run", "--listen", "none"], arguments].concat(), "invalid_input", cause);
    }
    for (file, cause) in [
        ("\nlisen = \"none\"", "line 2: unknown key `lisen`"),
        ("[limits]\njson_depth = 0", "limits.json_depth"),
        ("join = 3", "list of strings"),
    ] {
        other.write("home/keryx.toml", file);
        other.fails(&["run", "--listen", "none"], "invalid_input", cause);
    }
    running.ok(&["status"]);

    let newer = Node::stopped();
    newer.write("home/format", "keryx 99\n");
    newer.fails(&["run", "--listen", "none"], "invalid_input", "newer keryx");
    assert_eq!(fs::read_dir(newer.path("home")).unwrap().count(), 1);
}

#[test]
fn flags_override_the_file_and_signals_stop_the_node_cleanly() {
    let mut node = Node::stopped();
    node.fails(&["status"], "node_not_running", "keryx run");
    node.write("home/keryx.toml", "\u{feff}listen = \"none\"\r\nnetwork = \"from-file\"\r\n");
    node.start(&["--network", "from-flag"]);
    assert_eq!((&node.ready["network"], &node.ready["addresses"]), (&json!("from-flag"), &json!([])));
    let identity = (node.did(), node.ready["peer_id"].clone());
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        node.stop_with(signal);
        node.fails(&["status"], "node_not_running", "keryx run");
        node.start(&[]);
        assert_eq!(
            (&node.ready["network"], (node.did(), node.ready["peer_id"].clone())),
            (&json!("from-file"), identity.clone())
        );
    }
    let keys = fs::read_dir(node.path("home/keys")).unwrap().map(|entry| entry.unwrap().path());
    for secret in keys.chain([node.path("home/api.token")]) {
        assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret:?}");
    }
    assert!(
        node.read("log").contains("stopped")
            && !node.read("log").contains(node.read("home/api.token").trim())
    );
}

#[test]
fn a_bad_skills_file_is_refused_with_its_line_and_makes_no_agent() {
    let mut node = Node::new(&LOOPBACK);
    let cases = [
        (COUNTER.replace("name = \"count-words\"", "name = count"), "line 3"),
        (COUNTER.replace("description", "descripton"), "line 4: unknown key `descripton`"),
        (COUNTER.replace("\"string\"", "\"text\""), "input schema was refused"),
        (COUNTER.replace("\"sh\"", "\"no-such-program\""), "no-such-program"),
        (COUNTER.repeat(2), "line 9: the skill \"count-words\" is defined twice"),
        ("[[skill]]\nname = \"a\"\ncommand = \"wc -w\"".into(), "list of strings"),
        (String::new(), "defines no skill"),
    ];
    for (file, cause) in cases {
        node.write("skills.toml", file);
        node.fails(&["agent", "add", "counter", "--skills", "skills.toml"], "invalid_input", cause);
    }
    assert_eq!(node.lines(&["agent", "list"]).len(), 1);

    node.write("skills.toml", COUNTER);
    let counter =
        text(&node.ok(&["agent", "add", "counter", "--skills", "skills.toml", "--allow", "anyone"])["did"]);
    node.write("routine.js", "function handle( {");
    node.write("pd.md", "Say hello.");
    node.fails(&["protocol", "add", "pd.md", "--routine", "routine.js"], "invalid_input", "line 1");
    node.stop();
    node.write("skills.toml", "broken since");
    node.start(&LOOPBACK);
    assert!(node.ok(&["status"])["warnings"].to_string().contains("skills.toml, line 1"));
    assert_eq!(node.ok(&["call", &counter, "count-words", r#"{"text": "a b"}"#])["result"]["words"], 2);
}

#[test]
fn a_program_that_crashes_hangs_or_prints_junk_fails_only_its_call() {
    let node = Node::new(&LOOPBACK);
    let skills = [
        ("crash", "echo top secret >&2; exit 3", ""),
        ("junk", "echo not json", ""),
        ("latin", r#"printf "\351""#, ""),
        ("silent", "true", ""),
        ("flood", "yes", ""),
        ("wrong", "echo 1", "output = { type = \"string\" }"),
        ("slow", "sleep 600", "timeout = 0.2"),
        ("hang", "sleep 600 & echo $! > pid; wait", ""),
        ("daemon", "sleep 600 & echo 1", ""),
        ("env", "echo \"[\\\"$SECRET_KEY\\\"]\"", ""),
        ("trusted", "echo \"[\\\"$SECRET_KEY\\\"]\"", "env = [\"SECRET_KEY\"]"),
    ];
    let skill = |(name, script, more)| {
        format!("[[skill]]\nname = \"{name}\"\ncommand = [\"sh\", \"-c\", '{script}']\n{more}\n")
    };
    node.write("skills.toml", skills.map(skill).concat());
    let did = text(&node.ok(&["agent", "add", "zoo", "--skills", "skills.toml", "--allow", "anyone"])["did"]);

    let crash = node.fails(&["call", &did, "crash"], "skill_failed", "exit status: 3");
    assert!(!crash.to_string().contains("top secret") && node.read("log").contains("top secret"));
    for (skill, cause) in [
        ("junk", "not valid JSON"),
        ("latin", "must print UTF-8"),
        ("silent", "printed nothing"),
        ("flood", "limits.body_bytes"),
        ("wrong", "not of type"),
        ("slow", "timeout of 200ms"),
    ] {
        node.fails(&["call", &did, skill], "skill_failed", cause);
    }
    assert_eq!(
        ["daemon", "env", "trusted"].map(|skill| node.ok(&["call", &did, skill])["result"].clone()),
        [json!(1), json!([""]), json!(["hunter2"])]
    );

    let mut caller = node.command(&["call", &did, "hang", "--timeout", "600"]).spawn().unwrap();
    let child = until("the program has started", || Pid::from_raw(node.read("pid").trim().parse().ok()?));
    caller.kill().unwrap();
    caller.wait().unwrap();
    let zombie = || {
        fs::read_to_string(format!("/proc/{}/stat", child.as_raw_nonzero()))
            .is_ok_and(|stat| stat.contains(") Z"))
    };
    until("what it started has ended with the call", || {
        (test_kill_process(child).is_err() || zombie()).then_some(())
    });
    node.fails(&["call", &did, "hang", "--timeout", "3"], "timeout", "did not finish");
}

#[test]
fn a_peer_of_another_network_is_refused_by_name() {
    let host = Node::host();
    let node = Node::new(&["--listen", "127.0.0.1:0", "--network", "test", "--join", &host.address()]);
    let status = until("the mismatch is shown", || {
        Some(node.ok(&["status"])).filter(|status| status["warnings"].to_string().contains("--network"))
    });
    assert_eq!((&status["agents"][0]["published"], &status["routing_peers"]), (&json!(false), &json!(0)));
    assert!(!host.run(&["resolve", &node.did()], b"").status.success());
}

#[test]
fn an_agent_is_removed_only_with_its_mail_dealt_with() {
    let node = Node::new(&LOOPBACK);
    let did = text(&node.ok(&["agent", "add", "temp", "--allow", "anyone"])["did"]);
    node.ok(&["send", &did, "a\u{1b}[2Jb", "--wait", "delivered"]);
    let shown = node.command(&["inbox", "--as", "temp"]).output().unwrap().stdout;
    assert!(contains(&shown, r"a\u{1b}[2Jb") && !shown.contains(&0x1b));

    node.fails(&["agent", "remove", "temp"], "invalid_input", "--force");
    assert_eq!(node.ok(&["agent", "remove", "temp", "--force"])["did"], did);
    assert_eq!(
        (node.lines(&["agent", "list"]).len(), fs::read_dir(node.path("home/keys")).unwrap().count()),
        (1, 2)
    );
}
