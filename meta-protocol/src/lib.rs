//! The Agora meta-protocol: Protocol Documents, their negotiation, and the routines that serve them.
//!
//! Two agents [negotiate](negotiation) a [`Document`], and from then on name it by its hash. The
//! serving side answers with a [`Routine`], which needs no model.

mod document;
pub mod json;
pub mod negotiation;
mod render;
mod routine;
mod schema;
pub mod worker;

pub use document::{Document, DocumentError, Schemas};
pub use render::Interface;
pub use routine::{Routine, RoutineError, SandboxLimits, Script};
pub use schema::{Schema, SchemaError, Violation};
