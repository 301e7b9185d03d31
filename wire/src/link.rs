//! The frames of a link, and what one node asks of another.

use keryx_discovery::{Changes, Posting, Topic};
use keryx_identity::{Blob, Did, Hash, Timestamp, cbor::Known};
use keryx_messaging::{Code, Error, channel::Offer, mailbox::Swap};
use minicbor::{Decode, Decoder, Encode, decode};

/// Requests that a link may have unanswered.
pub const IN_FLIGHT: usize = 256;
/// Bytes of requests that a link may have unanswered, small ones aside. A node reads on up to this,
/// so that it always hears a cancellation.
pub const BYTES_IN_FLIGHT: usize = 32 * 1024 * 1024;
pub const SMALL_REQUEST: usize = 16 * 1024;
/// Replies of one call that may be on their way before the caller asks for more.
pub const WINDOW: u32 = 16;

/// The first frame in each direction. Nothing is served before it.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub struct Hello {
    #[n(0)]
    pub network: String,
    /// New for each link. The answering node's is what signatures on this link cover.
    #[cbor(n(1), with = "minicbor::bytes")]
    pub nonce: [u8; 32],
    /// The largest frame that the sender reads.
    #[n(2)]
    pub max_frame: usize,
    #[n(3)]
    pub relay: bool,
    #[n(4)]
    pub mailbox: bool,
}

/// Every frame after the hello starts with the id of the request it belongs to.
#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Frame {
    /// Ids rise. A kind of request that this build does not know decodes as `None`.
    #[n(0)]
    Request(#[n(0)] u64, #[cbor(n(1), decode_with = "known_request")] Option<Request>),
    /// Exactly one for each request, even a cancelled one.
    #[n(1)]
    Response(#[n(0)] u64, #[n(1)] Response),
    /// A sealed [`Reply`] that more will follow.
    #[n(2)]
    Item(#[n(0)] u64, #[n(1)] Blob),
    /// Makes room for this many more items.
    #[n(3)]
    Credit(#[n(0)] u64, #[n(1)] u32),
    #[n(4)]
    Cancel(#[n(0)] u64),
}

/// Each from 15 on has exactly one field. At an unknown request with any other number, `keryx 1` closes the link.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub enum Request {
    #[n(0)]
    Ping,
    /// Opens a live channel, which takes this request's id as its own.
    #[n(1)]
    Open(#[n(0)] Offer),
    /// A sealed [`Ask`] on a channel.
    #[n(2)]
    Sealed(#[n(0)] u64, #[n(1)] Blob),
    #[n(3)]
    Post(#[n(0)] Topic, #[n(1)] Posting),
    /// The postings under a topic, after a member.
    #[n(4)]
    Page(#[n(0)] Topic, #[n(1)] Option<Hash>),
    #[n(5)]
    Document(#[n(0)] Hash),
    /// A signed login and the agent's record.
    #[n(6)]
    Register(#[n(0)] Blob, #[n(1)] Blob),
    /// An encoded envelope, when it is no longer worth keeping, and for a chunk the bytes of its
    /// file that remain, so that a file which cannot fit is refused before it fills the mailbox.
    /// Last, the recipient's token, if the sender has it.
    #[n(7)]
    Deposit(#[n(0)] Blob, #[n(1)] Timestamp, #[n(2)] Option<u64>, #[n(3)] Option<Hash>),
    /// Which of these envelopes for an agent the host lacks.
    #[n(8)]
    Missing(#[n(0)] Did, #[n(1)] Vec<Hash>),
    /// Answered once an agent that is registered on this link has new mail.
    #[n(9)]
    Watch,
    #[n(10)]
    Fetch(#[n(0)] Did, #[n(1)] u64),
    #[n(11)]
    Acknowledge(#[n(0)] Did, #[n(1)] Vec<Hash>),
    /// The notices about a key by these issuers. The asker is sent any that come in the next 90 seconds.
    #[n(12)]
    Standing(#[n(0)] Topic, #[n(1)] Vec<Did>),
    #[n(13)]
    Notice(#[n(0)] Blob),
    /// The revocations by a private network's owner, unless they have this digest.
    #[n(14)]
    Expelled(#[n(0)] Hash),
    /// Puts an encoded envelope in the place of the one with this digest. Last, the recipient's token.
    #[n(15)]
    Replace(#[n(0)] (Hash, Blob, Option<Hash>)),
    /// Deletes these envelopes for an agent.
    #[n(16)]
    Withdraw(#[n(0)] (Did, Vec<Hash>)),
    #[n(17)]
    Time(#[n(0)] ()),
    /// A newer record of an agent that this node may still be serving.
    #[n(20)]
    Rival(#[n(0)] Blob),
    /// The record of an agent on whose channel the node's API can be reached.
    #[n(60)]
    RemoteRecord(#[n(0)] ()),
    /// A signed [`Inquiry`](crate::Inquiry), for the agents after this one.
    #[n(70)]
    Inquire(#[n(0)] (Blob, Option<Did>)),
    /// A signed entry for this shard of the catalogue.
    #[n(90)]
    Enter(#[n(0)] (u8, Blob)),
    /// What has come to a shard after a cursor.
    #[n(91)]
    Changes(#[n(0)] (u8, u64)),
    /// The entries of a shard with these digests.
    #[n(92)]
    Entries(#[n(0)] (u8, Vec<u64>)),
    /// Says that the sender holds listings of agents that have no entry.
    #[n(93)]
    Uncatalogued(#[n(0)] ()),
}

#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Response {
    #[n(0)]
    Done,
    #[n(1)]
    Failed(#[n(0)] Error),
    /// A sealed [`Reply`].
    #[n(2)]
    Sealed(#[n(0)] Blob),
    /// The request used an outdated record; this is the agent's current one.
    #[n(3)]
    Outdated(#[n(0)] Blob),
    #[n(4)]
    Page(#[n(0)] Vec<Posting>, #[n(1)] Option<Hash>),
    #[n(5)]
    Document(#[n(0)] Blob),
    #[n(6)]
    Missing(#[n(0)] Vec<Hash>),
    #[n(7)]
    Mail(#[n(0)] Vec<Did>),
    /// Encoded envelopes, and the cursor after them.
    #[n(8)]
    Envelopes(#[n(0)] Vec<Blob>, #[n(1)] u64),
    #[n(9)]
    Notices(#[n(0)] Vec<Blob>),
    #[n(10)]
    Replaced(#[n(0)] Swap),
    /// Absent while the node doubts its own clock.
    #[n(11)]
    Time(#[n(0)] Option<Timestamp>),
    #[n(60)]
    Record(#[n(0)] Blob),
    /// Signed [`Introduction`](crate::Introduction)s, and the agent to go on after if more may remain.
    #[n(70)]
    Introductions(#[n(0)] Vec<Blob>, #[n(1)] Option<Did>),
    #[n(90)]
    Changes(#[n(0)] Changes),
    #[n(91)]
    Entries(#[n(0)] Vec<Blob>),
}

fn known_request<C>(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Option<Request>, decode::Error> {
    Ok(Known::decode(d, ctx)?.0.flatten())
}

/// For a response of another kind than the request calls for.
pub fn unexpected() -> Error {
    Code::Internal.because("the peer answered out of turn; it may run an incompatible version")
}
