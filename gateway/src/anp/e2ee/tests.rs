use serde_json::{Value, json};

use super::{CIPHER, INIT, pair::End, sessions::MOST_SESSIONS};

/// Two ends of which each has read the other.
fn established() -> (End, End) {
    let mut ann = End::new(1).unwrap();
    let mut bob = End::new(2).unwrap();
    pass(&mut ann, &mut bob);
    pass(&mut bob, &mut ann);
    (ann, bob)
}

fn pass(from: &mut End, to: &mut End) -> Value {
    let sent = from.seal(to, "text").unwrap();
    assert_eq!(to.open(from, &sent).unwrap(), "text");
    sent
}

#[test]
fn messages_open_in_any_order_across_turns_and_only_once() {
    let (mut ann, mut bob) = established();
    let early: Vec<_> = ["a", "b", "c"].map(|text| ann.seal(&bob, text).unwrap()).into();
    assert_eq!(bob.open(&ann, &early[1]).unwrap(), "b");
    pass(&mut bob, &mut ann);
    assert_eq!(pass(&mut ann, &mut bob)["body"]["ratchet_header"]["pn"], "3");
    assert_eq!(bob.open(&ann, &early[2]).unwrap(), "c");
    assert_eq!(bob.open(&ann, &early[0]).unwrap(), "a");
    assert!(early.iter().all(|sent| bob.open(&ann, sent) == Err(4009)));
    pass(&mut bob, &mut ann);
}

#[test]
fn a_changed_message_is_refused_and_spoils_nothing() {
    let (mut ann, mut bob) = established();
    let sent = ann.seal(&bob, "text").unwrap();
    for (field, value, code) in [
        ("/meta/message_id", json!("other"), 4009),
        ("/meta/target/did", json!("did:web:other.example"), 4009),
        ("/body/session_id", json!("AAAA"), 4005),
        ("/body/ratchet_header/n", json!("1"), 4009),
        ("/body/ratchet_header/n", json!("1001"), 4010),
        ("/body/ratchet_header/pn", json!("4294967295"), 4010),
        ("/body/ratchet_header/n", json!(0), 1003),
        ("/body/ratchet_header/dh_pub_b64u", json!("A".repeat(43)), 4009),
        ("/body/ciphertext_b64u", json!(""), 4009),
    ] {
        let mut changed = sent.clone();
        *changed.pointer_mut(field).unwrap() = value;
        assert_eq!(bob.open(&ann, &changed), Err(code), "{field}");
    }
    assert_eq!(bob.open(&ann, &sent).unwrap(), "text");
}

#[test]
fn a_first_message_opens_once_and_only_as_its_senders() {
    let mut ann = End::new(1).unwrap();
    let mut bob = End::new(2).unwrap();
    let sent = ann.seal(&bob, "text").unwrap();
    assert_eq!(bob.open(&End::new(3).unwrap(), &sent), Err(4012));
    assert_eq!(bob.open(&ann, &sent).unwrap(), "text");
    assert_eq!(bob.open(&ann, &sent), Err(4008));
}

#[test]
fn a_later_run_reads_in_a_stored_session_but_never_goes_on_with_its_sending_chain() {
    let (mut ann, mut bob) = established();
    assert_eq!(pass(&mut ann, &mut bob)["meta"]["content_type"], CIPHER);
    ann.sessions = serde_json::from_value(json!(ann.sessions)).unwrap();
    ann.run += 1;
    assert_eq!(ann.clone().seal(&bob, "text").unwrap()["meta"]["content_type"], INIT);
    pass(&mut bob, &mut ann);
    assert_eq!(pass(&mut ann, &mut bob)["meta"]["content_type"], CIPHER);
}

#[test]
fn what_is_kept_for_a_peer_is_bounded() {
    let (mut ann, mut bob) = established();
    for _ in 0..3 {
        (0..600).for_each(|_| drop(ann.seal(&bob, "lost")));
        pass(&mut ann, &mut bob);
    }
    assert_eq!(json!(bob.sessions)[0]["skipped"].as_array().unwrap().len(), 1000);
    ann.run += 1;
    (0..MOST_SESSIONS + 2).for_each(|_| drop(pass(&mut ann, &mut bob)));
    assert_eq!(json!(bob.sessions).as_array().unwrap().len(), MOST_SESSIONS);
}
