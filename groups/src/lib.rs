//! The rules of encrypted groups: who is in one, what was said in it, and in which order.
//!
//! Nothing here has a socket, a disk or a clock. [`step`] is handed the time, a transaction, the packets that have
//! come and the agent's commands. It returns the packets to send and the messages to show. The caller first saves the
//! [`Secrets`], then syncs the transaction, and only then acts on the [`Outcome`].
//!
//! A group is two things that every member copies:
//!
//! - A chain of **changes**, each signed by the admin. It gives the roster, and names the MLS commits.
//! - A **log** of entries, each signed by its author and sealed under a key that MLS exports.
//!
//! This crate is internal to Keryx. Only what `keryx-node` re-exports and documents is supported.

mod change;
mod entry;
mod interface;
mod mls;
mod packet;
mod question;
mod ring;
mod role;
mod roster;
mod rules;
mod secrets;
mod signing;
mod state;
mod tables;
mod view;
mod vote;

pub use entry::{MAX_FILE_BYTES, Place, Post};
pub use interface::{Arrived, Command, Edit, Local, Outcome, Outgoing, Revocation, Shown};
pub use keryx_identity::AgentKey;
pub use ring::{Neighbour, Ring, rings};
pub use role::Role;
pub use roster::MAX_MEMBERS;
pub use rules::{create, step};
pub use secrets::Secrets;
pub use state::GroupState;
pub use tables::merge;
pub use view::{
    GroupInfo, GroupMember, OwnMessages, Written, file_piece, group, group_of, groups, ids, rival_admin,
    votes,
};
pub use vote::{Ballot, NewVote, Tally, export_vote, verify_vote, vote};
