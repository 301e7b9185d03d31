//! Durable sends, synced at both ends, against what the disk does one sync at a time.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::Instant,
};

use keryx_node::{Did, Node, State};

use crate::{
    Aim, Result, heading,
    load::{PAYLOAD, repeat, round},
    median,
    process::Process,
    row,
    server::{Server, TCP},
};

const IN_FLIGHT: usize = 256;
const ROUNDS: usize = 3;
const LINES: usize = 25_000;

pub(crate) async fn run() -> Result<()> {
    let title =
        format!("Durable sends of 1 KiB, {IN_FLIGHT} in flight (medians of {ROUNDS} rounds, in turn)");
    heading(&title, "appending 1 KiB to a file and syncing it, one at a time");
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    fs::write(path("lines"), (0..LINES).map(|number| format!("{number:0PAYLOAD$}\n")).collect::<String>())?;
    for goal in [State::Delivered, State::Stored] {
        let path = |name: &str| path(&format!("{goal}/{name}"));
        fs::create_dir_all(path("host"))?;
        fs::write(path("host/keryx.toml"), "limits.mailbox_bytes_per_agent = 4_000_000_000")?;
        let host = Process::node(&path("host"), &["--serve", "mailbox"]).await?;
        let mailbox = Some(host.text("/addresses/1")?).filter(|_| goal == State::Stored);
        let server = Server::start(&path(""), TCP, mailbox).await?;
        let (node, to) = (server.client(&path("library")).await?, server.did);
        let way_in = mailbox.map_or_else(|| server.process.text("/address"), Ok)?;
        let sender = Process::node(&path("command"), &["--join", way_in]).await?;
        sender.ask(&["resolve", &to.to_string()]).await?;
        let _server =
            if goal == State::Stored { server.process.kill().await.map(|()| None)? } else { Some(server) };

        let mut rounds = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            rounds[0].push(send(&node, to, goal).await?);
            rounds[1].push(send_lines(&sender, &folder.path().join("lines"), to, goal).await?);
            rounds[2].push(single_syncs(&path("synced"))?);
        }
        let [library, lines, disk] = rounds.map(median);
        row(&format!("Rust sends to {goal} : single syncs"), (library, disk), "/s", Aim::RatioOver(4.0));
        row(&format!("send --lines to {goal} : single syncs"), (lines, disk), "/s", Aim::RatioOver(4.0));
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

async fn send_lines(sender: &Process, lines: &Path, to: Did, goal: State) -> Result<f64> {
    let (started, goal) = (Instant::now(), goal.to_string());
    let output = sender
        .command(&["send", &to.to_string(), "--lines", "--wait", &goal])
        .stdin(File::open(lines)?)
        .output()
        .await?;
    let rate = LINES as f64 / started.elapsed().as_secs_f64();
    match str::from_utf8(&output.stdout)?.matches(&format!("\"state\":\"{goal}\"")).count() {
        LINES => Ok(rate),
        count => Err(format!("only {count} lines were {goal}").into()),
    }
}

fn single_syncs(path: &Path) -> Result<f64> {
    let (mut file, started, mut count) = (File::create(path)?, Instant::now(), 0u32);
    while started.elapsed() < round() / 2 {
        file.write_all(&[b'k'; PAYLOAD])?;
        file.sync_data()?;
        count += 1;
    }
    Ok(f64::from(count) / started.elapsed().as_secs_f64())
}
