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

/// Whether a seed's end was judged, or why it fails.
fn run(seed: u64, fault: Option<Fault>) -> Result<bool, String> {
    catch_unwind(|| World::run(seed, fault)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().into()
    })
}

#[test]
fn members_agree_on_every_message_and_on_who_they_are() {
    let seeds =
        setting("KERYX_SEED").map_or(0..setting("KERYX_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let mut failed = Vec::new();
    let mut split = Vec::new();
    for seed in seeds.clone() {
        match run(seed, None) {
            Ok(true) => {}
            Ok(false) => split.push(seed),
            Err(_) => {
                println!("failed with KERYX_SEED={seed}");
                failed.push(seed);
            }
        }
    }
    println!("these seeds ended in a split: {split:?}");
    assert!(failed.is_empty(), "failed with KERYX_SEED in {failed:?}");
    assert!(split.len() <= seeds.count().div_ceil(100), "too many seeds were not judged");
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
        (Fault::TimersNeverFire, "a message is lost"),
        (Fault::CopiesToFormerMembers, "a former member is sent something new"),
        (Fault::CopiesToNewcomers, "a newcomer is sent something old"),
    ] {
        let is_caught = |seed| run(seed, Some(fault)).is_err_and(|text| text.contains(finding));
        assert!((0..100).any(is_caught), "{fault:?}");
    }
}
