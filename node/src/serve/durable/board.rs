//! What memory holds of one agent's jobs, and the bounds on that.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, OnceLock},
};

use keryx_identity::{Hash, Timestamp};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use crate::{admission::Tracker, agents::AgentState};

/// Lines in memory at once. Each has a task, and callers can make up any number of them.
const MOST_LINES: usize = 4096;
/// The bytes of the requests of one line's running jobs.
pub(super) const LINE_BYTES: u32 = 16 << 20;
/// The same for all of an agent's, so that one line leaves most of it to others.
const AGENT_BYTES: usize = 4 * LINE_BYTES as usize;
/// What a job counts for at least, so that a line runs at most 256 at once, and an agent 1,024.
pub(super) const LEAST_BYTES: u32 = 64 << 10;

pub(super) struct Board {
    pub(super) lines: Mutex<HashMap<Hash, Arc<Line>>>,
    pub(super) line_ended: Notify,
    /// It serves those who wait in order, and each line has one who waits, so the lines take turns.
    pub(super) room: Arc<Semaphore>,
    /// Until when a call to a skill that the agent lacks waits for it.
    pub(super) skills_arrive: OnceLock<Instant>,
    /// The jobs that a task has in hand, by their order in the inbox.
    claimed: Mutex<HashMap<u64, Arc<Tracker>>>,
}

/// The jobs of one caller to one skill.
pub(super) struct Line {
    pub(super) id: Hash,
    pub(super) room: Arc<Semaphore>,
    /// The earliest order that its task has yet to look at, or to look at again.
    pub(super) unseen: Mutex<Option<u64>>,
    pub(super) news: Notify,
    /// When its last call was sent: a time that has passed, by the caller's word.
    pub(super) last_sent: Mutex<Timestamp>,
    /// What its first job waits for, if that is more than its turn.
    pub(super) obstacle: Mutex<Option<Obstacle>>,
}

/// Why a call must wait. It has until it expires.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// The skill's program or server is not there.
    SkillIsAway,
    /// The caller's key or credential, or the time, cannot be confirmed just now.
    Unconfirmed,
    /// Its skill has a price, and its caller has left too many receipts unsigned.
    Unsigned,
}

/// Keeps any other task from taking up a job.
pub(super) struct Claim {
    agent: Arc<AgentState>,
    order: u64,
    pub(super) tracker: Arc<Tracker>,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            lines: Mutex::default(),
            line_ended: Notify::new(),
            room: Arc::new(Semaphore::new(AGENT_BYTES)),
            skills_arrive: OnceLock::new(),
            claimed: Mutex::default(),
        }
    }
}

impl Board {
    /// Waits until this line is in memory, or may be. Only one task may wait.
    pub(super) async fn room_for(&self, line: Hash) {
        while !self.has_room_for(line) {
            self.line_ended.notified().await;
        }
    }

    pub(super) fn tracker(&self, order: u64) -> Option<Arc<Tracker>> {
        self.claimed.lock().get(&order).cloned()
    }

    fn has_room_for(&self, line: Hash) -> bool {
        let lines = self.lines.lock();
        lines.len() < MOST_LINES || lines.contains_key(&line)
    }
}

impl Line {
    pub(super) fn new(id: Hash) -> Self {
        Self {
            id,
            room: Arc::new(Semaphore::new(LINE_BYTES as usize)),
            unseen: Mutex::default(),
            news: Notify::new(),
            last_sent: Mutex::default(),
            obstacle: Mutex::default(),
        }
    }
}

impl Claim {
    /// Absent if another task has the job.
    pub(super) fn new(agent: &Arc<AgentState>, order: u64) -> Option<Self> {
        let mut claimed = agent.extension::<Board>().claimed.lock();
        let Entry::Vacant(place) = claimed.entry(order) else { return None };
        Some(Self { agent: agent.clone(), order, tracker: place.insert(Arc::default()).clone() })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.agent.extension::<Board>().claimed.lock().remove(&self.order);
        self.tracker.begun.cancel();
    }
}
