//! What agents sign for the network to hold: records, cards, listings and notices.

use keryx_discovery::{
    AgentRecord, Card, CardSkill, Contact, Directory, Listing, Posting, Prekey, Topic, rank,
};
use keryx_identity::{Blob, Delegation, Hash, Notice, Presentation, Signed, cbor};

use crate::signer::{Kind, LATER, NETWORK, NOW, OWN, PEER, body, decode, sign};

struct NoticeBody;

impl Kind for NoticeBody {
    const TAG: &'static str = "notice";
}

/// Takes the input as a whole statement, and as the body of each kind.
pub fn check(input: &[u8]) -> bool {
    let whole = AgentRecord::validate(input.into(), NETWORK, NOW).ok();
    whole.iter().for_each(|whole| assert_eq!(whole.bytes(), Signed::new(&PEER, record()).bytes()));
    let statements = [as_record(input), as_card(input), as_listing(input), as_notice(input)];
    whole.is_some() | statements.contains(&true) | as_delegation(input)
}

/// A signed record, and a body of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let succession = Notice::succession(&PEER, &OWN, NOW).bytes;
    let presentation = Presentation {
        name: "did:web:a.example".parse().ok(),
        credential: None,
        delegation: None,
        lineage: vec![succession.clone()],
    };
    let skill =
        CardSkill { name: "count".into(), description: "Counts wörds".into(), ..CardSkill::default() };
    let card = Card { name: "counter".into(), skills: vec![skill], presentation, ..Card::default() };
    let (word, summary) = keryx_discovery::Summary::by_word(&card).pop_first().unwrap();
    let listing = Listing { network: NETWORK.into(), word, issued: NOW, summary: Some(summary) };
    vec![
        Signed::new(&PEER, record()).bytes().to_vec(),
        cbor::to_vec(&record()),
        cbor::to_vec(&card),
        serde_json::to_vec(&Delegation { agent: PEER.did(), replica: OWN.did(), expires: LATER }).unwrap(),
        cbor::to_vec(&listing),
        body::<NoticeBody>(&succession),
        body::<NoticeBody>(&Notice::revocation(&PEER, OWN.did(), NOW).bytes),
    ]
}

fn as_delegation(input: &[u8]) -> bool {
    let read = Delegation::read(&PEER.sign_jws("keryx-replica+json", input), OWN.did());
    read.inspect(|read| assert_eq!((read.agent, read.replica), (PEER.did(), OWN.did()))).is_ok()
}

fn as_record(input: &[u8]) -> bool {
    let valid = decode::<AgentRecord>(input)
        .and_then(|_| AgentRecord::validate(sign::<AgentRecord>(input), NETWORK, NOW).ok());
    let Some(record) = valid else { return false };
    assert!(record.bytes().len() <= AgentRecord::MAX_BYTES && record.expires > NOW);
    assert!(AgentRecord::next_sequence(Some(record.sequence), NOW) > record.sequence, "it can be replaced");
    true
}

/// Whatever a card says, the listings made of it can be found.
fn as_card(input: &[u8]) -> bool {
    let Some(card) = decode::<Card>(input) else { return false };
    let _ = card.presentation.ancestors(OWN.did());
    for (word, summary) in keryx_discovery::Summary::by_word(&card).into_iter().take(2) {
        let listing = Listing { network: NETWORK.into(), word, issued: NOW, summary: Some(summary) };
        assert!(as_listing(&cbor::to_vec(&listing)), "{listing:?}");
    }
    true
}

fn as_listing(input: &[u8]) -> bool {
    let Some(Listing { word, .. }) = decode(input) else { return false };
    let topic = Topic::word(NETWORK, &word);
    let signed = sign::<Listing>(input);
    let Ok(listing) = Listing::validate(signed.clone(), NETWORK, topic, NOW) else { return false };
    let mut directory = Directory::new(NETWORK, 1 << 20);
    directory.post(topic, Posting::Listing(signed.clone()), b"peer", NOW).unwrap();
    assert_eq!(directory.page(topic, None, NOW).0, [Posting::Listing(signed)]);
    let expected = usize::from(listing.summary.is_some());
    assert_eq!(rank(&[word], [listing]).len(), expected);
    true
}

fn as_notice(input: &[u8]) -> bool {
    let Ok(notice) = Notice::verify(sign::<NoticeBody>(input)) else { return false };
    assert!(notice.successor.is_none_or(|heir| (notice.subject, heir) == (PEER.did(), OWN.did())));
    assert_eq!(Notice::from_text(&notice.to_text()).unwrap(), notice);
    true
}

pub(crate) fn contact() -> Contact {
    Contact { peer: [0, 2, 7, 7][..].into(), addresses: vec![[4, 127, 0, 0, 1, 6, 21, 3][..].into()] }
}

fn record() -> AgentRecord {
    AgentRecord {
        network: NETWORK.into(),
        sequence: NOW.as_millis(),
        expires: LATER,
        home: contact(),
        mailboxes: vec![contact()],
        prekey: Prekey { epoch: 1, key: Blob::default() },
        card: Hash::of(b"card"),
        name: "did:wba:a.example:shop".parse().ok(),
        owner: Some(OWN.did()),
        tenure: Some(keryx_discovery::Tenure { claim: 1, run: 3, started: NOW, follows: vec![2] }),
        replicas: Some(keryx_discovery::Replicas { keys: [(OWN.did(), LATER)].into(), revision: 4 }),
        replica_of: None,
    }
}
