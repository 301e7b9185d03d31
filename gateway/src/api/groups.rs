//! The JSON of groups and votes.

use std::collections::BTreeMap;

use keryx_node::{Address, Error, GroupSent, Role, State, Tally};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outgoing;

/// A group to make.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// What to call it.
    pub name: String,
    /// Whether newcomers may read what came before them.
    #[serde(default)]
    pub shares_history: bool,
    /// Whom to invite.
    #[serde(default)]
    pub members: Vec<Address>,
}

/// What the admin changes, all or nothing.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupChange {
    /// Whom to invite.
    pub add: Vec<Address>,
    /// The role of those in `add`, also of any that are in the group. Without it, newcomers are members.
    pub role: Option<Role>,
    /// Whom to take out.
    pub remove: Vec<Address>,
    /// Its new name.
    pub name: Option<String>,
    /// Whether those who are added from now on may read what came before.
    pub shares_history: Option<bool>,
    /// The member that can take over from the admin.
    pub deputy: Option<Address>,
    /// Leaves it without a deputy.
    pub no_deputy: bool,
    /// The member to hand it over to.
    pub admin: Option<Address>,
}

/// Messages for a group, written in order, all or none.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupSendRequest {
    /// The messages.
    pub messages: Vec<Outgoing>,
    /// Answers once each has reached this state for every member. The default is `queued`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<State>,
}

/// A group's message at the end of a wait.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupWaited {
    /// Where it stands.
    #[serde(flatten)]
    pub message: GroupSent,
    /// Why it has not reached the state, if it has not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
}

/// A vote to open.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenVote {
    /// What is asked.
    pub question: String,
    /// What a ballot can be for.
    pub options: Vec<String>,
    /// By member, the weights that are not 1.
    #[serde(default)]
    pub weights: BTreeMap<String, u64>,
    /// The weight that must be cast for there to be a winner.
    #[serde(default)]
    pub quorum: u64,
    /// Seconds to the deadline. The default is 7 days.
    pub ttl: Option<f64>,
}

/// A ballot to cast.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cast {
    /// One of the vote's options.
    pub option: String,
}

/// A vote, and how it stands.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    /// Its question and its ballots.
    #[serde(flatten)]
    pub tally: Tally,
    /// Once it has closed, the signed question, ballots and result, in base64. `keryx verify` checks them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
}
