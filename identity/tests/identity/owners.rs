use std::time::Duration;

use keryx_identity::{AgentKey, Credential, Notice, OwnerKey, Presentation, Timestamp};
use serde_json::json;

const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
const HOUR: Duration = Duration::from_hours(1);

#[test]
fn a_credential_holds_for_its_time_and_not_once_edited() {
    let owner = OwnerKey::generate(Some("did:web:example.com".parse().unwrap()));
    let owner = OwnerKey::from_text(&owner.to_text()).unwrap();
    let agent = AgentKey::generate();
    let text = owner.issue(agent.did(), &["buyer".into()], NOW, NOW + HOUR).unwrap();
    let read = Credential::verify(&text, NOW).unwrap();
    assert_eq!(
        (read.owner, read.owner_name.as_ref(), read.subject),
        (owner.did(), owner.name(), agent.did())
    );
    assert_eq!((read.roles, read.expires), (vec!["buyer".to_owned()], NOW + HOUR));
    assert!(Credential::verify(&text, NOW + HOUR).unwrap_err().to_string().contains("expired"));
    assert!(Credential::verify(&text, NOW - HOUR).is_err());
    for at in 0..text.len() {
        let mut bytes = text.clone().into_bytes();
        bytes[at] ^= 1;
        assert!(Credential::read(str::from_utf8(&bytes).unwrap()).is_err(), "byte {at}");
    }
    let payload = data_encoding::BASE64URL_NOPAD.decode(text.split('.').nth(1).unwrap().as_bytes()).unwrap();
    let payload =
        String::from_utf8(payload).unwrap().replace("did:web:example.com", &owner.did().to_string());
    assert!(
        Credential::read(&agent.sign_jws("vc+jwt", payload.as_bytes()))
            .unwrap_err()
            .to_string()
            .contains("issuer")
    );
    assert!(owner.issue(agent.did(), &["a@b".into()], NOW, NOW + HOUR).is_err());
}

#[test]
fn a_credentials_dates_are_read_rightly_or_refused_by_name() {
    let owner = AgentKey::generate();
    let read = |field: &str, date: &str| {
        let mut credential = json!({
            "@context": ["https://www.w3.org/ns/credentials/v2"],
            "type": ["VerifiableCredential", "KeryxAgentCredential"],
            "issuer": owner.did(),
            "validUntil": NOW + HOUR,
            "credentialSubject": {"id": owner.did()},
        });
        credential[field] = date.into();
        Credential::verify(&owner.sign_jws("vc+jwt", credential.to_string().as_bytes()), NOW)
    };
    assert_eq!(read("validUntil", "2027-01-15T05:30:00-03:30").unwrap().expires, NOW + HOUR);
    for field in ["validFrom", "validUntil"] {
        for date in ["227-01-15T08:00:00Z", "99999999999-01-15T08:00:00Z", "262142-12-31T23:59:59-14:00", ""]
        {
            assert!(read(field, date).unwrap_err().to_string().contains(field), "{date}");
        }
    }
}

#[test]
fn a_credential_is_read_in_each_form_of_the_data_model_and_refused_outside_it() {
    let owner = AgentKey::generate();
    let read = |field: &str, value: serde_json::Value| {
        let mut credential = json!({
            "@context": ["https://www.w3.org/ns/credentials/v2"],
            "type": ["VerifiableCredential", "KeryxAgentCredential"],
            "issuer": owner.did(),
            "validUntil": NOW + HOUR,
            "credentialSubject": {"id": owner.did()},
        });
        credential[field] = value;
        Credential::verify(&owner.sign_jws("vc+jwt", credential.to_string().as_bytes()), NOW)
    };
    let subject = json!({"id": owner.did()});
    for (field, value) in [
        ("@context", json!("https://www.w3.org/ns/credentials/v2")),
        ("issuer", json!({"id": owner.did(), "name": "Acme"})),
        ("credentialSubject", json!([subject])),
        ("validFrom", json!(NOW)),
    ] {
        assert_eq!(read(field, value).unwrap().subject, owner.did(), "{field}");
    }
    for (field, value, cause) in [
        ("@context", json!(["https://www.w3.org/2018/credentials/v1"]), "`@context`"),
        ("type", json!(["VerifiableCredential"]), "its type"),
        ("type", json!("KeryxAgentCredential"), "its type"),
        ("issuer", json!(null), "its issuer"),
        ("credentialSubject", json!([subject, subject]), "one subject"),
        ("credentialSubject", json!({"id": "bob"}), "its subject"),
        ("validFrom", json!(NOW + HOUR), "not valid yet"),
    ] {
        assert!(read(field, value).unwrap_err().to_string().contains(cause), "{field}: {cause}");
    }
}

#[test]
fn a_lineage_must_lead_to_the_agent_that_shows_it() {
    let keys = [1, 2, 3, 4].map(|seed| AgentKey::from_seed(&[seed; 32]));
    let link = |old: usize, new: usize| Notice::succession(&keys[old], &keys[new], NOW).bytes;
    let ancestors = |lineage| Presentation { lineage, ..Presentation::default() }.ancestors(keys[2].did());
    assert_eq!(ancestors(vec![link(1, 2), link(0, 1)]).unwrap()[1].subject, keys[0].did());
    assert!(ancestors(vec![link(0, 1)]).is_err());
    assert!(ancestors(vec![link(1, 2), link(0, 3)]).is_err());
    assert!(ancestors(vec![Notice::revocation(&keys[2], keys[1].did(), NOW).bytes]).is_err());
}
