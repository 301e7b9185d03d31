//! Values as people paste them.

use std::{fmt::Debug, str::FromStr};

use keryx_identity::{Address, AgentKey, Did, Handle, Hash, Host, Notice, Timestamp, WebDid};

const WRAPPINGS: [(&str, &str); 11] = [
    (" \t", "\r\n"),
    ("\u{feff}\u{a0}", "\u{200b}"),
    ("\"", "\","),
    ("'", "'"),
    ("“", "”"),
    ("‘", "’"),
    ("« ", " »"),
    ("```\n", "\n```"),
    ("<", ">"),
    ("<", "#key-1>"),
    ("\"", "\" #key-1"),
];

fn wrapped(text: &str) -> [String; 11] {
    WRAPPINGS.map(|(before, after)| format!("{before}{text}{after}"))
}

fn broken(text: &str) -> [String; 3] {
    let (start, end) = text.split_at(text.len() - 5);
    ["\r\n  ", " ", "\u{200b}"].map(|gap| format!("{start}{gap}{end}"))
}

fn assert_same<T: FromStr<Err: Debug> + PartialEq + Debug>(clean: &str, pasted: &[String]) {
    for text in pasted {
        assert_eq!(text.parse::<T>().unwrap(), clean.parse().unwrap(), "{text:?}");
    }
}

#[test]
fn a_key_a_hash_and_a_revocation_read_the_same_wrapped_or_broken() {
    let key = AgentKey::from_seed(&[1; 32]);
    let forms = |text: &str| [&wrapped(text)[..], &broken(text)].concat();
    let did = key.did().to_string();
    let hash = Hash::of(b"").to_string();
    for text in forms(&did) {
        assert_eq!(Did::from_pasted(&text), Ok(key.did()), "{text:?}");
        assert!(text.parse::<Did>().is_err(), "{text:?}");
    }
    assert_same::<Address>(&did, &forms(&did));
    assert_same::<Hash>(&hash, &forms(&hash));
    let notice = Notice::revocation(&key, key.did(), Timestamp::default());
    for text in forms(&notice.to_text()) {
        assert_eq!(Notice::from_text(&text).as_ref(), Ok(&notice), "{text:?}");
    }
    assert!(Did::from_pasted(&format!("{did}\n{did}")).is_err());
    assert!(format!("{hash}\n{hash}").parse::<Hash>().is_err());
}

#[test]
fn a_name_reads_the_same_wrapped_and_says_so_if_it_is_broken() {
    let host = "example.com:8443";
    let name = "did:web:example.com:alice";
    let handle = "wba://alice.example.com";
    assert_same::<Host>(host, &wrapped(host));
    assert_same::<WebDid>(name, &wrapped(name));
    assert_same::<Handle>(handle, &wrapped(handle));
    for text in [host, name, handle, "bob", "https://example.com/ad.json"] {
        assert_same::<Address>(text, &wrapped(text));
    }
    for text in [host, name, handle].into_iter().flat_map(broken) {
        assert!(text.parse::<Address>().unwrap_err().to_string().contains("line break"), "{text:?}");
    }
}

#[test]
fn no_part_of_a_new_names_path_is_dropped() {
    let host = "example.com".parse().unwrap();
    let key = AgentKey::generate().did();
    for (wba, path) in [(true, "team#1"), (false, "team#1"), (false, "team,")] {
        let error = WebDid::new(wba, &host, &[path], Some(key)).unwrap_err();
        assert!(error.to_string().contains("its path may have only"), "{error}");
    }
}
