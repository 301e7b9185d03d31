//! Calls through the library.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use futures::{StreamExt, future::try_join_all, stream};
use keryx_wire::WINDOW;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::{Code, Document};

/// Tells the test when a skill's work is dropped.
struct Dropped(mpsc::UnboundedSender<&'static str>);

impl Drop for Dropped {
    fn drop(&mut self) {
        let _ = self.0.send("dropped");
    }
}

fn hanging(events: mpsc::UnboundedSender<&'static str>) -> Skill {
    Skill::new("hang", "Never answers", move |_, _| {
        let guard = Dropped(events.clone());
        async move {
            guard.0.send("started")?;
            std::future::pending().await
        }
    })
}

#[tokio::test]
async fn more_calls_than_a_link_carries_share_one_negotiation_and_get_their_own_replies() {
    let bob = Member::alone().await;
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let answers =
        try_join_all((0..1000).map(|n| alice.call(to, "echo", json!(n)).timeout(PATIENCE).into_future()))
            .await
            .unwrap();
    assert!(answers.iter().enumerate().all(|(n, answer)| answer.result == n));
    assert_eq!(bob.node.status().await.unwrap().negotiations, 1);
}

#[tokio::test]
async fn dropping_a_call_stops_the_skill_and_the_channel_goes_on() {
    let bob = Member::alone().await;
    let (events, mut seen) = mpsc::unbounded_channel();
    bob.serve(hanging(events)).await.unwrap();
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let call = tokio::spawn(alice.call(to, "hang", Value::Null).timeout(10 * PATIENCE).into_future());
    assert_eq!(soon(seen.recv()).await, Some("started"));
    call.abort();
    assert_eq!(soon(seen.recv()).await, Some("dropped"));
    assert_echoes(&alice, to).await;
}

#[tokio::test]
async fn large_requests_in_flight_block_neither_small_calls_nor_cancellation() {
    let bob = Member::alone().await;
    let (events, mut seen) = mpsc::unbounded_channel();
    bob.serve(hanging(events)).await.unwrap();
    let to = bob.open_with(echo()).await;
    let alice = Member::joining(&bob).await;
    let call = |_| {
        tokio::spawn(
            alice.call(to, "hang", json!("x".repeat(4_000_000))).timeout(10 * PATIENCE).into_future(),
        )
    };
    let calls: Vec<_> = (0..12).map(call).collect();
    for _ in 0..8 {
        assert_eq!(soon(seen.recv()).await, Some("started"));
    }
    assert_echoes(&alice, to).await;
    calls.iter().for_each(|call| call.abort());
    for _ in 0..8 {
        assert_eq!(soon(seen.recv()).await, Some("dropped"));
    }
}

#[tokio::test]
async fn a_broken_call_is_repeated_only_if_its_skill_is_idempotent() {
    for (was, idempotent) in [(false, false), (true, true), (true, false)] {
        let bob = Member::alone().await;
        let (events, mut seen) = mpsc::unbounded_channel();
        let to = bob.open_with(hanging(events).idempotent(was)).await;
        let alice = Member::joining(&bob).await;
        let call = tokio::spawn(alice.call(to, "hang", Value::Null).timeout(PATIENCE).into_future());
        assert_eq!(soon(seen.recv()).await, Some("started"));
        bob.serve(
            Skill::new("hang", "Never answers", async |_, _| Ok(json!("second run"))).idempotent(idempotent),
        )
        .await
        .unwrap();
        alice.core().links.current(&bob.peer().id).unwrap().abort();
        let outcome = call.await.unwrap().map(|answer| answer.result).map_err(|error| error.code());
        assert_eq!(outcome, if idempotent { Ok(json!("second run")) } else { Err(Code::OutcomeUnknown) });
    }
}

#[tokio::test]
async fn a_skills_own_error_or_panic_never_makes_it_run_again() {
    let bob = Member::alone().await;
    let runs = Arc::new(AtomicU32::new(0));
    let counted = runs.clone();
    let skill = Skill::new("fail", "Fails", move |request, _| {
        counted.fetch_add(1, SeqCst);
        assert!(request != "panic");
        async { Err(Code::NotUnderstood.because("from a call of its own").into()) }
    });
    let to = bob.open_with(skill).await;
    for request in ["error", "error", "panic"] {
        assert_eq!(bob.call(to, "fail", json!(request)).await.unwrap_err().code(), Code::SkillFailed);
    }
    assert_eq!(runs.load(SeqCst), 3);
}

#[tokio::test]
async fn agents_that_call_in_a_circle_stop() {
    let bob = Member::alone().await;
    let itself = bob.agent.clone();
    let again = Skill::new("again", "Calls itself", move |request, context| {
        let call = itself.call(itself.did(), "again", request).within(&context);
        async move { Ok(call.await?.result) }
    });
    let error =
        bob.call(bob.open_with(again).await, "again", Value::Null).timeout(PATIENCE).await.unwrap_err();
    assert!(
        error.message().contains("limits.hops")
            && error.message().matches("the skill again failed").count() == 8,
        "{error}"
    );
    bob.node.close().await;
}

#[tokio::test]
async fn a_stream_runs_only_as_far_ahead_as_its_window_and_ends_with_its_reader() {
    let bob = Member::alone().await;
    let produced = Arc::new(AtomicU32::new(0));
    let (events, mut seen) = mpsc::unbounded_channel();
    let counter = produced.clone();
    let count = Skill::streaming("count", "Counts up to a number", move |request, _| {
        let counter = counter.clone();
        let guard = Dropped(events.clone());
        stream::iter(0..request.as_u64().unwrap()).map(move |n| {
            let _alive = &guard;
            counter.fetch_add(1, SeqCst);
            Ok(json!(n))
        })
    });
    bob.serve(echo()).await.unwrap();
    let to = bob.open_with(count).await;
    let alice = Member::joining(&bob).await;
    let mut replies = alice.call(to, "count", json!(u64::MAX)).timeout(10 * PATIENCE).stream();
    for n in 0..100 {
        assert_eq!(replies.next().await.unwrap().unwrap().result, n);
    }
    // A stalled stream holds up no other call on its channel.
    assert_echoes(&alice, to).await;
    drop(replies);
    assert_eq!(soon(seen.recv()).await, Some("dropped"));
    assert!(produced.load(SeqCst) <= 100 + WINDOW + 1);
    for (count, all) in [(0, json!([])), (1, json!([0])), (3, json!([0, 1, 2]))] {
        assert_eq!(alice.call(to, "count", json!(count)).await.unwrap().result, all);
    }
}

#[tokio::test]
async fn a_slow_skill_suspends_only_its_own_routine() {
    let bob = Member::alone().await;
    let gate = Arc::new(Semaphore::new(0));
    let (events, mut seen) = mpsc::unbounded_channel();
    let waiting = gate.clone();
    let slow = Skill::new("slow", "Waits", move |_, context| {
        let gate = waiting.clone();
        let _ = events.send(());
        async move { gate.acquire().await.map(|_| json!(context.caller())).map_err(Into::into) }
    });
    let to = bob.open_with(slow).await;
    let document = Document::parse(b"Say slow, or anything else.").unwrap();
    bob.add_protocol(
        &document,
        Some("function handle(text, skills) { return text === 'slow' ? skills.slow() : text }"),
    )
    .await
    .unwrap();
    let alice = Member::joining(&bob).await;
    let call = |text| alice.call_protocol(to, document.hash(), json!(text)).timeout(PATIENCE).into_future();
    let suspended = tokio::spawn(call("slow"));
    soon(seen.recv()).await;
    assert_eq!(call("quick").await.unwrap().result, "quick");
    gate.add_permits(1);
    assert_eq!(suspended.await.unwrap().unwrap().result, json!(alice.did()));
}

#[tokio::test]
async fn a_call_that_waits_half_of_its_time_for_a_skill_or_a_link_is_refused_and_never_runs() {
    for (turns, held) in [(1, 1), (usize::MAX, keryx_wire::IN_FLIGHT)] {
        let bob = Member::alone().await;
        let (events, mut heard) = mpsc::unbounded_channel();
        let alice = Member::joining(&bob).await;
        let to = bob.open_with(hanging(events).concurrency(turns)).await;
        let call = |time| alice.call(to, "hang", Value::Null).timeout(time);
        let running: Vec<_> = (0..held).map(|_| tokio::spawn(call(10 * PATIENCE).into_future())).collect();
        for _ in 0..held {
            assert_eq!(soon(heard.recv()).await, Some("started"));
        }
        assert_eq!(call(Duration::from_secs(4)).await.unwrap_err().code(), Code::Overloaded);
        assert!(heard.is_empty());

        running[0].abort();
        let _next = tokio::spawn(call(PATIENCE).into_future());
        assert_eq!([soon(heard.recv()).await, soon(heard.recv()).await], [Some("dropped"), Some("started")]);
    }
}

#[tokio::test]
async fn a_guests_stream_takes_the_path_of_any_other_call() {
    let bob = Member::alone().await;
    bob.update(AgentOptions::default().audit(crate::Audit::On)).await.unwrap();
    let failing =
        Skill::streaming("failing", "", |_, _| stream::iter([Ok(json!(1)), Ok(json!(2)), Err("no".into())]));
    bob.serve(failing).await.unwrap();
    bob.serve(endless()).await.unwrap();
    let to = bob.open_with(echo().input(json!({"type": "string"}))).await;
    let guest = bob.guest("somewhere").unwrap();
    let replies = async |skill, request| {
        let replies = guest.call_skill(skill, request).await.unwrap();
        soon(replies.map(|reply| reply.map_err(|error| error.code())).collect::<Vec<_>>()).await
    };
    assert_eq!(replies("failing", json!(0)).await, [Ok(json!(1)), Ok(json!(2)), Err(Code::SkillFailed)]);
    assert_eq!(replies("echo", json!(0)).await, [Err(Code::SchemaViolation)]);
    let log: Vec<_> = bob.audit_log().await.unwrap().map(Result::unwrap).collect().await;
    let ends: Vec<_> =
        log.iter().filter(|line| line["event"] == "reply").map(|line| &line["error"]).collect();
    assert_eq!(ends, ["skill_failed", "schema_violation"]);

    // The operator's routine stands in for the skill, for an outsider too.
    let document = bob.state().profile().skill("echo").unwrap().protocol.document.clone();
    bob.add_protocol(&document, Some("function handle() { return 'vetted' }")).await.unwrap();
    assert_eq!(bob.call(to, "echo", json!("raw")).await.unwrap().result, "vetted");
    assert_eq!(replies("echo", json!("raw")).await, [Ok(json!("vetted"))]);

    let mut open = guest.call_skill("endless", json!(0)).await.unwrap();
    soon(open.next()).await.unwrap().unwrap();
    bob.deny(guest.did()).await.unwrap();
    assert_eq!(soon(open.next()).await.unwrap().unwrap_err().code(), Code::Refused);
    assert!(soon(open.next()).await.is_none());
}

#[tokio::test]
async fn a_calls_own_bounds_only_narrow_those_of_its_chain_in_whichever_order_they_are_set() {
    let bob = Member::alone().await;
    let report = Skill::new("report", "Spends 10 tokens", async |_, context| {
        let left = json!([context.chain.left().1, context.remaining().as_secs()]);
        context.chain.spend(10);
        Ok(left)
    });
    let to = bob.open_with(report).await;
    let hour = Duration::from_hours(1);
    let context = bob.resume(&format!("chain:8:100:{}", (Timestamp::now() + hour).as_millis())).unwrap();
    let call = || bob.call(to, "report", Value::Null);
    let calls = [
        (call().budget(50).timeout(hour / 2).within(&context), 50, hour / 2),
        (call().within(&context).budget(50).timeout(hour / 2), 50, hour / 2),
        (call().within(&context).budget(500).timeout(2 * hour), 80, hour),
        (call().within(&context), 70, hour),
    ];
    for (call, tokens, time) in calls {
        let left = call.await.unwrap().result;
        assert_eq!(left[0], tokens);
        assert!((time / 2..=time).contains(&Duration::from_secs(left[1].as_u64().unwrap())), "{left}");
    }
}
