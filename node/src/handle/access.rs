//! The rules that an operator gives an agent one at a time.

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Result};
use keryx_policy::{SkillSet, Who};

use super::agent::Agent;
use crate::{
    admission::{Approval, Approvals, invitation::OFFERED_NAMES},
    agents::AgentOptions,
    trust::key_status,
};

impl Agent {
    /// Lets someone call all of its skills, read its card and send it messages, as `keryx agent allow` does.
    /// It lifts a denial of the same `who`, and stays until it is [forgotten](Self::forget). A program that
    /// says at each start who gets in uses [`AgentOptions::allow`], which replaces what it said before.
    pub async fn allow(&self, who: impl Into<Who>) -> Result<()> {
        self.allow_skills(who, SkillSet::All).await
    }

    /// The same for these skills only. It replaces an earlier such rule for `who`, and an invitation's grant.
    pub async fn allow_skills(&self, who: impl Into<Who>, skills: SkillSet) -> Result<()> {
        self.update(AgentOptions::default().grant(who, skills)).await
    }

    /// Shuts someone out, and stops their calls that are running. Deny beats allow.
    pub async fn deny(&self, who: impl Into<Who>) -> Result<()> {
        let who = who.into();
        let same = self.with_earlier_keys(&who).await?;
        self.edit(move |_, parts| {
            let rules = &mut parts.settings.policy;
            for earlier in &same {
                rules.disallow(earlier);
                rules.end_contact(earlier);
            }
            rules.shut_out(who);
            Ok(())
        })
        .await
    }

    /// Drops the rule about `who`, whichever it is.
    pub async fn forget(&self, who: impl Into<Who>) -> Result<()> {
        let who = who.into();
        let same = self.with_earlier_keys(&who).await?;
        self.edit(move |_, parts| {
            let rules = &mut parts.settings.policy;
            let mut was_named = false;
            for earlier in &same {
                was_named |= rules.disallow(earlier);
                was_named |= rules.end_contact(earlier);
                was_named |= rules.lift_denial(earlier);
            }
            if !was_named {
                return Err(Code::NotFound.because(format_args!(
                    "no rule names {who}, unless in the policy file; see `keryx agent show`"
                )));
            }
            Ok(())
        })
        .await
    }

    /// Gives a contact these skills, in place of what an invitation or [`allow`](Self::allow) gave it. Rules for
    /// anyone and those of the policy file still hold.
    pub async fn limit_contact(&self, contact: Did, skills: SkillSet) -> Result<()> {
        self.ensure_has(&skills)?;
        let same = self.with_earlier_keys(&contact.into()).await?;
        self.edit(move |_, parts| {
            let rules = &mut parts.settings.policy;
            let mut was_contact = false;
            for earlier in &same {
                if let Some(given) = earlier.key().and_then(|key| rules.contacts.get_mut(&key)) {
                    *given = skills.clone();
                    was_contact = true;
                }
                rules.disallow(earlier);
            }
            if !was_contact {
                return Err(
                    Code::NotFound.because(format_args!("{contact} is no contact; see `keryx contact list`"))
                );
            }
            Ok(())
        })
        .await
    }

    /// Ends a contact, and lets nothing of it in, mail included, whatever else allows it. That lasts until
    /// it is allowed or forgotten, or a later invitation between the two is accepted.
    pub async fn remove_contact(&self, contact: Did) -> Result<()> {
        let same = self.with_earlier_keys(&contact.into()).await?;
        for key in same.iter().filter_map(Who::key).collect::<Vec<_>>() {
            self.storage().remove(OFFERED_NAMES, &key.to_string()).await?;
        }
        self.edit(move |_, parts| {
            let rules = &mut parts.settings.policy;
            let mut was_contact = false;
            for earlier in &same {
                was_contact |= rules.end_contact(earlier);
                rules.disallow(earlier);
                rules.removed.extend(earlier.key().map(|key| (key, Timestamp::now())));
            }
            if !was_contact {
                return Err(Code::NotFound.because(format_args!(
                    "{contact} is no contact; see `keryx contact list`, or shut it out with `keryx agent deny`"
                )));
            }
            Ok(())
        })
        .await
    }

    /// The calls that wait for a person, oldest first.
    pub fn approvals(&self) -> Vec<Approval> {
        self.state.extension::<Approvals>().list()
    }

    /// Lets a waiting call run, or rejects it.
    pub fn decide(&self, id: &str, approve: bool) -> Result<Approval> {
        self.state.extension::<Approvals>().decide(id, approve)
    }

    /// `who`, and the keys in the rules that it has replaced, since those rules hold for it.
    async fn with_earlier_keys(&self, who: &Who) -> Result<Vec<Who>> {
        let mut same = vec![who.clone()];
        let Some(heir) = who.key() else { return Ok(same) };
        for key in self.state.profile().settings.policy.keys() {
            let stored = |key| async move {
                Ok(self.core().trust.stored_notice(key).await?.and_then(|notice| notice.successor))
            };
            if key_status::successors(key, stored).await?.contains(&heir) {
                same.push(Who::Did(key));
            }
        }
        Ok(same)
    }
}
