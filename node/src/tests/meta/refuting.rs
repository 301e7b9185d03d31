//! Routines that fit the first requests, and would be wrong for later ones.

use keryx_meta_protocol::learn::{Exchange, Lesson, Outcome, Step};
use routines::State::{Active, Retired};

use super::*;
use crate::{learn::LESSONS, store::Json};

const RIGHT: &str = "function handle(request, skills) {
    const { limit, holder } = skills.policy({ number: request.policy });
    return { payout: Math.min(request.claimed, limit), payee: holder };
}";

/// The limit of a policy follows from its number.
fn policy(input: &Value) -> Value {
    json!({"limit": input["number"].as_u64().unwrap() + 100, "holder": format!("holder {}", input["number"])})
}

fn settle(request: &Value) -> Value {
    let policy = policy(&json!({"number": request["policy"]}));
    let payout = request["claimed"].as_u64().min(policy["limit"].as_u64());
    json!({"payout": payout, "payee": policy["holder"]})
}

fn claim(policy: u64, claimed: u64) -> Value {
    json!({"policy": policy, "claimed": claimed})
}

fn exchange(request: Value) -> Exchange {
    let input = json!({"number": request["policy"]});
    let step = Step { skill: "policy".into(), error: None, output: policy(&input), input };
    Exchange { steps: vec![step], outcome: Outcome::Reply(settle(&request)), request }
}

/// A model that is always right, but for its `routine`. One of its examples may be `over` the limit.
fn adjuster(routine: String, over: bool) -> impl Fn(&Asked) -> Says + Send + Sync + 'static {
    move |asked| match asked.purpose() {
        Purpose::Routine => Says::Text(routine.clone()),
        Purpose::Examples => {
            let last = if over { claim(9000, 12_000) } else { claim(9000, 700) };
            let examples = [claim(5000, 450), claim(1500, 1500), claim(300, 89), last].map(|request| {
                json!({"steps": exchange(request.clone()).steps, "reply": settle(&request), "request": request})
            });
            Says::Text(json!({"examples": examples}).to_string())
        }
        _ if asked.results().is_empty() => Says::Call("policy", json!({"number": asked.request()["policy"]})),
        _ => Says::Text(settle(&asked.request()).to_string()),
    }
}

fn policies() -> Skill {
    Skill::new("policy", "A policy's limit and holder", async |input, _| Ok(policy(&input)))
}

async fn insurer(routine: &str, over: bool) -> Server {
    let bob = Server::new(adjuster(routine.into(), over)).await;
    bob.serve(policies()).await.unwrap();
    bob
}

fn settling() -> Task {
    let input = object(&[("policy", "integer"), ("claimed", "integer")]);
    Task::new("Pays a claim, up to the limit", input, object(&[("payout", "integer"), ("payee", "string")]))
        .unwrap()
}

/// Checks each payout, and returns what answered.
async fn claims(caller: &Agent, to: Did, all: &[(u64, u64)]) -> String {
    let mut letters = String::new();
    for request in all.iter().map(|(policy, claimed)| claim(*policy, *claimed)) {
        let answer = caller.call_task(to, &settling(), request.clone()).timeout(PATIENCE).await.unwrap();
        assert_eq!(answer.result, settle(&request), "{request}, after {letters}");
        letters.push(letter(&answer));
    }
    letters
}

const WITHIN: [(u64, u64); 4] = [(2500, 180), (2600, 1400), (2700, 620), (2800, 300)];
/// Each field is within the range of the others.
const OVER: (u64, u64) = (400, 1070);

#[tokio::test]
async fn one_example_refutes_a_mapping_and_a_script_takes_its_place() {
    let bob = insurer(RIGHT, true).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(claims(&alice, bob.did(), &WITHIN).await, "mmmm");
    assert_eq!(claims(&alice, bob.did(), &[OVER]).await, "r");
    assert_eq!(bob.learned().await.routines[0].origin, Origin::Written);
}

#[tokio::test]
async fn one_example_refutes_a_script() {
    let bob = insurer(&RIGHT.replace("Math.min(request.claimed, limit)", "request.claimed"), true).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(claims(&alice, bob.did(), &[&WITHIN[..], &[OVER]].concat()).await, "mmmmm");
    assert_eq!(bob.states().await, []);
}

#[tokio::test]
async fn a_calling_sides_own_mapping_faces_examples_too() {
    let bob = Member::host().await;
    let to = bob.open_with(policies()).await;
    let alice = Server::with(adjuster(RIGHT.into(), true), |node| node.join(&bob.address())).await;
    soon(alice.published()).await.unwrap();
    assert_eq!(claims(&alice, to, &[&WITHIN[..], &[OVER]].concat()).await, "mmmmr");
}

#[tokio::test]
async fn a_later_answer_refutes_a_promoted_mapping_for_every_caller_and_for_good() {
    let bob = insurer("I cannot write code.", false).await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    assert_eq!(claims(&alice, bob.did(), &WITHIN).await, "mmmr");
    assert_eq!(claims(&carol, bob.did(), &WITHIN[..1]).await, "r");
    assert_eq!(claims(&carol, bob.did(), &[(400, 900_000)]).await, "m");
    assert_eq!(bob.states().await, [Retired]);
    assert_eq!(claims(&alice, bob.did(), &[&WITHIN[..], &[OVER]].concat()).await, "mmmmm");
}

#[tokio::test]
async fn a_routine_that_was_stored_without_a_review_is_tried_on_its_examples_before_it_answers() {
    for (example, letters, state) in [(claim(9000, 12_000), "m", Retired), (claim(9000, 800), "r", Active)] {
        let bob = insurer("I cannot write code.", false).await;
        assert_eq!(claims(&bob, bob.did(), &WITHIN).await, "mmmr");
        let key = (bob.did(), settling().document().hash());
        let as_released = bob.core().store.write(move |txn| {
            let mut stored = json!(LESSONS.get(txn, &key)?.unwrap().0);
            stored["routines"][0].as_object_mut().unwrap().remove("reviewed").unwrap();
            stored["examples"].as_array_mut().unwrap().push(json!(exchange(example)));
            LESSONS.put(txn, &key, &Json(serde_json::from_str::<Lesson>(&stored.to_string()).unwrap()));
            Ok(())
        });
        as_released.await.unwrap();
        let bob = bob.restart(|node| node).await;
        bob.serve(policies()).await.unwrap();
        assert_eq!(claims(&bob, bob.did(), &WITHIN[..1]).await, letters);
        assert_eq!(bob.states().await, [state]);
    }
}

#[tokio::test]
async fn a_number_that_javascript_cannot_hold_goes_to_the_model_and_the_routine_stays() {
    let bob = insurer(RIGHT, true).await;
    assert_eq!(claims(&bob, bob.did(), &WITHIN).await, "mmmm");
    let long = (1 << 53) + 1;
    // The second is within the guard that the first may have widened.
    assert_eq!(claims(&bob, bob.did(), &[(long, long), (long + 2, long), OVER]).await, "mmr");
    assert_eq!(bob.states().await, [Active]);
}

#[tokio::test]
async fn a_long_number_in_a_skills_result_is_copied_by_a_mapping_and_left_to_the_model_by_a_script() {
    const LONG: &str = "12345678901234567.89";
    let copying = Clerk::renaming();
    let scripted = Clerk {
        reply: |result| json!({"temperature": result["celsius"], "outlook": format!("{}!", result["sky"].as_str().unwrap())}),
        routine: "function handle(request, skills) {
            const { celsius, sky } = skills.forecast({ city: request.place, days: request.ahead });
            return { temperature: celsius, outlook: sky + '!' };
        }",
        ..Clerk::renaming()
    };
    for (clerk, by) in [(copying, 'r'), (scripted, 'm')] {
        let bob = Server::of(&clerk).await;
        let runs = bob.runs.clone();
        let run = move |request: Value, _| {
            let mut result = forecast(&request);
            if request["city"] == "Hell" {
                result["celsius"] = serde_json::from_str(LONG).unwrap();
            }
            runs.lock().push(request);
            async move { Ok(result) }
        };
        bob.serve(Skill::new("forecast", "Forecasts", run)).await.unwrap();
        assert!(calls(&bob, bob.did(), &clerk, 0..5).await.ends_with('r'));
        let answer =
            bob.call_task(bob.did(), &task(&clerk), json!({"place": "Hell", "ahead": 1})).await.unwrap();
        assert_eq!((answer.result["temperature"].to_string().as_str(), letter(&answer)), (LONG, by));
        assert_eq!(bob.states().await, [Active]);
        assert_eq!(bob.runs.lock().len(), 6);
    }
}
