//! The meta-protocol, with a scripted model behind a real HTTP endpoint.

mod conversations;
mod documents;
mod effects;
mod learning;
mod misbehaving;
mod models;
mod negotiating;
mod providers;
mod realistic;
mod refuting;

use std::sync::Arc;

use keryx_scripted::{Asked, Clerk, Purpose, Says, ScriptedModel, forecast, forecast_schemas, object};
use parking_lot::Mutex;
use serde_json::Value;

use super::*;
use crate::{
    AgentOptions, Answer, AnsweredBy, Code, Limits, Task,
    model::Endpoint,
    routines::{self, Control, Learning, Origin},
};

/// A node with a model and the skill `forecast`, which is not idempotent and notes each run.
struct Server {
    member: Member,
    model: ScriptedModel,
    runs: Arc<Mutex<Vec<Value>>>,
}

impl Deref for Server {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.member
    }
}

impl Server {
    async fn new(script: impl Fn(&Asked) -> Says + Send + Sync + 'static) -> Self {
        Self::with(script, |node| node).await
    }

    async fn of(clerk: &Clerk) -> Self {
        let clerk = clerk.clone();
        Self::new(move |asked| clerk.answer(asked)).await
    }

    async fn with(
        script: impl Fn(&Asked) -> Says + Send + Sync + 'static,
        set: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let model = ScriptedModel::start(script).unwrap();
        let member = Member::new(|node| set(node.listen("127.0.0.1:0").model(endpoint(&model)))).await;
        let server = Self { member, model, runs: Arc::default() };
        server.open_with(weather(&server.runs)).await;
        server
    }

    async fn restart(self, set: impl FnOnce(Builder) -> Builder) -> Self {
        let member = self.member.restart(|node| set(node.model(endpoint(&self.model)))).await;
        member.serve(weather(&self.runs)).await.unwrap();
        Self { member, ..self }
    }

    async fn learned(&self) -> Learning {
        let mut all = self.learning().await.unwrap();
        assert_eq!(all.len(), 1, "{all:?}");
        all.remove(0)
    }

    async fn states(&self) -> Vec<routines::State> {
        self.learned().await.routines.iter().map(|routine| routine.state).collect()
    }
}

fn endpoint(model: &ScriptedModel) -> Endpoint {
    Endpoint::with_key(model.url(), "scripted", None, "sk-secret").unwrap()
}

fn weather(runs: &Arc<Mutex<Vec<Value>>>) -> Skill {
    let runs = runs.clone();
    let (input, output) = forecast_schemas();
    let run = move |request: Value, _| {
        runs.lock().push(request.clone());
        async move { Ok(forecast(&request)) }
    };
    Skill::new("forecast", "Forecasts the weather", run).input(input).output(output)
}

fn task(clerk: &Clerk) -> Task {
    Task::new(clerk.description, clerk.schemas.0.clone(), clerk.schemas.1.clone()).unwrap()
}

/// Makes a call, and checks its reply.
async fn call(caller: &Agent, to: Did, clerk: &Clerk, request: Value) -> Answer {
    let answer = caller.call_task(to, &task(clerk), request.clone()).timeout(PATIENCE).await.unwrap();
    assert!(keryx_meta_protocol::learn::same(&answer.result, &clerk.expected(&request)), "{answer:?}");
    answer
}

/// Makes the calls with these numbers. Returns a letter for what answered each: `m` or `r`.
async fn calls(caller: &Agent, to: Did, clerk: &Clerk, numbers: std::ops::Range<usize>) -> String {
    let mut letters = String::new();
    for number in numbers {
        letters.push(letter(&call(caller, to, clerk, Clerk::request(number)).await));
    }
    letters
}

fn letter(answer: &Answer) -> char {
    assert_eq!(answer.answered_by == AnsweredBy::Routine, answer.model_calls == 0, "{answer:?}");
    if answer.model_calls == 0 { 'r' } else { 'm' }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: crate::Result<T>, code: Code, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(cause), "{error}");
}
