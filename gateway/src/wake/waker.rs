//! Taking one agent's messages to its handler, and acting on what that says.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use keryx_node::{Agent, Chat, Code, Error, Incoming, MessageId, Node, Result, Role};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    attached::{Awaited, Lines, Named, Outcome},
    hook::Hook,
    notes::{self, Note},
    schedule::{Arrival, End, ONLY_PROGRAMS, Schedule, Turn},
};
use crate::api::{HistoryLine, Outgoing, Received, Woken};

/// What a model's prompt has room for: this many earlier messages, and this much of their bodies.
const CONTEXT_MESSAGES: usize = 50;
const CONTEXT_BYTES: usize = 1024 * 1024;
/// How soon a conversation goes on once a person has acknowledged its failing message.
const RECHECK: Duration = Duration::from_secs(1);
/// How soon the notes on messages that a person has acknowledged are deleted. They are few and small.
const SWEEP: Duration = Duration::from_hours(1);

pub(super) enum Handler {
    Hook(Box<Hook>),
    Attached(Lines),
}

/// It outlasts any one handler, so that reconnecting starts no loop again.
pub(super) struct Waker {
    node: Node,
    agent: Agent,
    schedule: Mutex<Schedule>,
    changed: Notify,
    /// Held by the one handler that is being run.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    pub(super) awaited: Awaited,
    pub(super) named: Named,
}

/// Fails the running turn when dropped, so that a message which crashes its handler holds up no other.
struct Interruption<'a>(&'a Waker);

impl Drop for Interruption<'_> {
    fn drop(&mut self) {
        self.0
            .schedule
            .lock()
            .end(End::Failed("it was stopped before it had finished".into()), Instant::now());
        self.0.agent.report_wake_problems(Vec::new());
    }
}

impl Waker {
    pub(super) fn new(node: Node, agent: Agent) -> Arc<Self> {
        let waker = Arc::new(Self {
            node,
            agent,
            schedule: Mutex::default(),
            changed: Notify::new(),
            turn: Arc::default(),
            awaited: Awaited::default(),
            named: Named::default(),
        });
        let weak = Arc::downgrade(&waker);
        waker.agent.watch_sends(move |chat, automatic| {
            if let Some(waker) = weak.upgrade() {
                waker.schedule.lock().note_sent(chat, automatic, Instant::now());
                waker.changed.notify_one();
            }
        });
        waker
    }

    pub(super) fn is_closed(&self) -> bool {
        self.agent.closed().now_or_never().is_some()
    }

    pub(super) fn retry_now(&self) {
        self.schedule.lock().retry_now(Instant::now());
    }

    /// Goes on until it is dropped, or the node fails or stops serving the agent. Once `leaving` is
    /// cancelled, it returns between two messages.
    pub(super) async fn run(
        &self,
        handler: &Handler,
        time_limit: Duration,
        leaving: &CancellationToken,
    ) -> Result<()> {
        let _interruption = Interruption(self);
        tokio::select! {
            biased;
            () = self.agent.closed() => Err(stopping()),
            Err(error) = self.follow_inbox().boxed() => Err(error),
            ended = self.work(handler, time_limit, leaving).boxed() => ended,
        }
    }

    /// Starts again whenever the agent's rules change, as a stranger may be one no longer.
    async fn follow_inbox(&self) -> Result<Infallible> {
        let mut changes = self.agent.changes();
        changes.next().await;
        let mut inbox = self.agent.inbox();
        let mut sweeps = tokio::time::interval(SWEEP);
        loop {
            tokio::select! {
                _ = sweeps.tick() => notes::sweep(&self.agent).await?,
                message = inbox.next() => self.take(message.ok_or_else(stopping)??).await?,
                Some(()) = changes.next() => inbox = self.agent.inbox(),
            }
        }
    }

    async fn take(&self, message: Incoming) -> Result<()> {
        let Incoming { id, from, automatic, group, .. } = message;
        let is_known = self.schedule.lock().knows(id);
        if is_known || !self.agent.is_woken_by(id).await? {
            return Ok(());
        }
        let chat = group.map_or(Chat::Peer(from), Chat::Group);
        if let Some(Note::Left(reason)) = notes::get(&self.agent, id).await? {
            self.schedule.lock().add_left(chat, id, reason, Instant::now());
        } else {
            let arrival = Arrival { id, chat, from, automatic, is_typed: self.agent.is_typed(id).await? };
            self.schedule.lock().add(&arrival, Instant::now());
        }
        self.changed.notify_one();
        Ok(())
    }

    async fn work(&self, handler: &Handler, time_limit: Duration, leaving: &CancellationToken) -> Result<()> {
        while !leaving.is_cancelled() {
            // A node that is stopping would break off the next turn.
            if self.node.draining().now_or_never().is_some() {
                leaving.cancelled().await;
                break;
            }
            let turn = self.schedule.lock().begin(Instant::now());
            let problems = self.schedule.lock().problems();
            self.agent.report_wake_problems(problems);
            let Some(turn) = turn else {
                leaving.run_until_cancelled(self.idle()).await.transpose()?;
                continue;
            };
            let end = self.take_turn(turn, handler, time_limit).await;
            let end = end.unwrap_or_else(|error| End::Failed(error.message().into()));
            if let End::Failed(cause) | End::Left(cause) = &end {
                let agent = self.agent.name();
                tracing::warn!(agent, id = %turn.id, ?cause, "a message was not handled, and stays in the inbox");
            }
            self.schedule.lock().end(end, Instant::now());
        }
        Ok(())
    }

    async fn idle(&self) -> Result<()> {
        let failing = self.schedule.lock().failing();
        let wake_at = self.schedule.lock().wake_at();
        let recheck = (!failing.is_empty()).then(|| Instant::now() + RECHECK);
        let Some(deadline) = wake_at.into_iter().chain(recheck).min() else {
            self.changed.notified().await;
            return Ok(());
        };
        if tokio::time::timeout_at(deadline.into(), self.changed.notified()).await.is_ok() {
            return Ok(());
        }
        for (chat, id) in failing {
            if !self.agent.is_woken_by(id).await? {
                notes::remove_if_stale(&self.agent, id).await?;
                self.schedule.lock().remove(chat, id);
            }
        }
        Ok(())
    }

    async fn take_turn(&self, turn: Turn, handler: &Handler, time_limit: Duration) -> Result<End> {
        let is_woken = self.agent.is_woken_by(turn.id).await?;
        let (true, Some(message)) = (is_woken, self.agent.unread_message(turn.id).await?) else {
            return notes::remove_if_stale(&self.agent, turn.id).await.map(|()| End::Done);
        };
        if let Some(Note::Replying(reply)) = notes::get(&self.agent, turn.id).await? {
            return self.reply(&message, *reply).await;
        }
        if !turn.is_to_be_handled {
            return self.leave(&message, ONLY_PROGRAMS.into()).await;
        }
        let woken = self.woken(&message, turn.attempt).await?;
        let may_reply = woken.may_reply;
        let handle = async {
            match handler {
                Handler::Hook(hook) => Outcome { result: hook.run(&self.node, &woken).await, receipt: None },
                Handler::Attached(lines) => self.awaited.hand_over(lines, woken).await,
            }
        };
        let late = |_| Outcome::failed(format!("it did not finish within its timeout of {time_limit:?}"));
        let Outcome { result, receipt } = timeout(time_limit, handle).await.unwrap_or_else(late);
        let end = match result {
            Ok(Some(reply)) if may_reply => self.store_and_reply(&message, reply).await,
            Ok(_) => self.acknowledge(turn.id).await,
            Err(cause) => Ok(End::Failed(keryx_text::cut(&cause))),
        };
        if let Some(receipt) = receipt {
            let _ = receipt.send(match &end {
                Ok(End::Left(reason)) => Err(Code::InvalidInput.because(reason)),
                Ok(_) => Ok(()),
                Err(error) => Err(error.clone()),
            });
        }
        end
    }

    async fn woken(&self, message: &Incoming, attempt: u32) -> Result<Woken> {
        let name = self.agent.name();
        let mut earlier = self.agent.conversation_of(message, CONTEXT_MESSAGES).await?;
        let mut bytes = 0;
        let fitting = earlier.iter().rev().take_while(|entry| {
            bytes += entry.body.len();
            bytes <= CONTEXT_BYTES
        });
        let first = earlier.len() - fitting.count();
        let nicknames = keryx_node::nicknames::read(self.node.home()).unwrap_or_default();
        let conversation =
            earlier.drain(first..).map(|entry| HistoryLine::new(name, entry, &nicknames)).collect();
        let may_reply = self.may_reply(message).await?;
        Ok(Woken { message: Received::new(name, message.clone()), conversation, attempt, may_reply })
    }

    async fn may_reply(&self, message: &Incoming) -> Result<bool> {
        if message.topic.is_some() || message.content_type == Incoming::REPLY {
            return Ok(false);
        }
        let Some(group) = message.group else { return Ok(true) };
        let info = match self.agent.group_with(group).info().await {
            Err(error) if error.code() == Code::NotFound => return Ok(false),
            info => info?,
        };
        let is_reader =
            info.roster.iter().any(|member| member.did == self.agent.did() && member.role == Role::Reader);
        Ok(info.state.is_active() && !is_reader)
    }

    /// The reply is stored first. After a crash the same one is then sent under the same key, so it goes once.
    async fn store_and_reply(&self, message: &Incoming, reply: Outgoing) -> Result<End> {
        notes::put(&self.agent, message, Note::Replying(Box::new(reply.clone()))).await?;
        self.reply(message, reply).await
    }

    async fn reply(&self, message: &Incoming, reply: Outgoing) -> Result<End> {
        match self.send(message, reply).await {
            Err(error) if is_final(&error) => {
                return self.leave(message, format!("its reply cannot be sent: {}", error.message())).await;
            }
            sent => sent?,
        }
        self.acknowledge(message.id).await?;
        notes::remove(&self.agent, message.id).await.map(|()| End::Done)
    }

    async fn send(&self, to: &Incoming, mut reply: Outgoing) -> Result<()> {
        let mentions = std::mem::take(&mut reply.mentions);
        let mut reply = reply
            .into_message(self.node.limits())?
            .reply_to(to.id)
            .automatic(to.automatic.saturating_add(1))
            .key(&format!("keryx/on-message/{}", to.id));
        for member in &mentions {
            reply = reply.mention(self.node.key_of(member).await?);
        }
        match to.group {
            Some(group) => self.agent.group_with(group).send(reply).await.map(drop),
            None => self.agent.send(to.from, reply).await.map(drop),
        }
    }

    async fn acknowledge(&self, id: MessageId) -> Result<End> {
        match self.agent.acknowledge([id]).await {
            Err(error) if error.code() != Code::NotFound => Err(error),
            // Someone else may have been first.
            _ => Ok(End::Done),
        }
    }

    async fn leave(&self, message: &Incoming, reason: String) -> Result<End> {
        notes::put(&self.agent, message, Note::Left(reason.clone())).await?;
        Ok(End::Left(reason))
    }
}

/// Whether sending the same reply again would fail in the same way.
fn is_final(error: &Error) -> bool {
    let final_codes =
        [Code::InvalidInput, Code::TooLarge, Code::SchemaViolation, Code::Refused, Code::Revoked];
    final_codes.contains(&error.code())
}

fn stopping() -> Error {
    Code::NodeNotRunning.because("the node is stopping, or no longer serves this agent")
}
