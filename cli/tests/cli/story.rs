//! Two agents find each other, settle on a routine, and talk in all three ways.

use serde_json::json;

use crate::support::*;

const THREE_WORDS: &str = r#"{"text": "one two three"}"#;

#[test]
fn a_program_is_found_and_answers_by_a_routine_negotiated_once() {
    let host = Node::host();
    let mut alice = Node::joining(&host);
    let mut bob = Node::joining(&host);
    let counter = bob.add("counter", COUNTER, "anyone");

    let found = alice.ok(&["find", "Word"]);
    assert_eq!(
        (&found["did"], &found["name"], &found["skills"]),
        (&json!(counter), &json!("counter"), &json!(["count-words"]))
    );
    assert!(alice.lines(&["find", "weather"]).is_empty());
    let document = alice.ok(&["resolve", &counter]);
    assert_eq!(
        (&document["id"], &document["verificationMethod"][0]["controller"]),
        (&json!(counter), &json!(counter))
    );
    assert_eq!(document["service"][0]["serviceEndpoint"]["peerId"], bob.ready["peer_id"]);
    assert_eq!(alice.ok(&["describe", &counter])["skills"][0]["input"]["required"], json!(["text"]));

    let call = ["call", &counter, "count-words", THREE_WORDS];
    let first = alice.ok(&call);
    let protocol = &first["protocol"];
    let expected = |negotiated| json!({"result": {"words": 3}, "protocol": protocol, "answered_by": "routine", "model_calls": 0, "tokens": 0, "path": "direct", "negotiated": negotiated, "suggested_protocol": null, "question": null, "conversation": null});
    assert_eq!((&first, alice.ok(&call)), (&expected(true), expected(false)));
    for node in [&alice, &bob] {
        assert_eq!(
            (&node.ok(&["protocol", "list"])["sha256"], &node.ok(&["status"])["negotiations"]),
            (protocol, &json!(1))
        );
    }
    alice.write("copy.md", alice.command(&["protocol", "show", &text(protocol)]).output().unwrap().stdout);
    assert_eq!(alice.ok(&["protocol", "hash", "copy.md"])["sha256"], *protocol);

    alice.fails(&["call", &counter, "count-words", r#"{"text": 3}"#], "schema_violation", "\"text\"");
    alice.fails(&["call", &counter, "count-words", "{}"], "schema_violation", "\"text\"");
    alice.fails(&["call", &counter, "count", "{}"], "not_found", "count-words");
    assert_eq!(bob.read("runs"), format!("{}\n", alice.did()).repeat(2));

    // On new ports, with no --join, and with no wait for Bob's new record.
    for node in [&mut alice, &mut bob] {
        node.stop();
        node.start(&LOOPBACK);
    }
    assert_eq!(alice.ok(&call), expected(false));
    assert_eq!([&alice, &bob].map(|node| node.ok(&["status"])["negotiations"].clone()), [0, 0]);

    bob.write("skills.toml", COUNTER.replace("Counts", "Tallies"));
    bob.ok(&["agent", "update", "counter"]);
    let changed = alice.ok(&call);
    assert!(
        changed["negotiated"] == true
            && changed["protocol"] != *protocol
            && bob.read("runs").lines().count() == 4
    );
    bob.published();
    assert_eq!(alice.ok(&["find", "tallies"])["did"], counter);
    bob.ok(&["agent", "forget", "counter", "anyone"]);
    bob.published();
    assert!(alice.lines(&["find", "words"]).is_empty());
}

#[test]
fn nodes_that_cannot_be_dialled_talk_through_a_relay() {
    let host = Node::host();
    for transport in [0, 1] {
        let address = text(&host.ready["addresses"][transport]);
        let alice = Node::new(&["--listen", "none", "--join", &address]);
        let bob = Node::new(&["--listen", "none", "--relay", &address]);
        let counter = bob.add("counter", COUNTER, &alice.did());

        let answer = alice.ok(&["call", &counter, "count-words", THREE_WORDS]);
        assert_eq!((&answer["result"]["words"], &answer["path"]), (&json!(3), &json!("relay")));
        let large = "0123456789abcdef".repeat(256 * 1024);
        let sent = alice.feed(&["send", &counter, "--wait", "delivered"], large.as_bytes()).remove(0);
        let mail = bob.ok(&["inbox", "--as", "counter"]);
        assert_eq!(
            (&sent["path"], &mail["path"], &mail["id"]),
            (&json!("relay"), &json!("relay"), &sent["id"])
        );
        assert!(mail["text"] == large);
        alice.fails_on(&["send", &counter], (large + "!").as_bytes(), "too_large", "limits.body_bytes");
    }
}

#[test]
fn mail_for_an_absent_stranger_survives_every_restart_and_stays_unread() {
    let mut host = Node::host();
    let address = host.address();
    let arguments = ["--listen", "127.0.0.1:0", "--mailbox", &address];
    let mut alice = Node::new(&arguments);
    let mut bob = Node::new(&arguments);
    alice.published();
    bob.published();
    bob.stop();

    let secret = "the tide turns at six";
    let sent = alice.ok(&["send", &bob.did(), secret, "--wait", "stored"]);
    assert_eq!(sent["state"], "stored");
    alice.stop();
    host.kill();
    assert!(contains(&all_bytes(&alice.path("")), secret), "the search would find it");
    assert!(!contains(&all_bytes(&host.path("")), secret));
    host.start_in_place(&["--serve", "relay,mailbox"]);

    bob.start(&arguments);
    let mail = bob.await_inbox(1).remove(0);
    assert_eq!(
        [&mail["id"], &mail["from"], &mail["to"], &mail["text"], &mail["path"]],
        [&sent["id"], &json!(alice.did()), &json!(bob.did()), &json!(secret), &json!("mailbox")]
    );
    alice.start(&arguments);
    assert_eq!(alice.await_state(&sent["id"], "delivered")["path"], "mailbox");

    assert_eq!(bob.ok(&["inbox", "--ack"])["id"], sent["id"]);
    assert!(bob.lines(&["inbox"]).is_empty());
    alice.await_state(&sent["id"], "processed");
    assert!(!contains(&all_bytes(&host.path("")), secret));
}

#[test]
fn a_prose_protocol_is_fetched_by_hash_and_a_runaway_routine_is_stopped() {
    let host = Node::host();
    let alice = Node::joining(&host);
    let bob = Node::joining(&host);
    let counter = bob.add("counter", COUNTER, &alice.did());
    let prose = include_str!("../../../examples/counter/reading-time.md");
    bob.write("pd.md", prose);
    let add = |routine: &str| {
        bob.write("routine.js", routine);
        text(&bob.ok(&["protocol", "add", "pd.md", "--routine", "routine.js", "--as", "counter"])["sha256"])
    };
    let honest = include_str!("../../../examples/counter/reading-time.js");
    let hash = add(honest);
    bob.published();
    host.fails(&["protocol", "show", &hash], "not_found", "no reachable node");
    host.fails(&["protocol", "show", &hash, "--from", &counter], "refused", "does not allow");
    assert_eq!(alice.ok(&["protocol", "show", &hash, "--from", &counter])["text"], prose);
    alice.fails(&["protocol", "show", &"0".repeat(64)], "not_found", "no reachable node");

    let call = ["call", &counter, "--protocol", &hash, "one two three"];
    let answer = alice.ok(&call);
    assert_eq!(
        (&answer["result"], &answer["answered_by"], &answer["protocol"]),
        (&json!("2 s"), &json!("routine"), &json!(hash))
    );
    for (body, cause) in [
        ("for (;;) {}", "limit of steps"),
        ("const all = []; for (;;) all.push(new Array(9999).fill(0))", "out of memory"),
        ("const s = 'a'.repeat(1e6), t = 'a'.repeat(2e3) + 'b'; for (;;) s.indexOf(t)", "limit of steps"),
        ("return 5", "must be a string"),
        ("return skills['count-words']({})", "\"text\" is required"),
    ] {
        add(&format!("function handle(request, skills) {{ {body} }}"));
        alice.fails(&call, "skill_failed", cause);
    }
    add(honest);
    assert_eq!(alice.ok(&call)["result"], "2 s");
    bob.ok(&["protocol", "remove", &hash, "--as", "counter"]);
    alice.fails(&call, "not_understood", "count-words");
}

#[test]
fn a_did_that_is_not_allowed_is_refused_and_nothing_runs() {
    let host = Node::host();
    let alice = Node::joining(&host);
    let mallory = Node::joining(&host);
    let mut bob = Node::joining(&host);
    let counter = bob.add("counter", COUNTER, &alice.did());
    let call = ["call", &counter, "count-words", THREE_WORDS];
    let protocol = text(&alice.ok(&call)["protocol"]);

    mallory.fails(&call, "refused", &mallory.did());
    mallory.fails(&["call", &counter, "--protocol", &protocol, THREE_WORDS], "refused", "does not allow");
    mallory.fails(&["describe", &counter], "refused", "does not allow");
    let refused =
        mallory.fails(&["send", &counter, "let me in", "--wait", "delivered"], "refused", "does not allow");
    assert_eq!(mallory.ok(&["outbox", &text(&refused["id"])])["state"], "refused");
    assert!(mallory.lines(&["find", "words"]).is_empty());

    // On a channel that is already open, and although anyone is allowed.
    bob.ok(&["agent", "allow", "counter", "anyone"]);
    bob.ok(&["agent", "deny", "counter", &alice.did()]);
    alice.fails(&call, "refused", "does not allow");

    bob.published();
    bob.stop();
    let stored = alice.ok(&["send", &counter, "let me in", "--wait", "stored"]);
    bob.start(&["--listen", "127.0.0.1:0", "--join", &host.address()]);
    alice.await_state(&stored["id"], "refused");
    assert!(
        bob.lines(&["inbox", "--all"]).is_empty() && !contains(&all_bytes(&bob.path("home")), "let me in")
    );
    assert_eq!(bob.read("runs").lines().count(), 1);
}

#[test]
fn lines_arrive_once_and_in_order_and_states_are_truthful() {
    let mut bob = Node::new(&LOOPBACK);
    let alice = Node::joining(&bob);
    let lines: Vec<String> = (0..3000).map(|n| format!("line {n}")).collect();
    let send = ["send", &bob.did(), "--lines", "--id", "batch", "--wait", "delivered"];
    let sent = alice.feed(&send, lines.join("\r\n").as_bytes());
    assert_eq!(alice.feed(&send, lines.join("\n").as_bytes()), sent);
    let mail = bob.lines(&["inbox", "--ack"]);
    assert_eq!(mail.iter().map(|mail| text(&mail["text"])).collect::<Vec<_>>(), lines);
    assert!(mail.iter().zip(&sent).all(|(mail, sent)| mail["id"] == sent["id"]));
    alice.fails_on(&send, b"another line", "invalid_input", "another body");

    alice.feed(&["send", &bob.did(), "--wait", "delivered"], &[0xff, 0, 1]);
    assert_eq!(bob.ok(&["inbox", "--ack"])["base64"], "/wAB");

    bob.stop();
    alice.fails(
        &["send", &bob.did(), "soon stale", "--ttl", "0.2", "--wait", "delivered"],
        "expired",
        "time ran out",
    );
    let withdrawn = alice.ok(&["send", &bob.did(), "withdrawn"]);
    let waiting = alice.fails(
        &["send", &bob.did(), "patient", "--wait", "stored", "--timeout", "0.2"],
        "timeout",
        "still queued",
    );
    assert_eq!(alice.ok(&["outbox", "cancel", &text(&withdrawn["id"])])["state"], "cancelled");
    bob.start_in_place(&[]);
    alice.await_state(&waiting["id"], "delivered");
    assert_eq!(bob.ok(&["inbox"])["text"], "patient");
}

#[test]
fn the_demo_plays_to_its_end() {
    let output = keryx().arg("demo").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    for seen in ["path direct", "path relay", "path mailbox", "is stored", "is delivered", "nowhere"] {
        assert!(text.contains(seen), "{seen}: {text}");
    }
    for seen in ["has 3 members", "read \"Dinner this week?\"", "all three count Friday 2, Saturday 1"] {
        assert!(text.contains(seen), "{seen}: {text}");
    }
    assert_eq!(text.matches("negotiated").count(), 1, "{text}");
}
