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
/// Liars can name ever closer peers without end.
const MOST_ASKED: u32 = 240;
/// A dead peer takes seconds to fail. After this, or twice the slowest answer, another takes its place.
const PATIENCE: Duration = Duration::from_secs(1);

/// One lookup. Peers are known by `D`, their distance from its key, and carry a `P`.
#[derive(Debug)]
pub struct Walk<D, P> {
    peers: BTreeMap<D, Candidate<P>>,
    wanted: usize,
    patience: Duration,
    asked: u32,
}

#[derive(Debug)]
struct Candidate<P> {
    peer: P,
    /// A bit for each path that has heard of it.
    heard: u8,
    /// The path that has asked it.
    path: Option<usize>,
    hops: u32,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Asked(Instant),
    Answered,
    Failed,
}

impl<D: Ord + Copy, P> Walk<D, P> {
    /// A walk to the `wanted` closest live peers, from those `known`, nearest first.
    pub fn new(wanted: usize, known: impl IntoIterator<Item = (D, P)>) -> Self {
        let dealt = known.into_iter().zip((0..PATHS).cycle());
        let peers = dealt.map(|((distance, peer), path)| (distance, Candidate::new(peer, 1 << path, 1)));
        Self { peers: peers.collect(), wanted, patience: PATIENCE, asked: 0 }
    }

    /// A peer to ask now. Call it until there is none.
    pub fn ask(&mut self, now: Instant) -> Option<&P> {
        let (distance, path) = self.choose(now)?;
        let candidate = self.peers.get_mut(&distance)?;
        (candidate.state, candidate.path, self.asked) = (State::Asked(now), path, self.asked + 1);
        Some(&candidate.peer)
    }

    /// Takes a peer's answer, and returns how many steps away it was. `merge` adds to a peer what is
    /// said of it again, so that the first to name it cannot spoil its address.
    pub fn answered(
        &mut self,
        from: D,
        named: impl IntoIterator<Item = (D, P)>,
        merge: impl Fn(&mut P, P),
        now: Instant,
    ) -> Option<u32> {
        let source = self.peers.get_mut(&from)?;
        let State::Asked(since) = source.state else { return None };
        source.state = State::Answered;
        self.patience = self.patience.max(2 * now.duration_since(since));
        let (heard, hops) = (source.path.map_or(0, |path| 1 << path), source.hops);
        for (distance, peer) in named {
            match self.peers.get_mut(&distance) {
                Some(known) if known.state == State::New => {
                    known.heard |= heard;
                    merge(&mut known.peer, peer);
                }
                Some(_) => {}
                None => drop(self.peers.insert(distance, Candidate::new(peer, heard, hops + 1))),
            }
        }
        Some(hops)
    }

    /// Notes that a peer will not answer.
    pub fn failed(&mut self, peer: D) {
        if let Some(candidate) = self.peers.get_mut(&peer).filter(|candidate| candidate.is_pending()) {
            candidate.state = State::Failed;
        }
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
        (self.asked, self.peers.values().map(|candidate| u32::from(candidate.state == State::Answered)).sum())
    }

    /// The closest peers that answered, nearest first.
    pub fn into_closest(self) -> Vec<P> {
        let answered = self.peers.into_values().filter(|candidate| candidate.state == State::Answered);
        answered.map(|candidate| candidate.peer).take(self.wanted).collect()
    }

    fn choose(&self, now: Instant) -> Option<(D, Option<usize>)> {
        if self.asked >= MOST_ASKED {
            return None;
        }
        let is_new = |(_, candidate): &(D, &Candidate<P>)| candidate.state == State::New;
        for path in 0..PATHS {
            // While its closest peer may still name closer ones, the others may never be needed.
            let is_advancing = self.share(path, now).next().is_some_and(|(_, first)| first.is_pending());
            if !is_advancing && let Some((distance, _)) = self.share(path, now).find(is_new) {
                return Some((distance, Some(path)));
            }
        }
        let left = self.closest_live(now).find(is_new).filter(|_| self.paths_have_ended(now));
        left.map(|(distance, _)| (distance, None))
    }

    fn paths_have_ended(&self, now: Instant) -> bool {
        (0..PATHS).all(|path| self.share(path, now).all(|(_, candidate)| !candidate.is_pending()))
    }

    /// The closest peers that a path has asked, or may.
    fn share(&self, path: usize, now: Instant) -> impl Iterator<Item = (D, &Candidate<P>)> {
        let is_its = move |(_, candidate): &(D, &Candidate<P>)| match candidate.state {
            State::New => candidate.heard & (1 << path) != 0,
            _ => candidate.path == Some(path),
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
            state => state != State::Failed,
        })
    }
}

impl<P> Candidate<P> {
    fn new(peer: P, heard: u8, hops: u32) -> Self {
        Self { peer, heard, path: None, hops, state: State::New }
    }

    fn is_pending(&self) -> bool {
        matches!(self.state, State::Asked(_))
    }
}

#[cfg(test)]
mod tests;
