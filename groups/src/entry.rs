//! An entry of a group's log.

use keryx_identity::{Blob, Did, Timestamp};
use keryx_messaging::{Content, GroupId, Manifest, MessageId, Position};
use minicbor::{Decode, Encode};

use crate::{change::Link, question::Question, roster::MAX_MEMBERS};

/// A file is kept in every member's log, and its author queues a copy for each.
pub const MAX_FILE_BYTES: usize = 32 * 1024 * 1024;
/// With its packet around it, an entry stays well under a node's default `limits.body_bytes`.
pub(crate) const MAX_BODY_BYTES: usize = 1024 * 1024;
pub(crate) const MAX_ENTRY_BYTES: usize = MAX_BODY_BYTES + 128 * 1024;
pub(crate) const PIECE_BYTES: usize = 256 * 1024;
/// The latest entries that one names, besides its author's last.
pub(crate) const MAX_SEEN: usize = 8;

/// An entry's place in the order: its time, and then its id.
pub type Place = (Timestamp, MessageId);

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Entry {
    #[n(0)]
    pub(crate) group: GroupId,
    /// The change under which it was written. That decides who may write it, and who may read it.
    #[n(1)]
    pub(crate) change: Link,
    /// The author's clock, or just after the latest entry that it had seen. So the order is causal.
    #[n(2)]
    pub(crate) time: Timestamp,
    #[n(3)]
    pub(crate) sent_at: Timestamp,
    /// An honest author never uses one twice.
    #[n(4)]
    pub(crate) slot: Position,
    #[n(5)]
    pub(crate) seen: Vec<Seen>,
    #[n(6)]
    pub(crate) body: Body,
    /// Random, so that one who has only the id cannot try out what it might say.
    #[cbor(n(7), with = "minicbor::bytes")]
    pub(crate) salt: [u8; 16],
}

/// An earlier entry. With the number of its change, a reader knows whether it will ever get it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Seen {
    #[n(0)]
    pub(crate) place: Place,
    #[n(1)]
    pub(crate) change: u64,
}

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Body {
    /// The content, those whom it mentions, and for a file its pieces.
    #[n(0)]
    Message(#[n(0)] Box<Content>, #[n(1)] Vec<Did>, #[n(2)] Vec<Place>),
    #[n(1)]
    Piece(#[n(0)] Blob),
    #[n(2)]
    Vote(#[n(0)] Question),
    /// The vote, and the index of an option.
    #[n(3)]
    Ballot(#[n(0)] MessageId, #[n(1)] u32),
    /// The signed entries of a vote and of the ballots that count.
    #[n(4)]
    Close(#[n(0)] Blob, #[n(1)] Vec<Blob>),
}

/// A message to write.
#[derive(Debug, Clone, Default)]
pub struct Post {
    /// What it says.
    pub content: Content,
    /// The members whom it addresses.
    pub mentions: Vec<Did>,
    /// For a file, its name and its bytes.
    pub file: Option<(String, Blob)>,
    /// The user's own name for it, which makes writing it again harmless.
    pub key: Option<String>,
}

impl Entry {
    /// What can be checked without the group.
    pub(crate) fn is_well_formed(&self) -> bool {
        let body = match &self.body {
            Body::Message(content, mentions, pieces) => {
                **content == content.for_group()
                    && content.content_type.len() <= Content::MAX_TYPE
                    && content.file.as_ref().map_or(pieces.is_empty(), is_plain_file)
                    && mentions.len() <= MAX_MEMBERS
                    && pieces.len() <= MAX_FILE_BYTES / PIECE_BYTES
                    && pieces.is_sorted_by(|one, next| one < next)
            }
            Body::Piece(bytes) => bytes.len() <= PIECE_BYTES,
            Body::Vote(question) => question.check().is_ok(),
            Body::Ballot(..) | Body::Close(..) => true,
        };
        body && self.sent_at <= self.time
            && self.seen.len() <= MAX_SEEN + 1
            && self.seen.iter().all(|seen| seen.place.0 < self.time)
    }
}

fn is_plain_file(manifest: &Manifest) -> bool {
    manifest.name.len() <= Manifest::MAX_NAME && manifest.hashes.is_empty()
}
