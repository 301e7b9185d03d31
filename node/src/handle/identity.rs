//! Replacing an agent's key, and revoking it.

use keryx_identity::{Did, Notice, Timestamp};
use keryx_messaging::Result;

use super::agent::Agent;
use crate::{lifecycle::rotation::rotate, web::Naming};

impl Agent {
    /// Gives the agent a new key, and so a new `did:key`, and returns its new handle. Contacts follow
    /// the old DID to the new, and their rules for the old one hold for it.
    ///
    /// The old key stays as the agent `NAME.former-N` until that is removed. It takes the mail that is
    /// on its way, which is read through the new handle.
    pub async fn rotate(&self) -> Result<Self> {
        let core = self.core().clone();
        let old = self.serving()?.clone();
        let new = self.core().tasks.to_the_end(async move { rotate(&core, &old).await }).await?;
        Ok(Self::new(self.node().clone(), new))
    }

    /// Tells the network, for good, that this key is not to be trusted, and stops serving the agent.
    /// Returns how many other nodes hold the notice; with none, the node goes on trying.
    pub async fn revoke(&self) -> Result<usize> {
        let core = self.core().clone();
        let agent = self.state.clone();
        if agent.profile().is_replica() {
            return Err(agent
                .profile()
                .only_at_home("has no key but its own, and cannot revoke the agent's"));
        }
        let revoke = async move {
            if agent.is_serving() {
                core.agents
                    .edit(&agent, |_, parts| {
                        parts.settings.naming.iter_mut().for_each(Naming::deactivate);
                        Ok(())
                    })
                    .await?;
            }
            let holders = core
                .trust
                .publish_notice(Notice::revocation(&agent.secrets().key, agent.did, Timestamp::now()))
                .await?;
            core.agents
                .give_up(&agent, "its key was revoked; `keryx agent remove` deletes it".into())
                .await?;
            let _ = core.directory.list(&agent, None).await;
            Ok(holders)
        };
        self.core().tasks.to_the_end(revoke).await
    }

    /// The key that has replaced its own, if it is a former agent.
    pub fn successor(&self) -> Option<Did> {
        self.state.profile().settings.successor
    }

    /// The former agent that this handle's has turned into, once any change of key is complete.
    pub(super) async fn as_former(&self) -> Option<Self> {
        let _changing = self.core().agents.changing.lock().await;
        let former = Self::new(self.node().clone(), self.core().agents.serving(&self.did())?);
        (self.successor().is_none() && former.successor().is_some()).then_some(former)
    }

    /// Its former selves on this node, oldest first, and then itself.
    pub(super) fn selves(&self) -> Vec<Self> {
        let formers = self
            .state
            .profile()
            .ancestors
            .clone()
            .into_iter()
            .rev()
            .filter_map(|did| self.core().agents.serving(&did));
        formers.map(|state| Self::new(self.node().clone(), state)).chain([self.clone()]).collect()
    }
}
