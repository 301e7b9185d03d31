//! Agents that stand for a REST service, by its OpenAPI document or by the flows of an `agents.json`.
//!
//! When the operator accepts a service, [`load`] gets its documents and [`read`] makes a [`catalog`] of them,
//! which is stored. From then on the [`bridge`] needs only that, and the service itself for each [`call`].

mod bridge;
mod call;
mod card;
mod catalog;
mod field;
#[cfg(feature = "unstable")]
pub(crate) mod fuzz;
mod load;
mod read;
mod servers;
#[cfg(test)]
mod tests;

pub(crate) use bridge::{OpenApiBridge, inspect};

pub(crate) const KIND: &str = "openapi";

/// Of a document with all that it refers to, and of what is stored. GitHub's, one of the largest, has 13 MB.
const LARGEST: usize = 32 << 20;

/// Why one operation or one request cannot be used, as a clause.
type Cause = String;
