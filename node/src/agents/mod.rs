//! The node's agents: their settings, what they serve, and their state.

pub(crate) mod edit;
mod labels;
mod moving;
pub(crate) mod options;
mod policy_file;
mod prices;
pub(crate) mod profile;
pub(crate) mod registry;
pub(crate) mod replicas;
mod state;
mod view;

pub(crate) use moving::EXPORTED;
pub use options::AgentOptions;
pub(crate) use profile::{AGENTS, Parts, Profile, Settings};
pub(crate) use registry::{Agents, DEFAULT, Index};
pub(crate) use replicas::{Following, Shared, Standing};
pub(crate) use state::{AgentState, OWN_RECORDS};
