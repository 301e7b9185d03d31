//! An agent on three nodes, through a deploy and through crashes. `scripts/bench/with_replicas.py` drives it.

use crate::{
    error::Result,
    python::figures,
    report::{Aim, heading, row},
};

pub(crate) async fn run() -> Result<()> {
    let figures = figures(&["replicas"]).await?;
    let figure = |name: &str| figures.get(name).copied().ok_or_else(|| format!("{name} was not measured"));

    heading("A skill that runs 4 calls of 50 ms at once, on three nodes", "the same on one");
    row("Calls on three nodes : on one", (figure("three")?, figure("one")?), "/s", Aim::RatioOver(2.7));

    heading("32 calls in flight to three nodes, half of them idempotent", "all the calls of that load");
    let counts = [
        ("failed in a rolling restart of every node and worker", "rolling failed", "rolling calls"),
        ("idempotent, and failed after a kill -9", "idempotent failed", "killed calls"),
        ("not idempotent, and ran twice", "ran twice", "killed calls"),
    ];
    for (name, count, all) in counts {
        row(name, (figure(count)?, figure(all)?), "calls", Aim::Other("none", figure(count)? == 0.0));
    }
    row(
        "not idempotent, and failed",
        (figure("others failed")?, figure("killed calls")?),
        "calls",
        Aim::None,
    );

    heading("kill -9 of a worker and of a node, at the home and at a replica", "the aim");
    row("the longest that any call took", (figure("longest")?, 2.0), "s", Aim::Under(2.0));
    Ok(())
}
