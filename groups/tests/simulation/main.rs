//! The rules of groups, with real MLS, against a reference model: under loss, delay, partitions, clock skew,
//! crashes, restores, changes of key and of membership, and with a member that lies.
//!
//! `KERYX_SEED=N` runs one seed and prints its steps; `KERYX_SEEDS=N` runs that many.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
mod cases;
mod model;
mod network;
mod wire;
mod world;

use std::panic::catch_unwind;

use world::{Fault, World};

const SEEDS: u64 = 80;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Why a seed fails, if it does.
fn failure(seed: u64, fault: Option<Fault>) -> Option<String> {
    let panic = catch_unwind(|| World::run(seed, fault)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Some(text.unwrap_or_default().into())
}

#[test]
fn members_agree_on_every_message_and_on_who_they_are() {
    let seeds =
        setting("KERYX_SEED").map_or(0..setting("KERYX_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let failed: Vec<_> = seeds
        .filter(|seed| failure(*seed, None).inspect(|_| println!("KERYX_SEED={seed}")).is_some())
        .collect();
    assert!(failed.is_empty(), "failed with KERYX_SEED in {failed:?}");
}

/// The faults are the harness's own, so the rules under test stay as they ship.
#[test]
fn the_model_catches_a_broken_promise() {
    for (fault, finding) in [
        (Fault::ShowsBeforeSync, "a message is repeated"),
        (Fault::SendsBeforeSync, "a message was never written"),
        (Fault::SecretsSurviveARestore, "an honest member is flagged"),
        (Fault::ShowsInReverse, "an answer came first"),
        (Fault::DropsRelayedMessages, "a message is lost"),
        (Fault::TimersNeverFire, "membership differs"),
        (Fault::CopiesToFormerMembers, "a former member is sent something new"),
        (Fault::CopiesToNewcomers, "a newcomer is sent something old"),
    ] {
        let seed =
            (0..100).find(|seed| failure(*seed, Some(fault)).is_some_and(|text| text.contains(finding)));
        assert!(seed.is_some(), "{fault:?}");
    }
}
