//! Prices and receipts, and what a partner is told of an agent. The `signatures` target runs it.

use keryx_discovery::{Candidate, Query, Ranking, Summary};
use keryx_identity::{Hash, Price, Terms, cbor};
use serde_json::json;

use crate::signer::{NOW, OWN, PEER};

/// Takes the input as a price, as the terms of a receipt, and as the summary in an introduction.
pub(crate) fn check(input: &[u8]) -> bool {
    let price = String::from_utf8_lossy(input).parse::<Price>().ok();
    price.iter().for_each(|price| assert_eq!(price.to_string().parse().as_ref(), Ok(price)));
    let terms = Terms::verify(&PEER.sign_jws("keryx-receipt+json", input)).ok();
    if let Some(terms) = &terms {
        assert!(terms.signer == PEER.did() && terms.price.is_within(&terms.limit));
        assert!(!terms.was_offered(&OWN, PEER.did()), "no offer was made");
    }
    if let Ok(summary) = cbor::from_slice::<Summary>(input) {
        let partner = Candidate::of_partner(PEER.did(), &summary);
        assert_eq!(Ranking::new(Query::default(), vec![partner.into()]).rank().len(), 1);
    }
    price.is_some() || terms.is_some()
}

/// The terms of a receipt.
pub(crate) fn seed() -> Vec<u8> {
    let hash = Hash::of(b"{}");
    let terms = json!({
        "id": hash,
        "caller": OWN.did(),
        "agent": PEER.did(),
        "signer": PEER.did(),
        "charges": [{"skill": "quote", "price": "0.25 EUR"}],
        "price": "0.25 EUR",
        "limit": "1 EUR",
        "at": NOW,
        "request_sha256": hash,
        "reply_sha256": hash,
    });
    terms.to_string().into_bytes()
}
