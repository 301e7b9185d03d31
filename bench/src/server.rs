//! The process that the Rust library's calls and messages go to.

use std::{path::Path, time::Duration};

use futures::{FutureExt, TryStreamExt};
use keryx_node::{Agent, Did, Node, Skill, Who};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::{error::Result, load::PAYLOAD, process::Process};

pub(crate) const TCP: &str = "/ip4/127.0.0.1/tcp/0";
pub(crate) const QUIC: &str = "/ip4/127.0.0.1/udp/0/quic-v1";
/// The skill `slow` can serve 1,000 calls a second.
const SLOW_CONCURRENCY: usize = 50;
const SLOW_TIME: Duration = Duration::from_millis(50);
/// The skill `job` can finish 100 jobs a second.
pub(crate) const JOB_CONCURRENCY: usize = 100;
pub(crate) const JOB_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) did: Did,
    join_address: String,
}

impl Server {
    /// With a `host`, it is reached only through that.
    pub(crate) async fn start(folder: &Path, listen: &str, host: Option<&str>) -> Result<Self> {
        let process = Process::own(folder, &[&["serve-calls", listen], host.as_slice()].concat()).await?;
        let join_address = host.map_or_else(|| process.text("/address"), Ok)?.into();
        Ok(Self { did: process.text("/did")?.parse()?, join_address, process })
    }

    /// A node in this process that only dials out.
    pub(crate) async fn client(&self, home: &Path) -> Result<Node> {
        let node = Node::builder(home).listen("none").join(&self.join_address).start().await?;
        echo(node.default_agent(), self.did, 0).await?;
        Ok(node)
    }
}

/// Calls a typed skill, and checks its reply.
pub(crate) async fn echo(agent: Agent, to: Did, number: usize) -> Result<()> {
    const TEXT: &[u8] = &[b'k'; PAYLOAD];
    let reply = agent.call(to, "echo", json!({"n": number, "text": str::from_utf8(TEXT)?})).await?.result;
    if reply["n"].as_u64() != Some(number as u64) || reply["text"].as_str().map(str::as_bytes) != Some(TEXT) {
        return Err("a reply differs from its request".into());
    }
    Ok(())
}

/// It ends when its standard input does.
pub(crate) async fn serve(listen: &str, hosts: &[&str]) -> Result<()> {
    let node = hosts
        .iter()
        .fold(Node::builder("server").listen(listen), |node, host| node.join(host))
        .start()
        .await?;
    let schema = json!({
        "type": "object",
        "properties": {"n": {"type": "integer"}, "text": {"type": "string", "maxLength": 2 * PAYLOAD}},
        "required": ["n", "text"],
        "additionalProperties": false,
    });
    let echo = Skill::new("echo", "Returns its request", async |request, _| Ok(request));
    let slow = Skill::new("slow", "Returns its request after a while", async |request, _| {
        tokio::time::sleep(SLOW_TIME).await;
        Ok(request)
    });
    let job = Skill::new("job", "Returns its request after a second", async |request, _| {
        tokio::time::sleep(JOB_TIME).await;
        Ok(request)
    });
    let agent = node.default_agent();
    for skill in [echo, slow.concurrency(SLOW_CONCURRENCY), job.concurrency(JOB_CONCURRENCY)] {
        agent.serve(skill.input(schema.clone()).output(schema.clone())).await?;
    }
    let reader = agent.clone();
    let unread = move |_, _| {
        reader.unread().try_fold(0, async |count, _| Ok(count + 1)).map(|count| Ok(json!(count?)))
    };
    agent.serve(Skill::new("unread", "Counts the messages in its inbox", unread)).await?;
    agent.allow(Who::Anyone).await?;
    if !hosts.is_empty() {
        agent.published().await?;
    }
    stand_by(&node).await
}

/// Says where the node is, and waits for the end of standard input.
pub(crate) async fn stand_by(node: &Node) -> Result<()> {
    println!("{}", json!({"address": node.addresses().first(), "did": node.default_agent().did()}));
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}
