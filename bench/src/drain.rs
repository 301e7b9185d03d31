//! Draining a long backlog from a mailbox: the cost of a message must not grow with the queue.

use std::{fs, process::Stdio, time::Instant};

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    error::Result,
    process::Process,
    report::{Aim, heading, row},
};

const SMALL: usize = 100_000;
const LARGE: usize = 1_000_000;

struct Drained {
    microseconds_each: f64,
    /// Peak megabytes of the sender, the host and the recipient.
    peaks: [f64; 3],
}

pub(crate) async fn run() -> Result<()> {
    let small = drain(SMALL).await?;
    let large = drain(LARGE).await?;
    heading(
        "Draining 1,000,000 messages of 100 bytes from a mailbox, to printed and acknowledged",
        "the same with 100,000",
    );
    let costs = (large.microseconds_each, small.microseconds_each);
    row("Draining 1,000,000 messages, time for each : 100,000", costs, "µs", Aim::RatioUnder(1.5));
    for (index, name) in
        ["sender's peak memory", "host's peak memory", "recipient's peak memory"].into_iter().enumerate()
    {
        row(name, (large.peaks[index], small.peaks[index]), "MB", Aim::None);
    }
    Ok(())
}

async fn drain(count: usize) -> Result<Drained> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let host = Process::mailbox(&path("host")).await?;
    let arguments = ["--mailbox", host.text("/addresses/1")?];
    let alice = Process::node(&path("alice"), &arguments).await?;
    let bob = Process::node(&path("bob"), &arguments).await?;
    // It returns once the change is published.
    bob.ask(&["agent", "allow", "default", alice.did()?, "--timeout", "60"]).await?;
    let to = bob.did()?.to_owned();
    bob.kill().await?;

    let text = |number: usize| format!("{number:0100}");
    fs::write(path("lines"), (0..count - 1).map(|number| text(number) + "\n").collect::<String>())?;
    if !alice
        .command(&["send", &to, "--lines"])
        .stdin(fs::File::open(path("lines"))?)
        .stdout(Stdio::null())
        .status()
        .await?
        .success()
    {
        return Err("the messages could not be queued".into());
    }
    alice.ask(&["send", &to, &text(count - 1), "--wait", "stored"]).await?;
    let sender = alice.peak()?;
    alice.kill().await?;

    let started = Instant::now();
    let bob = Process::node(&path("bob"), &arguments).await?;
    let mut reader = bob.command(&["inbox", "--follow", "--ack"]).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(reader.stdout.take().ok_or("no output")?).lines();
    for number in 0..count {
        if !lines.next_line().await?.is_some_and(|line| line.contains(&text(number))) {
            return Err(format!("message {number} is missing or out of order").into());
        }
    }
    Ok(Drained {
        microseconds_each: started.elapsed().as_secs_f64() * 1e6 / count as f64,
        peaks: [sender, host.peak()?, bob.peak()?],
    })
}
