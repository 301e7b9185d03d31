//! What spares a call its round trips: the first call that negotiates, and pings between calls.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use super::*;
use crate::Limits;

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
