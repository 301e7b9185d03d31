use std::collections::VecDeque;

use keryx_identity::Hash;

use super::*;

const K: usize = 20;

fn id(seed: usize) -> u64 {
    u64::from_be_bytes(Hash::of(&seed.to_be_bytes()).short()[..8].try_into().unwrap())
}

fn closest(peers: impl IntoIterator<Item = u64>, key: u64) -> Vec<u64> {
    let mut peers: Vec<_> = peers.into_iter().collect();
    peers.sort_by_key(|peer| peer ^ key);
    peers.truncate(K);
    peers
}

/// A routing table whose buckets are full, each node's with other peers.
fn table(all: &[u64], own: u64) -> Vec<u64> {
    let mut counts = [0; 65];
    let start = own as usize % all.len();
    let has_room = |peer: &u64| {
        let count = &mut counts[(peer ^ own).leading_zeros() as usize];
        *count += 1;
        *peer != own && *count <= K
    };
    all[start..].iter().chain(&all[..start]).copied().filter(has_room).collect()
}

/// `answer` is `None` for a peer that stays silent. Returns the result, the peers asked, and the time taken.
fn run(known: Vec<u64>, key: u64, answer: impl Fn(u64) -> Option<Vec<u64>>) -> (Vec<u64>, u32, Duration) {
    let start = Instant::now();
    let mut waiting = VecDeque::new();
    let placed = |peer: u64| (peer ^ key, peer);
    let mut walk = Walk::new(K, known.into_iter().map(placed));
    let mut now = start;
    loop {
        while let Some(&peer) = walk.ask(now) {
            waiting.extend(answer(peer).map(|named| (peer, named)));
        }
        if walk.is_over(true, now) {
            let asked = walk.counts().0;
            return (walk.into_closest(), asked, now - start);
        }
        now += Duration::from_millis(10);
        if let Some((peer, named)) = waiting.pop_front() {
            walk.answered(peer ^ key, named.into_iter().map(placed), now);
        }
    }
}

#[test]
fn it_finds_the_closest_and_asks_few_others() {
    for size in [1, 2, 5, 50, 5000] {
        let all: Vec<_> = (0..size).map(id).collect();
        for key in (0..10).map(|seed| id(100_000 + seed)) {
            let known = closest(table(&all, id(size + 1)), key);
            let (found, asked, _) = run(known, key, |peer| Some(closest(table(&all, peer), key)));
            assert_eq!(found, closest(all.iter().copied(), key));
            assert!(asked <= 36, "{asked} of {size}");
        }
    }
}

#[test]
fn silent_peers_are_replaced_and_not_waited_for() {
    let all = (0..500).map(id).collect::<Vec<_>>();
    let key = id(1000);
    let is_up = |peer: &u64| !peer.is_multiple_of(3);
    let answer = |peer| is_up(&peer).then(|| closest(table(&all, peer), key));
    let (found, _, took) = run(closest(table(&all, id(501)), key), key, answer);
    let best = closest(all.iter().copied(), key);
    assert!(best.iter().filter(|peer| is_up(peer)).all(|peer| found.contains(peer)));
    assert!(found.iter().all(is_up) && took < 8 * PATIENCE);
}

/// Their twenty accomplices are closer than any honest peer known so far, which would end a single path.
#[test]
fn liars_who_answer_first_mislead_only_their_own_paths() {
    let all = (0..20_000).map(id).collect::<Vec<_>>();
    let key = id(100_000);
    let mut ranked = all.clone();
    ranked.sort_by_key(|peer| peer ^ key);
    let accomplices = ranked[K..2 * K].to_vec();
    let known = ranked[10_000..10_000 + K].to_vec();
    let lies = |peer| accomplices.contains(&peer) || known[..2].contains(&peer);
    let answer = |peer| Some(if lies(peer) { accomplices.clone() } else { closest(table(&all, peer), key) });
    assert_eq!(run(known.clone(), key, answer).0, ranked[..K]);
}

#[test]
fn endless_closer_peers_end_it() {
    let (_, asked, _) = run(vec![u64::MAX], 0, |peer| Some(vec![peer - 1]));
    assert_eq!(asked, 2 * MOST_ASKED, "its one path, and the last phase");
}

#[test]
fn a_false_address_fails_only_for_the_path_that_heard_it() {
    let now = Instant::now();
    let liar = 8;
    let honest = 9;
    let holder = 1;
    let mut walk = Walk::new(K, [(liar, "liar"), (honest, "honest")]);
    assert_eq!([(); 3].map(|()| walk.ask(now).copied()), [Some("liar"), Some("honest"), None]);
    walk.answered(liar, [(holder, "nowhere")], now);
    assert_eq!(walk.ask(now), Some(&"nowhere"));
    walk.failed(holder);
    walk.answered(honest, [(holder, "holder")], now);
    assert_eq!(walk.ask(now), Some(&"holder"));
    walk.answered(holder, [], now);
    assert!(walk.ask(now).is_none() && walk.is_over(true, now));
    assert_eq!(walk.into_closest(), ["holder", "liar", "honest"]);
}
