//! An agent on four nodes, with one quota, under loss, delay, partitions, crashes and changes of home.
//!
//! The rules are the node's own: `Limit::lend`, `Lease`, `Version` and `Tenure::judge`.
//! `KERYX_SEED=N` runs one seed; `KERYX_SEEDS=N` runs that many.
#![allow(clippy::unwrap_used, clippy::panic)]

mod world;

use std::panic::catch_unwind;

use world::{Fault, QUOTA, World};

const SEEDS: u64 = 500;

fn seeds() -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    setting("KERYX_SEED").map_or(0..setting("KERYX_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1)
}

#[test]
fn no_quota_is_exceeded_and_one_home_is_left() {
    for seed in seeds() {
        assert!(catch_unwind(|| World::new(seed, None).run()).is_ok(), "failed with KERYX_SEED={seed}");
    }
}

#[test]
fn with_every_node_up_the_whole_quota_can_be_used() {
    for seed in seeds() {
        assert_eq!(World::new(seed, None).spend_all(), QUOTA, "KERYX_SEED={seed}");
    }
}

#[test]
fn each_planted_fault_is_caught() {
    use Fault::*;
    for fault in
        [RepaysTwice, RepaysToAnyHome, LoansNeverEnd, HeedsAnyHome, PromotesWithoutClaim, ForgetsCounts]
    {
        let is_caught = (0..SEEDS).any(|seed| catch_unwind(|| World::new(seed, Some(fault)).run()).is_err());
        assert!(is_caught, "{fault:?}");
    }
}
