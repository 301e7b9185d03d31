//! Waking agents for their mail: by a hook (`--on-message`), or by a program that is attached to the API.
//!
//! Both get their messages from one [`Waker`], so the rules on order, retries, strangers and loops are the same.

mod attached;
mod command;
mod guard;
mod hook;
mod notes;
mod schedule;
mod waker;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use keryx_node::{Agent, Code, Did, MessageId, Node, Result};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

pub(crate) use self::hook::HookSettings;
use self::waker::{Handler, Waker};
use crate::api::{Handled, Handling, HandlingLine, check_program_name, seconds};

/// Long enough for a model to think, or to use a few tools.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
/// A program that reconnects may come before its broken connection has been noticed.
const HANDOVER: Duration = Duration::from_secs(2);
/// After the node's own failure, such as to read its disk.
const RESTART: Duration = Duration::from_secs(5);

/// Runs the agents' hooks, and serves the attached programs.
pub(crate) struct Wakers {
    node: Node,
    wakers: Mutex<HashMap<Did, Arc<Waker>>>,
    tasks: TaskTracker,
    closed: CancellationToken,
}

/// A hook that is being run. Dropping this stops it.
struct RunningHook {
    settings: String,
    waker: Arc<Waker>,
    _stop: DropGuard,
}

impl Wakers {
    pub(crate) fn start(node: &Node, closed: CancellationToken) -> Arc<Self> {
        let wakers = Arc::new(Self {
            node: node.clone(),
            wakers: Mutex::default(),
            tasks: TaskTracker::new(),
            closed,
        });
        wakers.tasks.spawn(wakers.closed.clone().run_until_cancelled_owned(wakers.clone().run_hooks()));
        wakers
    }

    /// Waits, once the gateway is closed, until no hook's program is left running.
    pub(crate) async fn stopped(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The lines for a program that handles the agent's messages. Dropping them detaches it.
    ///
    /// One program has the messages at a time, which keeps their order. Others that have a name stand by.
    pub(crate) async fn attach(
        &self,
        agent: Agent,
        handling: Handling,
    ) -> Result<impl Stream<Item = Result<HandlingLine>> + use<>> {
        let time_limit = time_limit("timeout", handling.timeout)?;
        ensure_no_hook(&agent)?;
        let waker = self.waker_of(&agent);
        let leaving = Arc::new(CancellationToken::new());
        let turn = if let Some(name) = handling.program {
            check_program_name(&name)?;
            waker.named.add(name, &leaving);
            None
        } else {
            let taken = |_| Code::Overloaded.because("another program is handling this agent's messages");
            Some(timeout(HANDOVER, waker.turn.clone().lock_owned()).await.map_err(taken)?)
        };
        let (sender, mut lines) = mpsc::channel(1);
        let serve = async move {
            let handler = Handler::Attached(sender.clone());
            let handle = async {
                let turn = match turn {
                    Some(turn) => Some(turn),
                    None => leaving.run_until_cancelled(waker.turn.clone().lock_owned()).await,
                };
                let Some(_turn) = turn else { return Ok(()) };
                waker.run(&handler, time_limit, &leaving).await
            };
            let ended = tokio::select! {
                ended = handle => ended,
                Err(error) = until_hook(&agent) => Err(error),
                () = sender.closed() => Ok(()),
            };
            if let Err(error) = ended {
                let _ = sender.send(Err(error)).await;
            }
        };
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(serve));
        let ready = HandlingLine { ready: Some(true), message: None };
        Ok(stream::iter([Ok(ready)]).chain(stream::poll_fn(move |context| lines.poll_recv(context))))
    }

    /// Ends a program's lines once it has finished the message that it has.
    pub(crate) fn leave(&self, agent: &Agent, program: &str) -> Result<()> {
        self.waker_of(agent).named.leave(program)
    }

    /// Takes an attached program's word on a message, and returns once that is synced.
    pub(crate) async fn finish(&self, agent: &Agent, id: MessageId, handled: Handled) -> Result<()> {
        let waker = self.waker_of(agent);
        waker.awaited.finish(id, handled).await
    }

    fn waker_of(&self, agent: &Agent) -> Arc<Waker> {
        let mut wakers = self.wakers.lock();
        // An agent that was exported and imported again has its old DID.
        if let Some(waker) = wakers.get(&agent.did()).filter(|waker| !waker.is_closed()) {
            return waker.clone();
        }
        let waker = Waker::new(self.node.clone(), agent.clone());
        wakers.insert(agent.did(), waker.clone());
        waker
    }

    /// Keeps one task for each agent that has a hook.
    async fn run_hooks(self: Arc<Self>) {
        let mut running: HashMap<Did, RunningHook> = HashMap::new();
        let mut changes = self.node.agent_changes();
        while changes.next().await.is_some() {
            self.wakers.lock().retain(|_, waker| !waker.is_closed());
            let mut before = std::mem::take(&mut running);
            // A former agent's mail is read through its successor.
            for agent in self.node.agents().into_iter().filter(|agent| agent.successor().is_none()) {
                let Some(settings) = agent.on_message_settings() else { continue };
                let hook = match before.remove(&agent.did()) {
                    Some(hook) if hook.settings == settings && !hook.waker.is_closed() => hook,
                    _ => self.start_hook(&agent, settings),
                };
                running.insert(agent.did(), hook);
            }
        }
    }

    fn start_hook(&self, agent: &Agent, settings: String) -> RunningHook {
        let stop = self.closed.child_token();
        let waker = self.waker_of(agent);
        match HookSettings::read(&settings) {
            Ok(hook) => {
                drop(self.tasks.spawn(stop.clone().run_until_cancelled_owned(run_hook(waker.clone(), hook))))
            }
            Err(error) => tracing::error!(agent = agent.name(), "{}", error.message()),
        }
        RunningHook { settings, waker, _stop: stop.drop_guard() }
    }
}

async fn run_hook(waker: Arc<Waker>, settings: HookSettings) {
    let _turn = waker.turn.lock().await;
    let time_limit = settings.time_limit();
    let handler = Handler::Hook(Box::new(settings.into()));
    waker.retry_now();
    let never = CancellationToken::new();
    while let Err(error) = waker.run(&handler, time_limit, &never).await {
        if error.code() == Code::NodeNotRunning || waker.is_closed() {
            return;
        }
        tracing::warn!(cause = error.message(), "an agent's mail could not be handed to its hook");
        tokio::time::sleep(RESTART).await;
    }
}

async fn until_hook(agent: &Agent) -> Result<()> {
    let mut changes = agent.changes();
    while changes.next().await.is_some() {
        ensure_no_hook(agent)?;
    }
    Ok(())
}

fn ensure_no_hook(agent: &Agent) -> Result<()> {
    if agent.on_message_settings().is_none() {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!(
        "a hook handles this agent's messages; turn it off with `keryx agent update {} --on-message none`",
        agent.name()
    )))
}

fn time_limit(field: &str, secs: Option<f64>) -> Result<Duration> {
    let limit = secs.map_or(Ok(DEFAULT_TIMEOUT), |secs| seconds(field, secs))?;
    if limit.is_zero() {
        return Err(Code::InvalidInput.because(format_args!("{field} must be more than 0 seconds")));
    }
    Ok(limit)
}
