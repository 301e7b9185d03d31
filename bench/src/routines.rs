//! How soon a task needs no model, and what its routine then adds to a call.

use std::time::Instant;

use keryx_node::{Agent, AnsweredBy, Call, Did, Node, Skill, Task, Who, model::Endpoint};
use keryx_scripted::{Clerk, ScriptedModel, forecast, forecast_schemas};
use serde_json::Value;

use crate::{
    error::Result,
    load::micros,
    process::{Process, keryx},
    report::{Aim, heading, median, row},
    server::{TCP, stand_by},
};

const SAMPLES: usize = 20_000;
/// The call from which PyPI's agora-protocol 0.2.0 needs no model, by its thresholds.
const LIBRARY: f64 = 17.0;

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let server = Process::own(folder.path(), &["serve-routines"]).await?;
    let node = Node::builder(folder.path().join("caller"))
        .listen("none")
        .join(server.text("/address")?)
        .start()
        .await?;
    let agent = node.default_agent();
    let to = server.text("/did")?.parse()?;
    let clerks = [
        ("a field mapping", Clerk::renaming(), 4, 10.0),
        ("a JavaScript routine", Clerk::converting(), 6, 300.0),
    ];

    heading(
        "The first call of a task with no model call, and none after it in 20 (simulated model)",
        "the Agora library's",
    );
    let mut tasks = Vec::new();
    for (name, clerk, target, _) in &clerks {
        let task = Task::new(clerk.description, clerk.schemas.0.clone(), clerk.schemas.1.clone())?;
        let first = first_free(&agent, to, clerk, &task).await?;
        row(name, (first as f64, LIBRARY), "", Aim::Other(&format!("at most {target}"), first <= *target));
        tasks.push(task);
    }

    heading(
        &format!("Median latency between two processes, over {SAMPLES} calls of each kind in turn"),
        "the same skill, called by name",
    );
    for ((name, clerk, _, target), task) in clerks.iter().zip(&tasks) {
        let mut ours = Vec::new();
        let mut floor = Vec::new();
        for request in (0..SAMPLES).map(Clerk::request) {
            let input = Clerk::input(&request);
            floor.push(latency(agent.call(to, "forecast", input.clone()), &forecast(&input)).await?);
            ours.push(latency(agent.call_task(to, task, request.clone()), &clerk.expected(&request)).await?);
        }
        let ours = median(ours);
        let floor = median(floor);
        row(
            name,
            (ours, floor),
            "µs",
            Aim::Other(&format!("adds {:.1} µs, at most {target}", ours - floor), ours - floor <= *target),
        );
    }
    node.close().await;
    Ok(())
}

/// The other process. Its routines run in confined workers, as under `keryx run`.
pub(crate) async fn serve() -> Result<()> {
    let model = ScriptedModel::start(|asked| match asked.body.to_string().contains("Fahrenheit") {
        true => Clerk::converting().answer(asked),
        false => Clerk::renaming().answer(asked),
    })?;
    let node = Node::builder("server").listen(TCP).model(Endpoint::new(model.url(), "scripted", None)?);
    let node = node.routine_worker(keryx()?, &["routine-worker"]).start().await?;
    let agent = node.default_agent();
    let (input, output) = forecast_schemas();
    agent
        .serve(
            Skill::new("forecast", "Forecasts the weather", async |request, _| Ok(forecast(&request)))
                .input(input)
                .output(output),
        )
        .await?;
    agent.allow(Who::Anyone).await?;
    stand_by(&node).await
}

async fn first_free(agent: &Agent, to: Did, clerk: &Clerk, task: &Task) -> Result<usize> {
    let mut first = 1;
    for (number, request) in (1..=20).zip((0..).map(Clerk::request)) {
        let answer = agent.call_task(to, task, request.clone()).await?;
        check(&answer.result, &clerk.expected(&request))?;
        if answer.model_calls > 0 {
            first = number + 1;
        }
    }
    Ok(first)
}

async fn latency(call: Call, expected: &Value) -> Result<f64> {
    let started = Instant::now();
    let answer = call.await?;
    let took = micros(started);
    check(&answer.result, expected)?;
    if answer.answered_by == AnsweredBy::Routine { Ok(took) } else { Err("the model answered".into()) }
}

/// JavaScript writes 50.0 as 50.
fn check(reply: &Value, expected: &Value) -> Result<()> {
    let fits = |(key, value): (&String, &Value)| {
        reply[key] == *value || (value.is_number() && reply[key].as_f64() == value.as_f64())
    };
    if expected.as_object().is_some_and(|fields| fields.iter().all(fits)) {
        Ok(())
    } else {
        Err(format!("{reply} is not {expected}").into())
    }
}
