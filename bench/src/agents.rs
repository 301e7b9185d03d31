//! Ten thousand agents on one node.

use std::time::{Duration, Instant};

use keryx_node::{AgentOptions, Node};

use crate::{
    error::Result,
    process::Process,
    report::{Aim, heading, row},
};

const AGENTS: usize = 10_000;
const WATCHED: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_mins(5);

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let node = Node::builder(path("many")).listen("none").start().await?;
    for number in 1..AGENTS {
        node.add_agent(&format!("agent-{number}"), AgentOptions::default()).await?;
    }
    node.close().await;

    let peer = Process::node(&path("peer"), &[]).await?;
    let mut seconds = Vec::new();
    let mut nodes = Vec::new();
    for name in ["one", "many"] {
        let started = Instant::now();
        nodes.push(Process::node(&path(name), &["--join", peer.text("/addresses/1")?]).await?);
        seconds.push(started.elapsed().as_secs_f64());
    }
    let started = Instant::now();
    let busy = nodes[1].busy(WATCHED).await?;
    while published(&nodes[1]).await? < AGENTS {
        if started.elapsed() > PATIENCE {
            return Err("some agents were not published".into());
        }
        tokio::time::sleep(WATCHED / 5).await;
    }

    heading(
        "A node with 10,000 agents, started on a new port so that all must be published again",
        "a node with one; or as named",
    );
    row("from exec to ready", (1e3 * seconds[1], 1e3 * seconds[0]), "ms", Aim::Under(5000.0));
    row("peak memory", (nodes[1].peak()?, nodes[0].peak()?), "MB", Aim::Under(300.0));
    let rate = AGENTS as f64 / started.elapsed().as_secs_f64();
    row(
        "published again : the pace",
        (rate, 160.0),
        "/s",
        Aim::Other("paced", (1.0..=176.0).contains(&rate)),
    );
    row("computing meanwhile : one core", (busy, 100.0), "%", Aim::None);
    Ok(())
}

async fn published(node: &Process) -> Result<usize> {
    let status = node.ask(&["status"]).await?;
    Ok(status["agents"]
        .as_array()
        .ok_or("no agents")?
        .iter()
        .filter(|agent| agent["published"] == true)
        .count())
}
