//! Turns at a skill that runs only so many calls at once. Callers take them in rotation.

use std::{collections::VecDeque, sync::Arc};

use hashlink::LinkedHashMap;
use keryx_identity::Did;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) struct Gate(Mutex<State>);

struct State {
    free: usize,
    /// The caller whose turn is next comes first.
    waiting: LinkedHashMap<Did, VecDeque<oneshot::Sender<Turn>>>,
    /// Calls that have joined since those that gave up were last cleared away.
    joined: usize,
}

/// Dropping it lets the next call run.
pub(crate) struct Turn(Option<Arc<Gate>>);

const CLEARED_EVERY: usize = 1024;

impl Gate {
    pub(crate) fn new(turns: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { free: turns, waiting: LinkedHashMap::new(), joined: 0 })))
    }

    pub(crate) async fn enter(self: &Arc<Self>, caller: Did) -> Option<Turn> {
        let (given, turn) = oneshot::channel();
        {
            let mut state = self.0.lock();
            if state.free > 0 {
                state.free -= 1;
                return Some(Turn(Some(self.clone())));
            }
            state.joined = (state.joined + 1) % CLEARED_EVERY;
            if state.joined == 0 {
                state.waiting.retain(|_, calls| {
                    calls.retain(|call| !call.is_closed());
                    !calls.is_empty()
                });
            }
            match state.waiting.get_mut(&caller) {
                Some(calls) => calls.push_back(given),
                None => drop(state.waiting.insert(caller, [given].into())),
            }
        }
        turn.await.ok()
    }
}

impl State {
    /// With nobody waiting, the turn becomes free.
    fn next(&mut self) -> Option<oneshot::Sender<Turn>> {
        let Some((caller, mut calls)) = self.waiting.pop_front() else {
            self.free += 1;
            return None;
        };
        let call = calls.pop_front();
        if !calls.is_empty() {
            self.waiting.insert(caller, calls);
        }
        call
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        while let Some(gate) = self.0.take() {
            let next = gate.0.lock().next();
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
    async fn a_caller_with_one_call_does_not_wait_behind_all_of_anothers() {
        let (gate, [greedy, modest]) = (Gate::new(1), [1, 2].map(|byte| Did::from_bytes([byte; 32])));
        let mut turn = gate.enter(greedy).await;
        let mut calls =
            [greedy, greedy, greedy, greedy, modest].map(|caller| Some(gate.enter(caller).boxed()));
        for call in calls.iter_mut().flatten() {
            assert!(poll!(call).is_pending());
        }
        calls[1] = None;
        for next in [0, 4, 2, 3] {
            drop(turn);
            turn = calls[next].take().unwrap().now_or_never().unwrap();
        }
        drop(turn);
        assert_eq!(gate.0.lock().free, 1);
    }
}
