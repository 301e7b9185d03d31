//! The delivery rules against a reference model, under loss, duplication, reordering, partitions,
//! clock skew, and crashes that discard unsynced writes.
//!
//! One test acts in a random order, so the rules must hold under any courier. Another does only what the
//! node's own courier decides, so that must get every message through.
//! `KERYX_SEED=N` runs one seed; `KERYX_SEEDS=N` runs that many.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod machine;
mod model;
mod world;

use std::panic::catch_unwind;

use world::{Fault, World};

const SEEDS: u64 = 3000;
const SCHEDULED_SEEDS: u64 = 300;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn run_seeds(count: u64, run: fn(World)) {
    let seeds =
        setting("KERYX_SEED").map_or(0..setting("KERYX_SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    std::thread::scope(|scope| {
        for parity in 0..2 {
            let seeds = seeds.clone().filter(move |seed| seed % 2 == parity);
            scope.spawn(move || {
                for seed in seeds {
                    assert!(
                        catch_unwind(|| run(World::new(seed, None))).is_ok(),
                        "failed with KERYX_SEED={seed}"
                    );
                }
            });
        }
    });
}

#[test]
fn every_message_arrives_once_and_in_order_and_every_state_is_true() {
    run_seeds(SEEDS, World::run);
}

#[test]
fn the_nodes_own_courier_gets_every_message_through() {
    run_seeds(SCHEDULED_SEEDS, World::run_on_schedule);
    for fault in [Fault::MailboxesAreNeverChecked, Fault::CourierForgetsItsOffers] {
        let is_caught = |seed| catch_unwind(|| World::new(seed, Some(fault)).run_on_schedule()).is_err();
        assert!((0..300).any(is_caught), "{fault:?}");
    }
}

/// The faults are the harness's own, so the rules under test stay as they ship.
#[test]
fn the_model_catches_a_broken_promise() {
    for fault in [
        Fault::RecipientAnswersBeforeSync,
        Fault::HostAnswersBeforeSync,
        Fault::OrderIsIgnored,
        Fault::StreamsAreReused,
        Fault::HostDeniesAFetch,
        Fault::LiveOffersAreForgotten,
    ] {
        assert!(
            (0..300).any(|seed| catch_unwind(|| World::new(seed, Some(fault)).run()).is_err()),
            "{fault:?}"
        );
    }
}
