//! Mailboxes, receipts, threads and durable calls.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use keryx_identity::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc;

use super::*;
use crate::{AgentOptions, Code, Limits, Message, Path, State, mail::Route};

#[tokio::test]
async fn losing_every_mailbox_but_one_for_good_loses_nothing() {
    let hosts = [Member::host().await, Member::host().await, Member::host().await];
    let alice = Member::hidden(&hosts).await;
    let bob = Member::hidden(&hosts).await;
    let to = bob.did();
    let bob = bob.stop().await;
    alice.store(to, numbered(0..50)).await;
    for host in &hosts {
        until(async || host.has_mail_for(to).await).await;
    }
    let alice = alice.stop().await;
    let [survivor, first, second] = hosts;
    let addresses = [&survivor, &first, &second].map(Member::address);
    tokio::join!(first.stop(), second.stop());

    let bob = Member::start_in(bob, |node| with_mailboxes(node, &addresses)).await;
    assert_eq!(texts(&bob.receive(50).await), numbered(0..50));
    let from = bob.receive(1).await[0].from;
    until(async || survivor.has_mail_for(from).await).await;
    bob.stop().await;
    let alice = Member::start_in(alice, |node| with_mailboxes(node, &addresses)).await;
    until(async || alice.outbox().all(async |sent| sent.unwrap().state == State::Delivered).await).await;
}

#[tokio::test]
async fn a_full_mailbox_refuses_new_mail_keeps_the_rest_and_the_sender_goes_on() {
    let limits = Limits { mailbox_bytes_per_agent: 30_000, ..Limits::default() };
    let host = [Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox).limits(limits)).await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let bob = bob.stop().await;
    let texts_sent = ["a".repeat(15_000), "b".repeat(15_000)];
    alice.store(to, texts_sent[..1].to_vec()).await;
    let second = alice.send(to, texts_sent[1].as_str()).await.unwrap().id;
    until(async || {
        alice.sent(second).await.unwrap().reason.is_some_and(|reason| reason.contains("mailbox is full"))
    })
    .await;
    assert_eq!(alice.sent(second).await.unwrap().state, State::Queued);

    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()])).await;
    assert_eq!(texts(&bob.receive(2).await), texts_sent);
}

#[tokio::test]
async fn a_full_disk_refuses_new_mail_by_name_and_still_hands_out_what_it_has() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let bob = bob.stop().await;
    alice.store(to, numbered(0..3)).await;
    let [host] = host;
    let full = Limits { disk_reserve_bytes: u64::MAX, ..Limits::default() };
    let host = host.restart(|node| node.serve(Service::Mailbox).limits(full.clone())).await;
    assert_eq!(host.send(to, "mine").await.unwrap_err().code(), Code::StorageFull);
    let late = alice.send(to, "late").await.unwrap().id;
    until(async || {
        alice.sent(late).await.unwrap().reason.is_some_and(|reason| reason.contains("disk is nearly full"))
    })
    .await;

    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[host.address()])).await;
    assert_eq!(texts(&bob.receive(3).await), numbered(0..3));
    until(async || !host.has_mail_for(to).await).await;
}

#[tokio::test]
async fn a_full_inbox_leaves_mail_at_the_mailbox_and_strangers_crowd_out_nobody() {
    let host = [Member::host().await];
    let friend = Member::hidden(&host).await;
    let stranger = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    bob.allow(friend.did()).await.unwrap();
    let to = bob.did();
    let bob = bob.stop().await;
    stranger.store(to, numbered(0..10)).await;
    friend.store(to, numbered(0..10)).await;
    let senders = [friend.did(), stranger.did()];
    tokio::join!(friend.stop(), stranger.stop());

    let tight = Limits { inbox_bytes: 1000, stranger_bytes: 600, ..Limits::default() };
    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()]).limits(tight)).await;
    for sender in senders {
        let mut from_sender =
            bob.inbox().map(Result::unwrap).filter(|mail| std::future::ready(mail.from == sender));
        for text in numbered(0..10) {
            let mail = soon(from_sender.next()).await.unwrap();
            assert!(mail.text() == Some(&text) && bob.unread().count().await <= 5);
            bob.acknowledge([mail.id]).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_host_can_be_limited_to_named_agents() {
    let friend = Member::alone().await;
    let host =
        Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox).mailbox_for(friend.did()))
            .await;
    friend.restart(|node| node.mailbox(&host.address())).await.ready().await;
    let other = Member::new(|node| with_mailboxes(node, &[host.address()])).await;
    until(async || other.node.status().await.unwrap().warnings.concat().contains("--mailbox-for")).await;
    assert!(!other.info().await.unwrap().published && !other.node.status().await.unwrap().hosts[0].mailbox);
}

#[tokio::test]
async fn a_reply_joins_its_thread_and_passes_a_closed_policy_only_by_matching_the_outbox() {
    let bob = Member::alone().await;
    let node = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    let alice = node.node.add_agent("closed", AgentOptions::default()).await.unwrap();
    let outcome = async |from: &Agent, message: Message| {
        let sent = from.send(alice.did(), message).await.unwrap();
        soon(from.wait(sent.id, State::Delivered)).await.map_err(|error| error.code())
    };
    let question = alice.send(bob.did(), "question").await.unwrap().id;
    bob.acknowledge([bob.receive(1).await[0].id]).await.unwrap();
    assert_eq!(outcome(&bob, "unprompted".into()).await, Err(Code::Refused));
    assert_eq!(
        outcome(&carol, Message::from("not hers to answer").reply_to(question)).await,
        Err(Code::Refused)
    );
    let answer = outcome(&bob, Message::from("answer").reply_to(question)).await.unwrap().id;

    alice.acknowledge([answer]).await.unwrap();
    alice.send(bob.did(), Message::from("thanks").reply_to(answer)).await.unwrap();
    let thanks = bob.receive(1).await.remove(0);
    assert_eq!((thanks.reply_to, thanks.thread), (Some(answer), question));
    alice.deny(bob.did()).await.unwrap();
    assert_eq!(outcome(&bob, Message::from("welcome").reply_to(thanks.id)).await, Err(Code::Refused));
}

fn reply(mail: &Incoming) -> Value {
    assert_eq!(mail.content_type, Incoming::REPLY);
    serde_json::from_slice(&mail.body).unwrap()
}

#[tokio::test]
async fn an_absent_agent_runs_durable_calls_on_its_return_and_the_replies_wait_for_the_caller() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let addresses = [host[0].address()];
    bob.allow(alice.did()).await.unwrap();
    let from = alice.did();
    let to = bob.did();
    let bob = bob.stop().await;
    let calls = alice
        .send_all(to, [json!("hello"), json!(5)].map(|request| Message::call("echo", &request)))
        .await
        .unwrap();
    soon(alice.wait(calls[1].id, State::Stored)).await.unwrap();
    let alice = alice.stop().await;

    let bob = Member::start_in(bob, |node| with_mailboxes(node, &addresses)).await;
    bob.serve(echo().input(json!({"type": "string"}))).await.unwrap();
    until(async || {
        bob.outbox()
            .filter(|sent| std::future::ready(sent.as_ref().unwrap().state == State::Stored))
            .count()
            .await
            == 2
    })
    .await;
    assert_eq!(bob.unread().count().await, 0);
    bob.stop().await;

    let alice = Member::start_in(alice, |node| with_mailboxes(node, &addresses)).await;
    let mut replies = alice.receive(2).await;
    // The jobs run side by side, so either may end first.
    replies.sort_by_key(|reply| reply.reply_to != Some(calls[0].id));
    assert_eq!(
        (replies[0].reply_to, replies[0].to, replies[0].path),
        (Some(calls[0].id), from, Path::Mailbox)
    );
    assert_eq!(
        (&reply(&replies[0])["result"], &reply(&replies[1])["error"]["code"]),
        (&json!("hello"), &json!("schema_violation"))
    );
}

#[tokio::test]
async fn a_durable_call_cut_off_by_a_restart_runs_again_only_if_idempotent() {
    for idempotent in [false, true] {
        let bob = Member::alone().await;
        let runs = Arc::new(AtomicU32::new(0));
        let (started, mut has_started) = mpsc::unbounded_channel();
        let counted = runs.clone();
        let skill = Skill::new("pay", "Hangs the first time", move |_, _| {
            let first = counted.fetch_add(1, SeqCst) == 0;
            let _ = started.send(());
            async move { if first { std::future::pending().await } else { Ok(json!("paid")) } }
        });
        let skill = skill.idempotent(idempotent);
        let alice = Member::joining(&bob).await;
        let refused = alice.send(bob.did(), Message::call("pay", &Value::Null)).await.unwrap();
        assert_eq!(soon(alice.wait(refused.id, State::Delivered)).await.unwrap_err().code(), Code::Refused);

        alice.send(bob.open_with(skill.clone()).await, Message::call("pay", &Value::Null)).await.unwrap();
        soon(has_started.recv()).await;
        let bob = bob.restart(|node| node).await;
        bob.serve(skill).await.unwrap();
        let reply = reply(&alice.receive(1).await[0]);
        let expected = if idempotent {
            (json!("paid"), Value::Null, 2)
        } else {
            (Value::Null, json!("outcome_unknown"), 1)
        };
        assert_eq!((reply["result"].clone(), reply["error"]["code"].clone(), runs.load(SeqCst)), expected);
    }
}

#[tokio::test]
async fn prekeys_rotate_and_are_erased_while_a_sender_with_an_old_record_still_gets_through() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let old = alice.core().resolver.refresh(bob.did()).await.unwrap();
    bob.live_days(1..=9).await;
    let keys = bob.core().home.secrets(bob.did()).unwrap().prekeys;
    assert!(keys.epoch() == 9 && keys.chains()[0].epoch() > 0, "{keys:?}");
    bob.rekey().await.unwrap();
    let to = bob.did();
    let bob = bob.ready().await.stop().await;

    let mailbox = &old.mailboxes[0];
    let parcel = keryx_messaging::Parcel::default();
    let state = alice.serving().unwrap();
    let route = Route::open(&alice.core().mail, state, old.clone(), mailbox).await.unwrap();
    route.leave(parcel, Timestamp::now() + PATIENCE, None).await.unwrap();
    assert_eq!(alice.core().resolver.cached(to).unwrap().record.prekey.epoch, 10);
    alice.store(to, numbered(0..1)).await;
    alice.stop().await;
    assert_eq!(
        texts(
            &Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()])).await.receive(1).await
        ),
        numbered(0..1)
    );
}

impl Member {
    /// Does what the publisher does on each of these days from now.
    pub(super) async fn live_days(&self, days: std::ops::RangeInclusive<u32>) {
        let state = self.serving().unwrap();
        for _ in days {
            soon(self.published()).await.unwrap();
            let epoch = state.secrets().prekeys.epoch();
            until(async || {
                let tomorrow = state.secrets().prekeys.schedule().1 + Duration::from_hours(24);
                self.core().publisher.rotate_prekeys(state, tomorrow).await.unwrap();
                state.secrets().prekeys.epoch() > epoch
            })
            .await;
        }
        soon(self.published()).await.unwrap();
    }
}

#[tokio::test]
async fn a_refused_file_or_call_holds_up_no_later_mail_of_an_absent_stranger() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let bob = bob.stop().await;
    let file = alice.send_bytes(to, "unwanted", b"x").await;
    soon(alice.wait(file.id, State::Stored)).await.unwrap();
    alice.send(to, Message::call("anything", &json!({}))).await.unwrap();
    alice.store(to, numbered(0..2)).await;
    alice.stop().await;
    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[host[0].address()])).await;
    assert_eq!(texts(&bob.receive(2).await), numbered(0..2));
}

#[tokio::test]
async fn strangers_leave_room_in_a_mailbox_for_contacts() {
    let limits = Limits { mailbox_bytes_per_agent: 100_000, ..Limits::default() };
    let host = [Member::new(|node| node.listen("127.0.0.1:0").serve(Service::Mailbox).limits(limits)).await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let stranger = Member::hidden(&host).await;
    bob.allow(alice.did()).await.unwrap();
    let first = alice.send(bob.did(), "hello").await.unwrap();
    soon(alice.wait(first.id, State::Delivered)).await.unwrap();
    let to = bob.did();
    let _home = bob.stop().await;

    stranger.store(to, vec!["s".repeat(65_000)]).await;
    let more = stranger.send(to, "s".repeat(15_000)).await.unwrap();
    until(async || {
        stranger.sent(more.id).await.unwrap().reason.is_some_and(|reason| reason.contains("mailbox is full"))
    })
    .await;
    alice.store(to, vec!["a".repeat(15_000)]).await;
}

#[tokio::test]
async fn a_full_inbox_is_reported_and_what_can_never_fit_is_refused() {
    let bob = Member::new(|node| {
        node.listen("127.0.0.1:0").limits(Limits { inbox_bytes: 3000, ..Limits::default() })
    })
    .await;
    let alice = Member::joining(&bob).await;
    bob.allow(alice.did()).await.unwrap();
    let sent =
        alice.send_all(bob.did(), [4000, 2000, 2000].map(|size| "x".repeat(size).into())).await.unwrap();
    assert_eq!(soon(alice.wait(sent[0].id, State::Delivered)).await.unwrap_err().code(), Code::TooLarge);
    // It is held until its sender has heard that the one before it was refused.
    soon(alice.wait(sent[1].id, State::Delivered)).await.unwrap();
    until(async || bob.node.status().await.unwrap().warnings.concat().contains("full inbox")).await;
    bob.acknowledge([sent[1].id]).await.unwrap();
    soon(alice.wait(sent[2].id, State::Delivered)).await.unwrap();
    assert!(!bob.node.status().await.unwrap().warnings.concat().contains("full inbox"));
}

#[tokio::test]
async fn a_restored_backup_runs_no_waiting_call_again() {
    let bob = Member::alone().await;
    let runs = Arc::new(AtomicU32::new(0));
    let alice = Member::joining(&bob).await;
    let count = runs.clone();
    let pay = Skill::new("pay", "", move |_, _| std::future::ready(Ok(count.fetch_add(1, SeqCst).into())));
    bob.serve(pay.clone().approval(true)).await.unwrap();
    let to = bob.open_with(Skill::new("slow", "", |_, _| std::future::pending())).await;
    let calls =
        alice.send_all(to, ["slow", "pay"].map(|skill| Message::call(skill, &json!({})))).await.unwrap();
    soon(alice.wait(calls[1].id, State::Delivered)).await.unwrap();
    let backup = alice.home.path().join("backup");
    bob.node.backup(&backup).await.unwrap();
    assert!(alice.node.backup(&backup).await.unwrap_err().message().contains("another node"));

    let home = bob.stop().await;
    Node::restore(home.path(), backup, None).await.unwrap();
    let bob = Member::start_in(home, |node| node.listen("127.0.0.1:0").join(&alice.address())).await;
    bob.serve(Skill::new("slow", "", |_, _| std::future::pending())).await.unwrap();
    bob.serve(pay).await.unwrap();
    assert!(texts(&alice.receive(2).await).iter().all(|reply| reply.contains("outcome_unknown")));
    assert_eq!(runs.load(SeqCst), 0);
}
