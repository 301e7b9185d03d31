//! A message that is shown as cancelled never arrives.

use keryx_messaging::mailbox;

use super::*;
use crate::{Message, MessageId};

/// A sender, and a recipient that is off, with their mailbox hosts.
struct Scene {
    hosts: Vec<Member>,
    alice: Member,
    bob: TempDir,
    to: Did,
}

impl Scene {
    async fn new(mailboxes: usize) -> Self {
        let hosts = futures::future::join_all((0..mailboxes).map(|_| Member::host())).await;
        let alice = Member::hidden(&hosts).await;
        let bob = Member::hidden(&hosts).await;
        bob.allow(alice.did()).await.unwrap();
        Self { hosts, alice, to: bob.did(), bob: bob.stop().await }
    }

    /// In one envelope.
    async fn store(&self, texts: &[&str]) -> Vec<MessageId> {
        let sent = self.alice.send_all(self.to, texts.iter().map(|text| Message::from(*text))).await.unwrap();
        soon(self.alice.wait(sent[sent.len() - 1].id, State::Stored)).await.unwrap();
        sent.iter().map(|sent| sent.id).collect()
    }

    fn addresses(&self) -> Vec<String> {
        self.hosts.iter().map(Member::address).collect()
    }

    async fn cancel(&self, id: MessageId) {
        match self.alice.cancel(id).await {
            Ok(sent) => assert_eq!(sent.state, State::Cancelled),
            Err(error) => assert_eq!(error.code(), Code::OutcomeUnknown),
        }
        until(async || self.alice.sent(id).await.unwrap().state == State::Cancelled).await;
    }

    /// What Bob gets while Alice is gone.
    async fn collect(self, count: usize) -> Vec<String> {
        let addresses = self.addresses();
        self.alice.stop().await;
        let bob = Member::start_in(self.bob, |node| with_mailboxes(node, &addresses)).await;
        bob.receive(count).await;
        for host in &self.hosts {
            until(async || !host.has_mail_for(self.to).await).await;
        }
        texts(&bob.unread().map(Result::unwrap).collect::<Vec<_>>().await)
    }
}

#[tokio::test]
async fn stored_messages_are_withdrawn_from_every_mailbox_and_the_rest_keep_their_order() {
    let mut scene = Scene::new(2).await;
    let first = scene.store(&["a", "b", "c"]).await;
    let second = scene.store(&["d"]).await;
    scene.store(&["e"]).await;
    let addresses = scene.addresses();
    for id in [first[2], second[0]] {
        scene.cancel(id).await;
    }
    scene.alice = Member::start_in(scene.alice.stop().await, |node| with_mailboxes(node, &addresses)).await;
    scene.cancel(first[0]).await;
    assert_eq!(scene.collect(2).await, ["b", "e"]);
}

#[tokio::test]
async fn a_stored_file_is_withdrawn_with_its_chunks() {
    let scene = Scene::new(1).await;
    let file = scene.alice.send_bytes(scene.to, "large", &[7; 600_000]).await;
    soon(scene.alice.wait(file.id, State::Stored)).await.unwrap();
    scene.store(&["after"]).await;
    scene.cancel(file.id).await;
    let (_, bytes) = scene.hosts[0].core().store.read(mailbox::usage).await.unwrap();
    assert!(bytes < 100_000, "{bytes}");
    assert_eq!(scene.collect(1).await, ["after"]);
}

#[tokio::test]
async fn a_message_that_the_recipient_may_have_is_cancelled_only_by_its_word() {
    let scene = Scene::new(1).await;
    let id = scene.store(&["fetched"]).await[0];
    // As if Bob had fetched it, and had stopped before he synced it.
    let to = scene.to;
    scene.hosts[0].core().store.write(move |txn| mailbox::show(txn, to)).await.unwrap();
    assert_eq!(scene.alice.cancel(id).await.unwrap_err().code(), Code::OutcomeUnknown);
    let waiting = scene.alice.sent(id).await.unwrap();
    assert!(waiting.state == State::Stored && waiting.reason.unwrap().contains("being cancelled"));

    scene.store(&["after"]).await;
    let addresses = scene.addresses();
    let bob = Member::start_in(scene.bob, |node| with_mailboxes(node, &addresses)).await;
    assert_eq!(texts(&bob.receive(1).await), ["after"]);
    until(async || scene.alice.sent(id).await.unwrap().state == State::Cancelled).await;
}

#[tokio::test]
async fn a_message_that_arrived_while_its_sender_was_off_is_never_shown_as_cancelled() {
    let scene = Scene::new(1).await;
    let id = scene.store(&["too late"]).await[0];
    let addresses = scene.addresses();
    let alice = scene.alice.stop().await;
    let bob = Member::start_in(scene.bob, |node| with_mailboxes(node, &addresses)).await;
    bob.receive(1).await;

    let alice = Member::start_in(alice, |node| with_mailboxes(node, &addresses)).await;
    assert!(alice.cancel(id).await.is_err());
    soon(alice.wait(id, State::Delivered)).await.unwrap();
}
