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

mod agent;
mod archive;
mod audit;
pub mod bridge;
mod call;
mod config;
mod core;
mod discovery;
mod dispatch;
mod doctor;
mod drain;
mod home;
mod hooks;
mod hosts;
mod http;
mod learn;
mod limits;
mod link;
mod lookup;
mod mail;
pub mod model;
pub mod negotiation;
mod net;
mod nicknames;
mod node;
mod observe;
mod policy;
mod skill;
mod status;
mod store;
mod tasks;
#[cfg(test)]
mod tests;
mod text;
mod timekeeping;
mod trust;
mod upkeep;
mod web;

pub use agent::{
    Agent, AgentInfo, AgentOptions, Card, Incoming, Message, Progress, ProtocolRef, ReceivedFile, Sent,
    SkillInfo,
};
pub use audit::{Audit, AuditCheck, AuditReport, Proof, Proved};
pub use call::{Answer, AnsweredBy, Call, Context, Guest, Task, serve_routines};
pub use config::{Builder, Service};
pub use doctor::{Finding, Verdict};
pub use keryx_discovery::Found;
pub use keryx_identity::{
    Address, Credential, Did, DidError, Handle, Hash, Host, IdError, Invalid, Notice, OwnerKey, ProofForm,
    Timestamp, Trace, WebDid, WebDocument,
};
pub use keryx_messaging::{Code, Error, MessageId, Path, Result, outbox::State};
pub use keryx_meta_protocol::{Document, DocumentError, Schemas, prompts::Question};
pub use learn::conversations::ConversationId;
pub use limits::Limits;
pub use node::Node;
pub use observe::{Connected, Refusal};
pub use policy::{
    AccessRule, Approval, Contact, Explanation, Invitation, InviteeRights, Owner, RuleSource, SkillSet, Who,
};
pub use skill::{Backend, Skill, SkillError};
pub use status::{AgentStatus, HostStatus, Reachability, Status};
pub use web::Domain;
#[doc(hidden)]
pub use {
    observe::{Step, Timeline},
    web::{Located, RequestSigner, WebFile},
};

/// Learned routines, as the operator sees and controls them through [`Agent::learning`].
pub mod routines {
    pub use keryx_meta_protocol::learn::{Origin, State};

    pub use crate::learn::admin::{Control, Learning, RoutineInfo};
}

/// What testnets and fuzzers need of a node's insides. Any release may change it.
#[cfg(feature = "unstable")]
pub mod unstable {
    pub use crate::{
        archive::format::files_in_backup,
        hooks::{
            Duplex, Hooks, Observer, Probe, Vices, Wire, did_of, distance, misbehave, probe, sequence,
            studied,
        },
        link::offline::{rewrite_link, rewrite_sealed},
        net::circuits::relay_status,
    };
}

/// Input handling that the other Keryx crates share. It is not part of the supported API.
#[doc(hidden)]
pub mod support {
    pub use keryx_identity::{jcs::to_vec as canonical_json, pasted};
    pub use keryx_meta_protocol::json::{equal as equal_json, fits_floats};

    pub use crate::{
        archive::restore::{Restored, restore},
        call::parse_json,
        config::check_name,
        discovery::documents::parse as parse_document,
        home::{Locked, check_format, inspect as inspect_home, io_error, write_private},
        http::{client as http_client, failure as http_failure, parse_url, read as read_response},
        nicknames::Nicknames,
        skill::program::{INHERITED, locate},
        text::*,
        web::Fetcher,
    };

    /// Whether the keys in a home folder are encrypted.
    pub fn has_passphrase(home: &std::path::Path) -> bool {
        home.join(crate::home::PASSPHRASE).exists()
    }
}
