//! What makes a message one of a group's.

use keryx_identity::{Did, Timestamp};
use minicbor::{Decode, Encode};

use crate::{GroupId, MessageId};

/// What a group's message has besides its content.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct InGroup {
    /// The group.
    #[n(0)]
    pub group: GroupId,
    /// The message's id, which is the same for every member.
    #[n(1)]
    pub id: MessageId,
    /// Every member orders the group's messages by this, and then by their ids.
    #[n(2)]
    pub time: Timestamp,
    /// The members whom it addresses.
    #[n(3)]
    pub mentions: Vec<Did>,
    /// The vote that it opens or closes.
    #[n(4)]
    pub vote: Option<MessageId>,
}
