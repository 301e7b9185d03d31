//! From a task to a routine, and what becomes of that.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keryx_scripted::TOKENS;
use routines::State::{Active, Disabled, Pending, Retired};

use super::*;

#[tokio::test]
async fn a_field_mapping_is_free_from_the_fourth_call_and_after_a_restart() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    let hash = Some(task(&clerk).document().hash());
    let mut answers = Vec::new();
    for number in 0..8 {
        answers.push(call(&alice, bob.did(), &clerk, Clerk::request(number)).await);
    }
    assert_eq!(answers.iter().map(letter).collect::<String>(), "mmmrrrrr");
    assert_eq!((answers[0].protocol, answers[0].suggested_protocol), (None, hash));
    assert!(answers[1..].iter().all(|answer| answer.protocol == hash));
    assert_eq!(answers.iter().position(|answer| answer.negotiated), Some(1));
    // Six for the answers and one for the examples: negotiating and deriving took none.
    assert_eq!(
        (answers.iter().map(|answer| answer.model_calls).sum::<u32>(), bob.model.asked().len()),
        (7, 7)
    );
    assert_eq!(bob.runs.lock().len(), 8, "verification ran a skill");

    let alice = alice.restart(|node| node).await;
    let bob = bob.restart(|node| node).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 8..10).await, "rr");
    let learned = bob.learned().await;
    let each = (TOKENS.0 + TOKENS.1) as i64;
    assert_eq!((learned.routine_answers, learned.model_answers, learned.model_calls), (7, 3, 7));
    assert_eq!((learned.model_calls_saved, learned.tokens_saved), (13, 13 * each));
    assert_eq!(
        (learned.routines[0].origin, alice.node.status().await.unwrap().negotiations),
        (Origin::Derived, 0)
    );
}

#[tokio::test]
async fn other_units_get_a_written_routine_and_a_newcomer_adopts_it_without_negotiating() {
    let clerk = Clerk::converting();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..7).await, "mmmmrrr");
    assert_eq!((bob.learned().await.routines[0].origin, bob.runs.lock().len()), (Origin::Written, 7));
    assert_eq!(calls(&carol, bob.did(), &clerk, 0..3).await, "rrr");

    let dave = Member::joining(&bob).await;
    let hash = task(&clerk).document().hash();
    until(async || dave.node.protocol(hash, None).await.is_ok()).await;
    assert_eq!(letter(&dave.call_protocol(bob.did(), hash, Clerk::request(1)).await.unwrap()), 'r');
    assert_eq!(bob.node.status().await.unwrap().negotiations, 1);

    // An agent that has never seen the document is sent it, and answers by its model.
    let erin = Server::of(&clerk).await;
    let dave = dave.restart(|node| node.join(&erin.address())).await.ready().await;
    soon(erin.published()).await.unwrap();
    let answer = dave.call_protocol(erin.did(), hash, Clerk::request(1)).await.unwrap();
    assert_eq!((letter(&answer), answer.protocol, answer.negotiated), ('m', Some(hash), false));
}

#[tokio::test]
async fn outside_its_guard_the_model_answers_and_the_guard_widens_for_that_caller_alone() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..4).await, "mmmr");
    let odd = [
        json!({"place": "Oslo", "ahead": -2}),
        json!({"place": "Oslo", "ahead": 5000}),
        json!({"place": "Oslo", "ahead": 1, "unit": "K"}),
    ];
    for request in odd {
        let mut letters = String::new();
        for caller in [&alice, &alice, &carol] {
            letters.push(letter(&call(caller, bob.did(), &clerk, request.clone()).await));
        }
        assert_eq!(letters, "mrm", "{request}");
    }
    assert_eq!(
        letter(&call(&alice, bob.did(), &clerk, json!({"place": "Oslo", "ahead": 1, "unit": "F"})).await),
        'm'
    );
}

#[tokio::test]
async fn a_routine_from_one_callers_requests_serves_only_that_caller_without_examples() {
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::new(move |asked| {
        if asked.purpose() == Purpose::Examples { Says::Text("No.".into()) } else { script.answer(asked) }
    })
    .await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..4).await, "mmmr");
    assert_eq!(calls(&carol, bob.did(), &clerk, 0..4).await, "mmmr");
    assert!(!bob.learned().await.routines[0].shared);
}

#[tokio::test]
async fn a_routine_that_fails_after_its_skill_ran_is_retired_and_the_skill_does_not_run_again() {
    let routine = "function handle(request, skills) {
        const { celsius } = skills.forecast({ city: request.place, days: request.ahead });
        if (request.place === 'Ulm') throw new Error('a bug');
        return { fahrenheit: celsius * 9 / 5 + 32 };
    }";
    let clerk = Clerk { routine, ..Clerk::converting() };
    let stubborn = AtomicBool::new(true);
    let script = clerk.clone();
    let bob =
        Server::new(move |asked| match asked.request()["place"] == "Ulm" && stubborn.swap(false, SeqCst) {
            true => Says::Call("forecast", json!({"city": "Ulm, Germany", "days": 6})),
            false => script.answer(asked),
        })
        .await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..6).await, "mmmmrm");
    assert_eq!(bob.runs.lock().len(), 6);
    let retired = bob.learned().await.routines.remove(0);
    assert!(retired.state == Retired && retired.reason.unwrap().contains("a bug"));
    assert!(call(&alice, bob.did(), &clerk, Clerk::request(0)).await.negotiated);
}

#[tokio::test]
async fn a_change_of_the_skill_or_of_the_rules_retires_the_routine_and_another_skill_does_not() {
    let clerk = Clerk::renaming();
    let bob = Server::of(&clerk).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..4).await, "mmmr");
    bob.serve(echo()).await.unwrap();
    assert_eq!(calls(&alice, bob.did(), &clerk, 4..5).await, "r");
    bob.serve(weather(&bob.runs).output(json!({"type": "object"}))).await.unwrap();
    assert_eq!(bob.learned().await.routines[0].reason.as_deref(), Some("the skill forecast changed"));
    assert_eq!(calls(&alice, bob.did(), &clerk, 5..9).await, "mmmr");
    bob.update(AgentOptions::default().rules("Be brief.")).await.unwrap();
    assert_eq!(calls(&alice, bob.did(), &clerk, 9..10).await, "m");
    assert_eq!(bob.states().await, [Retired, Retired]);
}

#[tokio::test]
async fn a_spot_check_runs_no_skill_and_retires_a_routine_that_has_drifted() {
    let clerk = Clerk::renaming();
    let drifted = Arc::new(AtomicBool::new(false));
    let script = clerk.clone();
    let flag = drifted.clone();
    let script = move |asked: &Asked| match asked.results().last() {
        Some(_) if flag.load(SeqCst) => {
            Says::Text(json!({"temperature": 0, "outlook": "unknown"}).to_string())
        }
        _ => script.answer(asked),
    };
    let bob =
        Server::with(script, |node| node.limits(Limits { routine_check_calls: 2, ..Limits::default() }))
            .await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..5).await, "mmmrr");
    until(async || bob.learned().await.model_calls == 9).await;
    assert_eq!(bob.states().await, [Active]);
    drifted.store(true, SeqCst);
    assert_eq!(calls(&alice, bob.did(), &clerk, 5..11).await, "rrrrrr");
    until(async || bob.states().await == [Retired]).await;
    assert_eq!(bob.runs.lock().len(), 11);
}

#[tokio::test]
async fn two_different_slips_in_a_spot_check_retire_nothing_and_three_do() {
    for (slips, state) in [(2, Active), (3, Retired)] {
        let clerk = Clerk::renaming();
        let script = clerk.clone();
        let left = Arc::new(std::sync::atomic::AtomicU32::new(0));
        let due = left.clone();
        let script = move |asked: &Asked| match asked.results().last() {
            Some(_) if let Ok(number) = due.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) => {
                Says::Text(json!({"temperature": number, "outlook": "unknown"}).to_string())
            }
            _ => script.answer(asked),
        };
        let bob =
            Server::with(script, |node| node.limits(Limits { routine_check_calls: 1, ..Limits::default() }))
                .await;
        assert_eq!(calls(&bob, bob.did(), &clerk, 0..3).await, "mmm");
        left.store(slips, SeqCst);
        assert_eq!(calls(&bob, bob.did(), &clerk, 3..4).await, "r");
        drop(bob.node.core().learner.studies.write().await);
        assert_eq!((bob.states().await, left.load(SeqCst)), (vec![state], 0));
    }
}

#[tokio::test]
async fn the_operators_rules_reach_the_routine_and_one_that_ignores_them_is_repaired() {
    let clerk = Clerk::converting();
    let script = clerk.clone();
    let bob = Server::new(move |asked| {
        assert!(asked.instructions().contains("at most 10 days"));
        match (asked.purpose(), script.answer(asked)) {
            (Purpose::Answer, _) if asked.request()["ahead"].as_i64() > Some(10) => {
                Says::Call("decline", json!({"reason": "too far ahead"}))
            }
            (Purpose::Examples, Says::Text(text)) => {
                let mut all: Value = serde_json::from_str(&text).unwrap();
                all["examples"][3]["refused"] = true.into();
                Says::Text(all.to_string())
            }
            (Purpose::Routine, Says::Text(text)) if asked.said().len() > 1 => {
                Says::Text(text.replace("const {", "if (request.ahead > 10) defer(); const {"))
            }
            (_, says) => says,
        }
    })
    .await;
    bob.update(AgentOptions::default().rules("Forecast at most 10 days ahead.")).await.unwrap();
    let alice = Member::joining(&bob).await;
    assert_eq!(
        (calls(&alice, bob.did(), &clerk, 0..6).await.as_str(), bob.model.count(Purpose::Routine)),
        ("mmmmrr", 2)
    );
    assert_fails(
        alice.call_task(bob.did(), &task(&clerk), json!({"place": "Oslo", "ahead": 11})).await,
        Code::NotUnderstood,
        "too far",
    );
    assert_eq!((bob.states().await, bob.runs.lock().len()), (vec![Active], 6));
}

#[tokio::test]
async fn the_operator_approves_disables_pins_replaces_and_forgets() {
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::with(move |asked| script.answer(asked), |node| node.approve_routines(true)).await;
    let alice = Member::joining(&bob).await;
    assert_eq!(
        (calls(&alice, bob.did(), &clerk, 0..5).await.as_str(), bob.states().await),
        ("mmmmm", vec![Pending])
    );
    let learned = bob.learned().await;
    let id = learned.routines[0].id.to_string();
    let protocol = learned.protocol.to_string();
    assert_fails(bob.control_routine("abcdef12", Control::Pin).await, Code::NotFound, "routine list");
    for (control, state, letters) in [
        (Control::Approve, Active, "rrrr"),
        (Control::Disable, Disabled, "mmmm"),
        (Control::Approve, Active, "rrrr"),
        (Control::Pin, Active, "rrrr"),
    ] {
        bob.control_routine(&id[..8], control).await.unwrap();
        assert_eq!(
            (calls(&alice, bob.did(), &clerk, 0..4).await.as_str(), bob.states().await),
            (letters, vec![state])
        );
    }
    bob.serve(weather(&bob.runs).output(json!({}))).await.unwrap();
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..1).await, "r");

    assert_fails(
        bob.control_routine(&protocol, Control::Replace("let".into())).await,
        Code::InvalidInput,
        "routine",
    );
    let own = "function handle() { return { temperature: 1, outlook: 'mine' } }";
    bob.control_routine(&protocol, Control::Replace(own.into())).await.unwrap();
    assert_eq!(
        alice.call_task(bob.did(), &task(&clerk), Clerk::request(0)).await.unwrap().result["outlook"],
        "mine"
    );
    bob.control_routine(&protocol, Control::Forget).await.unwrap();
    assert_eq!(
        (bob.learning().await.unwrap(), calls(&alice, bob.did(), &clerk, 0..1).await.as_str()),
        (vec![], "m")
    );
}

#[tokio::test]
async fn when_only_the_caller_has_a_model_it_learns_the_routine() {
    let bob = Member::alone().await;
    let runs = Arc::default();
    let to = bob.open_with(weather(&runs)).await;
    let plain = Member::joining(&bob).await;
    assert_fails(
        plain.call_task(to, &task(&Clerk::renaming()), Clerk::request(0)).await,
        Code::NotUnderstood,
        "typed skills: forecast",
    );
    assert_fails(plain.ask(to, "Will it rain?").await, Code::NotUnderstood, "typed skills: forecast");
    for (clerk, letters) in [(Clerk::renaming(), "mmmrrr"), (Clerk::converting(), "mmmmrr")] {
        let script = clerk.clone();
        let alice = Server::with(move |asked| script.answer(asked), |node| node.join(&bob.address())).await;
        soon(alice.published()).await.unwrap();
        assert_eq!(calls(&alice, to, &clerk, 0..6).await, letters);
        assert_eq!((alice.learned().await.peer, alice.runs.lock().len()), (Some(to), 0));
    }
    assert_eq!(runs.lock().len(), 12);
}

#[tokio::test]
async fn strangers_documents_are_bounded_and_push_out_no_routine() {
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::with(
        move |asked| script.answer(asked),
        |node| node.limits(Limits { learned_protocols: 3, ..Limits::default() }),
    )
    .await;
    let alice = Member::joining(&bob).await;
    assert_eq!(calls(&alice, bob.did(), &clerk, 0..4).await, "mmmr");
    for description in ["a", "b", "c", "d"] {
        calls(&alice, bob.did(), &Clerk { description, ..clerk.clone() }, 0..1).await;
    }
    assert_eq!(
        (bob.learning().await.unwrap().len(), calls(&alice, bob.did(), &clerk, 4..5).await.as_str()),
        (3, "r")
    );
}

#[tokio::test]
async fn two_callers_who_ask_once_each_leave_a_routine_for_a_third_and_teach_it_nothing() {
    for (clerk, origin) in [(Clerk::renaming(), Origin::Derived), (Clerk::converting(), Origin::Written)] {
        let script = clerk.clone();
        let bob = Server::new(move |asked| {
            let is_shown = asked.purpose() != Purpose::Answer && asked.body.to_string().contains("Oslo");
            if is_shown { Says::Text("No.".into()) } else { script.answer(asked) }
        })
        .await;
        let alice = Member::joining(&bob).await;
        let mut letters = String::new();
        for number in 0..3 {
            let caller =
                alice.node.add_agent(&format!("caller-{number}"), AgentOptions::default()).await.unwrap();
            letters += &calls(&caller, bob.did(), &clerk, number..number + 1).await;
        }
        let routine = bob.learned().await.routines.remove(0);
        assert_eq!(
            (&*letters, routine.origin, routine.shared, bob.runs.lock().len()),
            ("mmr", origin, true, 3)
        );
    }
}

#[tokio::test]
async fn no_routine_is_shared_that_would_answer_what_the_model_has_declined() {
    let clerk = Clerk::renaming();
    let script = Clerk::renaming();
    let bob = Server::new(move |asked| match asked.purpose() {
        Purpose::Answer if asked.request()["place"] == "Oslo" => {
            Says::Call("decline", json!({"reason": "no"}))
        }
        _ => script.answer(asked),
    })
    .await;
    let alice = Member::joining(&bob).await;
    for (caller, number) in [0, 1, 2, 0].into_iter().enumerate() {
        let caller =
            alice.node.add_agent(&format!("caller-{caller}"), AgentOptions::default()).await.unwrap();
        let answer = caller.call_task(bob.did(), &task(&clerk), Clerk::request(number)).await;
        assert_eq!(answer.err().map(|error| error.code()), (number == 0).then_some(Code::NotUnderstood));
    }
}
