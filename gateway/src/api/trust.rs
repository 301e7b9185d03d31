//! The JSON of names, revocations, invitations and approvals.

use keryx_node::{Address, Approval, Did, SkillSet, State, Timestamp, WebDid, WebFile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An agent's domain name.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    /// The agent's name on this node.
    pub name: String,
    /// Its key.
    pub did: Did,
    /// Its domain name, unless it has given that up.
    pub web_did: Option<WebDid>,
    /// What its domain must serve.
    pub files: Vec<WebFile>,
    /// Whether this node's public URL is that domain, so that it serves them itself.
    pub served: bool,
}

/// An owner's revocation.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    /// As `keryx owner revoke` prints it.
    pub revocation: String,
}

/// A key whose revocation this node spreads.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revoked {
    /// The key.
    pub did: Did,
    /// Who revoked it.
    pub by: Did,
    /// The other nodes that hold the revocation so far. With none, the node goes on trying.
    pub holders: usize,
}

/// A call that is only thought of.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// Who would call.
    pub caller: Address,
    /// Which skill. Without one, whether it gets in at all.
    pub skill: Option<String>,
    /// The credential that it would show.
    pub credential: Option<String>,
}

/// A request that is only thought of.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// Who would make it.
    pub caller: Address,
    /// A text, or the request of the task.
    pub request: serde_json::Value,
    /// The task that it is for.
    pub task: Option<super::TaskSpec>,
    /// What skills would have returned, each after its name.
    #[serde(default)]
    pub results: Vec<(String, serde_json::Value)>,
}

/// Asks for an invitation.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invite {
    /// How many agents may accept it. The default is 1.
    pub uses: Option<u32>,
    /// For how many seconds. The default is 7 days.
    pub ttl: Option<f64>,
    /// The skills that it gives, besides messages and files. The default is all.
    pub skills: Option<SkillSet>,
}

/// An invitation to accept.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    /// Its text.
    pub invitation: String,
    /// A nickname for the inviter.
    pub name: Option<String>,
    /// What the inviter may call this agent, or `none`. The default is the agent's name, unless that is `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub my_name: Option<String>,
    /// The skills that the inviter gets, besides messages and files. By default it gains none.
    pub skills: Option<SkillSet>,
}

/// An invitation to cancel.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pasted {
    /// Its text.
    pub invitation: String,
}

/// An invitation.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Invited {
    /// Its text, which is a secret.
    pub invitation: String,
    /// The agent that invites.
    pub did: Did,
    /// When it can no longer be accepted.
    pub expires_at: Timestamp,
    /// The skills that it gives.
    pub skills: SkillSet,
    /// What that comes to, with the agent's other rules.
    pub rights: keryx_node::InviteeRights,
}

/// An invitation that has been accepted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// The agent that invited.
    pub did: Did,
    /// How far the acceptance has come. From `delivered` on, that agent lets this one in.
    pub state: State,
    /// The nickname that the inviter was given.
    pub nickname: Option<String>,
    /// The name that the acceptance carries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub my_name: Option<String>,
    /// Whether this agent lets the inviter's messages and files in.
    pub may_write: bool,
    /// The skills of this agent that the inviter may call.
    pub skills: Vec<String>,
}

/// Changes to a contact.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditContact {
    /// The skills that it gets from now on, besides messages and files.
    pub skills: Option<SkillSet>,
    /// A nickname for it.
    pub nickname: Option<String>,
    /// Makes the name that it has offered its nickname, unless that means anything else on this node.
    #[serde(default)]
    pub adopt_name: bool,
}

/// A contact that was removed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemovedContact {
    /// Its key.
    pub did: Did,
}

/// A call that waits for a person, and whose it is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The name of the agent that is called.
    pub agent: String,
    /// The call.
    pub call: Approval,
}

/// A person's word on a call.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// Whether it may run.
    pub approve: bool,
}
