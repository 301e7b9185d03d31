//! Agreeing on Protocol Documents, and the policy that decides when to.

pub(crate) mod agree;
mod policy;
mod program;
pub(crate) mod respond;
mod seat;

pub use policy::{Candidate, Choice, Method, Policy, Side, Thresholds, Turn, Usage};
pub use program::Program;
pub(crate) use seat::Seat;
