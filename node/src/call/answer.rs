//! The reply to a call.

use keryx_identity::{Did, Hash};
use keryx_labels::Place;
use keryx_messaging::Path;
use keryx_meta_protocol::prompts::Question;
use keryx_wire::{ConversationId, Notes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::Proof;

/// What answered a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AnsweredBy {
    /// A deterministic routine, with no model call.
    Routine,
    /// A model, on either side, or a bridged agent that may have used one.
    Model,
}

/// One reply to a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// The reply. In natural language and under a prose-only Protocol Document it is a string. With
    /// a question about a typed request it is null.
    pub result: Value,
    /// The hash of the Protocol Document that the call was made under.
    pub protocol: Option<Hash>,
    /// What answered.
    pub answered_by: AnsweredBy,
    /// Model calls on both sides, those that learned a routine from this call included.
    pub model_calls: u32,
    /// Their tokens.
    pub tokens: u64,
    /// The way the call took.
    pub path: Path,
    /// Whether the protocol was negotiated for this very call.
    pub negotiated: bool,
    /// The document under which a request like this one can be answered with no model, or that
    /// supersedes the one used.
    pub suggested_protocol: Option<Hash>,
    /// What the agent needs to know first. Answer with [`Agent::ask`], in the conversation.
    pub question: Option<Question>,
    /// The conversation, if it can go on.
    pub conversation: Option<ConversationId>,
    /// For a [signed](Call::signed) call, what a third party can check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    /// What a live call has cost, unless it was free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Box<keryx_policy::Receipt>>,
    /// The key of the replica that answered, if it was not the agent's home.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<Did>,
    /// The agent that answered, if the call was to any that serves its protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_by: Option<Did>,
    #[serde(skip)]
    pub(crate) invites: bool,
    /// For a chained call, the labelled places of the result.
    #[serde(skip)]
    pub(crate) labelled: Vec<Place>,
}

impl Answer {
    /// The reply of an agent outside the network. Nothing says how it answered.
    pub fn from_outside(result: Value) -> Self {
        Self::new(result, Notes { by_model: true, ..Notes::default() }, Path::Https)
    }

    pub(crate) fn new(result: Value, notes: Notes, path: Path) -> Self {
        let Notes {
            by_model,
            model_calls,
            tokens,
            protocol,
            suggested,
            invite,
            question,
            conversation,
            labelled,
            ..
        } = notes;
        Self {
            result,
            protocol,
            answered_by: if by_model { AnsweredBy::Model } else { AnsweredBy::Routine },
            model_calls,
            tokens,
            path,
            negotiated: false,
            suggested_protocol: suggested,
            question,
            conversation,
            proof: None,
            receipt: None,
            replica: None,
            served_by: None,
            invites: invite,
            labelled: labelled.unwrap_or_default(),
        }
    }
}
