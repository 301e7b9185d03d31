//! Calls that wait for a person.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Credential, Did, Timestamp, WebDid, pasted};
use keryx_messaging::{Code, Error, Result};
use keryx_policy::Principal;
use keryx_wire::{Reply, ToHome};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use super::Admission;
use crate::agents::AgentState;

/// How soon a replica lists a call at its home again, if that has failed.
const RETRY: Duration = Duration::from_secs(1);
/// What a person can be expected to read.
const WAITING: usize = 256;
const WAITING_PER_CALLER: usize = 16;
const WAITING_BYTES: usize = 32 << 20;

/// A call that waits for a person's decision. Nothing of its skill has run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// What to approve or reject it by.
    pub id: String,
    /// Who calls.
    pub caller: Did,
    /// The caller's domain name, if a rule has had it checked.
    pub web_did: Option<WebDid>,
    /// Its owner's credential, likewise.
    pub credential: Option<Credential>,
    /// The skill.
    pub skill: String,
    /// Exactly what the skill will be given.
    pub request: Value,
    /// When the call fails unless it has been approved.
    pub expires_at: Timestamp,
    /// Why it waits, unless its skill always does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Default)]
pub(crate) struct Approvals(Arc<Mutex<Vec<Waiting>>>);

struct Waiting {
    approval: Approval,
    bytes: usize,
    decision: oneshot::Sender<bool>,
}

/// A call's place in the list, which it leaves when this is dropped.
pub(crate) struct PendingApproval {
    list: Arc<Mutex<Vec<Waiting>>>,
    pub(super) id: String,
    pub(super) skill: String,
    pub(super) request: String,
    pub(super) reason: Option<String>,
    pub(super) patience: Duration,
    decision: oneshot::Receiver<bool>,
}

impl Approvals {
    pub(crate) fn join(
        &self,
        id: String,
        caller: &Principal,
        skill: &str,
        request: &Value,
        expires_at: Timestamp,
        reason: Option<&str>,
    ) -> Result<PendingApproval> {
        let text = request.to_string();
        let mut list = self.0.lock();
        let own = list.iter().filter(|waiting| waiting.approval.caller == caller.did).count();
        let held: usize = list.iter().map(|waiting| waiting.bytes).sum();
        if list.len() >= WAITING || own >= WAITING_PER_CALLER || held > WAITING_BYTES {
            return Err(Code::Overloaded.because("too many calls are waiting for approval"));
        }
        let (decision, decided) = oneshot::channel();
        let approval = Approval {
            id: id.clone(),
            caller: caller.did,
            web_did: caller.name.clone(),
            credential: caller.credential.clone(),
            skill: skill.into(),
            request: request.clone(),
            expires_at,
            reason: reason.map(Into::into),
        };
        list.push(Waiting { approval, bytes: text.len(), decision });
        let patience = expires_at.since(Timestamp::now());
        Ok(PendingApproval {
            list: self.0.clone(),
            id,
            skill: skill.into(),
            request: text,
            reason: reason.map(Into::into),
            patience,
            decision: decided,
        })
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<Approval> {
        self.0.lock().iter().map(|waiting| waiting.approval.clone()).collect()
    }

    pub(crate) fn decide(&self, id: &str, approve: bool) -> Result<Approval> {
        let taken = self.0.lock().extract_if(.., |waiting| waiting.approval.id == pasted::bare(id)).next();
        let told = taken
            .and_then(|Waiting { approval, decision, .. }| decision.send(approve).ok().map(|()| approval));
        told.ok_or_else(|| {
            Code::NotFound
                .because(format_args!("no call {id:?} is waiting: it has been decided, or has expired"))
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }
}

impl PendingApproval {
    pub(crate) async fn wait(&mut self) -> Result<()> {
        let decision =
            tokio::time::timeout(self.patience, &mut self.decision).await.ok().and_then(Result::ok);
        // A person who was told that it is approved must not be wrong.
        self.decision.close();
        match decision.or_else(|| self.decision.try_recv().ok()) {
            Some(true) => Ok(()),
            Some(false) => Err(rejected()),
            None => Err(Code::Expired.because(
                "nobody approved the call in time, and nothing ran; a durable call can wait longer",
            )),
        }
    }
}

pub(super) fn rejected() -> Error {
    Code::Refused.because("the agent's operator rejected the call; nothing ran")
}

impl Admission {
    /// Waits for a person's decision on a replica's call, at this node or at the home, whichever comes first.
    pub(super) async fn wait_here_or_at_home(
        &self,
        replica: &AgentState,
        place: &mut PendingApproval,
        waiting: keryx_wire::Waiting,
    ) -> Result<()> {
        let at_home = async {
            loop {
                match self.sessions.ask_home(replica, ToHome::Approve(waiting.clone().into())).await {
                    Ok(Reply::Approved(true)) => return Ok(()),
                    Ok(Reply::Approved(false)) => return Err(rejected()),
                    _ => tokio::time::sleep(RETRY).await,
                }
            }
        };
        tokio::select! {
            biased;
            decided = place.wait() => decided,
            decided = at_home => decided,
        }
    }
}

impl Drop for PendingApproval {
    fn drop(&mut self) {
        self.list.lock().retain(|waiting| waiting.approval.id != self.id);
    }
}
