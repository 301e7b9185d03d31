//! Sending, the inbox, and history.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use keryx_node::{
    Address, Code, HistoryCursor, HistoryQuery, Message, MessageId, Result, Timestamp, nicknames::Nicknames,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Assistant, PAGE,
    contacts::Names,
    groups::member,
    tool::{Effect, Tool},
};
use crate::api::{HistoryLine, Received};

/// So that a page fits a model's context.
const LONGEST_TEXT: usize = 32 * 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SendText {
    /// The recipient's nickname or DID. Give either this or `group`.
    did: Option<Address>,
    /// The group's id or name, to write to all of its members.
    group: Option<String>,
    /// The message.
    text: String,
    /// The id of the message that this one answers. If that has a `schema`, `text` must be JSON that fits it.
    reply_to: Option<MessageId>,
    /// In a group, the nicknames or DIDs of the members whom it addresses.
    #[serde(default)]
    mentions: Vec<Address>,
    /// Makes it a question: a JSON Schema, as JSON text, that the answer must fit. A person sees it as a form.
    schema: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inbox {
    /// The ids of messages that have been dealt with. They leave the inbox for good.
    #[serde(default)]
    acknowledge: Vec<MessageId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct History {
    /// Only the conversation with this agent or group: a nickname, a DID, or a group's id or name.
    with: Option<String>,
    /// Only messages that have all of these words.
    search: Option<String>,
    /// Only this thread, as a message's `thread` names it.
    thread: Option<MessageId>,
    /// Only messages from this time on, such as 2030-01-31T09:00:00Z.
    since: Option<Timestamp>,
    /// Only messages before this one: the `earlier` of the last result.
    before: Option<HistoryCursor>,
}

/// What makes a message readable to a model.
struct Labels {
    names: Names,
    /// By id.
    groups: HashMap<String, String>,
    own_did: Value,
}

pub(super) fn tools() -> Vec<Tool> {
    let sending = "Sends a message to an agent or a group. It arrives even if the recipient is away now.";
    let reading = "Gives the oldest 20 messages that have not been acknowledged. One with `group` was sent to that \
        group, one with `vote` opens or closes that vote, and one with `topic` is an event of a subscription.";
    let looking_back = "Gives the latest 20 sent and received messages that match, oldest first, acknowledged or \
        not. Use it to recall or search conversations.";
    vec![
        Tool::new("send", Effect::Adds, send, sending),
        Tool::new("inbox", Effect::Destroys, inbox, reading),
        Tool::new("history", Effect::Reads, history, looking_back),
    ]
}

async fn send(it: Assistant, input: SendText) -> Result<Value> {
    let mut message = Message::from(input.text);
    if let Some(id) = input.reply_to {
        message = message.reply_to(id);
    }
    if let Some(schema) = input.schema {
        message = message.schema(&it.json_of("`schema`", schema)?)?;
    }
    match (input.did, input.group) {
        (Some(_), None) if !input.mentions.is_empty() => {
            Err(Code::InvalidInput.because("only a message to a group can mention anyone"))
        }
        (Some(did), None) => Ok(json!(it.agent.send_to(&did, [message]).await?.pop())),
        (None, Some(group)) => {
            let group = it.agent.group(&group).await?;
            let info = group.info().await?;
            for who in &input.mentions {
                message = message.mention(member(&it, &info, who).await?);
            }
            Ok(json!(group.send(message).await?))
        }
        _ => Err(Code::InvalidInput.because("give either `did` or `group`")),
    }
}

async fn inbox(it: Assistant, input: Inbox) -> Result<Value> {
    it.agent.acknowledge(input.acknowledge).await?;
    let page: Vec<_> = it.agent.unread().take(PAGE).try_collect().await?;
    let labels = Labels::of(&it).await?;
    Ok(page.into_iter().map(|message| labels.show(json!(Received::new(it.agent.name(), message)))).collect())
}

async fn history(it: Assistant, input: History) -> Result<Value> {
    // One more than a page tells whether there are earlier ones.
    let mut query = HistoryQuery::default().limit(PAGE + 1);
    if let Some(with) = &input.with {
        query = query.with(it.agent.chat(with).await?);
    }
    if let Some(words) = &input.search {
        query = query.search(words);
    }
    if let Some(thread) = input.thread {
        query = query.thread(thread);
    }
    if let Some(since) = input.since {
        query = query.since(since);
    }
    if let Some(cursor) = input.before {
        query = query.before(cursor);
    }
    let mut page: Vec<_> = it.agent.history(query).try_collect().await?;
    let has_earlier = page.len() > PAGE;
    if has_earlier {
        page.remove(0);
    }
    let labels = Labels::of(&it).await?;
    let line = |entry| labels.show(json!(HistoryLine::new(it.agent.name(), entry, &Nicknames::default())));
    let messages: Vec<_> = page.into_iter().map(line).collect();
    let earlier = if has_earlier { messages.first().map(|first| first["cursor"].clone()) } else { None };
    let mut result = json!({"messages": messages, "earlier": earlier});
    if !it.agent.history_status().await?.is_on {
        result["note"] =
            "this agent keeps no history now; the user can turn it on with `keryx history on`".into();
    }
    Ok(result)
}

impl Labels {
    async fn of(it: &Assistant) -> Result<Self> {
        let groups =
            it.agent.groups().await?.into_iter().map(|info| (info.group.to_string(), info.name)).collect();
        Ok(Self { names: Names::of(it).await?, groups, own_did: json!(it.agent.did()) })
    }

    fn show(&self, mut message: Value) -> Value {
        let mut is_cut = false;
        if let Some(fields) = message.as_object_mut() {
            // The text says the same.
            fields.remove("reply");
            for name in ["text", "base64"] {
                if let Some(Value::String(text)) = fields.get_mut(name) {
                    is_cut |= text.len() > LONGEST_TEXT;
                    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
                }
            }
        }
        let mut message = self.names.label(message);
        message["truncated"] = is_cut.into();
        if let Some(name) = message["group"].as_str().and_then(|id| self.groups.get(id)) {
            message["group_name"] = name.as_str().into();
        }
        if message["mentions"].as_array().is_some_and(|mentions| mentions.contains(&self.own_did)) {
            message["mentions_you"] = true.into();
        }
        message
    }
}
