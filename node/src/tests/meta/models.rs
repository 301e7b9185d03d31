//! Endpoints, budgets and conversations.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use keryx_meta_protocol::model::Api;

use super::*;

/// Says these in turn, and then the last for ever.
fn in_turn(all: Vec<Says>) -> impl Fn(&Asked) -> Says {
    let next = AtomicUsize::new(0);
    move |_| all[next.fetch_add(1, SeqCst).min(all.len() - 1)].clone()
}

fn text(text: &str) -> Says {
    Says::Text(text.into())
}

fn refusal(status: u16, message: &str) -> Says {
    Says::Http(status, "", json!({"error": {"message": message}}).to_string())
}

#[tokio::test]
async fn both_apis_carry_tools_results_keys_and_a_constrained_repair() {
    let mut clerk = Clerk::renaming();
    clerk.schemas.1["additionalProperties"] = false.into();
    for api in [Api::OpenAi, Api::Anthropic] {
        let script = clerk.clone();
        let model = ScriptedModel::start(move |asked| {
            if asked.results().len() == asked.said().len() {
                text("It is warm.")
            } else {
                script.answer(asked)
            }
        });
        let model = model.unwrap();
        let runs = Arc::default();
        let endpoint = Endpoint::with_key(model.url(), "m", Some(api), "sk-secret").unwrap();
        let bob = Member::new(|node| node.listen("127.0.0.1:0").model(endpoint)).await;
        let answer = call(&bob, bob.open_with(weather(&runs)).await, &clerk, Clerk::request(0)).await;
        assert_eq!((answer.model_calls, answer.tokens), (3, 1350));

        let [first, second, repair] = &model.asked()[..] else { panic!() };
        let head = &first.head;
        let first = &first.body;
        let second = &second.body;
        let repair = &repair.body;
        if api == Api::OpenAi {
            assert!(
                head.starts_with("POST /v1/chat/completions ")
                    && head.contains("authorization: Bearer sk-secret")
            );
            assert_eq!(
                (&first["tools"][0]["function"]["parameters"], &first["tool_choice"]),
                (&forecast_schemas().0, &json!("required"))
            );
            assert_eq!(second["messages"][3]["tool_call_id"], second["messages"][2]["tool_calls"][0]["id"]);
            assert_eq!(
                repair["response_format"]["json_schema"],
                json!({"name": "reply", "strict": true, "schema": clerk.schemas.1})
            );
        } else {
            assert!(head.contains("x-api-key: sk-secret") && head.contains("anthropic-version: 2023-06-01"));
            assert_eq!(
                (&first["tools"][0]["input_schema"], &first["tool_choice"]),
                (&forecast_schemas().0, &json!({"type": "any"}))
            );
            assert_eq!(
                second["messages"][2]["content"][0]["tool_use_id"],
                second["messages"][1]["content"][0]["id"]
            );
            assert_eq!(
                (&repair["output_config"]["format"]["schema"], &repair["tool_choice"]["type"]),
                (&clerk.schemas.1, &json!("none"))
            );
        }
    }
}

#[tokio::test]
async fn failures_that_may_pass_are_retried_and_the_others_are_named() {
    let busy = |header| Says::Http(429, header, "slow down".into());
    let passing = [
        busy("Retry-After: 0\r\n"),
        busy("Retry-After: Thu, 01 Jan 2015 00:00:00 GMT\r\n"),
        Says::Http(200, "", "{\"choices\": [".into()),
        text("Hello."),
    ];
    let bob = Server::new(in_turn(passing.into())).await;
    assert_eq!(bob.ask(bob.did(), "Hi").await.unwrap().result, "Hello.");

    let cut = Says::CutOff(Says::Call("forecast", json!({"city": "Os", "days": 1})).into());
    let cases = [
        (busy("Retry-After: 3600\r\n"), Code::RateLimited, "rate limit", 1),
        (busy("Retry-After: 0\r\n"), Code::RateLimited, "rate limit", 4),
        (Says::Http(503, "Retry-After: 0\r\n", String::new()), Code::Overloaded, "not available", 4),
        (Says::Http(307, "Location: /elsewhere\r\n", String::new()), Code::Internal, "keryx status", 1),
        (Says::Nothing, Code::Timeout, "model_timeout_secs", 1),
        (cut, Code::NotUnderstood, "cut off", 4),
        (text(" "), Code::NotUnderstood, "empty", 3),
    ];
    for (says, code, cause, tries) in cases {
        let limits =
            Limits { model_timeout_secs: if code == Code::Timeout { 1 } else { 90 }, ..Limits::default() };
        let bob = Server::with(in_turn(vec![says]), |node| node.limits(limits)).await;
        assert_fails(bob.ask(bob.did(), "Hi").await, code, cause);
        until(async || bob.model.asked().len() == tries).await;
        assert_eq!(bob.runs.lock().len(), 0);
    }

    let limits = Limits { model_timeout_secs: 20, ..Limits::default() };
    let bob = Server::with(in_turn(vec![busy("Retry-After: 25\r\n")]), |node| node.limits(limits)).await;
    assert_fails(bob.ask(bob.did(), "Hi").await, Code::RateLimited, "rate limit");

    let bob = Server::new(|_| refusal(401, "Incorrect key sk-secret for acme")).await;
    assert!(!bob.ask(bob.did(), "Hi").await.unwrap_err().message().contains("acme"));
    let status = bob.node.status().await.unwrap();
    assert!(
        status.warnings.concat().contains("Incorrect key [key] for acme")
            && status.model.unwrap().tokens_today == 0
    );
}

#[tokio::test]
async fn a_refused_request_is_sent_in_a_plainer_form_and_changes_no_other() {
    let bob = Server::new(|asked| {
        let said = asked.said().concat();
        match asked.body.get("tools") {
            Some(_) if said.contains("Oslo") => refusal(400, "tools.0: temperature is not allowed here"),
            Some(_) => text("Hello."),
            None if said.contains("The tool's result") => text(r#"{"reply": "Clear."}"#),
            None => text(r#"{"tool": "forecast", "input": {"city": "Oslo", "days": 1}}"#),
        }
    })
    .await;
    assert_eq!(bob.ask(bob.did(), "Oslo tomorrow?").await.unwrap().result, "Clear.");
    assert_eq!((bob.model.asked().len(), bob.runs.lock().len()), (4, 1));
    assert_eq!(bob.ask(bob.did(), "Hi").await.unwrap().result, "Hello.");
}

#[tokio::test]
async fn budgets_stop_a_caller_then_all_strangers_then_the_day_and_outlast_a_restart() {
    let limits = || Limits {
        model_tokens_per_caller: 1000,
        model_tokens_for_strangers: 1500,
        model_tokens_per_day: 2400,
        ..Limits::default()
    };
    let bob = Server::with(|_| text("Hello."), |node| node.limits(limits())).await;
    let alice = Member::joining(&bob).await;
    let add = async |name| alice.node.add_agent(name, AgentOptions::default()).await.unwrap();
    let first = add("first").await;
    let second = add("second").await;
    let friend = add("friend").await;
    bob.allow(friend.did()).await.unwrap();

    // All at once, so that none has been billed when the others start.
    let mut answered =
        join_all((0..10).map(|_| first.ask(bob.did(), "Hi").into_future())).await.iter().flatten().count();
    while first.ask(bob.did(), "Hi").await.is_ok() {
        answered += 1;
    }
    assert_eq!(answered, 2);
    let bob = bob.restart(|node| node.limits(limits())).await;
    assert_fails(first.ask(bob.did(), "Hi").await, Code::BudgetExhausted, "model_tokens_per_caller");
    second.ask(bob.did(), "Hi").await.unwrap();
    assert_fails(second.ask(bob.did(), "Hi").await, Code::BudgetExhausted, "model_tokens_for_strangers");
    friend.ask(bob.did(), "Hi").await.unwrap();
    bob.ask(bob.did(), "Hi").await.unwrap();
    assert_fails(bob.ask(bob.did(), "Hi").await, Code::BudgetExhausted, "model_tokens_per_day");
    assert_eq!(
        (bob.model.asked().len(), bob.node.status().await.unwrap().model.unwrap().tokens_today),
        (5, 2250)
    );
    first.call(bob.did(), "forecast", json!({"city": "Oslo", "days": 1})).await.unwrap();
}

#[tokio::test]
async fn an_ambiguous_request_gets_a_question_and_only_its_caller_can_go_on() {
    let clerk = Clerk::renaming();
    let reply = clerk.reply;
    let bob = Server::new(move |asked| {
        match (&asked.said()[..], asked.results().last().filter(|last| last.is_object())) {
            ([_], _) => Says::Call(
                "ask_caller",
                json!({"question": "Which Springfield?", "options": ["Illinois", "Oregon"]}),
            ),
            ([.., state], None) => Says::Call("forecast", json!({"city": state, "days": 1})),
            (_, result) => Says::Text(reply(result.unwrap()).to_string()),
        }
    })
    .await;
    let alice = Member::joining(&bob).await;
    let carol = Member::joining(&bob).await;
    let typed =
        alice.call_task(bob.did(), &task(&clerk), json!({"place": "Springfield", "ahead": 1})).await.unwrap();
    let words = carol.ask(bob.did(), "Carol here: the weather in Springfield?").await.unwrap();
    assert_eq!(
        (&typed.result, &typed.question.unwrap().options),
        (&Value::Null, &vec!["Illinois".to_owned(), "Oregon".into()])
    );
    assert_eq!(words.result, "Which Springfield?");

    let id = typed.conversation.unwrap();
    assert_fails(carol.ask(bob.did(), "Oregon").conversation(id).await, Code::NotFound, "no conversation");
    let answer = alice.ask(bob.did(), "Illinois").conversation(id).await.unwrap();
    assert_eq!(
        (answer.result, answer.conversation),
        (clerk.expected(&json!({"place": "Illinois", "ahead": 1})), None)
    );
    assert!(!bob.model.asked().pop().unwrap().body.to_string().contains("Carol"));

    // The suggested protocol serves the same with no model.
    let answer = carol.ask(bob.did(), "Oregon").conversation(words.conversation.unwrap()).await.unwrap();
    let free = carol
        .call_protocol(bob.did(), answer.suggested_protocol.unwrap(), json!({"city": "Oregon", "days": 1}))
        .await
        .unwrap();
    assert_eq!((letter(&free), answer.conversation), ('r', words.conversation));
}

#[tokio::test]
async fn the_calls_of_a_chain_share_one_model_budget() {
    let server = Server::new(|_| text("Warm.")).await;
    let alice = Member::joining(&server).await;
    let broker = Member::joining(&server).await;
    let agent = broker.agent.clone();
    let to = server.did();
    let count = Skill::new("count", "Asks until it may not", move |_, context| {
        let agent = agent.clone();
        async move {
            let mut tokens = 0;
            loop {
                match agent.ask(to, "Is it warm?").within(&context).await {
                    Ok(answer) => tokens += answer.tokens,
                    Err(error) => return Ok(json!([tokens, error.message()])),
                }
            }
        }
    });
    let answer = alice.call(broker.open_with(count).await, "count", json!({})).budget(3000).await.unwrap();
    assert!((1..=3000).contains(&answer.result[0].as_u64().unwrap()), "{answer:?}");
    assert!(answer.result[1].as_str().unwrap().contains("chain_tokens"));
    broker.node.close().await;
}
