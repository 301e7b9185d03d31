//! A group of ten beside SLIM's, and what a change of membership costs.

use crate::{
    error::Result,
    membership, python,
    report::{Aim, heading, row},
};

pub(crate) async fn run() -> Result<()> {
    membership::run()?;
    let figures = python::figures(&["groups"]).await?;
    heading(
        "One Python program writes 1 KiB messages to a group of 10; 32 or 256 in flight, whichever is faster",
        "SLIM's MLS group, which keeps nothing on disk",
    );
    let best = |name: String| {
        let rates = figures.iter().filter(|(key, _)| key.starts_with(&name)).map(|(_, rate)| *rate);
        rates.reduce(f64::max).ok_or_else(|| format!("{name} was not measured"))
    };
    for (name, goal) in [
        ("group messages, held by all nine others : SLIM", "held"),
        ("group messages, read by nine programs : SLIM", "read"),
    ] {
        row(name, (best(format!("keryx {goal}"))?, best(format!("slim {goal}"))?), "/s", Aim::RatioOver(1.0));
    }
    Ok(())
}
