//! Invitations: one string with an agent's DID, a way into its network, and a grant.
//!
//! The grant comes back in a message, so it is redeemed even if the two are never up together.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use data_encoding::BASE64URL_NOPAD;
use keryx_discovery::Contact;
use keryx_identity::{Did, Hash, Signed, Statement, Timestamp, pasted};
use keryx_messaging::{Code, Error, Parcel, Result, outbox::State, store::Read};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Rules, SkillSet, Who};
use crate::{
    Agent, Message, Sent,
    agent::{self, AgentState, list_names},
    bridge::Storage,
    core::Core,
    hosts,
    net::{Peer, Scope, address},
    store::tables::AGENTS,
    trust::Principal,
};

const PREFIX: &str = "keryx-invite:";
pub(super) const GRANTS: &str = "policy.invitations";
const TEXT: &str = "text/plain; charset=utf-8";
const CARRIER: &str = "text/plain; charset=utf-8; keryx-invitation=";
const LONGEST: Duration = Duration::from_hours(30 * 24);
const MOST_USES: u32 = 1000;
/// These keep the string short enough to paste.
const HOSTS: usize = 2;
const ADDRESSES: usize = 4;
/// How long accepting waits to hear from the other agent, or from its mailbox.
const PATIENCE: Duration = Duration::from_secs(15);

/// An agent's offer to become contacts. Its text form is a secret: whoever has it can accept.
#[derive(Clone)]
pub struct Invitation(Signed<Offer>);

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
struct Offer {
    #[n(0)]
    network: String,
    #[n(1)]
    secret: Hash,
    #[n(2)]
    expires: Timestamp,
    #[n(3)]
    home: Contact,
    #[n(4)]
    hosts: Vec<Contact>,
}

#[derive(Serialize, Deserialize)]
struct Grant {
    uses: u32,
    expires: Timestamp,
    redeemed: Vec<Did>,
    /// Those of `keryx 1` have neither of these, and give every skill.
    skills: Option<SkillSet>,
    made: Option<Timestamp>,
}

impl Statement for Offer {
    const TAG: &'static str = "invitation";
    const FIELDS: u32 = 5;
}

impl Invitation {
    /// The agent that invites.
    pub fn did(&self) -> Did {
        self.0.signer()
    }

    /// The name of its network.
    pub fn network(&self) -> &str {
        &self.0.network
    }

    /// When it can no longer be accepted.
    pub fn expires(&self) -> Timestamp {
        self.0.expires
    }
}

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
        crate::timekeeping::ensure_can_time(self.core(), ttl).await?;
        let (core, secret, expires) = (self.core(), Hash::from_bytes(rand::random()), Timestamp::now() + ttl);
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
        let given = self.state().profile().settings.policy.contacts.get(&invitation.did()).cloned();
        self.accept_with(invitation, given.unwrap_or(SkillSet::NONE)).await
    }

    /// [Accepts](Self::accept) an invitation, and gives the inviter these skills.
    pub async fn accept_with(&self, invitation: &Invitation, skills: SkillSet) -> Result<Sent> {
        self.ensure_has(&skills)?;
        let (core, inviter, offer) = (self.core(), invitation.did(), &*invitation.0);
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
        hosts::meet(core, offer.hosts.iter().take(HOSTS).filter_map(peer).collect(), peer(&offer.home))
            .await?;
        let profile = self.state().profile();
        let before = &profile.settings.policy;
        self.set_contact(inviter, Some(skills), None).await?;
        let grant = Message::new(&format!("{CARRIER}{}", offer.secret), "I have accepted your invitation.");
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
    fn ensure_has(&self, skills: &SkillSet) -> Result<()> {
        let profile = self.serving()?.profile();
        let Some(unknown) = skills.names().find(|name| !profile.skills.contains_key(*name)) else {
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

/// [Upgrades](upgrade) the rules of an agent that is being loaded, and its row, as invitations expire.
pub(crate) fn upgrade_on_load(core: &Core, db: &dyn Read, agent: Did, rules: &mut Rules) -> Result<()> {
    if upgrade(db, agent, rules)? {
        core.store.write_behind(move |txn| {
            if let Ok(Some(mut settings)) = AGENTS.get(txn, &agent)
                && upgrade(txn, agent, &mut settings.policy).is_ok()
            {
                AGENTS.put(txn, &agent, &settings);
            }
        });
    }
    Ok(())
}

/// Gives each contact of `keryx 1` its skills. That format did not note who invited whom, so only those
/// whom a stored invitation shows as invited keep every skill. Returns whether there were any.
pub(super) fn upgrade(db: &dyn Read, agent: Did, rules: &mut Rules) -> Result<bool> {
    if rules.earlier_contacts.is_empty() {
        return Ok(false);
    }
    let invited: Vec<_> =
        Storage::stored::<Grant>(db, agent, GRANTS)?.into_iter().flat_map(|grant| grant.redeemed).collect();
    for did in std::mem::take(&mut rules.earlier_contacts) {
        rules.contacts.insert(did, if invited.contains(&did) { SkillSet::All } else { SkillSet::NONE });
    }
    Ok(true)
}

/// Whether a parcel redeems an invitation.
pub(crate) fn is_in(parcel: &Parcel) -> bool {
    parcel.messages.iter().any(|message| message.content.content_type.starts_with(CARRIER))
}

/// Lets the sender in if its parcel brings a grant. The inner error is why that grant is void.
pub(crate) async fn redeem(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    sender: &Principal,
    parcel: &mut Parcel,
) -> Result<Result<()>> {
    let mut secret = None;
    for content in parcel.messages.iter_mut().map(|message| &mut message.content) {
        if let Some(given) = content.content_type.strip_prefix(CARRIER) {
            (secret, content.content_type) = (Some(given.to_owned()), TEXT.into());
        }
    }
    let Some(secret) = secret else { return Ok(Ok(())) };
    let from = sender.did;
    let storage = Storage::new(core, agent.did);
    let Some(Grant { expires, skills, made, .. }) = storage.get(GRANTS, &secret).await? else {
        return Ok(Err(Code::Refused.because("the invitation has expired, was cancelled, or was made before its agent was restored or moved; ask for a new one")));
    };
    let keys: Vec<_> = sender.aliases.iter().filter_map(Who::key).collect();
    let removed_at =
        keys.iter().filter_map(|key| agent.profile().settings.policy.removed.get(key).copied()).max();
    if removed_at.is_some_and(|removed_at| made.unwrap_or_default() <= removed_at) {
        return Ok(Err(
            Code::Refused.because("the invitation is no longer good for this agent; ask for a new one")
        ));
    }
    let take = move |grant: Option<Grant>| {
        let mut grant = grant?;
        let is_new = !grant.redeemed.contains(&from) && grant.redeemed.len() < grant.uses as usize;
        grant.redeemed.extend(is_new.then_some(from));
        Some(grant)
    };
    // The contact first would let a late comer in. The grant first is mended by the sender's next try.
    let grant = storage.update(GRANTS, &secret, Some(expires.since(Timestamp::now())), take).await?;
    if !grant.is_some_and(|grant| grant.redeemed.contains(&from)) {
        return Ok(Err(Code::Refused.because("someone else has used the invitation")));
    }
    let done = format!("{secret} {from}");
    // A contact that the operator has since forgotten must not come back by the same grant.
    if storage.get::<bool>(GRANTS, &done).await?.is_none() {
        let admit = agent::edit(core, agent, move |_, parts| {
            let rules = &mut parts.settings.policy;
            for key in &keys {
                rules.removed.remove(key);
                rules.contacts.remove(key);
            }
            rules.contacts.insert(from, skills.unwrap_or(SkillSet::All));
            Ok(())
        });
        admit.await?;
        storage.put(GRANTS, &done, Some(expires.since(Timestamp::now())), true).await?;
    }
    Ok(Ok(()))
}

impl FromStr for Invitation {
    type Err = Error;

    /// Takes it as it is pasted, broken over lines or in quotes.
    fn from_str(text: &str) -> Result<Self> {
        let offer = pasted::bytes_after(PREFIX, text).and_then(|bytes| Signed::verify(bytes.into()).ok());
        offer.map(Self).ok_or_else(|| {
            Code::InvalidInput
                .because(format_args!("this is not a whole invitation; copy all of it, from {PREFIX} on"))
        })
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64URL_NOPAD.encode(self.0.bytes()))
    }
}

impl fmt::Debug for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invitation").field("did", &self.did()).finish_non_exhaustive()
    }
}
