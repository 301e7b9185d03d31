//! Calls: making them, and answering them.

mod bridge;
mod caller;
mod confine;
mod context;
mod durable;
mod guest;
mod routine;
mod running;
mod serve;
mod task;
mod workers;

pub use caller::{Answer, AnsweredBy, Call};
pub(crate) use context::Chain;
pub use context::Context;
pub(crate) use durable::run as run_durable;
pub use guest::Guest;
pub(crate) use routine::{Execution, check as check_routine};
pub(crate) use running::{Running, Target, collect, fetch_card};
pub use serve::parse_json;
pub(crate) use serve::{run_skill, serve};
pub use task::Task;
pub(crate) use workers::Workers;
pub use workers::serve_routines;
