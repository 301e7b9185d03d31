//! What a bridge must know of a caller to show it only what it may use, and to keep it apart from others.

use keryx_messaging::{Path, Result};
use serde_json::Value;

use crate::{Context, policy::Act};

impl Context {
    /// Whether the policy lets the caller call a skill, limits aside. Nothing is counted or logged.
    pub fn may_call(&self, skill: &str) -> bool {
        self.visit.as_ref().is_none_or(|visit| visit.may(Act::Skill(skill)).is_ok())
    }

    /// The same for every skill, as [`Context::clear_any`] demands.
    pub fn may_call_all(&self) -> bool {
        self.visit.as_ref().is_none_or(|visit| visit.may(Act::Everything).is_ok())
    }

    /// As [`Context::clear_any`], for a call that has been cleared and counted as one of `skill`.
    #[doc(hidden)]
    pub async fn clear_others(&self, skill: &str, request: &Value) -> Result<()> {
        let Some(visit) = &self.visit else { return Ok(()) };
        visit.may(Act::Everything)?;
        let profile = visit.agent.profile();
        if !profile.policy.approval.is_empty() && !profile.needs_approval(skill) {
            visit.ask_person(skill, request, self.remaining()).await?;
        }
        Ok(())
    }

    /// Whether the caller gets in only because anyone does.
    #[doc(hidden)]
    pub fn is_stranger(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| !visit.agent.profile().policy.knows(&visit.caller.aliases))
    }

    /// Whether the caller is an outsider who is known only by its address, which others may share.
    #[doc(hidden)]
    pub fn is_anonymous(&self) -> bool {
        self.visit
            .as_ref()
            .is_some_and(|visit| visit.path == Path::Https && visit.claims.papers.name.is_none())
    }
}
