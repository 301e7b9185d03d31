//! A message of a history, with what is known of it now.

use std::{collections::HashMap, path::PathBuf};

use bytes::Bytes;
use keryx_identity::{Did, Timestamp, WebDid};
use keryx_messaging::{
    Content, GroupId, MessageId, Path, Result,
    history::{self, Chat, Place, ReadMarks},
    inbox,
    outbox::State,
    store::Read,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    groups::delivery::Deliveries,
    handle::{agent::Agent, inbox::text_in},
    home::Home,
    mail::files,
};

/// One read takes this many messages, or fewer if they are large, so that a long listing needs little memory.
const PAGE: usize = 256;
const PAGE_BYTES: usize = 1024 * 1024;

/// Who wrote a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Another agent.
    In,
    /// This one.
    Out,
}

/// A message that an agent has sent or received.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its id.
    pub id: MessageId,
    /// Who wrote it.
    pub direction: Direction,
    /// Its place in the history, for paging.
    pub cursor: Place,
    /// When this node queued or took it. In a group, the time by which every member orders it.
    pub at: Timestamp,
    /// Its conversation.
    pub chat: Chat,
    /// Its sender.
    pub from: Did,
    /// Its recipient. In a group, that is the agent itself.
    pub to: Did,
    /// The domain name of a sender outside the network.
    pub from_name: Option<WebDid>,
    /// The domain name of a recipient outside the network.
    pub to_name: Option<WebDid>,
    /// When it was sent, by the sender's clock.
    pub sent_at: Timestamp,
    /// The way it took, once known.
    pub path: Option<Path>,
    /// The message that it says it answers.
    pub reply_to: Option<MessageId>,
    /// The first message of its thread, which may be itself.
    pub thread: MessageId,
    /// The media type that the sender gave.
    pub content_type: String,
    /// The bytes; none for a file.
    pub body: Bytes,
    /// The file, if it is one.
    pub file: Option<HistoryFile>,
    /// The members of its group whom it addresses.
    pub mentions: Vec<Did>,
    /// The vote that it opens or closes.
    pub vote: Option<MessageId>,
    /// The topic that it is an event of.
    pub topic: Option<String>,
    /// As [`Incoming::automatic`](crate::Incoming::automatic).
    pub automatic: u32,
    /// For a question, the JSON Schema that its answer should fit, as the sender gave it.
    pub schema: Option<String>,
    /// How far a sent message has come, if that is known.
    pub state: Option<State>,
    /// Why a sent message was refused.
    pub reason: Option<String>,
    /// Whether it was received, and has not been [marked as read](Agent::mark_read).
    pub is_unread: bool,
    /// Whether it was received, and has not been [acknowledged](Agent::acknowledge).
    pub is_in_inbox: bool,
}

/// A file that was sent or received.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryFile {
    /// Where it is, unless it was moved or deleted. The node keeps no copy of a file that it has sent.
    pub path: Option<PathBuf>,
    /// What the sender calls it. This is any text: never use it as a path.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
}

impl HistoryEntry {
    /// The body, if it is text.
    pub fn text(&self) -> Option<&str> {
        if self.file.is_some() { None } else { text_in(&self.content_type, &self.body) }
    }

    /// Blocks.
    pub(super) fn read<'a>(
        db: &'a dyn Read,
        home: &Home,
        marks: &mut ReadMarks<'_>,
        deliveries: &mut HashMap<GroupId, Option<Deliveries<'a>>>,
        agent: Did,
        place: Place,
    ) -> Result<Option<Self>> {
        let Some(row) = history::row(db, agent, place)? else { return Ok(None) };
        let id = row.id;
        let chat = row.chat();
        let is_unread = marks.is_unread(place, &row)?;
        let outcome = history::outcome(db, agent, place, &row)?;
        let state = match chat {
            // The group's log may have dropped it.
            Chat::Group(group) if row.is_sent => {
                let of_group =
                    deliveries.entry(group).or_insert_with(|| Deliveries::new(db, agent, group).ok());
                of_group.as_mut().and_then(|all| all.sent(id).ok()).map(|sent| sent.state)
            }
            _ => outcome.as_ref().map(|outcome| outcome.state),
        };
        let Content { content_type, body, reply_to, thread, file, topic, automatic, schema, .. } =
            row.content;
        let file = file.map(|manifest| HistoryFile {
            path: Some(files::received_path(home, row.own, id)).filter(|path| path.exists()),
            name: manifest.name,
            size: manifest.size,
        });
        Ok(Some(Self {
            id,
            direction: if row.is_sent { Direction::Out } else { Direction::In },
            cursor: place,
            at: place.time(),
            chat,
            from: if row.is_sent { row.own } else { row.peer },
            to: if row.is_sent { row.peer } else { row.own },
            from_name: if row.is_sent { None } else { row.peer_name.clone() },
            to_name: if row.is_sent { row.peer_name } else { None },
            sent_at: row.sent_at,
            path: row.path.or(outcome.as_ref().and_then(|outcome| outcome.path)),
            reply_to,
            thread: thread.unwrap_or(id),
            content_type,
            body: body.into(),
            file,
            vote: row.in_group.as_ref().and_then(|in_group| in_group.vote),
            mentions: row.in_group.map(|in_group| in_group.mentions).unwrap_or_default(),
            topic,
            automatic: automatic.unwrap_or(0),
            schema,
            state,
            reason: outcome.and_then(|outcome| outcome.reason).map(|reason| reason.message().to_owned()),
            is_unread,
            is_in_inbox: !row.is_sent && inbox::contains(db, row.own, id)?,
        }))
    }
}

impl Agent {
    /// Reads one page from the start of `places`. Also returns how many of them that covers.
    pub(super) async fn load(&self, places: &[Place]) -> Result<(usize, Vec<HistoryEntry>)> {
        let places = places[..places.len().min(PAGE)].to_vec();
        let home = self.core().home.clone();
        let did = self.did();
        let read = move |db: &dyn Read| {
            let mut marks = ReadMarks::of(db, did)?;
            let mut deliveries = HashMap::new();
            let mut page = Vec::new();
            let mut bytes = 0;
            for (index, place) in places.iter().enumerate() {
                if bytes >= PAGE_BYTES {
                    return Ok((index, page));
                }
                if let Some(entry) = HistoryEntry::read(db, &home, &mut marks, &mut deliveries, did, *place)?
                {
                    bytes += entry.body.len() + entry.schema.as_ref().map_or(0, String::len);
                    page.push(entry);
                }
            }
            Ok((places.len(), page))
        };
        self.core().store.read(read).await
    }
}
