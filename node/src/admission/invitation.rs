//! Invitations: one string with an agent's DID, a way into its network, and a grant.
//!
//! The grant comes back in a message, so it is redeemed even if the two are never up together.

use std::{fmt, str::FromStr, sync::Arc};

use data_encoding::BASE64URL_NOPAD;
use keryx_discovery::Contact;
use keryx_identity::{Did, Hash, Signed, Statement, Timestamp, pasted};
use keryx_messaging::{Code, Content, Error, Parcel, Result, store::Read};
use keryx_policy::{Principal, Rules, SkillSet, Who};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Admission;
use crate::{
    agents::{AGENTS, AgentState},
    bridge::Storage,
    nicknames,
    store::Store,
};

const PREFIX: &str = "keryx-invite:";
pub(crate) const GRANTS: &str = "policy.invitations";
pub(crate) const CARRIER: &str = "text/plain; charset=utf-8; keryx-invitation=";
/// What each invited contact calls itself, by its DID.
pub(crate) const OFFERED_NAMES: &str = "contacts.names";
const ACCEPTED: &str = "I have accepted your invitation.";
/// The name is part of the text, so that a node of the last release shows it too.
const INTRODUCTION: &str = " Call me ";

/// An agent's offer to become contacts. Its text form is a secret: whoever has it can accept.
#[derive(Clone)]
pub struct Invitation(pub(crate) Signed<Offer>);

#[derive(Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Offer {
    #[n(0)]
    pub(crate) network: String,
    #[n(1)]
    pub(crate) secret: Hash,
    #[n(2)]
    pub(crate) expires: Timestamp,
    #[n(3)]
    pub(crate) home: Contact,
    #[n(4)]
    pub(crate) hosts: Vec<Contact>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) uses: u32,
    pub(crate) expires: Timestamp,
    pub(crate) redeemed: Vec<Did>,
    /// Those of `keryx 1` have neither of these, and give every skill.
    pub(crate) skills: Option<SkillSet>,
    pub(crate) made: Option<Timestamp>,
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

/// [Upgrades](upgrade) the rules of an agent that is being loaded, and its row, as invitations expire.
pub(crate) fn upgrade_on_load(store: &Store, db: &dyn Read, agent: Did, rules: &mut Rules) -> Result<()> {
    if upgrade(db, agent, rules)? {
        store.write_behind(move |txn| {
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
pub(crate) fn upgrade(db: &dyn Read, agent: Did, rules: &mut Rules) -> Result<bool> {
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

/// The text of an acceptance.
pub(crate) fn acceptance(name: Option<&str>) -> Result<String> {
    let Some(name) = name else { return Ok(ACCEPTED.into()) };
    nicknames::check(name)?;
    Ok(format!("{ACCEPTED}{INTRODUCTION}{name}."))
}

/// The name in an acceptance, if it would do as a nickname.
fn name_in(acceptance: &[u8]) -> Option<String> {
    let text = str::from_utf8(acceptance).ok()?;
    let name = text.strip_prefix(ACCEPTED)?.strip_prefix(INTRODUCTION)?.strip_suffix('.')?;
    nicknames::check(name).is_ok().then(|| name.into())
}

/// Whether a parcel redeems an invitation.
pub(crate) fn is_in(parcel: &Parcel) -> bool {
    parcel.messages.iter().any(|message| message.content.content_type.starts_with(CARRIER))
}

impl Admission {
    /// Lets the sender in if its parcel brings a grant. The inner error is why that grant is void.
    pub(crate) async fn redeem(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        sender: &Principal,
        parcel: &mut Parcel,
    ) -> Result<Result<()>> {
        let mut secret = None;
        let mut name = None;
        for content in parcel.messages.iter_mut().map(|message| &mut message.content) {
            if let Some(given) = content.content_type.strip_prefix(CARRIER) {
                secret = Some(given.to_owned());
                name = name_in(&content.body);
                content.content_type = Content::TEXT.into();
            }
        }
        let Some(secret) = secret else { return Ok(Ok(())) };
        let from = sender.did;
        let storage = self.agents.storage(agent.did);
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
            return Ok(Err(Code::Refused.because("someone else has used the invitation; ask for a new one")));
        }
        let done = format!("{secret} {from}");
        // A contact that the operator has since forgotten must not come back by the same grant.
        if storage.get::<bool>(GRANTS, &done).await?.is_none() {
            let admit = self.agents.edit(agent, move |_, parts| {
                let rules = &mut parts.settings.policy;
                for key in &keys {
                    rules.removed.remove(key);
                    rules.contacts.remove(key);
                }
                rules.contacts.insert(from, skills.unwrap_or(SkillSet::All));
                Ok(())
            });
            admit.await?;
            if let Some(name) = name {
                storage.put(OFFERED_NAMES, &from.to_string(), None, name).await?;
            }
            storage.put(GRANTS, &done, Some(expires.since(Timestamp::now())), true).await?;
        }
        Ok(Ok(()))
    }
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
