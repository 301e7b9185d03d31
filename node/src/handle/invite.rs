//! Inviting another agent, and accepting its invitation.

use std::time::Duration;

use keryx_identity::{Did, Hash, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Result, outbox::State};
use keryx_policy::SkillSet;
use keryx_text::list_names;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{agent::Agent, message::Message, outbox::Sent};
use crate::{
    address::{self, Peer},
    admission::{CARRIER, GRANTS, Grant, Invitation, Offer, invitation::acceptance},
    agents::DEFAULT,
    nicknames,
};

const LONGEST: Duration = Duration::from_hours(30 * 24);
const MOST_USES: u32 = 1000;
/// These keep the string short enough to paste.
const HOSTS: usize = 2;
const ADDRESSES: usize = 4;

/// What has become of an invitation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InvitationStatus {
    /// Whether one more agent could accept it.
    pub is_open: bool,
    /// Those who have accepted it. They are forgotten once it has expired or was cancelled.
    pub accepted_by: Vec<Did>,
}
/// How long accepting waits to hear from the other agent, or from its mailbox.
const PATIENCE: Duration = Duration::from_secs(15);

impl Agent {
    /// Makes an invitation that gives all of its skills to the first `uses` agents to accept it.
    pub async fn invite(&self, uses: u32, ttl: Duration) -> Result<Invitation> {
        self.invite_to(uses, ttl, SkillSet::All).await
    }

    /// Makes an invitation that lets messages in, and gives only these skills.
    pub async fn invite_to(&self, uses: u32, ttl: Duration, skills: SkillSet) -> Result<Invitation> {
        self.ensure_has(&skills)?;
        if !(1..=MOST_USES).contains(&uses) || ttl.is_zero() || ttl > LONGEST {
            return Err(
                Code::InvalidInput.because("an invitation has 1 to 1000 uses, and lasts up to 30 days")
            );
        }
        self.core().timekeeper.ensure_can_time(ttl).await?;
        let core = self.core();
        let secret = Hash::from_bytes(rand::random());
        let expires = Timestamp::now() + ttl;
        let reach = core.net.reach.borrow().clone();
        let contact =
            |id, addresses: Vec<_>| Peer { id, addresses: address::best(addresses, ADDRESSES) }.contact();
        let mut hosts: Vec<_> = reach.hosts.into_iter().filter(|(id, _)| *id != core.net.id).collect();
        hosts.sort_by_key(|(id, _)| !core.net.connections.has_direct(id));
        let own = (!core.config.serve.is_empty()).then(|| (core.net.id, reach.direct.clone()));
        let hosts: Vec<_> =
            own.into_iter().chain(hosts).take(HOSTS).map(|(id, addresses)| contact(id, addresses)).collect();
        if hosts.is_empty() && reach.direct.is_empty() {
            return Err(Code::Unreachable.because(
                "this node has no address and no host, so nobody could reach it; run it with --join",
            ));
        }
        let offer = Offer {
            network: core.config.network.clone(),
            secret,
            expires,
            home: contact(core.net.id, reach.direct),
            hosts,
        };
        let grant =
            Grant { uses, expires, redeemed: Vec::new(), skills: Some(skills), made: Some(Timestamp::now()) };
        self.storage().put(GRANTS, &secret.to_string(), Some(ttl), grant).await?;
        Ok(Invitation(Signed::new(&self.serving()?.secrets().key, offer)))
    }

    /// Who has accepted an invitation, and whether another agent still can.
    pub async fn invitation_status(&self, invitation: &Invitation) -> Result<InvitationStatus> {
        let key = invitation.0.secret.to_string();
        let Some(grant) = self.storage().get::<Grant>(GRANTS, &key).await? else {
            return Ok(InvitationStatus::default());
        };
        let is_open = grant.redeemed.len() < grant.uses as usize;
        Ok(InvitationStatus { is_open, accepted_by: grant.redeemed })
    }

    /// Makes an invitation void. Those who have accepted it stay.
    pub async fn cancel_invitation(&self, invitation: &Invitation) -> Result<()> {
        let key = invitation.0.secret.to_string();
        self.storage()
            .get::<Grant>(GRANTS, &key)
            .await?
            .ok_or_else(|| Code::NotFound.because("the agent has no such invitation, or it has expired"))?;
        self.storage().remove(GRANTS, &key).await
    }

    /// Joins the inviter's network, lets the inviter's messages and files in, and sends it the grant. Returns
    /// that message once it is `delivered`, or if the inviter is away once it is `stored` or has waited 15 seconds.
    ///
    /// It gives the inviter no skill. One that is a contact already keeps what it has.
    pub async fn accept(&self, invitation: &Invitation) -> Result<Sent> {
        self.accept_as(invitation, self.default_introduction(), None).await
    }

    /// [Accepts](Self::accept) an invitation, and gives the inviter these skills.
    pub async fn accept_with(&self, invitation: &Invitation, skills: SkillSet) -> Result<Sent> {
        self.accept_as(invitation, self.default_introduction(), Some(skills)).await
    }

    /// The name that its acceptances carry unless they are [given one](Self::accept_as): its own, if that is not
    /// `default` and would do as a nickname.
    pub fn default_introduction(&self) -> Option<&str> {
        (self.name() != DEFAULT && nicknames::check(self.name()).is_ok()).then(|| self.name())
    }

    /// [Accepts](Self::accept) an invitation under a name, which the inviter may adopt as its nickname for this agent.
    pub async fn accept_as(
        &self,
        invitation: &Invitation,
        name: Option<&str>,
        skills: Option<SkillSet>,
    ) -> Result<Sent> {
        let text = acceptance(name)?;
        let given = || self.state().profile().settings.policy.contacts.get(&invitation.did()).cloned();
        let skills = skills.or_else(given).unwrap_or(SkillSet::NONE);
        self.ensure_has(&skills)?;
        let core = self.core();
        let inviter = invitation.did();
        let offer = &*invitation.0;
        let left = offer.expires.since(Timestamp::now());
        if left.is_zero() {
            return Err(Code::Expired.because(format_args!("the invitation expired at {}", offer.expires)));
        } else if offer.network != core.config.network {
            return Err(Code::InvalidInput.because(format_args!(
                "the invitation is to the network {:?}; run the node with that --network",
                offer.network
            )));
        } else if inviter == self.did() {
            return Err(Code::InvalidInput.because("this agent made the invitation; give it to someone else"));
        }
        // The operator has pasted it, so its private addresses may be dialled.
        let peer =
            |contact| Peer::from_contact(contact, Scope::Loopback).filter(|peer| peer.id != core.net.id);
        core.supervisor
            .meet(offer.hosts.iter().take(HOSTS).filter_map(peer).collect(), peer(&offer.home))
            .await?;
        let profile = self.state().profile();
        let before = &profile.settings.policy;
        self.set_contact(inviter, Some(skills), None).await?;
        let grant = Message::new(&format!("{CARRIER}{}", offer.secret), text);
        let deliver = async {
            let sent = self.send(inviter, grant.ttl(left.min(LONGEST))).await?;
            match tokio::time::timeout(PATIENCE, self.wait(sent.id, State::Stored)).await {
                Ok(sent) => sent,
                Err(_) => self.sent(sent.id).await,
            }
        };
        let sent = deliver.await;
        if sent.is_err() {
            self.set_contact(
                inviter,
                before.contacts.get(&inviter).cloned(),
                before.removed.get(&inviter).copied(),
            )
            .await?;
        }
        sent
    }

    async fn set_contact(
        &self,
        did: Did,
        skills: Option<SkillSet>,
        removed_at: Option<Timestamp>,
    ) -> Result<()> {
        self.edit(move |_, parts| {
            let rules = &mut parts.settings.policy;
            rules.contacts.remove(&did);
            rules.contacts.extend(skills.map(|skills| (did, skills)));
            rules.removed.remove(&did);
            rules.removed.extend(removed_at.map(|at| (did, at)));
            Ok(())
        })
        .await
    }

    /// A misspelt skill would show only when the contact is refused.
    pub(super) fn ensure_has(&self, skills: &SkillSet) -> Result<()> {
        let profile = self.at_home("makes and accepts no invitations")?.profile();
        let is_unknown =
            |name: &&String| keryx_policy::topic_of(name).is_none() && !profile.skills.contains_key(*name);
        let Some(unknown) = skills.names().find(is_unknown) else {
            return Ok(());
        };
        let own: Vec<_> = profile.tools().map(|(name, _)| name.as_str()).collect();
        Err(Code::InvalidInput.because(format_args!(
            "the agent {} has no skill {unknown:?}; its skills: {}",
            self.name(),
            list_names(own.into_iter())
        )))
    }
}
