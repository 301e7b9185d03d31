//! The Agora meta-protocol: Protocol Documents, their negotiation, and the routines that serve them.
//!
//! Two agents [negotiate](negotiation) a [`Document`], and from then on name it by its hash. A
//! [model] answers until a [`Routine`] has been [learned](learn), which needs none.
//!
//! This crate is internal to Keryx, and any release may change it. Only what `keryx-node` re-exports
//! is supported.

mod decimal;
mod document;
mod exchange;
pub mod json;
pub mod learn;
mod mapping;
pub mod model;
pub mod negotiation;
pub mod prompts;
mod render;
mod routine;
mod sample;
mod schema;
pub mod worker;
pub mod yaml;

pub use document::{Document, DocumentError, Schemas};
pub use render::Interface;
pub use routine::{Routine, RoutineError, Sandbox, SandboxLimits, Script, SkillFailure, Watched};
pub use sample::samples;
pub use schema::{Schema, SchemaError, Violation};
