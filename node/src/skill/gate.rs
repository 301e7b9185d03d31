//! Turns at what runs only so many calls at once. Nodes take them in rotation, and so do the callers on each.

use std::{collections::VecDeque, sync::Arc};

use hashlink::{LinkedHashMap, linked_hash_map::Entry};
use keryx_identity::Did;
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) struct Gate {
    pub(super) turns: usize,
    state: Mutex<State>,
}

/// A caller, and its node if the call is live. DIDs are free, so they alone would not make turns fair.
pub(crate) type Source = (Option<PeerId>, Did);

struct State {
    free: usize,
    /// Whoever is next comes first.
    waiting: LinkedHashMap<Option<PeerId>, LinkedHashMap<Did, VecDeque<oneshot::Sender<Slot>>>>,
    /// Calls that have joined since those that gave up were last cleared away.
    joined: usize,
}

/// Dropping it lets the next call run.
pub(crate) struct Slot(Option<Arc<Gate>>);

const CLEARED_EVERY: usize = 1024;

impl Gate {
    pub(crate) fn new(turns: usize) -> Arc<Self> {
        Arc::new(Self {
            turns,
            state: Mutex::new(State { free: turns, waiting: LinkedHashMap::new(), joined: 0 }),
        })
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
}
