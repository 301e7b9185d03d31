//! Each common provider, as a mock that refuses what it refuses.

use keryx_scripted::{CONTEXT, Like, THINKING, TOKENS};

use super::*;
use crate::{
    Verdict,
    model::{Completion, Model, Prompt, Provider, Settings, ToolCall, ToolResult, ToolUse, Turn},
};

const PROVIDERS: [(Like, Provider); 8] = [
    (Like::OpenAi, Provider::OpenAi),
    (Like::OpenAi, Provider::Azure),
    (Like::Anthropic, Provider::Anthropic),
    (Like::Gemini, Provider::Gemini),
    (Like::DeepSeek, Provider::DeepSeek),
    (Like::Mistral, Provider::Mistral),
    (Like::Ollama, Provider::Other),
    (Like::Vllm, Provider::Other),
];

fn preset(model: &ScriptedModel, provider: Provider) -> Endpoint {
    let settings = Settings { provider: Some(provider), ..Settings::default() };
    Endpoint::with_settings(model.url(), "m", None, settings).unwrap()
}

async fn node_with(endpoint: Endpoint) -> Member {
    let bob = Member::new(|node| node.listen("127.0.0.1:0").model(endpoint)).await;
    bob.open_with(weather(&Arc::default())).await;
    bob
}

/// Asks back, calls the skill, and replies. It also passes the doctor's trial, and can do without tools.
fn forecaster(asked: &Asked) -> Says {
    let all = asked.body.to_string();
    let has_tools = !asked.instructions().contains("To call a tool");
    let call = |name, input| match has_tools {
        true => Says::Call(name, input),
        false => Says::Text(json!({"tool": name, "input": input}).to_string()),
    };
    if all.contains("48213") {
        Says::Text(r#"{"code": 48213}"#.into())
    } else if all.contains("locker 7") {
        call("locker_code", json!({"locker": 7}))
    } else if !all.contains("Which city?") {
        call("ask_caller", json!({"question": "Which city?"}))
    } else if all.matches("Oslo").count() < 2 {
        call("forecast", json!({"city": "Oslo", "days": 1}))
    } else {
        Says::Text("Clear.".into())
    }
}

/// Two rounds, with a skill whose schema no provider takes as it is.
async fn converse(bob: &Member) {
    let tags = json!({"type": "object", "properties": {"tags": {"type": "array"}}});
    let awkward = json!({"oneOf": [tags, {"type": "object", "required": ["id"]}]});
    bob.serve(Skill::new("look_up", "Finds a note", async |_, _| Ok(json!({}))).input(awkward))
        .await
        .unwrap();
    let first = bob.ask(bob.did(), "The weather?").await.unwrap();
    assert_eq!(first.result, "Which city?");
    let second = bob.ask(bob.did(), "Oslo").conversation(first.conversation.unwrap()).await.unwrap();
    assert_eq!(second.result, "Clear.");
}

async fn model_findings(bob: &Member) -> Vec<crate::Finding> {
    let mut findings = bob.node.diagnose().await.unwrap();
    findings.retain(|finding| finding.check == "model");
    findings
}

#[tokio::test]
async fn with_its_preset_no_provider_refuses_a_request() {
    for (like, provider) in PROVIDERS {
        let model = ScriptedModel::like(like, forecaster).unwrap();
        let bob = node_with(preset(&model, provider)).await;
        converse(&bob).await;
        assert_eq!(model_findings(&bob).await[0].verdict, Verdict::Ok, "{provider:?}");
        assert_eq!(model.refusals(), Vec::<String>::new(), "{provider:?}");

        let last_of_the_conversation = model.asked()[2].body.to_string();
        let reasoning = match like {
            Like::OpenAi => "gAAAA",
            Like::Anthropic | Like::DeepSeek => "Hm.",
            Like::Gemini => "Eq0B",
            _ => continue,
        };
        assert_eq!(last_of_the_conversation.matches(reasoning).count(), 2, "{provider:?}");
    }
}

#[tokio::test]
async fn at_an_unknown_host_each_provider_works_with_no_setting() {
    let cases = [
        (Like::OpenAi, "", "gpt-5.6"),
        (Like::OpenAi, "/responses", "m"),
        (Like::Anthropic, "/messages", "m"),
        (Like::Gemini, "", "m"),
        (Like::DeepSeek, "", "m"),
        (Like::Mistral, "", "m"),
    ];
    for (like, route, name) in cases {
        let model = ScriptedModel::like(like, forecaster).unwrap();
        let bob =
            node_with(Endpoint::with_key(&format!("{}{route}", model.url()), name, None, "").unwrap()).await;
        converse(&bob).await;
        let finding = model_findings(&bob).await.remove(0);
        assert_ne!(finding.verdict, Verdict::Failed, "{finding:?}");
        if like == Like::DeepSeek {
            assert!(finding.advice.unwrap().contains("`constrained-replies = false`"));
        }
    }
}

#[tokio::test]
async fn a_routines_calls_and_a_changed_system_prompt_are_taken_too() {
    for (like, provider) in PROVIDERS {
        let model = ScriptedModel::like(like, |_| Says::Call("forecast", json!({}))).unwrap();
        let endpoint = preset(&model, provider);
        let mut prompt = Prompt::new("Today is Monday.".into(), "The weather?".into());
        prompt.tools = keryx_meta_protocol::prompts::Toolbox::new(Vec::new()).tools();
        prompt.tool_use = ToolUse::Optional;
        prompt.max_tokens = 4096;
        let mut said = Completion::calling([ToolCall::new("done00000", "forecast", &json!({}))]);
        for day in ["Monday", "Tuesday", "Monday"] {
            let result = ToolResult::new(&said.calls[0].id, "{}");
            prompt.turns.extend([Turn::Model(said), Turn::Results(vec![result])]);
            prompt.instructions = format!("Today is {day}.");
            said = endpoint.complete(&prompt).await.unwrap();
        }
        assert_eq!(model.refusals(), Vec::<String>::new(), "{provider:?}");
    }
}

#[tokio::test]
async fn a_prompt_that_a_local_server_would_cut_is_not_sent() {
    for like in [Like::Ollama, Like::Vllm, Like::LlamaCpp] {
        let model = ScriptedModel::like(like, forecaster).unwrap();
        let bob = node_with(Endpoint::with_key(model.url(), "m", None, "").unwrap()).await;
        let long = "word ".repeat(CONTEXT as usize);
        assert_fails(bob.ask(bob.did(), &long).await, Code::TooLarge, "too long for the agent's model");
        assert!(bob.node.status().await.unwrap().warnings.concat().contains("context of 4096"));
        assert_eq!(model.asked().len(), 0);
        converse(&bob).await;
        assert_eq!(model.asked()[0].body.get("tools").is_none(), like == Like::LlamaCpp);
    }
}

#[tokio::test]
async fn thinking_counts_towards_the_budget_and_a_cut_off_reply_gets_more_room() {
    let model = ScriptedModel::like(Like::Gemini, |asked| match asked.body["max_tokens"].as_u64() {
        Some(4096) => Says::CutOff(Says::Text(String::new()).into()),
        _ => Says::Text("Hello.".into()),
    });
    let model = model.unwrap();
    let bob = node_with(preset(&model, Provider::Gemini)).await;
    let answer = bob.ask(bob.did(), "Hi").await.unwrap();
    assert_eq!((answer.result, answer.tokens), ("Hello.".into(), 2 * (TOKENS.0 + TOKENS.1 + THINKING)));
    assert_eq!(model.asked()[1].body["max_tokens"], 16_384);
}

#[tokio::test]
async fn a_refusal_or_a_failure_inside_a_success_is_never_taken_for_a_reply() {
    let chat = |reason, error| json!({"choices": [{"finish_reason": reason, "message": {"content": "It is"}, "error": error}]});
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]});
    let raw = json!({"message": "Provider returned error", "metadata": {"raw": "the upstream is down"}});
    let cases = [
        ("/messages", json!({"content": [], "stop_reason": "refusal"}), Code::NotUnderstood, "refused"),
        ("/responses", json!({"status": "completed", "output": [refusal]}), Code::NotUnderstood, "refused"),
        ("", chat("content_filter", Value::Null), Code::NotUnderstood, "refused"),
        ("", chat("error", raw), Code::Overloaded, "the upstream is down"),
    ];
    for (route, body, code, cause) in cases {
        let model =
            ScriptedModel::start(move |_| Says::Http(200, "Retry-After: 0\r\n", body.to_string())).unwrap();
        let bob =
            node_with(Endpoint::with_key(&format!("{}{route}", model.url()), "m", None, "").unwrap()).await;
        assert_eq!(bob.ask(bob.did(), "Hi").await.unwrap_err().code(), code);
        assert!(bob.node.status().await.unwrap().warnings.concat().contains(cause));
    }
}

#[tokio::test]
async fn the_doctor_names_a_setting_that_is_refused_and_a_model_that_ignores_tools() {
    let model = ScriptedModel::like(Like::OpenAi, forecaster).unwrap();
    let settings =
        Settings { provider: Some(Provider::OpenAi), temperature: Some(0.0), ..Settings::default() };
    let bob = node_with(Endpoint::with_settings(model.url(), "m", None, settings).unwrap()).await;
    let finding = model_findings(&bob).await.remove(0);
    assert!(finding.verdict == Verdict::Failed && finding.detail.contains("'temperature'"), "{finding:?}");

    let bob = Server::new(|_| Says::Text("1234".into())).await;
    let finding = model_findings(&bob).await.remove(0);
    assert!(finding.verdict == Verdict::Warning && finding.advice.unwrap().contains("`tools = false`"));
}

#[tokio::test]
async fn the_learning_model_writes_and_checks_routines_and_answers_nobody() {
    let clerk = Clerk::renaming();
    let script = clerk.clone();
    let model = ScriptedModel::start(move |asked| script.answer(asked)).unwrap();
    let answering = endpoint(&model);
    let learning = answering.for_learning(None, "strong", Settings::default()).unwrap();
    let bob = Member::new(|node| node.listen("127.0.0.1:0").model(answering).learning_model(learning)).await;
    bob.open_with(weather(&Arc::default())).await;
    assert!(calls(&bob, bob.did(), &clerk, 0..5).await.ends_with('r'));
    assert_eq!(model.count(Purpose::Examples), 1);
    for asked in model.asked() {
        assert!(asked.head.contains("Bearer sk-secret"));
        let is_learning = asked.purpose() == Purpose::Examples;
        assert_eq!(asked.body["model"], if is_learning { "strong" } else { "scripted" });
    }
}
