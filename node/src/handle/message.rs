//! A message to send, to an agent or a group.

use std::time::Duration;

use bytes::Bytes;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Callee, Content, MessageId};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    mail::DEFAULT_TTL,
    skill::{Context, Holding},
};

/// A message to send: bytes with a media type. Text converts into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Message {
    pub(super) content: Content,
    pub(super) ttl: Duration,
    pub(super) key: Option<String>,
    pub(super) mentions: Vec<Did>,
    pub(super) keep_reply: bool,
    /// That of the call which this one serves.
    pub(super) deadline: Option<Instant>,
}

impl Message {
    /// A message with any body.
    pub fn new(content_type: &str, body: impl Into<Bytes>) -> Self {
        let content =
            Content { content_type: content_type.into(), body: body.into().into(), ..Content::default() };
        Self { content, ttl: DEFAULT_TTL, key: None, mentions: Vec::new(), keep_reply: false, deadline: None }
    }

    /// A durable call to a skill. The recipient runs it when it can, and its
    /// [reply](crate::Incoming::REPLY) comes to the sender's inbox.
    pub fn call(skill: &str, request: &Value) -> Self {
        Self::calling(Callee::Skill(skill.into()), request)
    }

    /// A durable call under a Protocol Document.
    pub fn call_protocol(protocol: Hash, request: &Value) -> Self {
        Self::calling(Callee::Protocol(protocol), request)
    }

    /// A durable call in natural language.
    pub fn ask(text: &str) -> Self {
        Self::calling(Callee::Words, &text.into())
    }

    /// Sets how long the node keeps trying: 7 days by default, 30 at most.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Names it, so that for 7 days sending it again returns the first message and sends nothing.
    pub fn key(mut self, key: &str) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Makes it the answer to a message, in that message's thread. An agent takes answers to its own
    /// messages from anyone that it has not denied.
    pub fn reply_to(mut self, id: MessageId) -> Self {
        self.content.reply_to = Some(id);
        self
    }

    /// For a message to a [group](crate::Group): addresses one of its members.
    pub fn mention(mut self, member: Did) -> Self {
        self.mentions.push(member);
        self
    }

    /// Says that a program wrote it in answer to a message, with no person involved. `count` is one more than
    /// [that message's](crate::Incoming::automatic). A count of 0 says that a person typed it.
    pub fn automatic(mut self, count: u32) -> Self {
        self.content.automatic = Some(count);
        self
    }

    /// For a durable call: its reply is kept for [`Agent::reply`], and does not come to the inbox.
    pub fn keep_reply(mut self) -> Self {
        self.keep_reply = true;
        self
    }

    /// For a durable call that serves another call: it takes one of that call's hops, expires at its
    /// deadline, and may use what is left of its model budget.
    pub fn within(mut self, context: &Context) -> Self {
        if self.content.call.is_some() {
            self.content.chain = Some(context.chain.left());
            self.content.labels = Some(Holding::chained_durably(context.holding.as_deref()).into());
            self.deadline = Some(context.deadline);
            self.content.trace = context.trace;
        }
        self
    }

    /// For a durable call: the most that it may cost, as for a [live one](crate::Call::max_price).
    pub fn max_price(mut self, limit: keryx_identity::Price) -> Self {
        if self.content.call.is_some() {
            // It gets its id when it is sent.
            self.content.offer = Some(Box::new(keryx_identity::PriceOffer { id: Hash::of(&[]), limit }));
        }
        self
    }

    fn calling(callee: Callee, request: &Value) -> Self {
        let mut message = Self::new("application/json", request.to_string());
        message.content.call = Some(callee);
        message
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(Content::TEXT, text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
