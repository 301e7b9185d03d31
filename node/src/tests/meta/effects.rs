//! Side effects: none is repeated, skipped in silence, or made up.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use super::*;

#[tokio::test]
async fn a_constant_that_follows_from_the_request_is_not_promoted_against_the_models_own_examples() {
    fn input(request: &Value) -> Value {
        let nordic = ["Oslo", "Bergen", "Tromso", "Bodo"].iter().any(|city| request["place"] == *city);
        json!({"city": request["place"], "days": if nordic { 1 } else { 3 }})
    }
    let clerk =
        Clerk { schemas: (object(&[("place", "string")]), Clerk::renaming().schemas.1), ..Clerk::renaming() };
    let script = clerk.clone();
    let bob = Server::new(move |asked| match (asked.purpose(), asked.results().is_empty()) {
        (Purpose::Answer, true) => Says::Call("forecast", input(&asked.request())),
        (Purpose::Examples, _) => {
            let example = |place| {
                let request = json!({"place": place});
                let input = input(&json!({"place": place}));
                let step = json!({"skill": "forecast", "output": forecast(&input), "input": input});
                json!({"request": request, "reply": (script.reply)(&step["output"]), "steps": [step], "refused": false})
            };
            Says::Text(json!({"examples": (["Rome", "Quito", "Lima"].map(example))}).to_string())
        }
        _ => script.answer(asked),
    })
    .await;
    let alice = Member::joining(&bob).await;
    for place in ["Oslo", "Bergen", "Tromso", "Bodo", "Paris"] {
        assert_eq!(
            letter(&alice.call_task(bob.did(), &task(&clerk), json!({"place": place})).await.unwrap()),
            'm'
        );
    }
    assert_eq!(bob.runs.lock().last(), Some(&json!({"city": "Paris", "days": 3})));
}

/// A small model's examples look like this.
#[tokio::test]
async fn an_example_with_calls_that_the_model_does_not_really_make_holds_no_mapping_back() {
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::new(move |asked| match asked.purpose() {
        Purpose::Examples => {
            let request = Clerk::request(3); let input = Clerk::input(&request);
            let step = json!({"skill": "forecast", "output": forecast(&input), "input": input});
            let example = json!({"reply": script.expected(&request), "request": request, "steps": [step, step], "refused": false});
            Says::Text(json!({"examples": [example]}).to_string())
        }
        _ => script.answer(asked),
    })
    .await;
    assert_eq!(calls(&bob, bob.did(), &clerk, 0..4).await, "mmmr");
}

#[tokio::test]
async fn a_model_that_takes_over_between_two_calls_of_one_skill_makes_the_second() {
    fn leg(request: &Value, number: i64) -> Value {
        json!({"city": request["place"], "days": request["ahead"].as_i64().unwrap() + number})
    }
    let routine = "function handle(request, skills) {
        const [, back] = [0, 1].map(more => skills.forecast({ city: request.place, days: request.ahead + more }));
        return { fahrenheit: back.celsius };
    }";
    let bob = Server::new(move |asked| match (asked.purpose(), &asked.results()[..]) {
        (Purpose::Answer, [_, back]) => Says::Text(json!({"fahrenheit": back["celsius"]}).to_string()),
        (Purpose::Answer, done) => Says::Call("forecast", leg(&asked.request(), done.len() as i64)),
        _ => Says::Text(routine.into()),
    })
    .await;
    let runs = bob.runs.clone();
    let (input, output) = forecast_schemas();
    let surprising = move |request: Value, _| {
        let mut result = forecast(&request);
        if request["city"] == "Ulm" {
            result["warning"] = "storm".into();
        }
        runs.lock().push(request);
        async move { Ok(result) }
    };
    bob.serve(Skill::new("forecast", "Forecasts", surprising).input(input).output(output)).await.unwrap();
    let alice = Member::joining(&bob).await;
    let mut letters = String::new();
    for request in (0..6).map(Clerk::request) {
        let answer = alice.call_task(bob.did(), &task(&Clerk::converting()), request.clone()).await.unwrap();
        assert_eq!(answer.result["fahrenheit"], forecast(&leg(&request, 1))["celsius"]);
        letters.push(letter(&answer));
    }
    assert_eq!((letters.as_str(), bob.runs.lock().len()), ("mmmmrm", 12));
}

#[tokio::test]
async fn a_reading_is_taken_anew_after_a_change_and_the_model_is_told_of_a_call_that_was_not_repeated() {
    let bob = Server::new(|asked| match asked.results().len() {
        0 | 2 => Says::Call("balance", json!({})),
        1 | 3 => Says::Call("deposit", json!({})),
        _ => Says::Text(json!(asked.results()).to_string()),
    })
    .await;
    let balance = Arc::new(AtomicI64::new(100));
    for (name, amount) in [("balance", 0), ("deposit", 50)] {
        let balance = balance.clone();
        let run =
            move |_, _| std::future::ready(Ok(json!({"now": balance.fetch_add(amount, SeqCst) + amount})));
        bob.serve(Skill::new(name, name, run).idempotent(amount == 0)).await.unwrap();
    }
    let seen: Value =
        serde_json::from_str(bob.ask(bob.did(), "Go").await.unwrap().result.as_str().unwrap()).unwrap();
    assert_eq!((&seen[0], &seen[2], balance.load(SeqCst)), (&json!({"now": 100}), &json!({"now": 150}), 150));
    assert!(seen[3]["not_run_again"].is_string(), "{seen}");
}

#[tokio::test]
async fn a_learned_routine_can_neither_retry_nor_hide_a_skills_failure() {
    let routine = "function handle(request, skills) {
        for (let tries = 0; tries < 3; tries++) {
            try {
                return { fahrenheit: skills.forecast({ city: request.place, days: request.ahead }).celsius * 9 / 5 + 32 };
            } catch (error) {}
        }
        return { fahrenheit: 0 };
    }";
    let clerk = Clerk { routine, ..Clerk::converting() };
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..5).await, "mmmmr");
    let runs = bob.runs.clone();
    let (input, output) = forecast_schemas();
    let failing = move |request, _| {
        runs.lock().push(request);
        async { Err("the station is down".into()) }
    };
    bob.serve(Skill::new("forecast", "Forecasts the weather", failing).input(input).output(output))
        .await
        .unwrap();
    let asked = bob.model.asked().len();
    assert_fails(
        alice.call_task(bob.did(), &task(&clerk), Clerk::request(0)).await,
        Code::SkillFailed,
        "station is down",
    );
    assert_eq!((bob.runs.lock().len(), bob.model.asked().len()), (6, asked));
}

#[tokio::test]
async fn an_answer_that_is_sent_again_after_a_failed_round_runs_no_skill_again() {
    let broken = AtomicBool::new(true);
    let bob = Server::new(move |asked| {
        match (asked.said().len(), asked.results().iter().filter(|one| one.is_object()).count()) {
            (1, _) => Says::Call("ask_caller", json!({"question": "Where?"})),
            (2, 1) if broken.swap(false, SeqCst) => Says::Http(401, "", String::new()),
            (_, 0) | (3, 1) => Says::Call("forecast", json!({"city": "Oslo", "days": 1})),
            _ => Says::Text("Done.".into()),
        }
    })
    .await;
    let id = bob.ask(bob.did(), "The weather").await.unwrap().conversation.unwrap();
    assert_fails(bob.ask(bob.did(), "Oslo").conversation(id).await, Code::SkillFailed, "forecast has run");
    assert_eq!(bob.ask(bob.did(), "Oslo").conversation(id).await.unwrap().result, "Done.");
    assert_eq!(bob.runs.lock().len(), 1);
}

#[tokio::test]
async fn a_typed_reply_for_which_no_skill_ran_is_refused() {
    let bob = Server::new(|_| Says::Text(r#"{"fahrenheit": 70}"#.into())).await;
    let called = bob.call_task(bob.did(), &task(&Clerk::converting()), Clerk::request(0)).await;
    assert_fails(called, Code::NotUnderstood, "no tool was called");
}

#[tokio::test]
async fn a_disabled_routine_does_not_outlive_a_change_of_rules_and_a_pinned_one_shows_its_failure() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..4).await, "mmmr");
    let id = bob.learned().await.protocol.to_string();
    bob.control_routine(&id, Control::Disable).await.unwrap();
    bob.update(AgentOptions::default().rules("Never tell the weather in Rome")).await.unwrap();
    let approved = bob.control_routine(&id, Control::Approve).await.unwrap().routines.remove(0);
    assert_eq!(
        (approved.state, approved.reason.as_deref()),
        (routines::State::Retired, Some("the rules or the labels changed"))
    );

    bob.control_routine(&id, Control::Replace("function handle() { throw new Error('a bug') }".into()))
        .await
        .unwrap();
    assert_eq!(calls(&alice, bob.did(), &clerk, 4..5).await, "m");
    assert!(bob.learned().await.routines[0].reason.as_ref().unwrap().contains("a bug"));
}
