//! Negotiations, policies, imports and successors.

use futures::future::{BoxFuture, join_all};

use super::*;
use crate::{
    Document,
    negotiation::{Choice, Method, Policy, Thresholds, Turn, Usage},
};

fn played(chosen: &str, text: &str) -> Says {
    Says::Text(json!({"move": chosen, "text": text}).to_string())
}

fn document(front: &str, request: &Value, reply: &Value) -> Document {
    let text = format!(
        "---\nname: weather\n{front}\n---\n```json request-schema\n{request}\n```\n```json reply-schema\n{reply}\n```\n"
    );
    Document::parse(text.as_bytes()).unwrap()
}

#[tokio::test]
async fn concurrent_calls_share_one_negotiation() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    let answers =
        join_all((0..20).map(|number| call(&alice, bob.did(), &clerk, Clerk::request(number)))).await;
    assert_eq!(answers.iter().filter(|answer| answer.negotiated).count(), 1);
    assert_eq!((bob.node.status().await.unwrap().negotiations, bob.runs.lock().len()), (1, 20));
}

#[tokio::test]
async fn a_known_document_is_shortlisted_by_schema_and_exchanges_and_adopted_only_if_the_model_agrees() {
    let bob = Server::new(|asked| match (asked.purpose(), asked.results().pop()) {
        (Purpose::Negotiation, _) if asked.said()[0].contains("Take money out") => played("adopt", "0"),
        (Purpose::Negotiation, _) => played("ratify", ""),
        (_, None) => Says::Call("withdraw", asked.request()),
        (_, Some(result)) => Says::Text(result.to_string()),
    })
    .await;
    let input = object(&[("amount", "integer")]);
    let output = object(&[("done", "boolean")]);
    for name in ["deposit", "withdraw"] {
        let skill = Skill::new(name, name, async |_, _| Ok(json!({"done": true})));
        bob.serve(skill.input(input.clone()).output(output.clone())).await.unwrap();
    }
    let alice = Member::joining(&bob).await;
    for (description, expected) in
        [("Take money out", ('r', "withdraw")), ("Take out the square of it", ('m', "task"))]
    {
        let task = Task::new(description, input.clone(), output.clone()).unwrap();
        alice.call_task(bob.did(), &task, json!({"amount": 1})).await.unwrap();
        let second = alice.call_task(bob.did(), &task, json!({"amount": 6})).await.unwrap();
        let document = alice.node.protocol(second.protocol.unwrap(), None).await.unwrap();
        assert_eq!((letter(&second), document.name()), expected);
    }
    let offered = bob.model.asked().into_iter().filter(|asked| asked.purpose() == Purpose::Negotiation);
    let offered: Vec<_> = offered
        .map(|asked| serde_json::from_str::<Value>(asked.said()[0]).unwrap()["known"].clone())
        .collect();
    assert_eq!(offered, [json!(["withdraw"]), json!(["withdraw"])]);
}

#[tokio::test]
async fn on_request_the_models_clarify_and_both_sides_ratify_the_revision() {
    let clerk = Clerk::renaming();
    let bob = Server::new(|asked| match asked.said()[0].contains("Whole days") {
        false => played("clarify", "Ahead in hours or days?"),
        true => played("revise", "`ahead` is in days."),
    })
    .await;
    let script = clerk.clone();
    let alice = Server::with(move |asked| script.answer(asked), |node| node.join(&bob.address())).await;
    soon(bob.published()).await.unwrap();
    let agreed = alice.negotiate(bob.did(), &task(&clerk)).await.unwrap();
    assert!(
        agreed.text().ends_with("Note: `ahead` is in days.\n")
            && bob.learned().await.protocol == agreed.hash()
    );
    assert_eq!((bob.model.asked().len(), alice.model.count(Purpose::Clarification)), (2, 1));
}

#[tokio::test]
async fn an_endless_negotiation_ends_and_is_tried_ever_more_rarely() {
    let bob = Server::new(|asked| match asked.purpose() {
        Purpose::Negotiation => played("clarify", "Why?"),
        _ => Says::Call("decline", json!({"reason": "no"})),
    })
    .await;
    let alice = Member::joining(&bob).await;
    let task = task(&Clerk::renaming());
    assert_fails(alice.negotiate(bob.did(), &task).await, Code::NotUnderstood, "rounds ran out");
    assert_eq!(bob.model.count(Purpose::Negotiation), 8);
    for number in 0..10 {
        assert_fails(
            alice.call_task(bob.did(), &task, Clerk::request(number)).await,
            Code::NotUnderstood,
            "declined",
        );
    }
    // At the calls 2, 4 and 8.
    assert_eq!(bob.model.count(Purpose::Negotiation), 4 * 8);
}

#[tokio::test]
async fn the_shipped_policies_keep_their_thresholds() {
    let clerk = Clerk::renaming();
    let cases = [
        (Thresholds::PAPER, Thresholds::PAPER, Some(4), "mmmmmrrr"),
        (Thresholds::NEVER, Thresholds::KERYX, None, "mmmmmmmm"),
        (Thresholds::KERYX, Thresholds::NEVER, None, "mmmmmmmm"),
        // A threshold for routines does not turn negotiation on.
        (Thresholds { write: 4, ..Thresholds::NEVER }, Thresholds::KERYX, None, "mmmmmmmm"),
        (Thresholds::KERYX, Thresholds { write: 4, ..Thresholds::NEVER }, None, "mmmmmmmm"),
        // The serving side asks at its second answer, long before the caller would.
        (Thresholds::PAPER, Thresholds::KERYX, Some(2), "mmmrrrrr"),
    ];
    for (calling, serving, negotiated, letters) in cases {
        let script = clerk.clone();
        let bob = Server::with(move |asked| script.answer(asked), |node| node.negotiation(serving)).await;
        let alice = Member::new(|node| node.listen("none").join(&bob.address()).negotiation(calling))
            .await
            .ready()
            .await;
        let mut answers = Vec::new();
        for number in 0..8 {
            answers.push(call(&alice, bob.did(), &clerk, Clerk::request(number)).await);
        }
        assert_eq!(
            (
                answers.iter().position(|answer| answer.negotiated),
                answers.iter().map(letter).collect::<String>().as_str()
            ),
            (negotiated, letters)
        );
        alice.call(bob.did(), "forecast", json!({"city": "Oslo", "days": 1})).await.unwrap();
    }
}

#[tokio::test]
async fn a_policy_that_overrides_nothing_decides_as_the_default_does() {
    struct Plain;
    impl Policy for Plain {}
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::with(move |asked| script.answer(asked), |node| node.negotiation(Plain)).await;
    assert_eq!(calls(&bob, bob.did(), &clerk, 0..4).await, "mmmr");
}

#[tokio::test]
async fn a_policy_can_insist_on_its_own_document_and_a_caller_with_a_model_adapts() {
    struct Insist(Document);
    impl Policy for Insist {
        fn negotiate<'a>(&'a self, _: &'a Usage) -> BoxFuture<'a, bool> {
            Box::pin(async { false })
        }
        fn play<'a>(&'a self, _: &'a Turn) -> BoxFuture<'a, Choice> {
            Box::pin(async { Choice::Revise(self.0.text().into()) })
        }
        fn learn<'a>(&'a self, _: &'a Usage, _: Method) -> BoxFuture<'a, bool> {
            Box::pin(async { false })
        }
    }
    let clerk = Clerk::renaming();
    let own = weather(&Arc::default()).interface.render().unwrap();
    let serving = clerk.clone();
    let calling = clerk.clone();
    let bob = Server::with(move |asked| serving.answer(asked), |node| node.negotiation(Insist(own))).await;
    let alice = Server::with(move |asked| calling.answer(asked), |node| node.join(&bob.address())).await;
    let plain = Member::joining(&bob).await;
    soon(bob.published()).await.unwrap();
    assert_eq!(
        (calls(&alice, bob.did(), &clerk, 0..6).await.as_str(), bob.model.asked().len()),
        ("mmmmrr", 2)
    );
    assert_fails(plain.negotiate(bob.did(), &task(&clerk)).await, Code::NotUnderstood, "no model to adapt");
}

#[tokio::test]
async fn a_document_imports_another_from_the_network_and_supersedes_an_older_one() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    let base = document("description: shared types", &clerk.schemas.0, &clerk.schemas.1);
    let refer = |part| json!({"$ref": format!("keryx:{}/{part}", base.hash())});
    let built = document(&format!("imports: [\"{}\"]", base.hash()), &refer("request"), &refer("reply"));
    assert_fails(alice.add_protocol(&built, None).await, Code::NotFound, "an import is missing");
    carol.open_with(echo()).await;
    carol.add_protocol(&base, None).await.unwrap();
    soon(carol.published()).await.unwrap();
    alice.add_protocol(&built, None).await.unwrap();
    assert_fails(
        alice.call_protocol(bob.did(), built.hash(), json!({"place": 1, "ahead": 1})).await,
        Code::SchemaViolation,
        "place",
    );
    assert_eq!(
        alice.call_protocol(bob.did(), built.hash(), Clerk::request(0)).await.unwrap().result,
        clerk.expected(&Clerk::request(0))
    );
    assert!(bob.model.asked()[0].said()[0].contains("shared types"));

    assert_eq!(calls(&alice, bob.did(), &clerk, 0..2).await, "mm");
    let newer = document(
        &format!("supersedes: \"{}\"", task(&clerk).document().hash()),
        &clerk.schemas.0,
        &clerk.schemas.1,
    );
    let routine = "function handle(r, s) { const w = s.forecast({city: r.place, days: r.ahead}); return {temperature: w.celsius, outlook: w.sky} }";
    bob.add_protocol(&newer, Some(routine)).await.unwrap();
    assert_eq!(
        call(&alice, bob.did(), &clerk, Clerk::request(2)).await.suggested_protocol,
        Some(newer.hash())
    );
    let next = call(&alice, bob.did(), &clerk, Clerk::request(3)).await;
    assert_eq!((next.protocol, next.negotiated, letter(&next)), (Some(newer.hash()), true, 'r'));
}
