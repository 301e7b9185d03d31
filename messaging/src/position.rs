//! What names a message: its stream, its place in that, and its id.

use keryx_identity::{Did, Hash, hex_id};
use minicbor::{Decode, Encode};

hex_id! {
    /// Names one message, the same at its sender and its recipient.
    pub struct MessageId([u8; 16]), "a message id"
}

hex_id! {
    /// Names the messages that one run of a sender's node sends to one recipient.
    pub struct StreamId([u8; 16]), "a stream id"
}

hex_id! {
    /// Names a group, the same for all of its members.
    pub struct GroupId([u8; 16]), "a group id"
}

/// A message's place in its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Position {
    /// The stream.
    #[n(0)]
    pub stream: StreamId,
    /// Counts from 0.
    #[n(1)]
    pub sequence: u64,
}

impl Position {
    /// The message's id. Both DIDs go in, so no sender can take the id of another's message.
    pub fn id(&self, from: &Did, to: &Did) -> MessageId {
        let parts: [&[u8]; 4] =
            [from.as_bytes(), to.as_bytes(), &self.stream.0, &self.sequence.to_be_bytes()];
        MessageId(Hash::tagged("keryx/message", &parts).short())
    }
}
