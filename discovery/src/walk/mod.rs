//! Whom a Kademlia lookup asks next.
//!
//! It walks three disjoint paths, as in S/Kademlia: a path asks only peers that it has heard of itself
//! and that no other path has asked, so a liar can mislead one path and not the others. The paths share
//! the closest places between them, and so cost little more than one. Last, the walk asks whoever is
//! left of the closest that any path has heard of.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const PATHS: usize = 3;
/// The last phase, which is counted like a further path.
const REST: usize = PATHS;
/// By each path, as liars can name ever closer peers without end.
const MOST_ASKED: u32 = 80;
/// A dead peer takes seconds to fail. After this, or twice the slowest answer, another takes its place.
const PATIENCE: Duration = Duration::from_secs(1);

/// One lookup. Peers are known by `D`, their distance from its key, and reached as a `P` says.
#[derive(Debug)]
pub struct Walk<D, P> {
    peers: BTreeMap<D, Candidate<P>>,
    wanted: usize,
    patience: Duration,
    asked: [u32; PATHS + 1],
}

#[derive(Debug)]
struct Candidate<P> {
    /// What each path was first told of it. So a false address fails only for the path that heard it.
    claims: [Option<P>; PATHS + 1],
    /// Those that have failed.
    spent: [bool; PATHS + 1],
    /// The path that has asked it, and whose claim that used.
    asked_by: Option<(usize, usize)>,
    hops: u32,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Asked(Instant),
    Answered,
}

impl<D: Ord + Copy, P: PartialEq> Walk<D, P> {
    /// A walk to the `wanted` closest live peers, from those `known`, nearest first.
    pub fn new(wanted: usize, known: impl IntoIterator<Item = (D, P)>) -> Self {
        let mut walk = Self { peers: BTreeMap::new(), wanted, patience: PATIENCE, asked: [0; _] };
        known.into_iter().zip((0..PATHS).cycle()).for_each(|(named, path)| walk.hear(path, named, 1));
        walk
    }

    /// A peer to ask now. Call it until there is none.
    pub fn ask(&mut self, now: Instant) -> Option<&P> {
        let (distance, path) = self.choose(now)?;
        let candidate = self.peers.get_mut(&distance)?;
        let claim = candidate.claim_for(path)?;
        candidate.state = State::Asked(now);
        candidate.asked_by = Some((path, claim));
        self.asked[path] += 1;
        candidate.claims[claim].as_ref()
    }

    /// Takes a peer's answer, and returns how many steps away it was.
    pub fn answered(
        &mut self,
        from: D,
        named: impl IntoIterator<Item = (D, P)>,
        now: Instant,
    ) -> Option<u32> {
        let source = self.peers.get_mut(&from)?;
        let (State::Asked(since), Some((path, _)), hops) = (source.state, source.asked_by, source.hops)
        else {
            return None;
        };
        source.state = State::Answered;
        self.patience = self.patience.max(2 * now.duration_since(since));
        named.into_iter().for_each(|named| self.hear(path, named, hops + 1));
        Some(hops)
    }

    /// Notes that a peer will not answer where it was asked.
    pub fn failed(&mut self, peer: D) {
        let Some(candidate) = self.peers.get_mut(&peer).filter(|candidate| candidate.is_pending()) else {
            return;
        };
        candidate.asked_by.take().inspect(|(_, claim)| candidate.spent[*claim] = true);
        candidate.state = State::New;
    }

    /// Whether it is over, once [`ask`](Self::ask) has nobody. Unless it is `content` with what it has
    /// found, it waits for slow peers too.
    pub fn is_over(&self, content: bool, now: Instant) -> bool {
        match content {
            true => self.paths_have_ended(now) && !self.closest_live(now).any(|(_, one)| one.is_pending()),
            false => !self.peers.values().any(Candidate::is_pending),
        }
    }

    /// How many peers were asked, and how many of them answered.
    pub fn counts(&self) -> (u32, u32) {
        (
            self.asked.iter().sum(),
            self.peers.values().map(|candidate| u32::from(candidate.state == State::Answered)).sum(),
        )
    }

    /// The closest peers that answered, nearest first.
    pub fn into_closest(self) -> Vec<P> {
        let answered = self.peers.into_values().filter(|candidate| candidate.state == State::Answered);
        answered
            .filter_map(|mut candidate| candidate.claims[candidate.asked_by?.1].take())
            .take(self.wanted)
            .collect()
    }

    fn hear(&mut self, path: usize, (distance, claim): (D, P), hops: u32) {
        let new = || Candidate {
            claims: [const { None }; _],
            spent: [false; _],
            asked_by: None,
            hops,
            state: State::New,
        };
        self.peers.entry(distance).or_insert_with(new).claims[path].get_or_insert(claim);
    }

    fn choose(&self, now: Instant) -> Option<(D, usize)> {
        let is_new = |(_, candidate): &(D, &Candidate<P>)| candidate.state == State::New;
        for path in (0..PATHS).filter(|path| self.asked[*path] < MOST_ASKED) {
            // While its closest peer may still name closer ones, the others may never be needed.
            let is_advancing = self.share(path, now).next().is_some_and(|(_, first)| first.is_pending());
            if !is_advancing && let Some((distance, _)) = self.share(path, now).find(is_new) {
                return Some((distance, path));
            }
        }
        let (distance, _) = self.closest_live(now).find(is_new)?;
        (self.asked[REST] < MOST_ASKED && self.paths_have_ended(now)).then_some((distance, REST))
    }

    fn paths_have_ended(&self, now: Instant) -> bool {
        (0..PATHS).all(|path| self.share(path, now).all(|(_, candidate)| !candidate.is_pending()))
    }

    /// The closest peers that a path has asked, or may.
    fn share(&self, path: usize, now: Instant) -> impl Iterator<Item = (D, &Candidate<P>)> {
        let is_its = move |(_, candidate): &(D, &Candidate<P>)| match candidate.state {
            State::New => candidate.claim_for(path).is_some(),
            _ => candidate.asked_by.is_some_and(|(by, _)| by == path),
        };
        self.live(now).filter(is_its).take(self.wanted.div_ceil(PATHS))
    }

    fn closest_live(&self, now: Instant) -> impl Iterator<Item = (D, &Candidate<P>)> {
        self.live(now).take(self.wanted)
    }

    fn live(&self, now: Instant) -> impl Iterator<Item = (D, &Candidate<P>)> {
        let all = self.peers.iter().map(|(distance, candidate)| (*distance, candidate));
        all.filter(move |(_, candidate)| match candidate.state {
            State::Asked(since) => now < since + self.patience,
            State::New => candidate.claim_for(REST).is_some(),
            State::Answered => true,
        })
    }
}

impl<P: PartialEq> Candidate<P> {
    /// Which claim a path may try: its own, or in the last phase any. One like a failed one is not tried.
    fn claim_for(&self, path: usize) -> Option<usize> {
        let has_failed = |claim: &Option<P>| {
            self.claims.iter().zip(self.spent).any(|(other, spent)| spent && other == claim)
        };
        let mut open = (0..=REST).filter(|at| path == REST || *at == path);
        open.find(|at| self.claims[*at].is_some() && !has_failed(&self.claims[*at]))
    }

    fn is_pending(&self) -> bool {
        matches!(self.state, State::Asked(_))
    }
}

#[cfg(test)]
mod tests;
