//! Encrypted calls to a typed skill between two processes, with policy and schema checks on.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use keryx_node::{Agent, Did, Node, Skill};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{Result, heading, median, process::Process, row};

const PAYLOAD: usize = 1024;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);

pub(crate) async fn run() -> Result<()> {
    let title = format!("Calls a second, 1 KiB each way, every reply checked (median of {ROUNDS} rounds)");
    heading(&title, "a bare TCP echo between the same processes: no encryption, JSON or checks");
    for (transport, listen) in [("TCP", "/ip4/127.0.0.1/tcp/0"), ("QUIC", "/ip4/127.0.0.1/udp/0/quic-v1")] {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(std::env::current_exe()?);
        let server = Process::start(command.args(["serve-calls", listen]).current_dir(&folder)).await?;
        let node = Node::builder(folder.path().join("caller"))
            .listen("none")
            .join(server.text("/address")?)
            .start()
            .await?;
        let (agent, to, echo) = (node.default_agent(), server.text("/did")?.parse()?, server.text("/echo")?);
        call_for(&agent, to, 1, ROUND / 4).await?;
        for in_flight in [32, 1] {
            let (mut ours, mut floor) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                ours.push(call_for(&agent, to, in_flight, ROUND).await?);
                floor.push(echo_for(echo, in_flight, ROUND / 2).await?);
            }
            let ours = median(ours);
            let target = (in_flight == 32).then_some(("at least 12,000", ours >= 12_000.0));
            row(&format!("{transport}, {in_flight} in flight"), (ours, median(floor)), "/s", target);
        }
        node.close().await;
    }
    Ok(())
}

/// The other process. It ends when its standard input does.
pub(crate) async fn serve(listen: &str) -> Result<()> {
    let node = Node::builder("server").listen(listen).start().await?;
    let schema = json!({
        "type": "object",
        "properties": {"n": {"type": "integer"}, "text": {"type": "string", "maxLength": 2 * PAYLOAD}},
        "required": ["n", "text"],
        "additionalProperties": false,
    });
    let agent = node.default_agent();
    agent
        .serve(
            Skill::new("echo", "Returns its request", async |request, _| Ok(request))
                .input(schema.clone())
                .output(schema),
        )
        .await?;
    agent.allow(keryx_node::Who::Anyone).await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!(
        "{}",
        json!({"address": node.addresses().first(), "did": agent.did(), "echo": listener.local_addr()?.to_string()})
    );
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let (mut input, mut output) = stream.split();
            let _ = tokio::io::copy(&mut input, &mut output).await;
        }
    });
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

async fn call_for(agent: &Agent, to: Did, in_flight: usize, time: Duration) -> Result<f64> {
    let started = Instant::now();
    let workers = (0..in_flight).map(|_| {
        let (agent, text) = (agent.clone(), "k".repeat(PAYLOAD));
        tokio::spawn(async move {
            let mut calls = 0u32;
            while started.elapsed() < time {
                let reply = agent.call(to, "echo", json!({"n": calls, "text": text})).await?.result;
                if reply["n"] != calls || reply["text"] != text {
                    return Err("a reply differs from its request".into());
                }
                calls += 1;
            }
            Result::Ok(calls)
        })
    });
    let calls = try_join_all(workers).await?.into_iter().sum::<Result<u32>>()?;
    Ok(f64::from(calls) / started.elapsed().as_secs_f64())
}

async fn echo_for(address: &str, in_flight: usize, time: Duration) -> Result<f64> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (started, mut echoes, mut reply) = (Instant::now(), 0u32, [0; PAYLOAD]);
    stream.write_all(&vec![b'k'; in_flight * PAYLOAD]).await?;
    while started.elapsed() < time {
        stream.read_exact(&mut reply).await?;
        stream.write_all(&reply).await?;
        echoes += 1;
    }
    Ok(f64::from(echoes) / started.elapsed().as_secs_f64())
}
