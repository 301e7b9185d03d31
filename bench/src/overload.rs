//! Ten times the calls that a skill can serve, from one peer or many, while another asks for a few.

use std::time::{Duration, Instant};

use keryx_node::{Agent, AgentOptions, Code, Did, Node};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    error::Result,
    load::{PAYLOAD, micros},
    report::{Aim, heading, median, row},
    server::{Server, TCP},
};

const TIME: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Tally {
    offered: f64,
    /// Of those served while the load lasted, in milliseconds.
    latencies: Vec<f64>,
    served: f64,
    refused: f64,
    refused_there: f64,
}

pub(crate) async fn run() -> Result<()> {
    // A link holds 256 calls, so one node refuses most of its own. Those of forty reach the skill.
    flood(1, 40).await?;
    flood(40, 1).await
}

async fn flood(nodes: usize, agents_each: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let server = Server::start(folder.path(), TCP, None).await?;
    let modest = server.client(&folder.path().join("modest")).await?;
    let mut greedy = Vec::new();
    let mut agents = Vec::new();
    for node in 0..nodes {
        let node = server.client(&folder.path().join(node.to_string())).await?;
        for name in 0..agents_each {
            agents.push(node.add_agent(&name.to_string(), AgentOptions::default()).await?);
        }
        greedy.push(node);
    }
    let (flood, few) = tokio::try_join!(
        offer(agents, server.did, 10_000.0),
        offer(vec![modest.default_agent()], server.did, 20.0)
    )?;
    let title = format!(
        "10,000 calls a second for 10 s, each with 2 s, to a skill that can serve 1,000. Nodes that send them: {nodes}"
    );
    heading(&title, "as named");
    let served = (flood.latencies.len() + few.latencies.len()) as f64 / TIME.as_secs_f64();
    row("served : the skill's capacity", (served, 1000.0), "/s", Aim::Over(800.0));
    let unserved = flood.offered - flood.served;
    row(
        "refused as overloaded : not served",
        (flood.refused, unserved),
        "",
        Aim::Other("all", flood.refused == unserved),
    );
    row("of those, by the skill's node", (flood.refused_there, flood.refused), "", Aim::None);
    row(
        "another peer's calls served : made",
        (few.served, few.offered),
        "",
        Aim::Other("all", few.served == few.offered),
    );
    row("their median latency : the skill's own time", (median(few.latencies), 50.0), "ms", Aim::None);
    futures::future::join_all(greedy.iter().chain([&modest]).map(Node::close)).await;
    Ok(())
}

/// Starts calls at a rate, whatever becomes of the earlier ones.
async fn offer(agents: Vec<Agent>, to: Did, per_second: f64) -> Result<Tally> {
    let started = Instant::now();
    let mut calls = JoinSet::new();
    let mut tally = Tally::default();
    while started.elapsed() < TIME {
        while tally.offered < per_second * started.elapsed().as_secs_f64() {
            let request = json!({"n": calls.len(), "text": "k".repeat(PAYLOAD)});
            let sent = Instant::now();
            let call = agents[calls.len() % agents.len()].call(to, "slow", request.clone()).timeout(DEADLINE);
            calls.spawn(async move {
                call.await.map(|answer| (answer.result == request, micros(sent) / 1e3, started.elapsed()))
            });
            tally.offered += 1.0;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    for outcome in calls.join_all().await {
        match outcome {
            Ok((false, ..)) => return Err("a reply differs from its request".into()),
            Ok((true, latency, at)) => {
                tally.served += 1.0;
                tally.latencies.extend((at < TIME).then_some(latency));
            }
            Err(error) if error.code() == Code::Overloaded => {
                tally.refused += 1.0;
                tally.refused_there += f64::from(error.message().contains("the skill"));
            }
            Err(_) => {}
        }
    }
    Ok(tally)
}
