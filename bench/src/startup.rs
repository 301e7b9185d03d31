//! How soon a node is ready, and what it holds when idle.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::{
    error::Result,
    process::{Process, keryx},
    report::{Aim, heading, median, row},
};

const RUNS: usize = 15;
/// Long enough to join, publish and register with a mailbox.
const SETTLE: Duration = Duration::from_secs(5);

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut bare = Vec::new();
    let mut new = Vec::new();
    let mut again = Vec::new();
    for run in 0..RUNS {
        let started = Instant::now();
        Command::new(keryx()?).arg("--version").output().await?;
        bare.push(started.elapsed().as_secs_f64() * 1e3);
        for samples in [&mut new, &mut again] {
            let started = Instant::now();
            let node = Process::node(&folder.path().join(run.to_string()), &[]).await?;
            samples.push(started.elapsed().as_secs_f64() * 1e3);
            node.kill().await?;
        }
    }
    heading(&format!("From exec to a listening node and API (median of {RUNS})"), "keryx --version");
    let bare = median(bare);
    for (name, ms) in [("new home folder", median(new)), ("after SIGKILL", median(again))] {
        row(name, (ms, bare), "ms", Aim::Under(300.0));
    }

    let host = Process::node(&folder.path().join("host"), &["--serve", "relay,mailbox"]).await?;
    let address = host.text("/addresses/0")?;
    let node =
        Process::node(&folder.path().join("idle"), &["--relay", address, "--mailbox", address]).await?;
    let waiting = Process::waiting(Command::new(keryx()?).args(["demo", "--count-words"]))?;
    tokio::time::sleep(SETTLE).await;
    heading("Resident memory when idle", "the same binary, waiting for input with no node");
    let floor = waiting.resident()?;
    for (name, megabytes) in
        [("node with a relay and a mailbox", node.resident()?), ("its host", host.resident()?)]
    {
        row(name, (megabytes, floor), "MB", Aim::None);
    }
    row("the node's own, without shared code", (node.private()?, waiting.private()?), "MB", Aim::None);
    row("the node's computing : one core", (node.busy(4 * SETTLE).await?, 100.0), "%", Aim::Under(1.0));
    Ok(())
}
