//! The checks on valid inputs with seeded damage, and on every input that a fuzzer has ever failed them with.

use std::{fs, path::Path};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::{TARGETS, Target};

#[derive(Debug, Clone)]
enum Damage {
    Set(u8),
    Insert(Vec<u8>),
    Remove(usize),
    Repeat(usize),
    Cut,
}

fn damage() -> impl Strategy<Value = (Index, Damage)> {
    // The heads of CBOR's longest and endless items, and what ends a token in text.
    let telling = select(&b"\x00\x1b\x3b\x5b\x7b\x9b\xbb\x5f\x9f\xbf\xf6\xff\"\\\n{[%:/."[..]);
    let kind = prop_oneof![
        3 => any::<u8>().prop_map(Damage::Set),
        3 => telling.prop_map(Damage::Set),
        1 => vec(any::<u8>(), 1..9).prop_map(Damage::Insert),
        1 => (1..40usize).prop_map(Damage::Remove),
        1 => (1..40usize).prop_map(Damage::Repeat),
        1 => Just(Damage::Cut),
    ];
    (any::<Index>(), kind)
}

fn apply(mut bytes: Vec<u8>, (place, damage): (Index, Damage)) -> Vec<u8> {
    let at = place.index(bytes.len() + 1);
    let until = |count: usize| (at + count).min(bytes.len());
    let (end, new) = match damage {
        Damage::Set(byte) => (until(1), vec![byte]),
        Damage::Insert(new) => (at, new),
        Damage::Remove(count) => (until(count), Vec::new()),
        Damage::Repeat(count) => (at, bytes[at..until(count)].to_vec()),
        Damage::Cut => (bytes.len(), Vec::new()),
    };
    bytes.splice(at..end, new);
    bytes
}

/// What a fuzzer has failed `target` with. Git keeps no empty folder.
fn findings(target: &str) -> impl Iterator<Item = Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(target);
    fs::read_dir(folder).into_iter().flatten().map(|entry| fs::read(entry.unwrap().path()).unwrap())
}

#[test]
fn every_seed_is_accepted_and_nothing_is_not() {
    for Target { name, check, seeds } in TARGETS {
        assert!(!seeds().is_empty() && !check(b""), "{name}");
        seeds().iter().enumerate().for_each(|(index, seed)| assert!(check(seed), "seed {index} of {name}"));
    }
}

#[test]
fn neither_a_finding_nor_damage_to_a_valid_input_breaks_a_promise() {
    for Target { name, check, seeds } in TARGETS {
        findings(name).for_each(|input| _ = check(&input));
        let config = Config {
            cases: 1000,
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..Config::default()
        };
        let inputs =
            (select(seeds()), vec(damage(), 1..4)).prop_map(|(seed, all)| all.into_iter().fold(seed, apply));
        let outcome = TestRunner::new(config).run(&inputs, |input| {
            check(&input);
            Ok(())
        });
        assert_eq!(outcome, Ok(()), "{name}");
    }
}
