//! What spares a call its round trips: the first call that negotiates, and pings between calls.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use keryx_identity::cbor;
use keryx_messaging::channel::{Envelope, Letter};
use keryx_wire::Request;

use super::*;
use crate::Limits;

const TCP: &str = "/ip4/127.0.0.1/tcp/0";

fn counting(runs: &Arc<AtomicU32>) -> Skill {
    let runs = runs.clone();
    Skill::new("count", "Counts its runs", move |_, _| {
        let run = runs.fetch_add(1, SeqCst) + 1;
        async move { Ok(json!(run)) }
    })
    .input(json!({"type": "string"}))
}

#[tokio::test]
async fn a_first_call_runs_once_and_its_agreement_outlasts_a_restart() {
    let runs = Arc::default();
    let bob = Member::alone().await;
    let to = bob.open_with(counting(&runs)).await;
    let alice = Member::joining(&bob).await;
    let first = alice.call(to, "count", json!("")).timeout(PATIENCE).await.unwrap();
    let document = bob.state().profile().skill("count").unwrap().protocol.document.hash();
    assert_eq!((first.result, first.negotiated, first.protocol), (json!(1), true, Some(document)));

    let alice = alice.restart(|node| node.join(&bob.address())).await;
    let next = alice.call(to, "count", json!("")).timeout(PATIENCE).await.unwrap();
    assert_eq!((next.result, next.negotiated, next.protocol), (json!(2), false, Some(document)));
}

#[tokio::test]
async fn a_first_call_is_checked_like_any_other() {
    let runs = Arc::default();
    let bob = Member::alone().await;
    bob.serve(counting(&runs)).await.unwrap();
    let alice = Member::joining(&bob).await;
    let to = bob.did();
    assert_eq!(refusal(&alice, to, "count").await, Some(Code::Refused));
    assert_eq!(bob.node.status().await.unwrap().negotiations, 0);

    bob.allow(alice.did()).await.unwrap();
    let wrong = alice.call(to, "count", json!(7)).timeout(PATIENCE).await.unwrap_err();
    assert_eq!(wrong.code(), Code::SchemaViolation);
    let missing = alice.call(to, "cuont", json!("")).timeout(PATIENCE).await.unwrap_err();
    assert!(missing.code() == Code::NotFound && missing.message().contains("count"), "{missing}");
    assert_eq!(runs.load(SeqCst), 0);
}

#[tokio::test]
async fn a_refusal_of_the_request_that_opens_a_link_causes_no_new_connection() {
    let limits = Limits { disk_reserve_bytes: 1 << 60, ..Limits::default() };
    let host = Member::new(|node| node.listen(TCP).serve(Service::Mailbox).limits(limits)).await;
    let alice = Member::new(|node| node.listen("none").join(&host.address())).await.ready().await;
    let core = alice.core();
    let known = core.resolver.resolve(alice.did()).await.unwrap();
    let secrets = alice.state().secrets();
    let letter =
        Letter { record: Default::default(), parcel: Default::default(), presentation: Default::default() };
    let expires = Timestamp::now() + PATIENCE;
    let envelope = Envelope::seal(secrets.local(&core.config.network), known.remote(), &letter, expires);
    let deposit = Request::Deposit(cbor::to_vec(&envelope.unwrap()).into(), expires, None, None);

    let peer = host.peer();
    core.links.get(&peer).await.unwrap().abort();
    let connection = core.net.connections.best(&peer.id).unwrap().id;
    let refusal = core.links.ask(&peer, deposit).await.unwrap_err();
    assert!(refusal.code() == Code::MailboxFull && refusal.retry(), "{refusal}");
    assert_eq!(core.net.connections.best(&peer.id).unwrap().id, connection);
}

#[tokio::test]
async fn a_call_that_waits_is_answered_and_holds_up_none_after_many_light_ones() {
    let gate = Arc::new(tokio::sync::Semaphore::new(0));
    let (waiting, mut is_waiting) = tokio::sync::mpsc::unbounded_channel();
    let opened = gate.clone();
    let wait = Skill::new("wait", "Waits to be let through", move |request, _| {
        let gate = opened.clone();
        waiting.send(()).unwrap();
        async move { Ok(gate.acquire().await.map(|_| request)?) }
    });
    let bob = Member::alone().await;
    bob.serve(wait).await.unwrap();
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let task = Skill::new("task", "Names its task", async |_, _| Ok(json!(tokio::task::id().to_string())));
    bob.serve(task).await.unwrap();
    // Two calls share a task only if that is the link's own.
    let mut tasks = std::collections::HashSet::new();
    while tasks.insert(alice.call(to, "task", json!({})).timeout(PATIENCE).await.unwrap().result) {
        assert!(tasks.len() < 2000, "every call had a task of its own");
    }
    let held = tokio::spawn(alice.call(to, "wait", json!(7)).timeout(PATIENCE).into_future());
    is_waiting.recv().await.unwrap();
    assert_echoes(&alice, to).await;
    gate.add_permits(1);
    assert_eq!(held.await.unwrap().unwrap().result, json!(7));
}

#[tokio::test]
async fn a_link_is_pinged_between_calls_until_it_has_been_idle() {
    let bob = Member::alone().await;
    let to = bob.open_with(echo()).await;
    let limits = Limits { idle_secs: 5, ..Limits::default() };
    let alice = Member::new(|node| node.listen("none").limits(limits).join(&bob.address())).await;
    assert_echoes(&alice, to).await;
    let link = alice.core().links.current(&bob.peer().id).unwrap();
    assert!(link.is_kept_warm());

    let quiet = Duration::from_millis(300);
    for _ in 0..3 {
        // Only a ping's answer ends the silence, and this holds off the end of the pings.
        alice.core().links.keep_warm(&link);
        until(async || link.silence() > quiet).await;
        until(async || link.silence() < quiet).await;
    }
    until(async || !link.is_kept_warm() && link.silence() > Duration::from_secs(2)).await;
}
