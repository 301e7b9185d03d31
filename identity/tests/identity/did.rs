//! DIDs against an independent implementation and the method's published vectors.

use did_key::{Ed25519KeyPair, Fingerprint, KeyMaterial};
use keryx_identity::{AgentKey, Did, Hash, parse_hex};
use serde_json::{Map, Value};

fn vectors(name: &str) -> Option<Map<String, Value>> {
    crate::vector(&format!("did-key/{name}")).map(|value| value.as_object().unwrap().clone())
}

#[test]
fn agrees_with_the_did_key_crate() {
    for round in 0..64u8 {
        let seed = *Hash::of(&[round]).as_bytes();
        let ours = AgentKey::from_seed(&seed).did();
        let theirs = did_key::generate::<Ed25519KeyPair>(Some(&seed));
        assert_eq!(ours.to_string(), format!("did:key:{}", theirs.fingerprint()));
        assert_eq!(did_key::resolve(&ours.to_string()).unwrap().public_key_bytes(), ours.as_bytes());
        assert_eq!(ours.document()["verificationMethod"][0]["publicKeyMultibase"], theirs.fingerprint());
    }
}

#[test]
fn agrees_with_the_published_vectors() {
    let Some(vectors) = vectors("ed25519-x25519.json") else { return };
    assert!(!vectors.is_empty());
    for (text, vector) in vectors {
        let did = AgentKey::from_seed(&parse_hex(vector["seed"].as_str().unwrap(), "a seed").unwrap()).did();
        assert_eq!(did.to_string(), text);
        assert_eq!(text.parse(), Ok(did));
        let document = did.document();
        for field in ["id", "authentication", "assertionMethod"] {
            assert_eq!(document[field], vector["didDocument"][field], "{field}");
        }
        assert_eq!(document["@context"][0], "https://www.w3.org/ns/did/v1");
    }
}

#[test]
fn other_key_types_are_refused_by_name() {
    for file in ["x25519.json", "secp256k1.json", "nist-curves.json"] {
        let Some(mut vectors) = vectors(file) else { return };
        if let Some(Value::Object(nested)) = vectors.remove("didDocument") {
            vectors = nested;
        }
        assert!(!vectors.is_empty());
        for text in vectors.keys() {
            assert!(text.parse::<Did>().unwrap_err().to_string().contains("Ed25519"), "{text}");
        }
    }
}

#[test]
fn pasted_forms_parse_and_damaged_ones_say_why() {
    let did = AgentKey::from_seed(&[1; 32]).did();
    for pasted in [format!(" {did}\r\n"), format!("\"{did}\""), format!("{did}#key-1")] {
        assert_eq!(Did::from_pasted(&pasted), Ok(did));
        assert!(pasted.parse::<Did>().is_err(), "{pasted:?}");
    }
    let small_order = Did::from_bytes([0; 32]).to_string();
    let cases = [
        ("bob", "starts with did:key"),
        ("did:web:example.com", "only a did:key"),
        (&did.to_string()[..50], "all 56 characters"),
        ("did:key:z6Mk0OIl", "base58"),
        (&small_order, "not a valid Ed25519 key"),
    ];
    for (text, cause) in cases {
        assert!(text.parse::<Did>().unwrap_err().to_string().contains(cause), "{text}");
    }
}
