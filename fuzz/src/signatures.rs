//! HTTP message signatures, the JSON Web Signatures of credentials, and ANP's encrypted messages.

use keryx_gateway::unstable::{open_changed, signature_base};
use keryx_identity::{Credential, Timestamp};
use serde_json::json;

use crate::signer::{LATER, NOW, OWN, PEER};

/// Stands for the time in an input, so that one which was found today is still in date tomorrow.
const CREATED: &str = "NOW";

/// Takes the input as the two fields, a line each; as a credential; as a credential's payload; and as changes
/// to an encrypted message.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let whole = Credential::verify(&text, NOW).ok();
    whole.iter().for_each(|whole| assert_eq!(Ok(whole), Credential::read(&credential(&payload())).as_ref()));
    let signed = Credential::verify(&credential(input), NOW).ok();
    signed.iter().for_each(|signed| assert!(signed.owner == PEER.did() && signed.expires >= NOW));
    crate::receipts::check(input) | as_changes(input) || as_fields(&text) || whole.or(signed).is_some()
}

/// Two fields, a payload, its credential, and changes to an encrypted message.
pub fn seeds() -> Vec<Vec<u8>> {
    let fields = format!(
        "sig1=(\"@method\" \"@target-uri\" \"content-digest\");created={CREATED};expires=99999999999;\
         nonce=\"n\";alg=\"ed25519\";keyid=\"did:web:a.example#k\", other=()\nsig1=:{}==:",
        "A".repeat(86)
    );
    let key = format!("C{}", "A".repeat(42));
    let changes = json!({"sender_ephemeral_pub_b64u": key, "ratchet_header": {"dh_pub_b64u": key, "pn": "0", "n": "0"}});
    vec![
        fields.into_bytes(),
        payload(),
        credential(&payload()).into_bytes(),
        changes.to_string().into_bytes(),
        crate::receipts::seed(),
    ]
}

/// No change gives another text, or keeps the true message from opening.
fn as_changes(input: &[u8]) -> bool {
    let Ok(changes) = serde_json::from_slice(input) else { return false };
    let [first_opens, next_opens] = open_changed(&changes).unwrap();
    assert!(!(first_opens && changes.contains_key("sender_ephemeral_pub_b64u")));
    assert!(!(next_opens && changes.contains_key("ratchet_header")));
    true
}

/// The text that is checked has one line for each component, so that none can pose as another.
fn as_fields(text: &str) -> bool {
    let text = text.replace(CREATED, &(Timestamp::now().as_millis() / 1000).to_string());
    let Some((input, signature)) = text.split_once('\n') else { return false };
    let value = |name: &str| (name.len() < 20).then(|| "value".to_owned());
    let Some((base, holds)) = signature_base(input, signature, PEER.did(), value) else { return false };
    assert!(!holds, "nobody signed it");
    let lines: Vec<_> = base.lines().collect();
    let (last, components) = lines.split_last().unwrap();
    assert!(
        last.starts_with("\"@signature-params\": (")
            && components.iter().all(|line| line.ends_with("\": value"))
    );
    for name in ["\"@method\": value", "\"@target-uri\": value"] {
        assert_eq!(components.iter().filter(|line| **line == name).count(), 1);
    }
    true
}

fn credential(payload: &[u8]) -> String {
    PEER.sign_jws("vc+jwt", payload)
}

fn payload() -> Vec<u8> {
    let credential = json!({
        "@context": ["https://www.w3.org/ns/credentials/v2"],
        "type": ["VerifiableCredential", "KeryxAgentCredential"],
        "issuer": PEER.did(),
        "validFrom": NOW,
        "validUntil": LATER,
        "credentialSubject": {"id": OWN.did(), "roles": ["buyer"]},
    });
    credential.to_string().into_bytes()
}
