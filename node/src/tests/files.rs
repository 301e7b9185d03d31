//! Files, directly and by mailbox.

use std::{fs, io::Cursor};

use keryx_identity::Hash;
use keryx_messaging::{Chunk, Content, Manifest, Outcome, Parcel, Position, StreamId};
use keryx_wire::{Ask, Reply};

use super::*;
use crate::{Code, Limits, Message, Path, State, mail::files::received_path, upkeep};

pub(super) fn bytes(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index ^ index >> 9 ^ index >> 18) as u8).collect()
}

impl Member {
    pub(super) async fn send_bytes(&self, to: Did, name: &str, bytes: &[u8]) -> crate::Sent {
        self.send_file(to, name, Cursor::new(bytes), Message::new("application/octet-stream", ""))
            .await
            .unwrap()
    }

    fn spools(&self) -> usize {
        fs::read_dir(self.core().home.files(self.did()).join("sending")).unwrap().count()
    }
}

pub(super) fn contents(mail: &Incoming) -> Vec<u8> {
    fs::read(&mail.file.as_ref().unwrap().path).unwrap()
}

#[tokio::test]
async fn files_of_every_size_arrive_in_order_where_the_recipient_chooses() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    let chunk = Chunk::BYTES as usize;
    let refused = alice.send_bytes(bob.did(), "from a stranger", b"x").await;
    assert_eq!(soon(alice.wait(refused.id, State::Delivered)).await.unwrap_err().code(), Code::Refused);

    bob.allow(alice.did()).await.unwrap();
    let sizes = [0, 1, chunk - 1, chunk, chunk + 1, 9 * chunk];
    for size in sizes {
        let sent = alice.send_bytes(bob.did(), "../../keys/node.key", &bytes(size)).await;
        alice.send(bob.did(), "and a note").await.unwrap();
        soon(alice.wait(sent.id, State::Delivered)).await.unwrap();
    }
    for (pair, size) in bob.receive(12).await.chunks(2).zip(sizes) {
        let file = pair[0].file.as_ref().unwrap();
        assert!(contents(&pair[0]) == bytes(size) && pair[1].text() == Some("and a note"));
        assert_eq!(
            (&file.path, file.name.as_str()),
            (&received_path(&bob.core().home, bob.did(), pair[0].id), "../../keys/node.key")
        );
    }
    until(async || alice.spools() == 0).await;
}

#[tokio::test]
async fn a_file_resumes_after_both_restart_and_holds_up_no_message() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    let data = bytes(40 * Chunk::BYTES as usize);
    bob.allow(alice.did()).await.unwrap();
    let to = bob.did();
    let (bob, sent, spool) = send_half(&alice, bob, &data).await;

    let mut inbox = bob.inbox();
    alice.send(to, "small").await.unwrap();
    assert_eq!(soon(inbox.next()).await.unwrap().unwrap().text(), Some("small"));
    assert_eq!(bob.acknowledge([sent.id]).await.unwrap_err().code(), Code::NotFound);

    // Now the first half is junk, so sending any of it again would fail its check.
    let alice = alice.stop().await;
    fs::write(&spool, [&vec![0; data.len() / 2], &data[data.len() / 2..]].concat()).unwrap();
    drop(inbox);
    let bob = bob.restart(|node| node).await;
    let mut inbox = bob.inbox();
    assert_eq!(soon(inbox.next()).await.unwrap().unwrap().text(), Some("small"));
    let _alice = Member::start_in(alice, |node| node.listen("127.0.0.1:0")).await;
    assert!(contents(&soon(inbox.next()).await.unwrap().unwrap()) == data);
    assert_eq!(bob.receive(1).await[0].id, sent.id, "it has its manifest's place");
}

#[tokio::test]
async fn a_file_goes_by_mailbox_within_its_quota_and_a_larger_one_blocks_nothing() {
    let limits = Limits { mailbox_bytes_per_agent: 2 << 20, ..Limits::default() };
    let host = [Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox).limits(limits)).await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    bob.allow(alice.did()).await.unwrap();
    let to = bob.did();
    let bob = bob.stop().await;
    let small = alice.send_bytes(to, "small", &bytes(1 << 20)).await;
    soon(alice.wait(small.id, State::Stored)).await.unwrap();
    let says_no_room =
        async |id| alice.sent(id).await.unwrap().reason.is_some_and(|reason| reason.contains("does not fit"));
    let cancelled = alice.send_bytes(to, "cancelled", &bytes(3 << 20)).await;
    until(async || says_no_room(cancelled.id).await).await;
    alice.cancel(cancelled.id).await.unwrap();
    until(async || !says_no_room(small.id).await).await;
    let large = alice.send_bytes(to, "large", &bytes(3 << 20)).await;
    until(async || says_no_room(large.id).await).await;
    alice.store(to, numbered(0..1)).await;
    let alice = alice.stop().await;

    let bob = Member::start_in(bob, |node| node.listen("127.0.0.1:0").mailbox(&host[0].address())).await;
    let mail = bob.receive(2).await;
    let file = mail.iter().find(|mail| mail.id == small.id).unwrap();
    assert!(contents(file) == bytes(1 << 20) && file.path == Path::Mailbox);
    let alice = Member::start_in(alice, |node| with_mailboxes(node, &[host[0].address()])).await;
    soon(alice.wait(large.id, State::Delivered)).await.unwrap();
    assert!(contents(&bob.receive(3).await[1]) == bytes(3 << 20));
}

#[tokio::test]
async fn a_chunk_that_is_not_in_the_manifest_is_refused_and_an_unfinished_file_is_cleared_away() {
    let bob = Member::alone().await;
    let mallory = Member::joining(&bob).await;
    bob.allow(mallory.did()).await.unwrap();
    let session = mallory.core().sessions.connect(mallory.serving().unwrap(), bob.did()).await.unwrap();
    let deliver = async |parcel| match session.ask(&Ask::Deliver(parcel)).await.unwrap() {
        Reply::Receipts(receipts, deferred, _) => {
            (receipts.into_iter().next().map(|receipt| receipt.outcome), deferred.map(|error| error.code()))
        }
        other => panic!("{other:?}"),
    };
    let position = Position { stream: StreamId::from_bytes([1; 16]), sequence: 0 };
    let now = crate::Timestamp::now();
    let first = bytes(Chunk::BYTES as usize);
    let manifest = |size| {
        let hashes = [*Hash::of(&first).as_bytes(), *Hash::of(b"end").as_bytes()].concat().into();
        let content =
            Content { file: Some(Manifest { name: String::new(), size, hashes }), ..Content::default() };
        let message = keryx_messaging::Message {
            position,
            after: None,
            cancelled: None,
            sent_at: now,
            expires: now + 10 * PATIENCE,
            content,
        };
        Parcel { messages: vec![message], ..Parcel::default() }
    };
    let chunk = |index, data: &[u8]| Parcel {
        chunks: vec![Chunk { position, index, data: data.into() }],
        ..Parcel::default()
    };
    for size in [1, u64::MAX] {
        assert!(matches!(deliver(manifest(size)).await.0, Some(Outcome::Refused(_))));
    }
    assert!(matches!(deliver(manifest(Chunk::BYTES + 3)).await.0, Some(Outcome::Receiving(_))));
    for (index, data) in [(1, &b"bad"[..]), (0, b"end"), (2, b""), (u64::MAX, b"")] {
        assert_eq!(deliver(chunk(index, data)).await, (None, Some(Code::InvalidInput)));
    }
    assert_eq!(deliver(chunk(0, &first)).await, (None, None));

    let partial = received_path(&bob.core().home, bob.did(), position.id(&mallory.did(), &bob.did()));
    assert!(partial.exists() && bob.unread().count().await == 0);
    upkeep::run_timers_at(bob.core(), now + 11 * PATIENCE).await.unwrap();
    until(async || !partial.exists()).await;
    assert_eq!(deliver(manifest(Chunk::BYTES + 3)).await.0, Some(Outcome::Expired));
}

/// Sends a file whose second half the sender cannot read, and returns once the first has arrived.
async fn send_half(alice: &Member, bob: Member, data: &[u8]) -> (Member, crate::Sent, std::path::PathBuf) {
    let to = bob.did();
    let addresses = bob.node.addresses();
    let limits = bob.node.limits().clone();
    let bob = bob.stop().await;
    let sent = alice.send_bytes(to, "large", data).await;
    let spool = fs::read_dir(alice.core().home.files(alice.did()).join("sending"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::write(&spool, &data[..data.len() / 2]).unwrap();
    let bob = Member::start_in(bob, |node| {
        addresses.iter().fold(node.limits(limits), |node, address| node.listen(address))
    })
    .await;
    until(async || alice.sent(sent.id).await.unwrap().progress.unwrap().done == data.len() as u64 / 2).await;
    (bob, sent, spool)
}

#[tokio::test]
async fn a_cancelled_file_frees_its_quota_and_a_key_that_found_no_room_can_be_used_again() {
    let data = bytes(4 * Chunk::BYTES as usize);
    let limits = Limits { inbox_file_bytes: 5 * Chunk::BYTES, ..Limits::default() };
    let bob = Member::new(|node| node.listen("127.0.0.1:0").limits(limits)).await;
    let alice = Member::joining(&bob).await;
    bob.allow(alice.did()).await.unwrap();
    let (bob, first, _) = send_half(&alice, bob, &data).await;
    let again = async || {
        let sent = alice
            .send_file(bob.did(), "again", Cursor::new(&data), Message::new("a/b", "").key("k"))
            .await
            .unwrap();
        soon(alice.wait(sent.id, State::Delivered)).await
    };
    assert_eq!(again().await.unwrap_err().code(), Code::StorageFull);
    alice.cancel(first.id).await.unwrap();
    until(async || !received_path(&bob.core().home, bob.did(), first.id).exists()).await;
    again().await.unwrap();
}

#[tokio::test]
async fn a_restore_takes_its_own_copy_of_a_file_over_one_that_is_there() {
    let bob = Member::alone().await;
    bob.allow(bob.did()).await.unwrap();
    bob.send_bytes(bob.did(), "whole", &bytes(1000)).await;
    let path = bob.receive(1).await.remove(0).file.unwrap().path;
    let backup = bob.home.path().join("backup");
    bob.node.backup(&backup).await.unwrap();
    let home = bob.stop().await;
    fs::write(&path, "a part").unwrap();
    let aside = Node::restore(home.path(), backup, None).await.unwrap().unwrap();
    assert!(fs::read(&path).unwrap() == bytes(1000));
    assert_eq!(fs::read(aside.join(path.strip_prefix(home.path()).unwrap())).unwrap(), b"a part");
}
