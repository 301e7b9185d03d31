//! The JSON of history.

use data_encoding::BASE64;
use keryx_node::{
    Chat, Conversation, Did, Direction, GroupId, HistoryCursor, HistoryEntry, HistoryStatus, Incoming,
    Limits, Message, MessageId, Path, State, Timestamp, WebDid, nicknames::Nicknames,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Body, Received};

/// A message that was sent or received.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryLine {
    /// Its id.
    pub id: MessageId,
    /// Who wrote it.
    pub direction: Direction,
    /// Its place in the history, for `before` and `after`.
    pub cursor: HistoryCursor,
    /// When this node queued or took it. In a group, the time by which every member orders it.
    pub at: Timestamp,
    /// The name of the agent whose history it is in.
    pub agent: String,
    /// Its conversation: a DID or a group's id.
    pub with: String,
    /// The operator's name for the other side, or in a group for the author.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nickname: Option<String>,
    /// Its sender.
    pub from: Did,
    /// The domain name of a sender outside the network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_name: Option<WebDid>,
    /// Its recipient. In a group, that is the agent itself.
    pub to: Did,
    /// The domain name of a recipient outside the network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_name: Option<WebDid>,
    /// When it was sent, by the sender's clock.
    pub sent_at: Timestamp,
    /// The way it took, once known.
    pub path: Option<Path>,
    /// The message that it says it answers.
    pub reply_to: Option<MessageId>,
    /// The first message of its thread.
    pub thread: MessageId,
    /// The media type that the sender gave.
    pub content_type: String,
    /// Its bytes, unless it is a file.
    #[serde(flatten)]
    pub body: Body,
    /// Where a received file is on the node's machine, unless it was moved or deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// What the sender calls its file. This is any text: never use it as a path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_name: Option<String>,
    /// Its file's length in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// For the reply to a durable call, its `result` or its `error`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Value>,
    /// The group that it was sent to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// The members of that group whom it addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<Did>,
    /// The vote that it opens or closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vote: Option<MessageId>,
    /// The topic that it is an event of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// How many messages in a row, up to this one, programs have written in answer with no person involved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automatic: Option<u32>,
    /// For a question, the JSON Schema that its answer should fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// How far a sent message has come, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// Why a sent message was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it was received, and has not been marked as read.
    pub unread: bool,
    /// Whether it was received, and has not been acknowledged.
    pub in_inbox: bool,
}

/// The messages between an agent and one other, or one group.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConversationLine {
    /// The agent's name.
    pub agent: String,
    /// The other's DID, or the group's id.
    pub with: String,
    /// The group, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// Its name, which its admin chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group_name: Option<String>,
    /// The domain name of an agent outside the network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<WebDid>,
    /// The operator's name for the other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nickname: Option<String>,
    /// How many messages it has.
    pub messages: u64,
    /// How many of them have not been marked as read.
    pub unread: u64,
    /// Its place in the list, for `before`.
    pub cursor: HistoryCursor,
    /// Its last message, with at most 1 KiB of its body.
    pub last: HistoryLine,
}

/// One agent's history as a whole.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryInfo {
    /// The agent's name.
    pub agent: String,
    /// Whether new messages are kept.
    pub on: bool,
    /// How many messages it has.
    pub messages: u64,
    /// What they count against the limits.
    pub bytes: u64,
    /// How many of them have not been marked as read.
    pub unread: u64,
    /// Changes whenever one of the above does.
    pub revision: u64,
}

/// Turns history on or off.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HistorySwitch {
    /// Whether to keep new messages.
    pub on: bool,
}

/// What a person has seen.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkRead {
    /// The conversation: a DID, a name, a nickname, or a group's id or name.
    pub with: String,
    /// The cursor of the last message seen. The default is the conversation's end.
    pub through: Option<HistoryCursor>,
}

/// A conversation that was marked as read.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Marked {
    /// How many later messages stay unread.
    pub unread: u64,
}

/// A message in a page of an inbox.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PagedMessage {
    /// The message.
    #[serde(flatten)]
    pub message: Received,
    /// Its place in the inbox, for `after`.
    pub cursor: String,
}

impl HistoryLine {
    pub(crate) fn new(agent: &str, entry: HistoryEntry, nicknames: &Nicknames) -> Self {
        let text = entry.text().map(str::to_owned);
        let base64 = (text.is_none() && entry.file.is_none()).then(|| BASE64.encode(&entry.body));
        let with = entry.chat.to_string();
        let group = if let Chat::Group(group) = entry.chat { Some(group) } else { None };
        let other = match entry.from_name.as_ref().or(entry.to_name.as_ref()) {
            Some(name) => name.to_string(),
            None if group.is_some() => entry.from.to_string(),
            None => with.clone(),
        };
        let file = entry.file.as_ref();
        Self {
            id: entry.id,
            direction: entry.direction,
            cursor: entry.cursor,
            at: entry.at,
            agent: agent.into(),
            with,
            nickname: nicknames.iter().find(|(_, meaning)| *meaning == other).map(|(name, _)| name.into()),
            from: entry.from,
            from_name: entry.from_name,
            to: entry.to,
            to_name: entry.to_name,
            sent_at: entry.sent_at,
            path: entry.path,
            reply_to: entry.reply_to,
            thread: entry.thread,
            // Within the depth that leaves a client's parser room for this line around it.
            reply: if entry.content_type == Incoming::REPLY {
                Limits::default().parse_json("the reply", &entry.body).ok()
            } else {
                None
            },
            content_type: entry.content_type,
            body: Body { text, base64 },
            file: file.and_then(|file| Some(file.path.as_ref()?.to_string_lossy().into())),
            file_name: file.map(|file| file.name.clone()),
            size: file.map(|file| file.size),
            group,
            mentions: entry.mentions,
            vote: entry.vote,
            topic: entry.topic,
            automatic: (entry.automatic > 0).then_some(entry.automatic),
            schema: entry.schema.as_deref().and_then(Message::read_schema),
            state: entry.state,
            reason: entry.reason,
            unread: entry.is_unread,
            in_inbox: entry.is_in_inbox,
        }
    }
}

impl ConversationLine {
    pub(crate) fn new(agent: &str, conversation: Conversation, nicknames: &Nicknames) -> Self {
        let last = HistoryLine::new(agent, conversation.last, nicknames);
        Self {
            agent: agent.into(),
            with: last.with.clone(),
            group: last.group,
            group_name: conversation.group_name,
            name: last.from_name.clone().or_else(|| last.to_name.clone()),
            nickname: if last.group.is_some() { None } else { last.nickname.clone() },
            messages: conversation.messages,
            unread: conversation.unread,
            cursor: last.cursor,
            last,
        }
    }
}

impl HistoryInfo {
    pub(crate) fn new(agent: &str, status: HistoryStatus) -> Self {
        let HistoryStatus { is_on, messages, bytes, unread, revision, .. } = status;
        Self { agent: agent.into(), on: is_on, messages, bytes, unread, revision }
    }
}
