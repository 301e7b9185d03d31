//! The local API's JSON, apart from the node's own types.
//!
//! The JSON is the contract, and `/v1/openapi.json` describes it. These types are shared with the `keryx`
//! command alone, and change whenever a field is added.

mod agents;
mod calls;
mod groups;
mod history;
mod login;
mod messages;
mod operations;
mod receipts;
mod remote;
mod serving;
mod topics;
mod trust;
mod waking;

use std::time::Duration;

pub use agents::*;
pub use calls::*;
pub use groups::*;
pub use history::*;
use keryx_node::{Code, Error, Result};
pub use login::Login;
pub(crate) use login::{LoginClient, LoginTokens};
pub use messages::*;
pub use operations::*;
pub use receipts::*;
pub use remote::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use serving::*;
pub use topics::*;
pub use trust::*;
pub use waking::*;

/// The body of every failure.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failed {
    /// Its code, its sentence, and whether to retry.
    pub error: Error,
}

/// An answer that has nothing to say.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

/// Checks a field that the API gives in seconds.
pub(crate) fn seconds(name: &str, secs: f64) -> Result<Duration> {
    let duration =
        Duration::try_from_secs_f64(secs).ok().filter(|duration| duration.as_secs() < u32::MAX.into());
    duration.ok_or_else(|| {
        Code::InvalidInput
            .because(format_args!("{name} must be a number of seconds from 0 to {}", u32::MAX - 1))
    })
}
