//! Durable sends, synced at both ends, against what the disk does one sync at a time.

use std::{fs::File, io::Write, path::Path, process::Stdio, time::Instant};

use futures::StreamExt;
use keryx_node::{Did, Node, State};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::Semaphore,
};

use crate::{
    error::Result,
    load::{PAYLOAD, repeat, round},
    process::Process,
    report::{Aim, heading, median, row},
    server::{Server, TCP},
};

const IN_FLIGHT: usize = 256;
const ROUNDS: usize = 3;
const LINES: usize = 20_000;

pub(crate) async fn run() -> Result<()> {
    let title =
        format!("Durable sends of 1 KiB, {IN_FLIGHT} in flight (medians of {ROUNDS} rounds, in turn)");
    heading(&title, "appending 1 KiB to a file and syncing it, one at a time");
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    for goal in [State::Delivered, State::Stored] {
        let path = |name: &str| path(&format!("{goal}/{name}"));
        let host = Process::mailbox(&path("host")).await?;
        let mailbox = if goal == State::Stored { Some(host.text("/addresses/1")?) } else { None };
        let server = Server::start(&path(""), TCP, mailbox).await?;
        let node = server.client(&path("library")).await?;
        let to = server.did;
        let way_in = mailbox.map_or_else(|| server.process.text("/address"), Ok)?;
        let sender = Process::node(&path("command"), &["--join", way_in]).await?;
        sender.ask(&["resolve", &to.to_string()]).await?;
        let _server =
            if goal == State::Stored { server.process.kill().await.map(|()| None)? } else { Some(server) };

        let mut rounds = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            rounds[0].push(send(&node, to, goal).await?);
            rounds[1].push(send_lines(&sender, to, goal, IN_FLIGHT).await?);
            rounds[2].push(send_lines(&sender, to, goal, LINES).await?);
            rounds[3].push(single_syncs(&path("synced"))?);
        }
        let agent = node.default_agent();
        let sent = agent.outbox().count().await + 2 * ROUNDS * LINES;
        if goal == State::Delivered && agent.call(to, "unread", ().into()).await?.result != sent {
            return Err("the inbox does not hold what was sent".into());
        }
        let [library, lines, unpaced, disk] = rounds.map(median);
        row(&format!("Rust sends to {goal} : single syncs"), (library, disk), "/s", Aim::RatioOver(4.0));
        row(&format!("send --lines to {goal} : single syncs"), (lines, disk), "/s", Aim::RatioOver(4.0));
        row("the same from a file, as far ahead as it goes", (unpaced, disk), "/s", Aim::None);
        node.close().await;
    }
    Ok(())
}

async fn send(node: &Node, to: Did, goal: State) -> Result<f64> {
    let agent = node.default_agent();
    let one = move |_| {
        let agent = agent.clone();
        async move { Ok(agent.wait(agent.send(to, "k".repeat(PAYLOAD)).await?.id, goal).await.map(drop)?) }
    };
    Ok(repeat(IN_FLIGHT, round(), one).await?.per_second)
}

/// It is given a new line for each that it reports, so that no more than `window` are in flight.
async fn send_lines(sender: &Process, to: Did, goal: State, window: usize) -> Result<f64> {
    let started = Instant::now();
    let room = Semaphore::new(window);
    let mut command = sender.command(&["send", &to.to_string(), "--lines", "--wait", &goal.to_string()]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    let room = &room;
    let line = "k".repeat(PAYLOAD) + "\n";
    let reached = format!("\"state\":\"{goal}\"");
    let write = async move {
        let mut left = LINES;
        while left > 0 {
            room.acquire().await?.forget();
            let count = 1 + room.forget_permits(left.min(IN_FLIGHT) - 1);
            input.write_all(line.repeat(count).as_bytes()).await?;
            left -= count;
        }
        Result::Ok(())
    };
    let read = async {
        let mut lines = BufReader::with_capacity(1 << 16, output).lines();
        for count in 0..LINES {
            if !lines.next_line().await?.is_some_and(|line| line.contains(&reached)) {
                return Err(format!("only {count} lines were {goal}").into());
            }
            room.add_permits(1);
        }
        Ok(LINES as f64 / started.elapsed().as_secs_f64())
    };
    tokio::try_join!(write, read).map(|((), rate)| rate)
}

fn single_syncs(path: &Path) -> Result<f64> {
    let mut file = File::create(path)?;
    let started = Instant::now();
    let mut count = 0u32;
    while started.elapsed() < round() / 2 {
        file.write_all(&[b'k'; PAYLOAD])?;
        file.sync_data()?;
        count += 1;
    }
    Ok(f64::from(count) / started.elapsed().as_secs_f64())
}
