//! Calls: making them, agreeing on their protocol, and answering them by routine.

mod agree;
mod caller;
mod durable;
mod routine;
mod serve;
mod workers;

pub(crate) use agree::{Agreements, respond};
pub use caller::{Answer, AnsweredBy, Call};
pub(crate) use caller::{Target, fetch_card};
pub(crate) use durable::run as run_durable;
pub(crate) use routine::check as check_routine;
pub use serve::parse_json;
pub(crate) use serve::serve;
pub(crate) use workers::Workers;
pub use workers::serve_routines;
