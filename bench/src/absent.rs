//! An idle sender with mail for many recipients that are off.

use std::{path::PathBuf, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{Agent, AgentOptions, Did, Node};

use crate::{
    error::Result,
    process::Process,
    report::{Aim, heading, row},
};

const NODES: usize = 90;
/// So few that the host is among the holders of every record.
const NODES_AT_ONCE: usize = 10;
const AGENTS: usize = 10;
const AT_ONCE: usize = 64;
/// For the quick retries after a first failure to end.
const SETTLING: Duration = Duration::from_mins(1);
const WATCHED: Duration = Duration::from_mins(1);

pub(crate) async fn run() -> Result<()> {
    heading("A sender with mail for 900 agents on 90 nodes that are off, in its second minute", "one core");
    row("Its computing, if a mailbox has their mail", (measure(true).await?, 100.0), "%", Aim::Under(0.5));
    row("If they have no mailbox", (measure(false).await?, 100.0), "%", Aim::Under(0.5));
    Ok(())
}

async fn measure(has_mailbox: bool) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let flags: &[&str] = if has_mailbox { &["--serve", "mailbox"] } else { &[] };
    let host = Process::node(&folder.path().join("host"), flags).await?;
    let way_in = host.text("/addresses/1")?;
    let visits = stream::iter(0..NODES)
        .map(|number| publish_and_leave(folder.path().join(number.to_string()), way_in));
    let recipients: Vec<Did> = visits.buffer_unordered(NODES_AT_ONCE).try_concat().await?;
    let sender = Process::node(&folder.path().join("sender"), &["--join", way_in]).await?;
    let goal: &[&str] = if has_mailbox { &["--wait", "stored"] } else { &[] };
    let send =
        async |to: Did| sender.ask(&[&["send", &to.to_string(), "hello"], goal].concat()).await.map(drop);
    stream::iter(recipients).map(send).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    tokio::time::sleep(SETTLING).await;
    sender.busy(WATCHED).await
}

async fn publish_and_leave(home: PathBuf, way_in: &str) -> Result<Vec<Did>> {
    let node = Node::builder(home).listen("127.0.0.1:0").join(way_in).start().await?;
    let mut agents = Vec::new();
    for number in 0..AGENTS {
        agents.push(node.add_agent(&format!("agent-{number}"), AgentOptions::default()).await?);
    }
    for agent in &agents {
        agent.published().await?;
    }
    node.close().await;
    Ok(agents.iter().map(Agent::did).collect())
}
