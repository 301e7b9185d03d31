//! The Python SDK beside its peers' Python clients, and the TypeScript SDK beside it. `scripts/bench` has a program for each.

use std::{collections::HashMap, process::Stdio};

use tokio::process::Command;

use crate::{
    error::Result,
    process::keryx,
    report::{Aim, heading, row},
};

const RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/bench/run.sh");

/// Runs these programs, or with none those of this section, and gives the rates that they print.
pub(crate) async fn figures(programs: &[&str]) -> Result<HashMap<String, f64>> {
    let output = Command::new(RUN)
        .arg(keryx()?)
        .args(programs)
        .stderr(Stdio::inherit())
        .kill_on_drop(true)
        .output()
        .await?;
    if !output.status.success() {
        return Err("the Python benchmarks failed".into());
    }
    let mut figures = HashMap::new();
    for line in str::from_utf8(&output.stdout)?.lines() {
        figures.extend(serde_json::from_str::<HashMap<String, f64>>(line)?);
    }
    Ok(figures)
}

pub(crate) async fn run() -> Result<()> {
    let figures = figures(&[]).await?;
    heading(
        "From one SDK to the same, 1 KiB, every reply checked",
        "the peer that is named; only SLIM encrypts",
    );
    let rows = [
        ("Python calls, 32 in flight : SLIM with MLS", "keryx 32", "slim 32", Aim::RatioOver(6.0)),
        ("Python calls, 32 in flight : a2a-sdk", "keryx 32", "a2a 32", Aim::RatioOver(25.0)),
        ("Python calls, 32 in flight : NATS", "keryx 32", "nats 32", Aim::RatioOver(0.8)),
        ("Python calls, 32 in flight : uAgents", "keryx 32", "uagents 32", Aim::None),
        ("Python calls, 1 in flight : SLIM with MLS", "keryx 1", "slim 1", Aim::RatioOver(4.0)),
        ("Python calls, 1 in flight : a2a-sdk", "keryx 1", "a2a 1", Aim::None),
        ("Python calls, 1 in flight : NATS", "keryx 1", "nats 1", Aim::RatioOver(0.8)),
        ("Python calls, 1 in flight : uAgents", "keryx 1", "uagents 1", Aim::None),
        (
            "Python sends to delivered : JetStream syncing always",
            "delivered 256",
            "jetstream 256",
            Aim::RatioOver(2.0),
        ),
        (
            "Python sends to stored : JetStream syncing always",
            "stored 256",
            "jetstream 256",
            Aim::RatioOver(2.0),
        ),
        ("a2a-sdk through two nodes, 32 in flight : without", "bridged 32", "a2a 32", Aim::RatioOver(0.85)),
        ("a2a-sdk through two nodes, 1 in flight : without", "bridged 1", "a2a 1", Aim::RatioOver(0.8)),
        ("TypeScript calls, 32 in flight : Python", "typescript 32", "keryx 32", Aim::RatioOver(1.0)),
        ("TypeScript calls, 1 in flight : Python", "typescript 1", "keryx 1", Aim::None),
    ];
    for (name, ours, theirs, aim) in rows {
        match figures.get(ours).zip(figures.get(theirs)) {
            Some((ours, theirs)) => row(name, (*ours, *theirs), "/s", aim),
            None => println!("  {name:<56}NOT MEASURED"),
        }
    }
    Ok(())
}
