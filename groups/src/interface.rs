//! What a [`step`](crate::step) is given, and what it returns.

use keryx_identity::{AgentKey, Blob, Did, Notice, Timestamp};
use keryx_messaging::{Content, MessageId, Path, Result};

use crate::{
    entry::{Place, Post},
    role::Role,
    vote::NewVote,
};

/// The agent at this end, and what the rules may know of its world.
pub struct Local<'a> {
    /// Its signing key.
    pub key: &'a AgentKey,
    /// The notices by which it replaced earlier keys, newest first.
    pub lineage: &'a [Blob],
    /// The time.
    pub now: Timestamp,
    /// When its node started. Until its mail has been collected, it closes no vote.
    pub started: Timestamp,
    /// The most that one group's log keeps.
    pub log_bytes: u64,
    /// Whether it accepts this agent's invitations unasked.
    pub is_contact: &'a dyn Fn(Did) -> bool,
    /// How many of its messages and packets to this agent have no receipt yet.
    pub unsettled: &'a dyn Fn(Did) -> u64,
    /// Gives secret random bytes.
    pub random: &'a dyn Fn() -> [u8; 32],
}

/// A packet that has come.
#[derive(Debug, Clone)]
pub struct Arrived {
    /// The agent whose channel it came by.
    pub from: Did,
    /// The way it came.
    pub path: Path,
    /// Its bytes.
    pub packet: Blob,
}

/// What an agent can do with a group.
#[derive(Debug, Clone)]
pub enum Command {
    /// The node has started, so the others may have what this member lacks.
    Resume,
    /// Accepts the invitation.
    Join,
    /// Leaves, or declines the invitation. A group that the agent is no longer in is forgotten.
    Leave,
    /// Changes the group, all or nothing. Only its admin can.
    Edit(Vec<Edit>),
    /// Makes the deputy the admin.
    TakeOver,
    /// Asks for a new leaf in MLS, so that a copy of the present secrets opens nothing later.
    Rekey,
    /// Writes messages, all or none.
    Post(Vec<Post>),
    /// Opens a vote.
    OpenVote(NewVote),
    /// Casts a ballot for this option, in place of any earlier one.
    Cast(MessageId, String),
    /// Erases what these messages say, or with `None` all messages. This member then cannot pass them on.
    Erase(Option<Vec<MessageId>>),
    /// A member is revoked, so it is sent nothing more, and the admin takes it out.
    Revoked {
        /// Its key on the roster.
        member: Did,
        /// The notice, if the other members are to be told.
        pass_on: Option<Blob>,
    },
}

/// A change that the admin makes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit {
    /// Invites an agent. For one that is on the roster, it sets the role and repeats the invitation.
    Add(Did, Role),
    /// Takes a member out, or withdraws an invitation.
    Remove(Did),
    /// Makes another member the admin.
    HandOver(Did),
    /// Names the member that can take over from a lost admin.
    Deputy(Option<Did>),
    /// Gives the group another name.
    Rename(String),
    /// Says whether those who are added from now on may read what came before.
    ShareHistory(bool),
}

/// What came of a [`step`](crate::step).
#[derive(Debug, Default)]
pub struct Outcome {
    /// For each command, the ids of the messages that it wrote.
    pub answers: Vec<Result<Vec<MessageId>>>,
    /// What to send, in this order. A packet that is lost is made up for later.
    pub packets: Vec<Outgoing>,
    /// The new messages, each after those that its author had seen.
    pub shown: Vec<Shown>,
    /// The times of the first and the last of the agent's own entries that the packets carry for the first time.
    pub pushed: Option<(Timestamp, Timestamp)>,
    /// Revocations that others have passed on. Only the node knows whether an issuer is the member's owner.
    pub revocations: Vec<Revocation>,
    /// When to take the next step, if nothing comes sooner.
    pub wake: Option<Timestamp>,
}

/// A signed notice about a member's key, or about one of its earlier keys.
#[derive(Debug, Clone)]
pub struct Revocation {
    /// The member's key on the roster.
    pub member: Did,
    /// The notice.
    pub notice: Notice,
}

/// A packet to send.
#[derive(Debug, Clone)]
pub struct Outgoing {
    /// Its recipient.
    pub to: Did,
    /// Its bytes.
    pub packet: Blob,
    /// Whether it holds an invitation, which nothing repeats.
    pub is_invitation: bool,
    /// Whether the recipient has all the [pushed](Outcome::pushed) entries once it has this packet.
    pub ends_push: bool,
}

/// A message to show.
#[derive(Debug, Clone)]
pub struct Shown {
    /// Its place in the group's order, which has its id.
    pub place: Place,
    /// Who signed it.
    pub author: Did,
    /// When it was written, by its author's clock.
    pub sent_at: Timestamp,
    /// The way that its last packet came.
    pub path: Path,
    /// What it says.
    pub content: Content,
    /// The members whom it addresses.
    pub mentions: Vec<Did>,
    /// For a file, its [pieces](crate::file_piece).
    pub pieces: Vec<Place>,
    /// The vote that it opens or closes.
    pub vote: Option<MessageId>,
    /// Whether it was written before this agent was added.
    pub is_earlier: bool,
}
