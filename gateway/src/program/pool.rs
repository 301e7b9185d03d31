//! The programs that serve one agent, and which of them has which call.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use keryx_node::{Capacity, Context};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use weak_table::WeakValueHashMap;

use super::offer::{Offer, Wanted};
use crate::api::{SkillReply, Work};

/// For each program. It bounds what a program that has stopped reading can cost.
const OPEN_CALLS: usize = 1024;
/// Replies of a stream that wait for their caller.
const REPLIES: usize = 16;
/// Enough for a supervisor to replace an agent's only program.
const REPLACEMENT: Duration = Duration::from_secs(10);
/// A program that has not replied for this many ticks is pinged. So a busy one never is.
const PING_AFTER: u32 = 2;
/// After this many it counts as hung. The three between are far longer than a pause for garbage collection.
const HUNG_AFTER: u32 = 5;

#[derive(Default)]
pub(super) struct Pool {
    pub(super) state: Mutex<State>,
    /// A waiting call may now have a program, or may never get one.
    pub(super) changed: Notify,
    /// A program has stopped answering. Running calls wait on this, since `changed` fires at every call.
    pub(super) hung: Notify,
    /// Held while the agent's skills are changed.
    pub(super) offering: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    programs: Vec<Program>,
    /// What the last program to attach declared. It outlasts that program.
    pub(super) latest: Option<Arc<Offer>>,
    /// What the agent was last given.
    pub(super) offered: Option<Offer>,
    /// By skill. They outlast a change of the agent's skills, as the calls in progress do.
    capacities: WeakValueHashMap<String, Weak<Capacity>>,
    last_departure: Option<Instant>,
    calls_given: u64,
}

/// It is random, since a conversation's record may name a program from before a restart.
pub(super) type ProgramId = u64;

struct Program {
    id: ProgramId,
    /// Its own name for itself, by which it leaves.
    name: Option<String>,
    offer: Arc<Offer>,
    is_leaving: bool,
    open: HashMap<String, OpenCall>,
    /// How many of the open calls are of each skill.
    running: HashMap<String, usize>,
    /// The events that its connection has not taken yet.
    unsent: VecDeque<Work>,
    wake: Arc<Notify>,
    /// The number of the last call that it was given.
    last_given: u64,
    /// The ticks since its last reply, if it answers pings.
    silence: u32,
    /// The id of the ping that it has yet to answer.
    ping: Option<String>,
}

struct OpenCall {
    /// `None` for an ask.
    skill: Option<String>,
    replies: mpsc::Sender<SkillReply>,
    context: Context,
    is_handed: Arc<AtomicBool>,
}

/// A call's place at a program. `replies` ends if the program loses the call.
pub(super) struct Assignment {
    pub(super) program: ProgramId,
    pub(super) id: String,
    pub(super) replies: mpsc::Receiver<SkillReply>,
    /// Whether the program may have seen the call.
    pub(super) is_handed: Arc<AtomicBool>,
}

/// What a program has replied to.
pub(super) struct Heard {
    /// The way to the caller. A ping has none.
    pub(super) replies: Option<mpsc::Sender<SkillReply>>,
    pub(super) was_hung: bool,
}

impl State {
    /// The `Notify` hears when [`State::next`] may have something new.
    pub(super) fn join(&mut self, name: Option<String>, offer: Arc<Offer>) -> (ProgramId, Arc<Notify>) {
        let id = rand::random();
        let wake = Arc::new(Notify::new());
        self.programs.push(Program {
            id,
            name,
            offer,
            is_leaving: false,
            open: HashMap::new(),
            running: HashMap::new(),
            unsent: VecDeque::new(),
            wake: wake.clone(),
            last_given: 0,
            silence: 0,
            ping: None,
        });
        self.resize();
        (id, wake)
    }

    /// Takes back the calls that it has not been handed, and gives it no more. False if no program has the name.
    pub(super) fn leave(&mut self, name: &str) -> bool {
        let mut is_known = false;
        for program in self.programs.iter_mut().filter(|program| program.name.as_deref() == Some(name)) {
            is_known = true;
            program.is_leaving = true;
            program.give_back_unsent();
            program.wake.notify_one();
            self.last_departure = Some(Instant::now());
        }
        is_known
    }

    /// Counts a tick of a program's silence. Returns whether that makes it hung.
    pub(super) fn tick(&mut self, id: ProgramId) -> bool {
        let Some(program) = self.program(id) else { return false };
        program.silence = program.silence.saturating_add(1);
        if program.silence >= PING_AFTER && program.ping.is_none() {
            let id = new_id();
            program.ping = Some(id.clone());
            program.unsent.push_front(Work::Ping { id });
            program.wake.notify_one();
        }
        let has_hung = program.silence == HUNG_AFTER;
        if has_hung {
            program.give_back_unsent();
        }
        has_hung
    }

    /// Takes a reply to this id as a sign of its program's life. Absent if nothing has the id.
    pub(super) fn hear(&mut self, id: &str) -> Option<Heard> {
        let has_id =
            |program: &&mut Program| program.open.contains_key(id) || program.ping.as_deref() == Some(id);
        let program = self.programs.iter_mut().find(has_id)?;
        let was_hung = program.is_hung();
        program.silence = 0;
        program.ping.take_if(|ping| ping == id);
        Some(Heard { replies: program.open.get(id).map(|call| call.replies.clone()), was_hung })
    }

    pub(super) fn is_hung(&self, id: ProgramId) -> bool {
        self.programs.iter().any(|program| program.id == id && program.is_hung())
    }

    pub(super) fn has_hung(&self) -> bool {
        self.programs.iter().any(Program::is_hung)
    }

    /// How many programs take calls.
    pub(super) fn count(&self) -> usize {
        self.programs.iter().filter(|program| !program.is_leaving && !program.is_hung()).count()
    }

    pub(super) fn remove(&mut self, id: ProgramId) {
        self.programs.retain(|program| program.id != id);
        self.last_departure = Some(Instant::now());
        self.resize();
    }

    /// The next event for a program's connection. There is none once it has left and has finished its calls.
    pub(super) fn next(&mut self, id: ProgramId) -> Poll<Option<Work>> {
        let Some(program) = self.program(id) else { return Poll::Ready(None) };
        let Some(work) = program.unsent.pop_front() else {
            return if program.is_leaving && program.open.is_empty() {
                Poll::Ready(None)
            } else {
                Poll::Pending
            };
        };
        if let Some(call) = call_id(&work).and_then(|id| program.open.get(id)) {
            call.is_handed.store(true, Ordering::Release);
        }
        Poll::Ready(Some(work))
    }

    /// Gives a call to the `preferred` program, or else to the one with the fewest calls. Equals take turns.
    pub(super) fn assign(
        &mut self,
        wanted: &Wanted,
        preferred: Option<ProgramId>,
        context: &Context,
        work: impl FnOnce(String) -> Work,
    ) -> Option<Assignment> {
        let free =
            self.programs.iter_mut().filter(|program| program.takes(wanted) && program.has_room(wanted));
        let program = free
            .min_by_key(|program| (Some(program.id) != preferred, program.open.len(), program.last_given))?;
        self.calls_given += 1;
        program.last_given = self.calls_given;

        let id = new_id();
        let (sender, replies) = mpsc::channel(REPLIES);
        let is_handed = Arc::new(AtomicBool::new(false));
        let skill = wanted.skill_name().map(str::to_owned);
        if let Some(skill) = &skill {
            *program.running.entry(skill.clone()).or_default() += 1;
        }
        let call =
            OpenCall { skill, replies: sender, context: context.clone(), is_handed: is_handed.clone() };
        program.open.insert(id.clone(), call);
        program.unsent.push_back(work(id.clone()));
        program.wake.notify_one();
        Some(Assignment { program: program.id, id, replies, is_handed })
    }

    /// Frees a call's place. A program that has it, and has not finished, is told that nobody waits any more.
    pub(super) fn release(&mut self, call: &Assignment, is_finished: bool) {
        let Some(program) = self.program(call.program) else { return };
        let Some(open) = program.close(&call.id) else { return };
        if !open.is_handed.load(Ordering::Acquire) {
            program.unsent.retain(|work| call_id(work) != Some(&call.id));
        } else if !is_finished {
            program.unsent.push_back(Work::Cancel { id: call.id.clone() });
        }
        if !is_finished || program.is_leaving {
            program.wake.notify_one();
        }
    }

    pub(super) fn context(&self, id: &str) -> Option<Context> {
        self.programs.iter().find_map(|program| program.open.get(id)).map(|call| call.context.clone())
    }

    /// Whether some program takes such calls, though it may be busy.
    pub(super) fn serves(&self, wanted: &Wanted) -> bool {
        self.programs.iter().any(|program| program.takes(wanted))
    }

    /// The same, of those that are not hung.
    pub(super) fn answers(&self, wanted: &Wanted) -> bool {
        self.programs.iter().any(|program| program.takes(wanted) && !program.is_hung())
    }

    /// Whether the agent's skills have changed, so that it no longer has this.
    pub(super) fn has_withdrawn(&self, wanted: &Wanted) -> bool {
        self.offered.as_ref().is_some_and(|offer| !offer.has(wanted))
    }

    /// Until when a program that has gone is expected to be replaced.
    pub(super) fn replacement_due(&self) -> Option<Instant> {
        self.last_departure.map(|departure| departure + REPLACEMENT)
    }

    /// The declarations of the programs that take calls, newest first.
    pub(super) fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.programs.iter().rev().filter(|program| !program.is_leaving).map(|program| &*program.offer)
    }

    pub(super) fn capacity(&mut self, skill: &str) -> Arc<Capacity> {
        if let Some(capacity) = self.capacities.get(skill) {
            return capacity;
        }
        let capacity = Arc::new(Capacity::new(self.places(skill)));
        self.capacities.insert(skill.into(), capacity.clone());
        capacity
    }

    fn resize(&self) {
        for (skill, capacity) in &self.capacities {
            capacity.set(self.places(skill));
        }
    }

    /// A leaving program counts, as its calls still hold their places. [`State::assign`] keeps each one's limit.
    fn places(&self, skill: &str) -> usize {
        self.programs.iter().map(|program| program.limit(skill)).sum()
    }

    fn program(&mut self, id: ProgramId) -> Option<&mut Program> {
        self.programs.iter_mut().find(|program| program.id == id)
    }
}

impl Program {
    fn takes(&self, wanted: &Wanted) -> bool {
        !self.is_leaving && self.offer.has(wanted)
    }

    fn has_room(&self, wanted: &Wanted) -> bool {
        let is_below_limit = |skill: &str| self.running.get(skill).copied().unwrap_or(0) < self.limit(skill);
        !self.is_hung() && self.open.len() < OPEN_CALLS && wanted.skill_name().is_none_or(is_below_limit)
    }

    fn is_hung(&self) -> bool {
        self.silence >= HUNG_AFTER
    }

    fn give_back_unsent(&mut self) {
        for work in std::mem::take(&mut self.unsent) {
            match call_id(&work) {
                Some(id) => drop(self.close(id)),
                None => self.unsent.push_back(work),
            }
        }
    }

    fn limit(&self, skill: &str) -> usize {
        let Some(spec) = self.offer.skill(skill) else { return 0 };
        spec.concurrency.map_or(OPEN_CALLS, |limit| limit.get().min(OPEN_CALLS))
    }

    fn close(&mut self, id: &str) -> Option<OpenCall> {
        let call = self.open.remove(id)?;
        if let Some(running) = call.skill.as_ref().and_then(|skill| self.running.get_mut(skill)) {
            *running -= 1;
        }
        Some(call)
    }
}

fn new_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

/// The id of a call or an ask.
fn call_id(work: &Work) -> Option<&String> {
    match work {
        Work::Call { id, .. } | Work::Ask { id, .. } => Some(id),
        Work::Ready | Work::Cancel { .. } | Work::Ping { .. } => None,
    }
}
