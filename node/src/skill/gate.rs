//! Turns at what runs only so many calls at once. Nodes take them in rotation, and so do the callers on each.

use std::{collections::VecDeque, sync::Arc};

use hashlink::{LinkedHashMap, linked_hash_map::Entry};
use keryx_identity::Did;
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) struct Gate {
    state: Mutex<State>,
}

/// A caller, and its node if the call is live. DIDs are free, so they alone would not make turns fair.
pub(crate) type Source = (Option<PeerId>, Did);

struct State {
    turns: usize,
    free: usize,
    /// Turns that are in use, and that a shrinking has taken away.
    excess: usize,
    /// Whoever is next comes first.
    waiting: LinkedHashMap<Option<PeerId>, LinkedHashMap<Did, VecDeque<oneshot::Sender<Slot>>>>,
    /// Calls that have joined since those that gave up were last cleared away.
    joined: usize,
}

/// Dropping it lets the next call run.
pub(crate) struct Slot(Option<Arc<Gate>>);

/// A [concurrency](crate::Skill::capacity) that can change while calls run and wait.
pub struct Capacity(pub(super) Arc<Gate>);

impl Capacity {
    /// Room for so many calls at once, and for at least one.
    pub fn new(calls: usize) -> Self {
        Self(Gate::new(calls.max(1)))
    }

    /// Changes that number. Calls that are running go on.
    pub fn set(&self, calls: usize) {
        self.0.resize(calls.max(1));
    }
}

impl std::fmt::Debug for Capacity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Capacity").field(&self.0.turns()).finish()
    }
}

const CLEARED_EVERY: usize = 1024;

impl Gate {
    pub(crate) fn new(turns: usize) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                turns,
                free: turns,
                excess: 0,
                waiting: LinkedHashMap::new(),
                joined: 0,
            }),
        })
    }

    pub(super) fn turns(&self) -> usize {
        self.state.lock().turns
    }

    fn resize(self: &Arc<Self>, turns: usize) {
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.turns, turns);
        state.excess += before.saturating_sub(turns);
        state.free += turns.saturating_sub(before);
        let unused = state.free.min(state.excess);
        state.free -= unused;
        state.excess -= unused;
        // New turns go to the calls that wait, as those that have been used do.
        let waiting = state.waiting.values().flat_map(LinkedHashMap::values).map(VecDeque::len).sum();
        let wanted = state.free.min(waiting);
        state.free -= wanted;
        drop(state);
        for _ in 0..wanted {
            drop(Slot(Some(self.clone())));
        }
    }

    pub(crate) async fn enter(self: &Arc<Self>, (node, caller): Source) -> Option<Slot> {
        let (given, turn) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.free > 0 {
                state.free -= 1;
                return Some(Slot(Some(self.clone())));
            }
            state.joined = (state.joined + 1) % CLEARED_EVERY;
            if state.joined == 0 {
                state.waiting.retain(|_, callers| {
                    callers.retain(|_, calls| {
                        calls.retain(|call| !call.is_closed());
                        !calls.is_empty()
                    });
                    !callers.is_empty()
                });
            }
            in_place(in_place(&mut state.waiting, node), caller).push_back(given);
        }
        turn.await.ok()
    }
}

impl State {
    /// With nobody waiting, the turn becomes free.
    fn next(&mut self) -> Option<oneshot::Sender<Slot>> {
        if self.excess > 0 {
            self.excess -= 1;
            return None;
        }
        let Some((node, mut callers)) = self.waiting.pop_front() else {
            self.free += 1;
            return None;
        };
        let (caller, mut calls) = callers.pop_front()?;
        let call = calls.pop_front();
        callers.extend((!calls.is_empty()).then_some((caller, calls)));
        self.waiting.extend((!callers.is_empty()).then_some((node, callers)));
        call
    }
}

/// The map's own `or_insert` would move a key that is there to the back.
fn in_place<K: std::hash::Hash + Eq, V: Default>(map: &mut LinkedHashMap<K, V>, key: K) -> &mut V {
    match map.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(V::default()),
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        while let Some(gate) = self.0.take() {
            let next = gate.state.lock().next();
            if let Some(Err(mut unwanted)) = next.map(|call| call.send(Self(Some(gate)))) {
                self.0 = unwanted.0.take();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn one_call_waits_behind_neither_all_of_another_callers_nor_all_of_another_nodes() {
        let gate = Gate::new(1);
        let [busy, quiet] = [(); 2].map(|()| Some(PeerId::random()));
        let [greedy, twin, modest] = [1, 2, 3].map(|byte| Did::from_bytes([byte; 32]));
        let greedy = (busy, greedy);
        let twin = (busy, twin);
        let modest = (quiet, modest);
        let mut turn = gate.enter(greedy).await;
        let mut calls = [greedy, greedy, greedy, twin, modest].map(|caller| Some(gate.enter(caller).boxed()));
        for call in calls.iter_mut().flatten() {
            assert!(poll!(call).is_pending());
        }
        calls[1] = None;
        for next in [0, 4, 3, 2] {
            drop(turn);
            turn = calls[next].take().unwrap().now_or_never().unwrap();
        }
        drop(turn);
        assert_eq!(gate.state.lock().free, 1);
    }

    #[tokio::test]
    async fn growing_lets_waiting_calls_run_and_shrinking_takes_turns_as_they_end() {
        let gate = Gate::new(1);
        let source = (None, Did::from_bytes([1; 32]));
        let first = gate.enter(source).await;
        let mut second = gate.enter(source).boxed();
        let mut third = gate.enter(source).boxed();
        assert!(poll!(&mut second).is_pending());
        assert!(poll!(&mut third).is_pending());
        gate.resize(2);
        let second = second.now_or_never().unwrap();
        gate.resize(1);
        drop(first);
        assert!(poll!(&mut third).is_pending());
        drop(second);
        drop(third.now_or_never().unwrap());
        assert_eq!(gate.state.lock().free, 1);
    }
}
