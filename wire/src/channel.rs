//! What one agent asks of another, inside an encrypted channel.

use keryx_identity::{Blob, Hash, Presentation, Trace, hex_id};
use keryx_identity::{Invoice, PriceOffer};
use keryx_labels::{Chained, Place};
use keryx_messaging::{Error, MessageId, Parcel, Receipt, jobs::Status};
use keryx_meta_protocol::{negotiation::Move, prompts::Question};
use keryx_policy::Loan;
use minicbor::{Decode, Encode};

use crate::{ToHome, Update};

hex_id! {
    /// Names a conversation to the caller that it is with.
    pub struct ConversationId([u8; 8]), "a conversation id"
}

/// The most jobs that one request asks about, which bounds the reply.
pub const MOST_JOBS: usize = 128;
/// The most receipts that one request signs, which bounds the work of checking it.
pub const MOST_SIGNATURES: usize = 32;

/// What one agent asks of another, inside a live channel.
#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Ask {
    #[n(0)]
    Deliver(#[n(0)] Parcel),
    #[n(1)]
    Call(#[n(0)] Call),
    /// A move in the negotiation with this number.
    #[n(2)]
    Negotiate(#[n(0)] u64, #[n(1)] Move),
    #[n(3)]
    Card,
    /// First on a channel, from an agent that has any. `true` says that a request follows, so the checks of the
    /// caller's key may begin.
    #[n(4)]
    Present(#[n(0)] Presentation, #[n(1)] Option<bool>),
    /// Whether the rules let the caller call a skill of this name, which is not on its card.
    #[n(5)]
    MayCall(#[n(0)] String),
    /// Proposes the agent's own document for a skill, in the negotiation with this number, and calls under it.
    #[n(6)]
    FirstCall(#[n(0)] u64, #[n(1)] String, #[n(2)] Call),
    /// How these durable calls of the caller's stand.
    #[n(30)]
    Jobs(#[n(0)] Vec<MessageId>),
    /// To cancel one of them. The reply says how it then stands.
    #[n(31)]
    CancelJob(#[n(0)] MessageId),
    /// For a connection to the node's API: the caller's number for it, and a token.
    #[n(60)]
    Connect(#[n(0)] u64, #[n(1)] Blob),
    /// The caller's next bytes on that connection.
    #[n(61)]
    Write(#[n(0)] u64, #[n(1)] Blob),
    /// Receipts that the agent has issued, each with its caller's signature.
    #[n(70)]
    Countersign(#[n(0)] Vec<(String, String)>),
    /// Whether this node would take a call now, for an agent that has others.
    #[n(40)]
    Ready,
    /// From a replica.
    #[n(41)]
    Home(#[n(0)] ToHome),
}

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub struct Call {
    /// Absent for natural language.
    #[n(0)]
    pub protocol: Option<Hash>,
    /// JSON text. In natural language and under a prose-only document it is one string.
    #[n(1)]
    pub body: Blob,
    /// A span rather than a time, so that clocks need not agree.
    #[n(2)]
    pub timeout_ms: u64,
    /// The hops and the model tokens that are left to this call and those made for it.
    #[n(3)]
    pub chain: Option<(u32, u64)>,
    /// An earlier try may have run. What the caller last heard of the skill may be out of date, so
    /// the serving side decides whether that matters.
    #[n(4)]
    pub repeat: bool,
    /// The protocol's text, for an agent that may not have it.
    #[n(5)]
    pub document: Option<Blob>,
    /// The document only describes the caller's task: the caller has not settled on it.
    #[n(6)]
    pub draft: bool,
    #[n(7)]
    pub conversation: Option<ConversationId>,
    /// Asks for one reply, signed together with the request.
    #[n(8)]
    pub signed: bool,
    #[n(9)]
    pub trace: Option<Trace>,
    /// The caller has set no deadline. A stream may go on past the timeout while each reply follows within this.
    #[n(30)]
    pub silence_ms: Option<u64>,
    /// What the caller will sign for. Without it, no priced skill runs.
    #[n(70)]
    pub offer: Option<Box<PriceOffer>>,
    /// The caller has another node of the agent to try, so this one should refuse rather than wait for a program.
    #[n(40)]
    pub elsewhere: Option<bool>,
    /// Present if a skill, a routine or a model makes the call.
    #[n(80)]
    pub chained: Option<Box<Chained>>,
}

#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Reply {
    #[n(0)]
    Done,
    #[n(1)]
    Failed(#[n(0)] Error),
    /// Receipts, why any other messages must be offered again, and for a contact the mailbox token.
    #[n(2)]
    Receipts(#[n(0)] Vec<Receipt>, #[n(1)] Option<Error>, #[n(2)] Option<Hash>),
    #[n(3)]
    Answer(#[n(0)] Answer),
    #[n(4)]
    Move(#[n(0)] Move),
    #[n(5)]
    Card(#[n(0)] Blob),
    /// Nothing ran; call again with the document, or after a [first call](Ask::FirstCall) negotiate.
    #[n(6)]
    Unknown,
    /// Comes before the replies to a first call: the skill's document, and whether the skill is idempotent.
    #[n(7)]
    Agreed(#[n(0)] Blob, #[n(1)] bool),
    /// Those of the jobs asked about that the agent has from this caller.
    #[n(30)]
    Jobs(#[n(0)] Vec<Status>),
    /// The node's next bytes on a connection to its API.
    #[n(60)]
    Bytes(#[n(0)] Blob),
    /// Ends a stream that costs something. Only a call with an offer gets it.
    #[n(70)]
    Invoiced(#[n(0)] Box<Invoice>),
    #[n(40)]
    Update(#[n(0)] Box<Update>),
    #[n(41)]
    Loan(#[n(0)] Loan),
    #[n(42)]
    Approved(#[n(0)] bool),
}

#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub struct Answer {
    /// JSON text, like the request's body.
    #[n(0)]
    pub body: Blob,
    /// Absent when a routine answered and there is nothing more to say.
    #[n(1)]
    pub notes: Option<Notes>,
}

#[derive(Debug, Clone, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Notes {
    #[n(0)]
    pub by_model: bool,
    /// The serving side's.
    #[n(1)]
    pub model_calls: u32,
    #[n(2)]
    pub tokens: u64,
    /// The document, if the agent has settled on it. A caller that sent it as a draft adopts it.
    #[n(3)]
    pub protocol: Option<Hash>,
    #[n(4)]
    pub suggested: Option<Hash>,
    /// Asks the caller to negotiate.
    #[n(5)]
    pub invite: bool,
    #[n(6)]
    pub question: Option<Question>,
    #[n(7)]
    pub conversation: Option<ConversationId>,
    /// The model tokens of the whole chain from here on.
    #[n(8)]
    pub spent: u64,
    #[n(9)]
    pub signature: Option<String>,
    /// For the whole call, or in a stream for its replies so far.
    #[n(70)]
    pub invoice: Option<Box<Invoice>>,
    /// From a home that has had replicas, the sequence of its record, so that callers soon know of a new one.
    #[n(40)]
    pub sequence: Option<u64>,
    /// The labelled places of the reply, if the call is [chained](Call::chained).
    #[n(80)]
    pub labelled: Option<Vec<Place>>,
}
