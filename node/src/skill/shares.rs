//! How jobs share the places of the node's programs.
//!
//! A job can keep its place for days, so taking turns is not enough: some places must stay free for those who come later.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use keryx_identity::Did;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Skill, Slots};

/// One place in so many is kept for live calls, and another for callers that have no job running.
const KEPT_ONE_IN: usize = 8;

pub(crate) struct Shares {
    /// With so many jobs running, no other starts.
    most: usize,
    /// With so many, only a caller's first does.
    most_for_further: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: HashMap<Did, usize>,
    /// Oldest first.
    waiting: Vec<(Did, oneshot::Sender<Share>)>,
}

/// Dropping it lets another job start.
pub(crate) struct Share {
    shares: Arc<Shares>,
    caller: Did,
}

/// What a job holds at its skill while it runs.
pub(crate) struct JobPlaces {
    pub(crate) slots: Slots,
    pub(crate) share: Option<Share>,
}

impl Skill {
    /// Waits for a job's places. It holds none while it waits for another, or it would keep live calls out.
    pub(crate) async fn job_turn(&self, caller: Did, patience: Duration) -> Option<JobPlaces> {
        let turn = || self.turn((None, caller), patience);
        let Some(shares) = &self.job_shares else {
            return Some(JobPlaces { slots: turn().await.ok()?, share: None });
        };
        loop {
            let share = shares.take(caller).await?;
            if let Some(slots) = turn().now_or_never() {
                return Some(JobPlaces { slots: slots.ok()?, share: Some(share) });
            }
            drop(share);
            let slots = turn().await.ok()?;
            if let Some(share) = shares.try_take(caller) {
                return Some(JobPlaces { slots, share: Some(share) });
            }
        }
    }
}

impl Shares {
    pub(super) fn new(places: usize) -> Arc<Self> {
        let kept = places.div_ceil(KEPT_ONE_IN);
        let most = places.saturating_sub(kept).max(1);
        Arc::new(Self { most, most_for_further: most.saturating_sub(kept), state: Mutex::default() })
    }

    async fn take(self: &Arc<Self>, caller: Did) -> Option<Share> {
        let (given, share) = oneshot::channel();
        self.state.lock().waiting.push((caller, given));
        self.hand_out();
        share.await.ok()
    }

    /// Whoever waits has no room, so this overtakes nobody.
    fn try_take(self: &Arc<Self>, caller: Did) -> Option<Share> {
        let mut state = self.state.lock();
        self.has_room(&state, caller).then(|| self.share(&mut state, caller))
    }

    /// To the caller with the fewest jobs running, and of equals to the one that has waited longest.
    fn hand_out(self: &Arc<Self>) {
        let mut handed = Vec::new();
        let mut state = self.state.lock();
        state.waiting.retain(|(_, given)| !given.is_closed());
        loop {
            let callers = state.waiting.iter().map(|(caller, _)| *caller).enumerate();
            let Some((index, caller)) = callers.min_by_key(|(_, caller)| state.running.get(caller)) else {
                break;
            };
            if !self.has_room(&state, caller) {
                break;
            }
            let (_, given) = state.waiting.remove(index);
            handed.push((given, self.share(&mut state, caller)));
        }
        // A share that nobody waits for any more is dropped, which takes the lock.
        drop(state);
        for (given, share) in handed {
            let _ = given.send(share);
        }
    }

    fn has_room(&self, state: &State, caller: Did) -> bool {
        let most = if state.running.contains_key(&caller) { self.most_for_further } else { self.most };
        state.running.values().sum::<usize>() < most
    }

    fn share(self: &Arc<Self>, state: &mut State, caller: Did) -> Share {
        *state.running.entry(caller).or_default() += 1;
        Share { shares: self.clone(), caller }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.shares.state.lock();
        if let Some(count) = state.running.remove(&self.caller)
            && count > 1
        {
            state.running.insert(self.caller, count - 1);
        }
        drop(state);
        self.shares.hand_out();
    }
}
