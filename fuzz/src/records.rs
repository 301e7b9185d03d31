//! What agents sign for the network to hold: records, cards, listings, entries and notices.

use keryx_discovery::{
    AgentRecord, Candidate, Card, CardSkill, Contact, Directory, Entry, Listing, Posting, Prekey, Query,
    Ranking, Summary, Topic,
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
    let statements = [as_record(input), as_card(input), as_listing(input), as_entry(input), as_notice(input)];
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
    let (word, summary) = Summary::by_word(&card).pop_first().unwrap();
    let listing =
        Listing { network: NETWORK.into(), word, issued: NOW, summary: Some(summary), is_catalogued: None };
    vec![
        Signed::new(&PEER, record()).bytes().to_vec(),
        cbor::to_vec(&record()),
        cbor::to_vec(&card),
        serde_json::to_vec(&Delegation { agent: PEER.did(), replica: OWN.did(), expires: LATER }).unwrap(),
        cbor::to_vec(&listing),
        cbor::to_vec(&entry_of(&card)),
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
    as_entry(&cbor::to_vec(&entry_of(&card)));
    for (word, summary) in Summary::by_word(&card).into_iter().take(2) {
        let listing = Listing {
            network: NETWORK.into(),
            word,
            issued: NOW,
            summary: Some(summary),
            is_catalogued: None,
        };
        assert!(as_listing(&cbor::to_vec(&listing)), "{listing:?}");
    }
    true
}

fn as_listing(input: &[u8]) -> bool {
    let Some(Listing { word, .. }) = decode(input) else { return false };
    let topic = Topic::word(NETWORK, &word);
    let signed = sign::<Listing>(input);
    let Ok(listing) = Listing::validate(signed.clone(), NETWORK, topic, NOW) else { return false };
    let mut directory = Directory::new(NETWORK, 1 << 20, 0);
    directory.post(topic, Posting::Listing(signed.clone()), b"peer", NOW).unwrap();
    assert_eq!(directory.page(topic, None, NOW).0, [Posting::Listing(signed)]);
    let expected = usize::from(listing.summary.is_some());
    assert_eq!(Candidate::of_listings([listing]).len(), expected);
    true
}

fn entry_of(card: &Card) -> Entry {
    let summary = Some(Summary::for_entry(card));
    Entry { network: NETWORK.into(), issued: NOW, summary, vouches: vec![OWN.did()], ..Entry::default() }
}

/// A holder gives it back, and a search for what it says of itself finds it.
fn as_entry(input: &[u8]) -> bool {
    let Some(_) = decode::<Entry>(input) else { return false };
    let topic = Topic::shard(NETWORK, Entry::shard_of(&PEER.did()));
    let signed = sign::<Entry>(input);
    let Ok(entry) = Entry::validate(signed.clone(), NETWORK, topic, NOW) else { return false };
    let mut directory = Directory::new(NETWORK, 1 << 22, 0);
    directory.post(topic, Posting::Entry(signed.clone()), b"peer", NOW).unwrap();
    assert_eq!(directory.entries(topic, &directory.changes(topic, 0, NOW).digests, NOW), [signed]);
    let candidate = std::sync::Arc::new(Candidate::of_entry(&entry));
    assert_eq!(candidate.sentences().is_empty(), entry.summary.is_none());
    let Some(summary) = &entry.summary else { return true };
    let ranking = Ranking::new(Query::new(&summary.description), vec![candidate.clone()]);
    assert!(ranking.rank().len() == 1 && ranking.explain(&candidate).is_some());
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
