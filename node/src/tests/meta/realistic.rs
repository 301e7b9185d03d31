//! Tasks as real services have them: prose, long ids, declared errors, and a model with habits of its own.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::DeclaredError;

/// Answers with `answer`, writes `routine`, judges as told, and makes no examples.
fn model(
    routine: &'static str,
    judges: bool,
    answer: impl Fn(&Asked) -> Says + Send + Sync + 'static,
) -> impl Fn(&Asked) -> Says + Send + Sync + 'static {
    move |asked| match asked.purpose() {
        Purpose::Answer => answer(asked),
        Purpose::Routine => Says::Text(format!("function handle(request, skills) {{ {routine} }}")),
        Purpose::Examples => reply(json!({"examples": []})),
        Purpose::Judgement => reply(json!({"reason": "", "yes": judges})),
        Purpose::Negotiation | Purpose::Clarification => reply(json!({"move": "ratify", "text": ""})),
    }
}

fn reply(value: Value) -> Says {
    Says::Text(value.to_string())
}

fn weather_task(reply: Value) -> Task {
    Task::new("The weather", Clerk::renaming().schemas.0, reply).unwrap()
}

async fn ask_all(bob: &Server, task: &Task, requests: impl Iterator<Item = Value>) -> (String, Vec<Value>) {
    let mut letters = String::new();
    let mut results = Vec::new();
    for request in requests {
        let answer = bob.call_task(bob.did(), task, request).timeout(PATIENCE).await.unwrap();
        letters.push(letter(&answer));
        results.push(answer.result);
    }
    (letters, results)
}

const SUMMARISES: &str = "const { celsius } = skills.forecast({ city: request.place, days: request.ahead });
    return { celsius, summary: `Expect ${celsius} degrees.` };";

/// With one wording it always says the same of one request.
fn summariser(wordings: usize) -> impl Fn(&Asked) -> Says {
    let said = AtomicUsize::new(0);
    move |asked| match asked.results().last() {
        None => Says::Call("forecast", Clerk::input(&asked.request())),
        Some(result) => {
            let exclaims = "!".repeat(1 + said.fetch_add(1, SeqCst) % wordings);
            let summary = format!("It will be {} degrees{exclaims}", result["celsius"]);
            reply(json!({"celsius": result["celsius"], "summary": summary}))
        }
    }
}

#[tokio::test]
async fn prose_may_differ_if_it_is_marked_or_the_models_own_does_and_the_model_accepts_it() {
    let cases =
        [(true, 1, true, true), (false, 50, true, true), (false, 1, true, false), (true, 1, false, false)];
    for (is_marked, wordings, judges, becomes_free) in cases {
        let mut schema = object(&[("celsius", "number"), ("summary", "string")]);
        schema["properties"]["summary"]["x-keryx-prose"] = is_marked.into();
        let bob = Server::new(model(SUMMARISES, judges, summariser(wordings))).await;
        let (letters, results) = ask_all(&bob, &weather_task(schema), (0..8).map(Clerk::request)).await;
        assert_eq!(letters.ends_with('r'), becomes_free, "{letters}");
        assert_eq!(results[7]["summary"].as_str().unwrap().starts_with("Expect"), becomes_free);
        let obstacle = bob.learned().await.obstacle;
        assert_eq!(obstacle.is_none(), becomes_free);
        assert!(judges || obstacle.unwrap().contains("wording"));
    }
}

#[tokio::test]
async fn prose_excuses_no_other_field() {
    let mut schema = object(&[("celsius", "number"), ("summary", "string")]);
    schema["properties"]["summary"]["x-keryx-prose"] = true.into();
    let wrong = "const { celsius } = skills.forecast({ city: request.place, days: request.ahead });
        return { celsius: celsius + 1, summary: 'It will be mild.' };";
    let bob = Server::new(model(wrong, true, summariser(50))).await;
    assert_eq!(ask_all(&bob, &weather_task(schema), (0..8).map(Clerk::request)).await.0, "mmmmmmmm");
}

#[tokio::test]
async fn a_declared_error_becomes_a_reply_and_no_other_failure_does() {
    let routine = "try { return { code: skills.reserve({ event: request.show }).code * 2 } }
        catch { return { code: 0 } }";
    let bob = Server::new(model(routine, true, |asked| match asked.results().last() {
        None => Says::Call("reserve", json!({"event": asked.request()["show"]})),
        Some(result) if result["error"]["name"] == "closed" => {
            Says::Call("decline", json!({"reason": "closed"}))
        }
        Some(result) => reply(json!({"code": 2 * result["code"].as_u64().unwrap_or(0)})),
    }))
    .await;
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let reserve = Skill::new("reserve", "Reserves a seat", move |request: Value, _| {
        counted.fetch_add(1, SeqCst);
        let outcome = match request["event"].as_u64().unwrap() {
            10..20 => Err(DeclaredError::new("sold_out", "No seat is left").into()),
            20 => Err(DeclaredError::new("closed", "The hall is closed").into()),
            21 => Err(DeclaredError::new("undeclared", "sold_out").into()),
            event => Ok(json!({"code": 100 + event})),
        };
        async move { outcome }
    });
    bob.serve(reserve.errors(["sold_out", "closed"])).await.unwrap();
    let task = Task::new(
        "Book; the code is 0 if sold out",
        object(&[("show", "integer")]),
        object(&[("code", "integer")]),
    );
    let task = task.unwrap();
    let shows = [1, 2, 3, 4, 5, 10, 11, 6].map(|show| json!({"show": show}));
    let (letters, results) = ask_all(&bob, &task, shows.into_iter()).await;
    assert!(letters.ends_with("rmrr"), "{letters}");
    assert_eq!(results[5..], [json!({"code": 0}), json!({"code": 0}), json!({"code": 212})]);
    assert_eq!(runs.load(SeqCst), 8);

    let alice = Member::joining(&bob).await;
    let card = alice.describe(bob.did()).await.unwrap();
    assert!(card.skills.iter().any(|skill| skill.errors == ["sold_out", "closed"]));
    for (show, name) in [(20, Some("closed")), (21, None)] {
        let by_task = bob.call_task(bob.did(), &task, json!({"show": show})).await.unwrap_err();
        let by_name = alice.call(bob.did(), "reserve", json!({"event": show})).await.unwrap_err();
        for error in [by_task, by_name] {
            assert_eq!((error.code(), error.name()), (Code::SkillFailed, name), "{error}");
        }
    }
}

#[tokio::test]
async fn a_routine_passes_on_a_declared_error_once_the_model_has() {
    let bob = Server::new(model("", true, |asked| match asked.results().last() {
        None => Says::Call("reserve", json!({"event": asked.request()["show"]})),
        Some(result) if result["error"].is_object() => Says::Call("decline", json!({"reason": "sold out"})),
        Some(result) => reply(json!({"seat": result["code"]})),
    }))
    .await;
    let reserve =
        Skill::new("reserve", "Reserves a seat", async |request: Value, _| match request["event"].as_u64() {
            Some(event @ 0..10) => Ok(json!({"code": 100 + event})),
            _ => Err(DeclaredError::new("sold_out", "No seat is left").into()),
        });
    bob.serve(reserve.errors(["sold_out"])).await.unwrap();
    let task = Task::new("Book", object(&[("show", "integer")]), object(&[("seat", "integer")])).unwrap();
    let shows = [1, 2, 3, 4].map(|show| json!({"show": show}));
    assert_eq!(ask_all(&bob, &task, shows.into_iter()).await.0, "mmmr");
    for (show, model_calls) in [(11, 1), (12, 0)] {
        let before = bob.model.asked().len();
        let error = bob.call_task(bob.did(), &task, json!({"show": show})).await.unwrap_err();
        assert_eq!((error.name(), bob.model.asked().len() - before), (Some("sold_out"), model_calls));
    }
    assert_eq!(bob.learned().await.model_calls as usize, bob.model.asked().len());
}

#[tokio::test]
async fn a_long_id_passes_from_one_skill_to_the_next() {
    let routine = "const { id } = skills.find({ name: request.place });
        return { id, last: skills.account({ id }).last };";
    let bob = Server::new(model(routine, true, |asked| match &asked.results()[..] {
        [] => Says::Call("find", json!({"name": asked.request()["place"]})),
        [found] => Says::Call("account", found.clone()),
        [found, account, ..] => reply(json!({"id": found["id"], "last": account["last"]})),
    }))
    .await;
    let id_of = |name: &Value| 1_234_567_890_123_456_701 + name.as_str().unwrap().len() as u64;
    let find = Skill::new("find", "Finds an id", move |request: Value, _| async move {
        Ok(json!({"id": id_of(&request["name"])}))
    });
    let account = Skill::new("account", "Reads an account", |request: Value, _| async move {
        Ok(json!({"last": request["id"].as_u64().unwrap() % 100}))
    });
    bob.serve(find).await.unwrap();
    bob.serve(account).await.unwrap();
    let task = weather_task(object(&[("id", "integer"), ("last", "integer")]));
    let (letters, results) = ask_all(&bob, &task, (0..8).map(Clerk::request)).await;
    assert!(letters.ends_with("rr"), "{letters}");
    for (number, result) in results.iter().enumerate() {
        let id = id_of(&Clerk::request(number)["place"]);
        assert_eq!(*result, json!({"id": id, "last": id % 100}));
    }
}

#[tokio::test]
async fn a_routine_may_defer_and_may_leave_out_a_call_that_the_model_finds_needless() {
    let routine = "if (request.place === 'Paris') defer();
        return { fahrenheit: skills.forecast({ city: request.place, days: request.ahead }).celsius * 9 / 5 + 32 };";
    for (is_idempotent, judges, becomes_free) in
        [(true, true, true), (true, false, false), (false, true, false)]
    {
        let clerk = Clerk::converting();
        let script = clerk.clone();
        let bob = Server::new(model(routine, judges, move |asked| match &asked.results()[..] {
            [forecast] if asked.request()["place"] == "Oslo" => reply((script.reply)(forecast)),
            [_] => Says::Call("ping", json!({})),
            [forecast, _] => reply((script.reply)(forecast)),
            _ => script.answer(asked),
        }))
        .await;
        let ping = Skill::new("ping", "Says that it is up", async |_, _| Ok(json!({})));
        bob.serve(ping.idempotent(is_idempotent)).await.unwrap();
        let letters = calls(&bob, bob.did(), &clerk, 0..10).await;
        assert_eq!(letters.ends_with("rmr"), becomes_free, "{letters}");
        assert_eq!(letters.contains('r'), becomes_free, "{letters}");
    }
}

#[tokio::test]
async fn a_reply_that_ignores_a_number_of_the_request_gets_a_second_look() {
    let bob = Server::new(model("", true, |asked| match (&asked.results()[..], &asked.said()[..]) {
        ([], _) => Says::Call("night", json!({"city": asked.request()["place"]})),
        (_, [_]) => reply(json!({"total": 99.5})),
        _ => reply(json!({"total": 298.5})),
    }))
    .await;
    bob.serve(Skill::new("night", "The price of a night", async |_, _| Ok(json!({"cents": 9950}))))
        .await
        .unwrap();
    let task = Task::new(
        "A stay's price",
        object(&[("place", "string"), ("nights", "integer")]),
        object(&[("total", "number")]),
    );
    let stays = [3, 1].map(|nights| json!({"place": "Ulm", "nights": nights}));
    let (_, totals) = ask_all(&bob, &task.unwrap(), stays.into_iter()).await;
    assert_eq!(totals, [json!({"total": 298.5}), json!({"total": 99.5})]);
}

#[tokio::test]
async fn a_failed_routine_is_shown_its_own_call_and_learning_gives_up_and_says_so() {
    let mut clerk = Clerk::converting();
    clerk.routine =
        "function handle(r, skills) { return skills.forecast({ city: r.place, days: -r.ahead }) }";
    let bob = Server::of(&clerk).await;
    calls(&bob, bob.did(), &clerk, 0..2).await;
    assert!(bob.learned().await.obstacle.is_some());
    calls(&bob, bob.did(), &clerk, 2..140).await;
    assert_eq!(bob.model.count(Purpose::Routine), 5 * 2);
    assert!(bob.learned().await.obstacle.unwrap().contains("stopped after 5 tries"));

    let asked = bob.model.asked();
    let repair = asked.iter().filter(|asked| asked.purpose() == Purpose::Routine).nth(1).unwrap().said();
    assert!(repair[0].contains(r#"{"celsius":11,"sky":"xxxxx xxxx XXXX"#) && !repair[0].contains("OSLO"));
    assert!(repair[1].contains(r#"\"days\":-1"#) && repair[1].contains(r#""days":1"#), "{}", repair[1]);
}

#[tokio::test]
async fn the_same_sentence_with_other_values_needs_no_model_and_any_other_does() {
    let routine = "const [, city, days] = /^Weather in (.+) in (\\d+) days/.exec(request);
        return `Expect ${skills.forecast({ city, days: Number(days) }).celsius} degrees.`;";
    let bob = Server::new(model(routine, true, |asked| match (&asked.said()[..], asked.results().last()) {
        ([_, _], Some(result)) => Says::Text(format!("Yes, {}.", result["celsius"])),
        (_, Some(result)) => Says::Text(format!("{} degrees.", result["celsius"])),
        (said, None) => {
            let words: Vec<_> = said[0].split([' ', ',']).collect();
            let days: u64 = words[words.len() - 2].parse().unwrap();
            Says::Call("forecast", json!({"city": words[2], "days": days}))
        }
    }))
    .await;
    let alice = Member::joining(&bob).await;
    let ask = async |caller: &Agent, city: &str, days: usize| {
        caller.ask(bob.did(), &format!("Weather in {city} in {days} days?")).await.unwrap()
    };
    for days in 1..=6 {
        ask(&alice, ["Oslo", "Bergen"][days % 2], days).await;
    }
    let free = ask(&alice, "Oslo", 9).await;
    assert_eq!((letter(&free), &free.result), ('r', &json!("Expect 95 degrees.")));
    let more = alice.ask(bob.did(), "Really?").conversation(free.conversation.unwrap()).await.unwrap();
    assert_eq!(more.result, "Yes, 95.");
    for (caller, city) in [(&alice, "Oslo, not Bergen,"), (&alice, "Ulm"), (&bob.member, "Oslo")] {
        assert_eq!(letter(&ask(caller, city, 2).await), 'm', "{city}");
    }
    assert_eq!(letter(&ask(&alice, "Ulm", 3).await), 'r');
    let private = bob.learned().await.protocol;
    assert!(alice.node.protocol(private, Some(bob.did())).await.is_err());
}
