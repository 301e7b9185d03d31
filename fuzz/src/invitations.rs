//! Invitations, as pasted and as anyone may sign them.

use data_encoding::BASE64URL_NOPAD;
use keryx_identity::Hash;
use keryx_node::Invitation;
use minicbor::Encoder;

use crate::{
    records::contact,
    signer::{Kind, LATER, NETWORK, PEER, sign},
};

struct Offer;

impl Kind for Offer {
    const TAG: &'static str = "invitation";
}

/// No change to the text gives another invitation, and each that is accepted can be shown and pasted again.
pub fn check(input: &[u8]) -> bool {
    let pasted = String::from_utf8_lossy(input).parse::<Invitation>().ok();
    pasted.iter().for_each(|pasted| assert_eq!(pasted.to_string(), text(&offer())));
    let signed = text(input).parse::<Invitation>().ok();
    if let Some(invitation) = &signed {
        assert_eq!((invitation.did(), invitation.to_string()), (PEER.did(), text(input)));
        assert!(!invitation.expires().to_string().is_empty());
    }
    pasted.or(signed).is_some()
}

/// A body, its text, and that text as a mail program leaves it.
pub fn seeds() -> Vec<Vec<u8>> {
    let whole = text(&offer());
    let (start, rest) = whole.split_at(70);
    vec![offer(), format!("Try “{start}\r\n  {rest}”.").into_bytes(), whole.into_bytes()]
}

fn text(body: &[u8]) -> String {
    format!("keryx-invite:{}", BASE64URL_NOPAD.encode(&sign::<Offer>(body)))
}

fn offer() -> Vec<u8> {
    let mut offer = Encoder::new(Vec::new());
    offer.map(5).and_then(|e| e.u8(0)?.str(NETWORK)?.u8(1)?.encode(Hash::of(b"secret"))).unwrap();
    offer.u8(2).and_then(|e| e.encode(LATER)?.u8(3)?.encode(contact())?.u8(4)?.encode([contact()])).unwrap();
    offer.into_writer()
}
