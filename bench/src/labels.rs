//! What labels add to a call. Two agents of one node have the same skill and routines, and only one has labels.

use std::time::Instant;

use keryx_node::{Agent, AgentOptions, AnsweredBy, Call, Did, Node, Skill, Task, model::Endpoint};
use keryx_scripted::{Clerk, ScriptedModel, forecast, forecast_schemas};
use serde_json::json;

use crate::{
    error::Result,
    load::{Round, micros, repeat, round},
    process::{Process, keryx},
    report::{Aim, heading, median, row},
    server::{TCP, stand_by},
};

const SAMPLES: usize = 20_000;
const ROUNDS: usize = 9;
const IN_FLIGHT: usize = 32;
const MOST_COST: f64 = 1.1;
const PLAIN: &str = "version = 1\n[[rule]]\nallow = 'anyone'\n";
const LABELS: &str =
    "clearance = 'personal'\n[skill.forecast]\nrequest.city = 'personal'\nresult.sky = 'personal'\n";

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let server = Process::own(folder.path(), &["serve-labels"]).await?;
    let node = Node::builder(folder.path().join("caller"))
        .listen("none")
        .join(server.text("/address")?)
        .start()
        .await?;
    let agent = node.default_agent();
    let listing = agent.call(server.text("/did")?.parse()?, "agents", json!({})).await?.result;
    let [plain, labelled]: [Did; 2] = serde_json::from_value(listing)?;

    heading(
        &format!("Median latency with labels, over {SAMPLES} calls of each kind in turn"),
        "the same without labels",
    );
    let by_name = |to, number| agent.call(to, "forecast", Clerk::input(&Clerk::request(number)));
    compare("a skill, called by name", [plain, labelled], by_name).await?;
    for (name, clerk) in
        [("a learned mapping", Clerk::renaming()), ("a learned JavaScript routine", Clerk::converting())]
    {
        let task = Task::new(clerk.description, clerk.schemas.0.clone(), clerk.schemas.1.clone())?;
        let by_task = |to, number| agent.call_task(to, &task, Clerk::request(number));
        for number in 0..20 {
            by_task(plain, number).await?;
            by_task(labelled, number).await?;
        }
        compare(name, [plain, labelled], by_task).await?;
    }

    heading(&format!("Time for each call with labels, {IN_FLIGHT} in flight"), "the same without labels");
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (to, rounds) in [plain, labelled].into_iter().zip(&mut rounds) {
            rounds.push(load(&agent, to).await?);
        }
    }
    let [floor, ours] = rounds.map(|rounds| 1e6 / Round::median(&rounds).per_second);
    report("a skill, called by name", ours, floor);
    node.close().await;
    Ok(())
}

/// The other process.
pub(crate) async fn serve() -> Result<()> {
    let model = ScriptedModel::start(|asked| match asked.body.to_string().contains("Fahrenheit") {
        true => Clerk::converting().answer(asked),
        false => Clerk::renaming().answer(asked),
    })?;
    let node = Node::builder("server").listen(TCP).model(Endpoint::new(model.url(), "scripted", None)?);
    let node = node.routine_worker(keryx()?, &["routine-worker"]).start().await?;
    let mut agents = Vec::new();
    for (name, policy) in [("plain", PLAIN.to_owned()), ("labelled", format!("{PLAIN}{LABELS}"))] {
        let path = std::path::absolute(format!("{name}.toml"))?;
        std::fs::write(&path, policy)?;
        let agent = node.add_agent(name, AgentOptions::default().policy_file(Some(path))).await?;
        let (input, output) = forecast_schemas();
        let skill =
            Skill::new("forecast", "Forecasts the weather", async |request, _| Ok(forecast(&request)));
        agent.serve(skill.input(input).output(output)).await?;
        agents.push(agent.did());
    }
    let listing = Skill::new("agents", "", move |_, _| std::future::ready(Ok(json!(agents))));
    node.default_agent().serve(listing).await?;
    node.default_agent().allow(keryx_node::Who::Anyone).await?;
    stand_by(&node).await
}

async fn compare(name: &str, agents: [Did; 2], call: impl Fn(Did, usize) -> Call) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for number in 0..SAMPLES {
        let mut replies = Vec::new();
        for (to, times) in agents.into_iter().zip(&mut times) {
            let started = Instant::now();
            let answer = call(to, number).await?;
            times.push(micros(started));
            if answer.answered_by != AnsweredBy::Routine {
                return Err("the model answered".into());
            }
            replies.push(answer.result);
        }
        if replies[0] != replies[1] {
            return Err(format!("{} is not {}", replies[1], replies[0]).into());
        }
    }
    let [floor, ours] = times.map(median);
    report(name, ours, floor);
    Ok(())
}

async fn load(agent: &Agent, to: Did) -> Result<Round> {
    let agent = agent.clone();
    let call = move |number| {
        let input = Clerk::input(&Clerk::request(number));
        let expected = forecast(&input);
        let call = agent.call(to, "forecast", input);
        async move { if call.await?.result == expected { Ok(()) } else { Err("a wrong reply".into()) } }
    };
    repeat(IN_FLIGHT, round(), call).await
}

fn report(name: &str, ours: f64, floor: f64) {
    row(name, (ours, floor), "µs", Aim::Other("at most 1.1", ours <= MOST_COST * floor));
}
