use keryx_identity::{Address, AgentKey, OwnDevice, ProofForm, Purpose, Timestamp, WebDid, WebDocument};
use serde_json::{Value, json};

fn verify(json: &Value) -> Result<WebDocument, keryx_identity::Invalid> {
    WebDocument::verify(&json["id"].as_str().unwrap().parse()?, json.clone())
}

#[test]
fn documents_of_other_implementations_verify_in_both_encodings_and_not_once_edited() {
    for name in ["did-wba/e1-did.json", "anp-python-1.0.7/w3c-form-doc.json"] {
        let Some(mut json) = crate::vector(name) else { return };
        assert_eq!(verify(&json).unwrap().keys(Purpose::Authentication).count(), 1);
        json["service"] =
            json!([{"type": "AgentDescription", "serviceEndpoint": "https://elsewhere.example"}]);
        assert!(verify(&json).is_err(), "{name}");
    }
    let Some(mut json) = crate::vector("did-wba/k1-did.json") else { return };
    assert_eq!(verify(&json).unwrap().callers().count(), 1);
    json["service"] = json!([{"type": "AgentDescription", "serviceEndpoint": "https://elsewhere.example"}]);
    assert!(verify(&json).is_err());
}

#[test]
fn a_document_speaks_for_a_key_only_if_that_key_has_signed_it() {
    let key = AgentKey::from_seed(&[1; 32]);
    let name: WebDid = "did:web:example.com".parse().unwrap();
    let device = OwnDevice::new(&name, &key);
    let form = (ProofForm::Sdk, Timestamp::default());
    let mut json = WebDocument::write(&name, "#k", &key, device.document_fields(), form);
    let signed = verify(&json).unwrap();
    assert_eq!(signed.subject(), key.did());
    assert!(signed.devices().unwrap()[0].signed(&device.sign(json!({"a": 1}), Timestamp::default())));

    json["deviceManifest"]["devices"][0]["device_id"] = json!("another");
    assert_eq!(verify(&json).unwrap().subject(), name.stand_in());
    json["keyAgreement"] = json!([]);
    assert!(verify(&json).unwrap().devices().is_err());
}

#[test]
fn a_bound_name_takes_only_its_own_keys_document() {
    // Enough keys for a base64url proof that starts with a z.
    let mut ambiguous = 0;
    for seed in 0..=255 {
        let key = AgentKey::from_seed(&[seed; 32]);
        let thief = AgentKey::from_seed(&[!seed; 32]);
        let name = WebDid::new(true, &"example.com:8443".parse().unwrap(), &["a"], Some(key.did())).unwrap();
        for form in [ProofForm::Sdk, ProofForm::W3c] {
            let write = |key| WebDocument::write(&name, "#k", key, json!({}), (form, Timestamp::default()));
            let json = write(&key);
            ambiguous += usize::from(
                form == ProofForm::Sdk && json["proof"]["proofValue"].to_string().starts_with("\"z"),
            );
            assert_eq!(
                verify(&json).unwrap().key(Purpose::Authentication, &format!("{name}#k")),
                Some(key.did())
            );
            assert!(verify(&write(&thief)).is_err());
        }
    }
    assert!(ambiguous > 0);
}

#[test]
fn names_lead_to_their_own_domain_and_nowhere_else() {
    let url = |text: &str| text.parse::<WebDid>().map(|name| format!("{}{}", name.host(), name.location()));
    assert_eq!(url("did:web:Example.com").unwrap(), "example.com/.well-known/did.json");
    assert_eq!(
        url(" did:wba:example.com%3a8443:user:alice#key-1").unwrap(),
        "example.com:8443/user/alice/did.json"
    );
    for host in [
        "127.0.0.1",
        "0x7f.1",
        "2130706433",
        "a.com%2Fb",
        "a.com@b.com",
        "a.com:..:b",
        "a.com:b?c",
        "a.com%3A0",
        "",
        "a.com:e1_x",
    ] {
        assert!(url(&format!("did:wba:{host}")).is_err(), "{host}");
    }
    for text in ["did:web:a.com", "wba://alice.a.com", "alice.a.com:8443", "https://a.com/ad.json"] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
    }
    assert!("z6MkCutShort".parse::<Address>().unwrap_err().to_string().contains("did:key:z6Mk"));
    assert_eq!(" bob ".parse(), Ok(Address::Nickname("bob".into())));
}
