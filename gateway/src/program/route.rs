//! Finding a program for a call or an ask, and another if the first loses it.

use std::{
    sync::{Arc, atomic::Ordering},
    task::{self, Poll},
    time::Duration,
};

use futures::FutureExt;
use keryx_node::{Code, Context, Result};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    offer::Wanted,
    pool::{Assignment, Pool, ProgramId, State},
};
use crate::api::{SkillReply, Work};

/// A program that is reconnecting, as after a restart of the node, gets this long.
const RETURN: Duration = Duration::from_secs(1);
/// A wait ends this long before its call's deadline, so that the caller hears that nothing ran.
const MARGIN: Duration = Duration::from_millis(500);
/// Runs of an idempotent call. It outlives two crashes, and a call that causes them ends no more programs.
const RUNS: usize = 3;
const HUNG: &str = "its program does not answer";
const NOT_CONNECTED: &str = "its program is not connected";

/// The way to the programs that serve one skill, or that answer asks.
pub(super) struct Route {
    pool: Arc<Pool>,
    wanted: Wanted,
    /// Calls that wait for room get it in the order of their coming.
    queue: tokio::sync::Mutex<()>,
}

/// A call at a program. Dropping it early tells the program that nobody waits any more.
pub(super) struct Running {
    pool: Arc<Pool>,
    assignment: Assignment,
    is_finished: bool,
}

impl Route {
    pub(super) fn new(pool: &Arc<Pool>, wanted: Wanted) -> Arc<Self> {
        Arc::new(Self { pool: pool.clone(), wanted, queue: tokio::sync::Mutex::default() })
    }

    /// A short wait for a program.
    pub(super) async fn ready(&self) -> Result<()> {
        self.wait_for_program(Instant::now() + RETURN, None).await
    }

    /// A wait for a program, which is longer if one has just gone.
    pub(super) async fn ready_by(&self, context: &Context) -> Result<()> {
        let due = self.pool.state.lock().replacement_due();
        let now = Instant::now();
        let until = due.unwrap_or(now).max(now + RETURN).min(last_moment(context));
        self.wait_for_program(until, Some(context)).await
    }

    /// Returns the first reply. `work` makes the program's event from the id that it is to reply to.
    pub(super) async fn run(
        &self,
        context: &Context,
        preferred: Option<ProgramId>,
        work: impl Fn(String) -> Work + Sync,
    ) -> Result<(SkillReply, Running)> {
        let is_idempotent = matches!(&self.wanted, Wanted::Skill(skill) if skill.idempotent);
        let mut lost_runs = 0;
        let mut runs: Vec<Running> = Vec::new();
        loop {
            if runs.is_empty() {
                runs.push(match self.start(context, preferred, &work, lost_runs > 0).await {
                    Err(error) if lost_runs > 0 => {
                        return Err(error.about("it was broken off, and cannot run again"));
                    }
                    running => running?,
                });
            }
            let programs: Vec<_> = runs.iter().map(Running::program).collect();
            let may_add_run = is_idempotent && lost_runs + runs.len() < RUNS;
            // A hung program keeps its run, since it may only be busy with this very call.
            let (index, reply) = tokio::select! {
                biased;
                first = first_reply(&mut runs) => first,
                running = self.start_beside(&programs, context, &work), if may_add_run => {
                    runs.push(running?);
                    continue;
                }
            };
            let running = runs.swap_remove(index);
            if let Ok(reply) = reply {
                return Ok((reply, running));
            }
            if !running.assignment.is_handed.load(Ordering::Acquire) {
                continue;
            }
            if !is_idempotent {
                return Err(lost());
            }
            lost_runs += 1;
            if lost_runs == RUNS {
                // Not `outcome_unknown`, on which the caller would try again.
                return Err(Code::SkillFailed.because(format_args!(
                    "{RUNS} programs disconnected while they ran this call, so it was not run again"
                )));
            }
        }
    }

    /// Gives a call to one more program, once all the `programs` that have it are hung and another has room.
    async fn start_beside(
        &self,
        programs: &[ProgramId],
        context: &Context,
        work: &(impl Fn(String) -> Work + Sync),
    ) -> Result<Running> {
        loop {
            let hung = self.pool.hung.notified();
            let changed = self.pool.changed.notified();
            let news = {
                let mut state = self.pool.state.lock();
                if !programs.iter().all(|program| state.is_hung(*program)) {
                    hung
                } else if let Some(assignment) = state.assign(&self.wanted, None, context, work) {
                    return Ok(Running { pool: self.pool.clone(), assignment, is_finished: false });
                } else if context.can_go_elsewhere() && !state.answers(&self.wanted) {
                    return Err(Code::OutcomeUnknown.because(HUNG));
                } else {
                    changed
                }
            };
            news.await;
        }
    }

    async fn start(
        &self,
        context: &Context,
        preferred: Option<ProgramId>,
        work: &(impl Fn(String) -> Work + Sync),
        is_rerun: bool,
    ) -> Result<Running> {
        let assign = || {
            let assignment = self.pool.state.lock().assign(&self.wanted, preferred, context, work)?;
            Some(Running { pool: self.pool.clone(), assignment, is_finished: false })
        };
        let find = async {
            let _turn = self.queue.lock().await;
            loop {
                let changed = self.pool.changed.notified();
                if let Some(running) = assign() {
                    return Ok(running);
                }
                let is_served = self.is_worth_waiting(&self.pool.state.lock(), Some(context));
                if is_served {
                    changed.await;
                } else if is_rerun {
                    // A durable call that was refused now would come back with its runs uncounted.
                    self.wait_for_program(last_moment(context), Some(context)).await?;
                } else {
                    self.ready_by(context).await?;
                }
            }
        };
        timeout_at(last_moment(context), find).await.unwrap_or_else(|_| {
            let state = self.pool.state.lock();
            if state.answers(&self.wanted) {
                return Err(Code::Overloaded.because("more calls wait than its programs can take"));
            }
            if state.serves(&self.wanted) {
                return Err(Code::Unreachable.because(HUNG));
            }
            Err(Code::Unreachable.because(NOT_CONNECTED))
        })
    }

    /// A hung program may come back, which a caller with another node to try need not wait for.
    fn is_worth_waiting(&self, state: &State, context: Option<&Context>) -> bool {
        if context.is_some_and(Context::can_go_elsewhere) {
            return state.answers(&self.wanted);
        }
        state.serves(&self.wanted)
    }

    async fn wait_for_program(&self, until: Instant, context: Option<&Context>) -> Result<()> {
        loop {
            let changed = self.pool.changed.notified();
            {
                let state = self.pool.state.lock();
                if self.is_worth_waiting(&state, context) {
                    return Ok(());
                }
                if state.has_withdrawn(&self.wanted) {
                    return Err(
                        Code::NotUnderstood.because("a new program has changed what the agent offers")
                    );
                }
            }
            let mut superseded = match context {
                Some(context) => context.superseded(),
                None => std::future::pending().boxed(),
            };
            // It has ended already only if the node is stopping, which this wait must not hold up.
            if Instant::now() >= until
                || context.is_some_and(Context::can_go_elsewhere)
                || (&mut superseded).now_or_never().is_some()
            {
                return Err(Code::Unreachable.because(NOT_CONNECTED));
            }
            tokio::select! {
                () = changed => {}
                () = superseded => {}
                () = sleep_until(until) => {}
            }
        }
    }
}

impl Running {
    pub(super) fn program(&self) -> ProgramId {
        self.assignment.program
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) async fn reply(&mut self) -> Result<SkillReply> {
        std::future::poll_fn(|context| self.poll_reply(context)).await
    }

    fn poll_reply(&mut self, context: &mut task::Context<'_>) -> Poll<Result<SkillReply>> {
        let reply = task::ready!(self.assignment.replies.poll_recv(context)).ok_or_else(lost)?;
        self.is_finished = !reply.more || reply.error.is_some() || reply.result.is_none();
        Poll::Ready(Ok(reply))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.pool.state.lock().release(&self.assignment, self.is_finished);
        self.pool.changed.notify_waiters();
    }
}

/// With the index of the run that gave it.
async fn first_reply(runs: &mut [Running]) -> (usize, Result<SkillReply>) {
    std::future::poll_fn(|context| {
        for (index, running) in runs.iter_mut().enumerate() {
            if let Poll::Ready(reply) = running.poll_reply(context) {
                return Poll::Ready((index, reply));
            }
        }
        Poll::Pending
    })
    .await
}

fn last_moment(context: &Context) -> Instant {
    let left = context.remaining();
    Instant::now() + (left - MARGIN.min(left / 2))
}

fn lost() -> keryx_node::Error {
    Code::OutcomeUnknown.because("its program disconnected before it had answered")
}
