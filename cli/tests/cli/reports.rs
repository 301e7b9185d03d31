//! Reported failures that need a frozen or killed process. The others are in `node/src/tests/reports.rs`.

use rustix::process::Signal;

use crate::support::*;

/// Alice and Bob, who can reach each other only through the host's mailbox.
fn pen_pals() -> (Node, Node, Node) {
    let host = Node::new(&["--listen", "127.0.0.1:0", "--serve", "mailbox"]);
    let [alice, bob] = [(); 2].map(|()| Node::new(&["--listen", "none", "--mailbox", &host.address()]));
    alice.published();
    bob.published();
    (host, alice, bob)
}

/// aries-rfcs 760: delivery into a dead socket went unnoticed.
#[test]
fn mail_pushed_to_a_frozen_recipient_stays_at_the_host() {
    let (host, mut alice, mut bob) = pen_pals();
    bob.signal(Signal::STOP);
    assert_eq!(alice.ok(&["send", &bob.did(), "into the void", "--wait", "stored"])["state"], "stored");
    alice.kill();
    bob.kill();
    bob.start(&["--listen", "none", "--mailbox", &host.address()]);
    assert_eq!(bob.await_inbox(1)[0]["text"], "into the void");
}

/// element-meta 762: a cursor was saved before processing, so a restart lost messages. The
/// simulation crashes between every two steps; this kills the real thing in the midst of them.
#[test]
fn a_recipient_killed_again_and_again_while_draining_loses_and_repeats_nothing() {
    let (host, mut alice, mut bob) = pen_pals();
    bob.ok(&["agent", "allow", "default", &alice.did()]);
    bob.stop();
    let lines: Vec<_> = (0..600).map(|n| format!("{n:020000}")).collect();
    alice.feed(&["send", &bob.did(), "--lines", "--wait", "stored"], lines.join("\n").as_bytes());
    alice.kill();
    let ids = |bob: &Node| bob.lines(&["inbox"]).iter().map(|mail| text(&mail["text"])).collect::<Vec<_>>();
    let mut seen = 0;
    while seen < lines.len() {
        bob.start(&["--listen", "none", "--mailbox", &host.address()]);
        let mail = until("more has come", || Some(ids(&bob)).filter(|mail| mail.len() > seen));
        bob.kill();
        assert!(lines.starts_with(&mail));
        seen = mail.len();
    }
}
