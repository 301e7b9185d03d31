//! Which messages the recipient's policy and limits let in at all.

use keryx_identity::Did;

use super::groups::MEMBERS;
use crate::{Callee, Code, Content, Error, Message, MessageId, Path, Result, store::Read, subscriptions};

/// As for any name. The rest of a longer one is not repeated in a refusal.
const LONGEST_TOPIC: usize = 128;

/// What the recipient's policy says of a sender.
#[derive(Debug, Clone)]
pub enum SenderStatus {
    /// Anything it sends is taken.
    Allowed,
    /// Its plain messages are taken, under a separate quota so that strangers cannot crowd out the allowed.
    Stranger,
    /// Only its replies to the recipient's own messages are taken, like a stranger's.
    RepliesOnly(Error),
    /// Nothing is taken yet, since who it is cannot be confirmed just now.
    Deferred(Error),
    /// Nothing is taken.
    Denied(Error),
}

/// What one agent's inbox may hold, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    /// Messages from allowed senders.
    pub allowed: u64,
    /// Messages from all others.
    pub strangers: u64,
    /// One body.
    pub body: usize,
    /// One file.
    pub file: u64,
    /// All unacknowledged files.
    pub files: u64,
    /// What the disk can still take.
    pub disk: u64,
}

/// Who sent messages to whom, and how.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// The sender.
    pub from: Did,
    /// The recipient.
    pub to: Did,
    /// The way they came.
    pub path: Path,
    /// The policy's word on the sender.
    pub admission: SenderStatus,
    /// The recipient's limits.
    pub room: Room,
    /// Whether one agent has sent another a message, which a reply may name: [`outbox::was_sent`](crate::outbox::was_sent).
    pub was_sent: fn(&dyn Read, Did, Did, MessageId) -> Result<bool>,
}

impl Arrival {
    /// How it stands for one message. A group's packets go by the group, and not by the policy: a member's are taken
    /// like an allowed sender's, and anyone else's, such as an invitation, like a stranger's. Only a denial keeps them out.
    /// Events go likewise by the recipient's subscriptions.
    pub(super) fn of(&self, db: &dyn Read, content: &Content) -> Result<Self> {
        let admission = match (&self.admission, content.packet_of()) {
            (SenderStatus::Stranger | SenderStatus::RepliesOnly(_), _) if content.topic.is_some() => {
                let is_wanted = subscriptions::refusal(db, self.to, self.from, content)?.is_none();
                // As a stranger's, one that is refused keeps its place for the events of other topics behind it.
                if is_wanted { SenderStatus::Allowed } else { SenderStatus::Stranger }
            }
            (SenderStatus::Stranger | SenderStatus::RepliesOnly(_), Some(group)) => {
                let is_member = MEMBERS.contains(db, &(self.to, group, self.from))?;
                if is_member { SenderStatus::Allowed } else { SenderStatus::Stranger }
            }
            (admission, _) => admission.clone(),
        };
        Ok(Self { admission, ..self.clone() })
    }

    /// A packet may hold a file, so it waits while the inbox has no room for those.
    pub(super) fn lack_of_room_for_files(&self, files: u64) -> Option<Error> {
        (files > self.room.files).then(|| {
            Code::StorageFull.because("the recipient has no room for files (its limits.inbox_file_bytes)")
        })
    }

    /// Why this sender may not send files or calls, if it may not.
    pub fn not_allowed(&self) -> Option<Error> {
        match &self.admission {
            SenderStatus::Allowed => None,
            SenderStatus::Stranger => Some(Code::Refused.because(format_args!(
                "the agent takes files and calls only from those it allows, and does not allow {}",
                self.from
            ))),
            SenderStatus::RepliesOnly(reason)
            | SenderStatus::Deferred(reason)
            | SenderStatus::Denied(reason) => Some(reason.clone()),
        }
    }

    /// Tells a stranger that wants to subscribe what it lacks.
    fn refusal_of_topic(&self, content: &Content) -> Option<Error> {
        let (SenderStatus::Stranger, Some(Callee::Subscribe(topic))) = (&self.admission, &content.call)
        else {
            return None;
        };
        let from = self.from;
        let topic = &topic[..topic.floor_char_boundary(LONGEST_TOPIC)];
        Some(Code::Refused.because(format_args!(
            "the agent does not allow {from} the topic {topic}; its operator can change that with \
             `keryx agent allow NAME {from} --skills topic:{topic}`"
        )))
    }

    /// Why a message of this weight must wait, if it must. `used` is what its quota holds already.
    pub(super) fn lack_of_room(&self, used: u64, weight: u64) -> Option<Error> {
        let (quota, full) = match self.admission {
            SenderStatus::Allowed => {
                (self.room.allowed, "the recipient's inbox is full (its limits.inbox_bytes)")
            }
            _ => (
                self.room.strangers,
                "the recipient's inbox for strangers is full (its limits.stranger_bytes)",
            ),
        };
        if weight > self.room.disk {
            return Some(
                Code::StorageFull.because("the recipient's disk is full (its limits.disk_reserve_bytes)"),
            );
        }
        (used + weight > quota).then(|| Code::StorageFull.because(full))
    }

    /// Why a message is refused for good, if it is. `files` is what the inbox holds of those.
    pub(super) fn refusal(&self, db: &dyn Read, message: &Message, files: u64) -> Result<Option<Error>> {
        let content = &message.content;
        let room = self.room;
        let plain = content.file.is_none() && (content.call.is_none() || content.packet_of().is_some());
        let heard = match (&self.admission, content.reply_to) {
            (SenderStatus::Stranger, _) => plain,
            (SenderStatus::RepliesOnly(_), Some(id)) => plain && (self.was_sent)(db, self.to, self.from, id)?,
            _ => false,
        };
        let size = content.file.as_ref().map_or(0, |manifest| manifest.size);
        Ok(if let Some(reason) = subscriptions::refusal(db, self.to, self.from, content)? {
            Some(reason)
        } else if !heard && let Some(reason) = self.not_allowed() {
            Some(self.refusal_of_topic(content).unwrap_or(reason))
        } else if content.body.len() > room.body || content.content_type.len() > Content::MAX_TYPE {
            Some(Code::TooLarge.because(format_args!(
                "the recipient takes messages of up to {} bytes (its limits.body_bytes)",
                room.body
            )))
        } else if content.weight()
            > if matches!(self.admission, SenderStatus::Allowed) { room.allowed } else { room.strangers }
        {
            Some(Code::TooLarge.because("the message is larger than the recipient's whole inbox (its limits.inbox_bytes or stranger_bytes)"))
        } else if size > room.file {
            Some(Code::TooLarge.because(format_args!(
                "the recipient takes files of up to {} bytes (its limits.file_bytes)",
                room.file
            )))
        } else if content.file.is_some()
            && (files.saturating_add(super::charges(content).1) > room.files || size > room.disk)
        {
            // Waiting for room would hold up every later message.
            Some(
                Code::StorageFull.because(
                    "the recipient has no room for the file (its disk, or its limits.inbox_file_bytes)",
                ),
            )
        } else if content.file.as_ref().is_some_and(|manifest| !manifest.is_well_formed() || content.call.is_some())
            // No cursor can move past the last sequence, so it could be delivered again and again.
            || message.position.sequence == u64::MAX
        {
            Some(Code::InvalidInput.because("the message is malformed"))
        } else {
            None
        })
    }
}
