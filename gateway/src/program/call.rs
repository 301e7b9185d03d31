//! A call or an ask that a program has been given, until it has replied.

use std::sync::Arc;

use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{Backend, Context, DeclaredError, SkillError};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Dock, NOT_CONNECTED, Program, QUEUE, connected};
use crate::api::{SkillReply, Work};

const DISCONNECTED: &str = "its program disconnected before it had answered";

pub(super) struct Runner {
    pub(super) dock: Arc<Dock>,
    pub(super) skill: String,
}

/// Dropping it early tells the program that nobody waits any more.
pub(super) struct Running {
    id: String,
    program: Arc<Program>,
    replies: mpsc::Receiver<SkillReply>,
    /// Taken once the program has finished.
    cancel: Option<mpsc::OwnedPermit<Work>>,
}

impl Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let program = self.dock.borrow().clone();
        let skill = self.skill.clone();
        let start = async move {
            let call = |id, context: &Context| Work::Call {
                id,
                skill,
                request,
                caller: context.caller(),
                timeout: context.remaining().as_secs_f64(),
                trace: context.trace(),
            };
            let running = Running::start(program.ok_or(DISCONNECTED)?, context, call).await?;
            Ok::<_, SkillError>(stream::try_unfold(running, Running::next_result))
        };
        stream::once(start).try_flatten().boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(Box::pin(async move {
            let program = connected(&self.dock, |program| program.skills.contains(&self.skill)).await;
            program.map(drop).ok_or_else(|| NOT_CONNECTED.into())
        }))
    }
}

impl Running {
    /// `work` makes the program's event from the id that it is to reply to.
    pub(super) async fn start(
        program: Arc<Program>,
        context: Context,
        work: impl FnOnce(String, &Context) -> Work,
    ) -> Result<Self, &'static str> {
        let cancel = program.cancels.clone().reserve_owned().await.map_err(|_| DISCONNECTED)?;
        let id = format!("{:016x}", rand::random::<u64>());
        let work = work(id.clone(), &context);
        let (sender, replies) = mpsc::channel(QUEUE);
        program.open.lock().insert(id.clone(), (sender, context));
        let running = Self { id, program, replies, cancel: Some(cancel) };
        running.program.calls.send(work).await.map_err(|_| DISCONNECTED)?;
        Ok(running)
    }

    pub(super) async fn reply(&mut self) -> Result<SkillReply, &'static str> {
        let reply = tokio::select! {
            biased;
            Some(reply) = self.replies.recv() => reply,
            () = self.program.gone.cancelled() => return Err(DISCONNECTED),
        };
        if !reply.more || reply.error.is_some() || reply.result.is_none() {
            self.cancel = None;
        }
        Ok(reply)
    }

    async fn next_result(mut self) -> Result<Option<(Value, Self)>, SkillError> {
        if self.cancel.is_none() {
            return Ok(None);
        }
        let SkillReply { result, error, error_name, .. } = self.reply().await?;
        match (error, error_name) {
            (Some(message), Some(name)) => Err(DeclaredError::new(&name, &message).into()),
            (Some(message), None) => Err(message.into()),
            (None, _) => Ok(result.map(|result| (result, self))),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.program.open.lock().remove(&self.id);
        self.cancel.take().map(|place| place.send(Work::Cancel { id: self.id.clone() }));
    }
}
