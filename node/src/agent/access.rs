//! The rules that an operator gives an agent one at a time.

use keryx_messaging::{Code, Result};

use super::{Agent, AgentOptions};
use crate::{Who, trust::standing};

impl Agent {
    /// Lets someone call it, read its card and send it messages. It lifts a denial of the same `who`.
    pub async fn allow(&self, who: impl Into<Who>) -> Result<()> {
        self.update(AgentOptions::default().allow(who)).await
    }

    /// Shuts someone out, and stops their calls that are running. Deny beats allow.
    pub async fn deny(&self, who: impl Into<Who>) -> Result<()> {
        self.set_rule(who.into(), true).await
    }

    /// Drops the rule about `who`, whichever it is.
    pub async fn forget(&self, who: impl Into<Who>) -> Result<()> {
        self.set_rule(who.into(), false).await
    }

    /// What allows the keys that `who` has replaced goes too, as it would hold for `who`. A denial of
    /// those keys stays, unless it is being forgotten.
    async fn set_rule(&self, who: Who, deny: bool) -> Result<()> {
        let (rules, mut same) = (self.state.profile().settings.policy.clone(), vec![who.clone()]);
        let named = rules.allow.iter().chain(&rules.deny).filter_map(Who::key);
        for key in named.chain(rules.contacts).filter(|_| who.key().is_some()).collect::<Vec<_>>() {
            let stored = |key| async move {
                Ok(standing::stored(self.core(), key).await?.and_then(|notice| notice.successor))
            };
            let later = standing::successors(key, stored).await?;
            same.extend(later.into_iter().any(|heir| who == Who::Did(heir)).then_some(Who::Did(key)));
        }
        self.edit(move |_, parts| {
            let policy = &mut parts.settings.policy;
            let before = policy.allow.len() + policy.deny.len() + policy.contacts.len();
            policy.allow.retain(|who| !same.contains(who));
            policy.deny.retain(|who| deny || !same.contains(who));
            policy.contacts.retain(|did| !same.contains(&Who::Did(*did)));
            if !deny && before == policy.allow.len() + policy.deny.len() + policy.contacts.len() {
                return Err(Code::NotFound.because(format_args!(
                    "no rule names {who}, unless in the policy file; see `keryx agent show`"
                )));
            }
            policy.deny.extend(deny.then_some(who));
            Ok(())
        })
        .await
    }
}
