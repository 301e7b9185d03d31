//! Whether an agent that a skill calls may have the labelled data that the skill holds.

use std::sync::Arc;

use keryx_identity::Did;
use keryx_labels::{Clearance, Labels, Sink, Source};
use keryx_messaging::Result;
use keryx_policy::Principal;

use super::Calls;
use crate::agents::AgentState;

impl Calls {
    /// The agent itself is cleared, as its own rules go on to hold.
    pub(crate) async fn check_callee(&self, agent: &Arc<AgentState>, to: Did, labels: &Labels) -> Result<()> {
        let profile = agent.profile();
        if labels.is_empty() || to == profile.address() {
            return Ok(());
        }
        let mut cleared = profile.policy.clearance_of_callee(&Principal::bare(to).named(None));
        if !labels.are_within(&cleared) && profile.policy.clears_callees_by_name_or_credential() {
            cleared = profile.policy.clearance_of_callee(&*self.identify(agent, to).await?);
        }
        Source::CallingSkill.check(labels, Sink::Agent(&to), &Clearance::Only(cleared))
    }
}
