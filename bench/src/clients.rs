//! One host that is the relay and the mailbox of a thousand nodes.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{Path, Skill, State, Who};
use keryx_testnet::{Group, Layout, Mode, Testnet};
use serde_json::json;

use crate::{
    error::Result,
    process::Process,
    report::{Aim, heading, row},
};

const CLIENTS: usize = 1000;
/// So many are stopped, to be sent mail.
const ABSENT: usize = 50;
const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_mins(2);

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let host = Process::node(folder.path(), &["--serve", "relay,mailbox"]).await?;
    let mut clients = Group::new("clients", CLIENTS);
    clients.hidden = true;
    let mut layout = Layout::new(vec![clients]);
    layout.mode = Mode::Loopback;
    layout.join = vec![host.text("/addresses/1")?.into()];
    let net = Testnet::new(layout)?;
    let measured = measure(&host, &net).await;
    net.close().await;
    measured
}

async fn measure(host: &Process, net: &Testnet) -> Result<()> {
    let alone = host.resident()?;
    net.start().await?;
    let peers = host.ask(&["status"]).await?["peers"].as_f64().unwrap_or(0.0);
    let busy = host.busy(Duration::from_secs(10)).await?;
    heading("A host of 1,000 nodes that cannot be dialled, over TCP", "as named");
    row("connected : started", (peers, CLIENTS as f64), "", Aim::Over(CLIENTS as f64));
    row("its memory : with none", (host.resident()?, alone), "MB", Aim::None);
    row("its computing while they are idle : one core", (busy, 100.0), "%", Aim::None);

    let agent = |node: usize| net.node(node % CLIENTS).map(|node| node.default_agent());
    let call = async |node| {
        let caller = agent(node)?;
        let called = agent(node + 1)?;
        called.serve(Skill::new("echo", "", async |request, _| Ok(request))).await?;
        called.allow(Who::Did(caller.did())).await?;
        let answer = caller.call(called.did(), "echo", json!(node)).await;
        Result::Ok(answer.is_ok_and(|answer| answer.result == node && answer.path == Path::Relay))
    };
    let answered = count(0..CLIENTS, call).await?;
    row(
        "calls by relay, one to each, answered : made",
        (answered, CLIENTS as f64),
        "",
        Aim::Over(CLIENTS as f64),
    );

    let absent: Vec<_> = (0..ABSENT).collect();
    net.crash(&absent).await;
    let store = async |node| {
        let sender = agent(ABSENT + node)?;
        let id = sender.send(net.agents(node % ABSENT)[0], "while you were out").await?.id;
        Result::Ok((sender.wait(id, State::Stored).await.map(|_| id)?, sender))
    };
    let stored: Vec<_> = stream::iter(0..4 * ABSENT).map(store).buffered(ABSENT).try_collect().await?;
    net.restart(&absent).await?;
    let arrives = async |at: usize| {
        let (id, sender) = &stored[at];
        Ok(matches!(tokio::time::timeout(PATIENCE, sender.wait(*id, State::Delivered)).await, Ok(Ok(_))))
    };
    let delivered = count(0..stored.len(), arrives).await?;
    let sent = stored.len() as f64;
    row("messages by mailbox delivered : sent", (delivered, sent), "", Aim::Over(sent));
    row("its peak memory : with none", (host.peak()?, alone), "MB", Aim::None);
    Ok(())
}

async fn count(all: std::ops::Range<usize>, succeeds: impl AsyncFn(usize) -> Result<bool>) -> Result<f64> {
    let outcomes = stream::iter(all).map(|one| succeeds(one)).buffer_unordered(AT_ONCE);
    outcomes.try_fold(0.0, async |count, succeeded| Ok(count + f64::from(succeeded))).await
}
