//! The handles that a program holds: [`Node`], [`Agent`] and [`Guest`].

mod access;
mod agent;
mod audit;
mod builder;
mod call;
mod contacts;
mod explain;
pub(crate) mod group;
mod guest;
pub(crate) mod history;
mod identity;
mod inbox;
mod info;
mod invite;
mod learning;
mod lookup;
mod naming;
mod node;
mod outbox;
mod protocols;
mod question;
mod search;
pub(crate) mod topics;
mod waking;

pub use agent::Agent;
pub use builder::Builder;
pub use call::Call;
pub use contacts::{Contact, InviteeRights};
pub use explain::Explanation;
pub use guest::Guest;
pub use inbox::{Incoming, ReceivedFile};
pub use info::{AgentInfo, Card, ProtocolRef, SkillInfo};
pub use lookup::{CurrentKey, Located, WebKey};
pub use node::Node;
pub use outbox::{Message, Progress, Sent};
