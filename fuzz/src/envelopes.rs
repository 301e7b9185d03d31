//! Envelopes and offers as they come, and the letters in them as far as the inbox.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use keryx_identity::{Blob, Hash, Presentation, cbor};
use keryx_messaging::{
    Callee, Chunk, Code, Content, Manifest, Message, Outcome, Parcel, Path, Position, Receipt,
    channel::{self, Binding, Envelope, Letter, Local, Offer, PrekeyChain, Remote},
    inbox::{self, Arrival, Room, SenderStatus, Wanted},
    store::Txn,
};

use crate::signer::{LATER, NETWORK, NOW, OWN, PEER, decode};

static PREKEYS: LazyLock<[PrekeyChain; 1]> = LazyLock::new(|| [PrekeyChain::from_secret(0, &[3; 32])]);
const ROOM: Room =
    Room { allowed: 4096, strangers: 1024, body: 512, file: 40_000, files: 60_000, disk: 1 << 30 };

/// No change to an envelope changes what it says, and no letter upsets the inbox.
pub fn check(input: &[u8]) -> bool {
    let own = Local { network: NETWORK, key: &OWN, prekeys: &*PREKEYS };
    let opened = decode::<Envelope>(input).and_then(|envelope| envelope.open(own, NOW).ok());
    opened.iter().for_each(|opened| assert_eq!(*opened, (PEER.did(), letter())));
    let offer = decode::<Offer>(input);
    let accepted = offer.and_then(|offer| channel::accept_live(own, &offer, binding(), 1, NOW).ok());
    accepted.iter().for_each(|live| assert_eq!(live.peer, PEER.did()));
    let taken = decode::<Letter>(input).inspect(|letter| take(&letter.parcel));
    opened.is_some() || accepted.is_some() || taken.is_some()
}

/// A letter, an envelope with that letter, and an offer.
pub fn seeds() -> Vec<Vec<u8>> {
    let peer = Local { network: NETWORK, key: &PEER, prekeys: &[] };
    let prekey = PREKEYS[0].public_key();
    let remote = Remote { did: OWN.did(), epoch: 0, prekey: &prekey };
    let envelope = Envelope::seal(peer, remote, &letter(), LATER).unwrap();
    let (offer, _) = channel::open_live(peer, remote, binding(), 1, NOW).unwrap();
    vec![cbor::to_vec(&letter()), cbor::to_vec(&envelope), cbor::to_vec(&offer)]
}

/// A parcel that comes twice is taken once, within the quota, and in the end leaves nothing counted.
fn take(parcel: &Parcel) {
    let from = PEER.did();
    let to = OWN.did();
    let empty = BTreeMap::new();
    let mut txn = Txn::new(&empty);
    for path in [Path::Mailbox, Path::Direct] {
        let arrival = Arrival {
            from,
            to,
            path,
            admission: SenderStatus::Allowed,
            room: ROOM,
            was_sent: keryx_messaging::outbox::was_sent,
        };
        inbox::receive(&mut txn, &arrival, parcel.messages.clone(), NOW).unwrap();
        for chunks in parcel.chunks.chunk_by(|one, next| one.position == next.position) {
            if let Ok(Wanted::Yes(id, new)) = inbox::wants(&txn, to, from, chunks) {
                inbox::chunks_synced(&mut txn, to, id, &new).unwrap();
            }
        }
    }
    // A file may wait for its turn for a month, and then for its chunks.
    let [turn, end] = [40, 80].map(|days| NOW + Duration::from_hours(days * 24));
    for now in [NOW, turn, end] {
        while inbox::sweep(&mut txn, now, 100).unwrap().count > 0 {}
        assert!(inbox::weight(&txn, to).unwrap() <= 2 * ROOM.allowed + ROOM.files);
    }
    while let Some(order) = inbox::next_call(&txn, to, 0).unwrap() {
        let call = inbox::call(&txn, to, order).unwrap().unwrap();
        inbox::finish_call(&mut txn, to, &call, end).unwrap();
    }
    for (_, mail) in inbox::unacknowledged(&txn, to, 0, usize::MAX).unwrap() {
        inbox::acknowledge(&mut txn, to, mail.id(to), end).unwrap();
    }
    assert_eq!(inbox::weight(&txn, to).unwrap(), 0);
}

fn binding() -> Binding {
    Binding::new(b"peer", b"own", b"nonce")
}

fn letter() -> Letter {
    Letter { record: Blob::default(), parcel: parcel(), presentation: Presentation::default() }
}

/// A text, a file and a durable call, with the last ahead of its turn.
pub(crate) fn parcel() -> Parcel {
    let position = |sequence| Position { stream: "07".repeat(16).parse().unwrap(), sequence };
    let data = Blob::from(&b"data"[..]);
    let text = Content { content_type: "text/plain".into(), ..Content::default() };
    let file = Manifest { name: "a".into(), size: 4, hashes: Hash::of(&data).as_bytes()[..].into() };
    let contents = [
        Content { body: data.clone(), ..text.clone() },
        Content { file: Some(file), ..text.clone() },
        Content { call: Some(Callee::Skill("echo".into())), chain: Some((1, 2)), ..text },
    ];
    let mut messages: Vec<Message> = Vec::new();
    for (sequence, content) in (0..).zip(contents) {
        let after = messages.last().map(Message::link);
        messages.push(Message {
            position: position(sequence),
            after,
            sent_at: NOW,
            expires: LATER,
            content,
            cancelled: None,
        });
    }
    messages.swap(1, 2);
    let outcome = Outcome::Refused(Code::Refused.because("no"));
    Parcel {
        messages,
        receipts: vec![Receipt { position: position(0), outcome, path: Some(Path::Relay) }],
        chunks: vec![Chunk { position: position(1), index: 0, data }],
        token: None,
    }
}
