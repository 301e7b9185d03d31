//! The JSON of waiving unsigned receipts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lets a partner call priced skills again.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waive {
    /// The partner as a statement names it, or one of its agents.
    pub partner: String,
}

/// What was waived.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waived {
    /// How many unsigned receipts no longer count against the partner.
    pub waived: u64,
}
