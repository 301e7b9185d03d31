//! Handing a message to an attached program, and hearing from it.

use std::sync::{Arc, Weak};

use keryx_node::{Code, MessageId, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::api::{Handled, HandlingLine, Outgoing, Woken, no_program};

pub(super) type Lines = mpsc::Sender<Result<HandlingLine>>;

/// A handler's word on a message.
pub(super) struct Outcome {
    /// The reply, if any, or why it failed.
    pub(super) result: Result<Option<Outgoing>, String>,
    /// Hears once that has been acted on.
    pub(super) receipt: Option<oneshot::Sender<Result<()>>>,
}

/// The one message that the program has been given, and has not finished.
#[derive(Default)]
pub(super) struct Awaited(Mutex<Option<(MessageId, oneshot::Sender<Outcome>)>>);

/// The programs that have given a name, each with what tells it to stop after its present message.
#[derive(Default)]
pub(super) struct Named(Mutex<Vec<(String, Weak<CancellationToken>)>>);

impl Named {
    /// The name is known for as long as the token is held.
    pub(super) fn add(&self, name: String, leaving: &Arc<CancellationToken>) {
        let mut programs = self.0.lock();
        programs.retain(|(_, leaving)| leaving.strong_count() > 0);
        programs.push((name, Arc::downgrade(leaving)));
    }

    pub(super) fn leave(&self, name: &str) -> Result<()> {
        let programs = self.0.lock();
        let mut named = programs.iter().rev().filter(|(known, _)| known == name);
        named.find_map(|(_, leaving)| leaving.upgrade()).ok_or_else(|| no_program(name))?.cancel();
        Ok(())
    }
}

impl Outcome {
    pub(super) fn failed(cause: String) -> Self {
        Self { result: Err(cause), receipt: None }
    }
}

impl Awaited {
    pub(super) async fn hand_over(&self, lines: &Lines, woken: Woken) -> Outcome {
        let (sender, outcome) = oneshot::channel();
        *self.0.lock() = Some((woken.message.id, sender));
        let gone = || Outcome::failed("the program has gone".into());
        if lines.send(Ok(HandlingLine { ready: None, message: Some(woken) })).await.is_err() {
            return gone();
        }
        outcome.await.unwrap_or_else(|_| gone())
    }

    pub(super) async fn finish(&self, id: MessageId, handled: Handled) -> Result<()> {
        let result = match (handled.reply, handled.error) {
            (reply, None) => Ok(reply.map(plain).transpose()?),
            (None, Some(error)) => Err(error),
            _ => return Err(Code::InvalidInput.because("give either `reply` or `error`")),
        };
        let late = || Code::NotFound.because(format_args!("the node is not waiting to hear of message {id}"));
        let (_, sender) = self.0.lock().take_if(|(awaited, _)| *awaited == id).ok_or_else(late)?;
        let (receipt, acted_on) = oneshot::channel();
        sender.send(Outcome { result, receipt: Some(receipt) }).map_err(|_| late())?;
        acted_on.await.map_err(|_| late())?
    }
}

fn plain(reply: Outgoing) -> Result<Outgoing> {
    if reply.skill.is_some() || reply.protocol.is_some() || reply.within.is_some() {
        return Err(Code::InvalidInput.because("a reply cannot be a durable call"));
    }
    if reply.key.is_some() || reply.reply_to.is_some() || reply.automatic.is_some() {
        return Err(Code::InvalidInput.because("the node sets a reply's `key`, `reply_to` and `automatic`"));
    }
    Ok(reply)
}
