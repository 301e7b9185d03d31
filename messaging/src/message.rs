//! Messages and receipts, as they travel inside a channel.

use std::fmt;

use keryx_identity::{Blob, Hash, Invoice, PriceOffer, Timestamp, WebDid, cbor::Known};
use minicbor::{Decode, Decoder, Encode, decode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Chunk, Error, GroupId, HeldChunks, Manifest, MessageId, Position};

/// What must be delivered before a message.
///
/// The unsettled messages form a chain, worked out anew at each attempt. So one rule keeps order
/// across restarts of the sender, and steps over messages that were cancelled, refused or expired.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Predecessor {
    /// The nearest earlier message that the sender has not settled, in any stream.
    #[n(0)]
    pub position: Position,
    /// When the last of all earlier unsettled messages expires, and so waiting ends.
    #[n(1)]
    pub until: Timestamp,
}

/// What a message says.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Content {
    /// The media type of the body.
    #[n(0)]
    pub content_type: String,
    /// The bytes.
    #[n(1)]
    pub body: Blob,
    /// The message that it answers.
    #[n(2)]
    pub reply_to: Option<MessageId>,
    /// The first message of its thread, if it answers one.
    #[n(3)]
    pub thread: Option<MessageId>,
    /// Makes it a file, whose bytes follow as chunks.
    #[n(4)]
    pub file: Option<Manifest>,
    /// Makes it a durable call, whose request is the body.
    #[cbor(n(5), decode_with = "any_callee")]
    pub call: Option<Callee>,
    /// For a durable call that serves another call, the hops and model tokens that are left.
    #[n(6)]
    pub chain: Option<(u32, u64)>,
    /// The sender's domain name. It is believed only on [`Path::Https`], where the node writes it.
    #[n(7)]
    pub sender: Option<WebDid>,
    /// For a durable call, the trace that it is part of.
    #[n(8)]
    pub trace: Option<keryx_identity::Trace>,
    /// Makes it an event of this topic of its sender's.
    #[n(9)]
    pub topic: Option<String>,
    /// Present if a program wrote it in answer to another message, with no person involved. It counts such
    /// messages in a row, from 1.
    #[n(10)]
    pub automatic: Option<u32>,
    /// Makes it a question, whose answer should fit this JSON Schema.
    #[n(11)]
    pub schema: Option<String>,
    /// For an event, how many of its topic's this subscriber has missed so far, if any.
    #[n(12)]
    pub missed: Option<u64>,
    /// For the reply to a durable call, the job's last progress, as JSON text.
    #[n(30)]
    pub progress: Option<String>,
    /// On a durable call in an envelope: no earlier copy can have reached the recipient. A mailbox has an envelope only
    /// until it is collected, so even a recipient that has lost its disk knows that this call has not run.
    #[n(31)]
    pub is_fresh: Option<bool>,
    /// For a durable call, what its caller will sign for.
    #[n(70)]
    pub offer: Option<Box<PriceOffer>>,
    /// For the reply to one, what it has cost.
    #[n(71)]
    pub invoice: Option<Box<Invoice>>,
    /// For a durable call that serves another call: the labels of its request, and the only ones that its reply may have.
    #[n(80)]
    pub labels: Option<Box<(Vec<String>, Vec<String>)>>,
}

/// What a durable call is for.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Callee {
    /// A skill, by name: an absent agent cannot negotiate.
    #[n(0)]
    Skill(#[n(0)] String),
    /// A Protocol Document.
    #[n(1)]
    Protocol(#[n(0)] Hash),
    /// Whatever understands natural language.
    #[n(2)]
    Words,
    /// The node itself, for one of the agent's groups. The body is a packet, and gets no reply.
    /// As a call, it is refused by name by a node that has no groups.
    #[n(3)]
    Group(#[n(0)] GroupId),
    /// The node itself, to subscribe to this topic. The body is the caller's presentation.
    #[n(4)]
    Subscribe(#[n(0)] String),
    /// The node itself, to end the caller's subscription to this topic. It gets no reply.
    #[n(5)]
    Unsubscribe(#[n(0)] String),
    /// The node itself: the caller has ended the subscription to [`Content::topic`] that this call began.
    /// The body is the reason, and gets no reply.
    #[n(6)]
    Ended(#[n(0)] MessageId),
    /// Any kind of a later release. Read as no callee, it would wait in the inbox and never be answered.
    #[n(255)]
    Unknown,
}

impl Content {
    /// The longest media type.
    pub const MAX_TYPE: usize = 255;

    /// What it counts against a quota: its bytes, and about what its rows cost on disk.
    pub fn weight(&self) -> u64 {
        let file = self.file.as_ref().map_or(0, |manifest| manifest.name.len() + manifest.hashes.len());
        let call = match &self.call {
            Some(Callee::Skill(name) | Callee::Subscribe(name) | Callee::Unsubscribe(name)) => name.len(),
            _ => 0,
        };
        let sender = self.sender.as_ref().map_or(0, |name| name.to_string().len());
        let texts: usize = self.topic.iter().chain(&self.schema).chain(&self.progress).map(String::len).sum();
        let names = self.labels.iter().flat_map(|labels| labels.0.iter().chain(&labels.1));
        let labels = texts + names.map(|name| name.len() + size_of::<String>()).sum::<usize>();
        let invoice = self.invoice.as_deref().map_or(0, Invoice::weight);
        (self.body.len() + self.content_type.len() + invoice + file + call + sender + labels + 256) as u64
    }

    /// The media type of plain text.
    pub const TEXT: &str = "text/plain; charset=utf-8";

    /// The media type of the reply to a durable call.
    pub const REPLY: &str = "application/vnd.keryx.reply+json";

    /// Plain text.
    pub fn text(text: &str) -> Self {
        Self { content_type: Self::TEXT.into(), body: text.as_bytes().into(), ..Self::default() }
    }

    /// The group that it is a packet of, if it is one.
    pub fn packet_of(&self) -> Option<GroupId> {
        if let Some(Callee::Group(group)) = self.call { Some(group) } else { None }
    }

    /// Whether it is a call that begins or ends a subscription.
    pub fn is_about_subscription(&self) -> bool {
        matches!(self.call, Some(Callee::Subscribe(_) | Callee::Unsubscribe(_) | Callee::Ended(_)))
    }

    /// Whether it is a durable call for the agent, and not for its node.
    pub fn is_job(&self) -> bool {
        self.call.is_some() && self.packet_of().is_none() && !self.is_about_subscription()
    }

    /// Without what a message to a group cannot have.
    pub fn for_group(&self) -> Self {
        Self {
            call: None,
            chain: None,
            sender: None,
            trace: None,
            topic: None,
            missed: None,
            progress: None,
            is_fresh: None,
            offer: None,
            invoice: None,
            ..self.clone()
        }
    }
}

/// A durable message.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Message {
    /// Its place in its stream.
    #[n(0)]
    pub position: Position,
    /// What comes before it; nothing if it is the sender's first unsettled message.
    #[n(1)]
    pub after: Option<Predecessor>,
    /// When it was queued, by the sender's clock.
    #[n(2)]
    pub sent_at: Timestamp,
    /// When it must no longer be delivered.
    #[n(3)]
    pub expires: Timestamp,
    /// What it says.
    #[n(4)]
    pub content: Content,
    /// Makes it the placeholder of a cancelled message, and is that message's expiry. A placeholder is
    /// empty and has expired, so every recipient steps over it.
    #[n(5)]
    pub cancelled: Option<Timestamp>,
}

impl Message {
    /// What the next message in the chain comes after.
    pub fn link(&self) -> Predecessor {
        let expires = self.cancelled.unwrap_or(self.expires);
        let until = self.after.map_or(expires, |after| after.until.max(expires));
        Predecessor { position: self.position, until }
    }

    /// Whether it only keeps the place of a cancelled message.
    pub fn is_placeholder(&self) -> bool {
        self.cancelled.is_some()
    }

    /// What goes in its place once it is cancelled.
    pub(crate) fn placeholder(&self) -> Self {
        // Some recipients hear only replies, or only events.
        let topic = self.content.topic.clone();
        let content = Content { reply_to: self.content.reply_to, topic, ..Content::default() };
        Self { sent_at: self.sent_at, content, ..Self::placeholder_for(self.link()) }
    }

    /// A placeholder for the message that `link` names.
    pub(crate) fn placeholder_for(link: Predecessor) -> Self {
        Self {
            position: link.position,
            after: None,
            sent_at: Timestamp::default(),
            expires: Timestamp::default(),
            content: Content::default(),
            cancelled: Some(link.until),
        }
    }
}

/// The way that a message or a call took.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Path {
    /// A connection between the two nodes.
    #[n(0)]
    Direct,
    /// A circuit through a relay.
    #[n(1)]
    Relay,
    /// Stored at a mailbox, and fetched from there.
    #[n(2)]
    Mailbox,
    /// To or from an ANP agent outside the network. Only a message in ANP's own encryption has more than TLS.
    #[n(3)]
    Https,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Relay => "relay",
            Self::Mailbox => "mailbox",
            Self::Https => "https",
        })
    }
}

/// What became of a message at its recipient.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Outcome {
    /// It is synced in the inbox.
    #[n(0)]
    Delivered,
    /// The agent acknowledged it.
    #[n(1)]
    Processed,
    /// It will not be taken, for this reason.
    #[n(2)]
    Refused(#[n(0)] Error),
    /// It came too late.
    #[n(3)]
    Expired,
    /// It is a file's manifest, and has its place in the order. These chunks are synced so far.
    #[n(4)]
    Receiving(#[n(0)] HeldChunks),
    /// The one word that goes the other way: the sender has cancelled this file of its own.
    #[n(5)]
    Withdrawn,
}

/// The recipient's word on one message.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Receipt {
    /// The message.
    #[n(0)]
    pub position: Position,
    /// What became of it.
    #[n(1)]
    pub outcome: Outcome,
    /// The way it came, where the recipient still knows.
    #[n(2)]
    pub path: Option<Path>,
}

/// What one agent hands another in one go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Parcel {
    /// Messages, in the order they were sent.
    #[n(0)]
    pub messages: Vec<Message>,
    /// Receipts for messages that went the other way.
    #[cbor(n(1), decode_with = "known_receipts")]
    pub receipts: Vec<Receipt>,
    /// Pieces of files whose manifests were sent before.
    #[n(2)]
    pub chunks: Vec<Chunk>,
    /// Lets the receiver use the part of this agent's mailboxes that is kept for its contacts.
    #[n(3)]
    pub token: Option<Hash>,
}

impl Parcel {
    /// The most of each kind of item. It bounds the work of one transaction.
    pub const MAX_ITEMS: usize = 1024;

    /// Whether it has more than groups' packets and receipts, neither of which needs a right at the recipient.
    pub fn has_mail(&self) -> bool {
        !self.chunks.is_empty() || self.messages.iter().any(|message| message.content.packet_of().is_none())
    }

    /// Whether there is nothing to hand over.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.receipts.is_empty() && self.chunks.is_empty()
    }
}

fn any_callee<C>(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Option<Callee>, decode::Error> {
    Ok(Known::decode(d, ctx)?.0.unwrap_or(Some(Callee::Unknown)))
}

fn known_receipts<C>(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Vec<Receipt>, decode::Error> {
    d.array_iter_with::<C, Known<Receipt>>(ctx)?
        .filter_map(|read| read.map(|known| known.0).transpose())
        .collect()
}

#[cfg(test)]
mod tests {
    use keryx_identity::cbor;

    use super::*;
    use crate::Code;
    use crate::StreamId;

    /// With the one `[variant, …]` of two items given a number that no release has.
    fn later(mut bytes: Vec<u8>, variant: u8) -> Vec<u8> {
        let at = bytes.windows(2).rposition(|pair| pair == [0x82, variant]).unwrap();
        bytes[at + 1] = 23;
        bytes
    }

    #[test]
    fn a_later_kind_of_call_is_still_a_call() {
        let content = |call| Content { call, chain: Some((7, 7)), ..Content::default() };
        let bytes = later(cbor::to_vec(&content(Some(Callee::Skill("echo".into())))), 0);
        assert_eq!(cbor::from_slice(&bytes), Ok(content(Some(Callee::Unknown))));
        assert_eq!(cbor::from_slice(&cbor::to_vec(&content(None))), Ok(content(None)));
    }

    #[test]
    fn a_receipt_with_a_later_outcome_is_left_out_and_the_rest_is_read() {
        let position = Position { stream: StreamId::from_bytes([7; 16]), sequence: 7 };
        let receipt = |outcome| Receipt { position, outcome, path: Some(Path::Relay) };
        let parcel =
            |receipts| Parcel { receipts, token: Some(Hash::from_bytes([7; 32])), ..Parcel::default() };
        let both = vec![receipt(Outcome::Refused(Code::Refused.because("no"))), receipt(Outcome::Delivered)];
        let bytes = later(cbor::to_vec(&parcel(both)), 2);
        assert_eq!(cbor::from_slice(&bytes), Ok(parcel(vec![receipt(Outcome::Delivered)])));
    }
}
