//! A peer-to-peer node for AI agents.
//!
//! An [`Agent`] has one address, its [`Did`]. Those it allows find it through a Kademlia DHT and
//! reach it encrypted end to end: directly, by relay behind a NAT, or by mailbox while it is off.
//!
//! This program serves a skill on one node and calls it from another:
//!
//! ```
#![doc = include_str!("../../examples/src/bin/shout.rs")]
//! ```
//!
//! # What is supported
//!
//! Everything that these pages show, under the names that it has in this crate. The crates that some
//! types are defined in (`keryx-identity`, `keryx-discovery`, `keryx-messaging`, `keryx-meta-protocol`)
//! are internal. So are hidden items, the `unstable` feature, and the `minicbor` traits that some types
//! implement.
//!
//! Signatures use types and traits of `serde`, `serde_json`, `schemars`, `bytes`, `zeroize` and `tokio`
//! (each of version 1) and of `futures` 0.3, and of no other crate.
#![warn(unnameable_types)]

mod address;
mod admission;
mod agents;
mod archive;
mod audit;
mod billing;
pub mod bridge;
mod call;
mod config;
mod core;
mod discovery;
mod dispatch;
mod doctor;
mod drain;
mod extensions;
mod groups;
mod handle;
mod history;
mod home;
mod hooks;
mod hosts;
#[cfg(feature = "unstable")]
mod inspection;
mod learn;
mod lifecycle;
mod limits;
mod link;
mod mail;
mod mailbox;
pub mod model;
pub mod negotiation;
mod net;
pub mod nicknames;
mod protocol;
mod remote;
mod replica;
mod roster;
mod search;
mod serve;
mod session;
mod skill;
mod start;
mod status;
mod store;
mod supervisor;
mod tasks;
#[cfg(test)]
mod tests;
mod timekeeping;
mod trust;
mod upkeep;
mod web;
mod workers;

pub use admission::{Approval, Invitation, Refusal};
pub use agents::AgentOptions;
pub use archive::Restored;
pub use audit::{Audit, AuditCheck, AuditReport, Proof, Proved};
pub use call::{Answer, AnsweredBy};
pub use config::Service;
pub use doctor::{Finding, Verdict};
#[doc(hidden)]
pub use handle::RemoteAddress;
pub use handle::{
    Agent, AgentInfo, Builder, Call, Card, Contact, CurrentKey, Explanation, Guest, Incoming,
    InvitationStatus, InviteeRights, Job, Located, Message, Node, Progress, ProtocolRef, ReceivedFile, Sent,
    SkillInfo, WebKey,
};
pub use handle::{group::*, history::*, topics::*};
pub use keryx_discovery::{Found, Outcomes};
pub use keryx_groups::{Ballot, Edit as GroupEdit, GroupInfo, GroupMember, GroupState, NewVote, Role, Tally};
pub use keryx_identity::{
    Address, Credential, Did, DidError, Handle, Hash, Host, IdError, Invalid, Notice, OwnerKey, ProofForm,
    Timestamp, Trace, WebDid, WebDocument,
};
pub use keryx_identity::{Amount, Charge, Price, Terms};
pub use keryx_messaging::{Code, Error, GroupId, MessageId, Path, Result, jobs::JobState, outbox::State};
pub use keryx_meta_protocol::{Document, DocumentError, Schemas, prompts::Question};
pub use keryx_policy::{AccessRule, Owner, RuleSource, SkillSet, Who};
pub use keryx_policy::{Period, Receipt, Statement, StatementLine, Trade};
pub use keryx_wire::ConversationId;
pub use learn::Task;
pub use limits::Limits;
#[doc(hidden)]
pub use mail::{Carrier, Labels, Letter};
pub use net::Reachability;
pub use protocol::parse as parse_document;
#[doc(hidden)]
pub use remote::RemoteRequest;
pub use search::{Search, SearchPage, SearchStatus};
pub use skill::{Backend, Capacity, Context, DeclaredError, Interruption, Skill, SkillError};
pub use status::{AgentStatus, Connected, HostStatus, Status, replicas::Replica};
pub use web::{Domain, RequestSigner, WebFile};
pub use workers::serve_routines;

/// Learned routines, as the operator sees and controls them through [`Agent::learning`].
pub mod routines {
    pub use keryx_meta_protocol::learn::{Origin, State};

    pub use crate::learn::{Control, Learning, RoutineInfo};
}

/// What testnets and fuzzers need of a node's insides. Any release may change it.
#[cfg(feature = "unstable")]
pub mod unstable {
    pub use keryx_io::{pinning::connect_target, proxy::connect_status};

    pub use crate::{
        agents::replicas::rewrite_shared,
        archive::format::files_in_backup,
        hooks::{Duplex, Hooks, Misbehaviour, Observer, Wire, did_of, distance},
        inspection::{Probe, misbehave, policy_warning, probe, sequence, studied},
        link::offline::{rewrite_link, rewrite_sealed},
        net::{circuits::relay_status, forward::forward_target, websocket::accept::forwarded_client},
    };
}
