//! DIDs, handles, rules' subjects and other short texts, and the documents that domains serve.

use std::{fmt::Debug, str::FromStr};

use keryx_identity::{Address, Did, Hash, Host, ProofForm, Purpose, Timestamp, Trace, WebDid, WebDocument};
use keryx_node::{Owner, Who};
use serde_json::{Value, json};

use crate::signer::{NOW, PEER};

/// What is read is shown as plain text that reads the same.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if let Some(name) = parse::<WebDid>(&text) {
        let path = name.location();
        let mut parts = path.strip_prefix('/').unwrap().split('/');
        assert!(
            !path.contains(['?', '#', '\\', '%']) && parts.all(|part| !matches!(part, "" | "..")),
            "{path}"
        );
    }
    if keryx_gateway::unstable::fits_template("file:///open/{name}.txt", &text) {
        let name = text.strip_prefix("file:///open/").and_then(|rest| rest.strip_suffix(".txt")).unwrap();
        assert!(!name.contains(['/', '\\']) && !name.to_lowercase().contains("%2f"), "{name}");
        return true;
    }
    keryx_gateway::unstable::fits_template(&text, &text);
    if let Some(did) = parse::<Did>(&text) {
        assert_eq!(did.to_string(), text, "a DID has one spelling");
    }
    [
        parse::<Address>(&text).is_some(),
        Did::from_pasted(&text).is_ok(),
        parse::<Hash>(&text).is_some(),
        parse::<Host>(&text).is_some(),
        parse::<Owner>(&text).is_some(),
        parse::<Trace>(&text).is_some(),
        parse::<Who>(&text).is_some(),
        serde_json::from_value::<Timestamp>(json!(text)).is_ok(),
        serde_json::from_slice(input).is_ok_and(as_document),
    ]
    .contains(&true)
}

/// One of each.
pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        format!(" \"{}#key\" ", PEER.did()),
        format!("role:buyer@{}", PEER.did()),
        "did:web:a.example%3A8443:agents:shop".into(),
        "shop.a.example".into(),
        "owner:a.example".into(),
        "file:///open/a%20b.txt".into(),
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01".into(),
        bound().to_string(),
        Hash::of(b"").to_string(),
        NOW.to_string(),
        document().to_string(),
    ];
    texts.map(String::into_bytes).into()
}

fn parse<T: FromStr + ToString + PartialEq + Debug>(text: &str) -> Option<T> {
    let value = text.parse::<T>().ok()?;
    let shown = value.to_string();
    assert!(!shown.contains(|c: char| c.is_control() || c.is_whitespace()), "{shown:?}");
    assert_eq!(shown.parse().ok().as_ref(), Some(&value), "{shown:?}");
    Some(value)
}

/// A name that ends in a key has no document but those which that key signed.
fn as_document(json: Value) -> bool {
    let Some(name) = json["id"].as_str().and_then(parse::<WebDid>) else { return false };
    let Ok(read) = WebDocument::verify(&name, json) else { return false };
    let keys: Vec<_> = read.keys(Purpose::Authentication).map(|(_, key)| key).collect();
    assert!(read.devices().is_ok_and(|devices| devices.is_empty()) || name != bound());
    assert!(read.lists(Purpose::Authentication, read.subject()) || name.for_key(read.subject()) == name);
    assert!(
        name != bound() || (keys == [PEER.did()] && !read.is_deactivated() && read.successor().is_none())
    );
    true
}

fn bound() -> WebDid {
    WebDid::new(true, &"a.example".parse().unwrap(), &["shop"], Some(PEER.did())).unwrap()
}

fn document() -> Value {
    WebDocument::write(&bound(), &format!("{}#key", bound()), &PEER, json!({}), (ProofForm::default(), NOW))
}
