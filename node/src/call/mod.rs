//! Live calls: making them, agreeing on their protocol, and answering them by routine.

mod agree;
mod caller;
mod routine;
mod serve;

pub(crate) use agree::{Agreements, respond};
pub use caller::{Answer, AnsweredBy, Call};
pub(crate) use caller::{Target, fetch_card};
pub use serve::parse_json;
pub(crate) use serve::serve;
