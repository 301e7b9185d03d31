use std::time::Duration;

use keryx_identity::{AgentKey, Blob, Hash, Timestamp, cbor};

use super::{handshake::Kind, stored::Plaintext, *};
use crate::Parcel;

const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
const LATER: Timestamp = Timestamp::from_millis(1_800_000_060_000);

struct Party {
    key: AgentKey,
    prekeys: [PrekeyChain; 1],
    public: Blob,
}

impl Party {
    fn new(seed: u8) -> Self {
        let chain = PrekeyChain::from_secret(5, &[seed; 32]);
        Self {
            key: AgentKey::from_seed(&[seed; 32]),
            public: chain.at(7).unwrap().public_key(),
            prekeys: [chain],
        }
    }

    fn local(&self) -> Local<'_> {
        Local { network: "main", key: &self.key, prekeys: &self.prekeys }
    }

    fn remote(&self) -> Remote<'_> {
        Remote { did: self.key.did(), epoch: 7, prekey: &self.public }
    }
}

fn binding() -> Binding {
    Binding::new(b"alice", b"bob", b"nonce")
}

fn live_pair() -> (Live, Live) {
    let alice = Party::new(1);
    let bob = Party::new(2);
    let (offer, at_alice) = open_live(alice.local(), bob.remote(), binding(), 1, NOW).unwrap();
    let at_bob = accept_live(bob.local(), &offer, binding(), 1, NOW).unwrap();
    assert_eq!((at_alice.peer, at_bob.peer), (bob.key.did(), alice.key.did()));
    (at_alice, at_bob)
}

fn letter(text: &str) -> Letter {
    Letter { record: text.as_bytes().into(), parcel: Parcel::default(), presentation: Default::default() }
}

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

#[test]
fn replayed_reordered_and_reflected_frames_are_refused() {
    let (mut alice, mut bob) = live_pair();
    let first = alice.sealer.seal(1, &"one").unwrap();
    let second = alice.sealer.seal(2, &"two").unwrap();
    assert!(bob.opener.open(2, second.clone()).is_err(), "out of order");
    assert!(bob.opener.open(9, first.clone()).is_err(), "moved to another request");
    assert_eq!(bob.opener.open(1, first.clone()).unwrap(), cbor::to_vec(&"one").into());
    assert!(bob.opener.open(1, first.clone()).is_err(), "replayed");

    // Brings Alice's opener to the count of `first`, so that only the key can tell them apart.
    assert_eq!(
        alice.opener.open(1, bob.sealer.seal(1, &"reply").unwrap()).unwrap(),
        cbor::to_vec(&"reply").into()
    );
    assert!(alice.opener.open(1, first.clone()).is_err(), "reflected");
    assert_eq!(bob.opener.open(2, second.clone()).unwrap(), cbor::to_vec(&"two").into());
}

#[test]
fn altered_and_cut_frames_are_refused() {
    let (mut alice, mut bob) = live_pair();
    let frame = alice.sealer.seal(1, &"one").unwrap();
    for index in 0..frame.len() {
        let mut altered = frame.to_vec();
        altered[index] ^= 1;
        assert!(
            bob.opener.open(1, altered.into()).is_err() && bob.opener.open(1, frame[..index].into()).is_err()
        );
    }
    assert!(bob.opener.open(1, frame.clone()).is_ok());
}

#[test]
fn an_offer_is_good_for_one_request_of_one_stream() {
    let alice = Party::new(1);
    let bob = Party::new(2);
    let (offer, _) = open_live(alice.local(), bob.remote(), binding(), 1, NOW).unwrap();
    let refusal = |local, binding, id, now| accept_live(local, &offer, binding, id, now).err();
    for other in [Binding::new(b"alice", b"bob", b"other"), Binding::new(b"mallory", b"bob", b"nonce")] {
        assert_eq!(refusal(bob.local(), other, 1, NOW), Some(ChannelError::NotAuthentic));
    }
    assert_eq!(refusal(bob.local(), binding(), 2, NOW), Some(ChannelError::NotAuthentic));
    assert_eq!(
        refusal(bob.local(), binding(), 1, NOW + Duration::from_hours(48)),
        Some(ChannelError::Expired)
    );
    assert_eq!(
        refusal(Local { network: "test", ..bob.local() }, binding(), 1, NOW),
        Some(ChannelError::Undecryptable)
    );
    assert_eq!(refusal(alice.local(), binding(), 1, NOW), Some(ChannelError::Undecryptable));
}

#[test]
fn an_envelope_hides_its_text_and_sender_and_any_change_is_refused() {
    let alice = Party::new(1);
    let bob = Party::new(2);
    let envelope = Envelope::seal(alice.local(), bob.remote(), &letter("meet at noon"), LATER).unwrap();
    assert_eq!(envelope.open(bob.local(), NOW).unwrap(), (alice.key.did(), letter("meet at noon")));
    assert_eq!(envelope.open(bob.local(), LATER), Err(ChannelError::Expired));

    let bytes = cbor::to_vec(&envelope);
    assert!(!contains(&bytes, b"meet at noon") && !contains(&bytes, alice.key.did().as_bytes()));
    for index in (0..100).chain((100..bytes.len()).step_by(29)) {
        let mut altered = bytes.clone();
        altered[index] ^= 1;
        let opened = cbor::from_slice::<Envelope>(&altered).map(|envelope| envelope.open(bob.local(), NOW));
        assert!(!matches!(opened, Ok(Ok(_))), "byte {index}");
    }
}

#[test]
fn a_recipients_keys_can_neither_forge_nor_forward_mail() {
    let alice = Party::new(1);
    let bob = Party::new(2);
    let carol = Party::new(3);
    let mut envelope = Envelope::seal(alice.local(), bob.remote(), &letter("pay 1"), LATER).unwrap();
    let keys = envelope.header.decapsulate(Kind::Stored, bob.local()).unwrap();
    let plaintext = Opener::new(&keys.forward).open(0, envelope.sealed.clone()).unwrap();
    let genuine: Plaintext = cbor::from_slice(&plaintext).unwrap();

    let forged =
        Plaintext { opening: genuine.opening.clone(), letter: cbor::to_vec(&letter("pay 9")).into() };
    envelope.sealed = Sealer::new(&keys.forward).seal(0, &forged).unwrap();
    assert_eq!(envelope.open(bob.local(), NOW), Err(ChannelError::NotAuthentic));

    let (header, keys) = Header::encapsulate(Kind::Stored, "main", carol.remote()).unwrap();
    let forwarded = Envelope { header, sealed: Sealer::new(&keys.forward).seal(0, &genuine).unwrap() };
    assert_eq!(forwarded.open(carol.local(), NOW), Err(ChannelError::NotAuthentic));
}

#[test]
fn a_chain_opens_later_epochs_and_not_erased_ones() {
    let alice = Party::new(1);
    let bob = Party::new(2);
    let envelope = Envelope::seal(alice.local(), bob.remote(), &letter("hi"), LATER).unwrap();
    assert_eq!(envelope.header.prekey, Hash::of(&bob.public));
    let from = |epoch| {
        envelope.open(Local { prekeys: &[bob.prekeys[0].at(epoch).unwrap()], ..bob.local() }, NOW).err()
    };
    assert_eq!([from(5), from(7), from(8)], [None, None, Some(ChannelError::UnknownPrekey)]);
    assert!(bob.prekeys[0].at(u32::MAX).is_none());

    let invalid = Remote { prekey: b"short", ..bob.remote() };
    assert_eq!(
        Envelope::seal(alice.local(), invalid, &letter("hi"), LATER),
        Err(ChannelError::InvalidPrekey)
    );
}
