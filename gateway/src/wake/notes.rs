//! What is stored about a message while it is in the inbox, so that a restart goes on where the node stopped.

use std::time::Duration;

use keryx_node::{Agent, Incoming, MessageId, Result};
use serde::{Deserialize, Serialize};

use crate::api::Outgoing;

const SPACE: &str = "wake";
/// As long as a key lasts, so that a reply which is sent again is known.
const REPLY_KEPT: Duration = Duration::from_hours(7 * 24);
/// Ends the notes of an agent that no longer has a handler, and so no sweep.
const LEFT_KEPT: Duration = Duration::from_hours(365 * 24);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Note {
    /// It has been handled, and this reply may or may not have been queued.
    Replying(Box<Outgoing>),
    /// It is for a person, for this reason.
    Left(String),
}

#[derive(Serialize, Deserialize)]
struct Row {
    id: MessageId,
    note: Note,
}

pub(super) async fn get(agent: &Agent, id: MessageId) -> Result<Option<Note>> {
    Ok(agent.storage().get::<Row>(SPACE, &id.to_string()).await?.map(|row| row.note))
}

pub(super) async fn put(agent: &Agent, message: &Incoming, note: Note) -> Result<()> {
    // A sender can cause any number of messages to be left, but only one reply at a time.
    let (storage, ttl) = match note {
        Note::Replying(_) => (agent.storage(), REPLY_KEPT),
        Note::Left(_) => (agent.storage().charged_to(message.from), LEFT_KEPT),
    };
    storage.put(SPACE, &message.id.to_string(), Some(ttl), Row { id: message.id, note }).await
}

pub(super) async fn remove(agent: &Agent, id: MessageId) -> Result<()> {
    agent.storage().remove(SPACE, &id.to_string()).await
}

/// Removes the note on a message that has left the inbox.
pub(super) async fn remove_if_stale(agent: &Agent, id: MessageId) -> Result<()> {
    if get(agent, id).await?.is_some() && agent.unread_message(id).await?.is_none() {
        remove(agent, id).await?;
    }
    Ok(())
}

pub(super) async fn sweep(agent: &Agent) -> Result<()> {
    for row in agent.storage().list::<Row>(SPACE).await? {
        remove_if_stale(agent, row.id).await?;
    }
    Ok(())
}
