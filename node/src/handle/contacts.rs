//! An agent's contacts, and what its rules let them do.

use std::sync::Arc;

use futures::future::try_join_all;
use keryx_identity::Did;
use keryx_messaging::{Code, Result};
use keryx_policy::{AccessRule, Act, Nicknames, Policy, Principal, RuleSource, SkillSet, Who};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use crate::{admission::invitation::OFFERED_NAMES, agents::Profile, nicknames, trust::Claims};

/// Contacts whose names and credentials are checked at a time.
const CHECKED_AT_ONCE: usize = 32;

/// An agent that an invitation has let in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Contact {
    /// The key that it had then.
    pub did: Did,
    /// The operator's name for it.
    pub nickname: Option<String>,
    /// What it called itself when it accepted an invitation. Nothing vouches for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offered_name: Option<String>,
    /// Whether its messages and files get in. A denial keeps them out.
    pub may_write: bool,
    /// The skills that it may call now, by any rule.
    pub skills: Vec<String>,
    /// Whether it may call every skill, later ones too.
    pub all_skills: bool,
}

/// What an agent could do now if it accepted an invitation, by that and by the rules for anyone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InviteeRights {
    /// Whether its messages and files would get in.
    pub may_write: bool,
    /// The skills that it could call.
    pub skills: Vec<String>,
    /// Whether it could call every skill, later ones too.
    pub all_skills: bool,
    /// Those of the skills that anyone may call, with no invitation.
    pub open_skills: Vec<String>,
    /// Whether there are rules about particular callers, which could give it more or less.
    pub has_other_rules: bool,
}

impl Agent {
    /// Those whom it has invited, and those whose invitations it has accepted. Rules about names and
    /// credentials count as in [`Agent::explain`].
    pub async fn contacts(&self) -> Result<Vec<Contact>> {
        let nicknames = self.read_nicknames().await?;
        let keys: Vec<Did> = self.state().profile().settings.policy.contacts.keys().copied().collect();
        let mut contacts = Vec::new();
        for some in keys.chunks(CHECKED_AT_ONCE) {
            let described: Vec<_> = some.iter().map(|did| self.describe_contact(*did, &nicknames)).collect();
            contacts.extend(try_join_all(described).await?);
        }
        Ok(contacts)
    }

    /// What [`Agent::contacts`] would say of this key.
    pub async fn as_contact(&self, did: Did) -> Result<Contact> {
        let nicknames = self.read_nicknames().await?;
        self.describe_contact(did, &nicknames).await
    }

    /// Makes the name that a contact has [offered](Contact::offered_name) its nickname, and returns it. It fails
    /// if that name means anything else on this node.
    pub async fn adopt_name(&self, contact: Did) -> Result<String> {
        let offered: Option<String> = self.storage().get(OFFERED_NAMES, &contact.to_string()).await?;
        let name = offered.ok_or_else(|| {
            Code::NotFound
                .because(format_args!("{contact} has offered no name; give it a nickname of your own"))
        })?;
        let nicknames = self.read_nicknames().await?;
        if nicknames.iter().any(|(known, meaning)| known == name && meaning == contact.to_string()) {
            return Ok(name);
        }
        let is_same = |other: &str| other.to_lowercase() == name.to_lowercase();
        let mut clash = nicknames.iter().any(|(known, _)| is_same(known)).then(|| "is a nickname".to_owned());
        for agent in self.node().agents() {
            let profile = agent.state().profile();
            let policy = profile.settings.policy.file.as_ref().map_or("", |(_, text)| text);
            if policy.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_').any(is_same) {
                clash = Some(format!("is in the policy file of {}", agent.name()));
            } else if agent.groups().await?.iter().any(|group| is_same(&group.name)) {
                clash = Some(format!("names a group of {}", agent.name()));
            } else if is_same(agent.name()) && agent.did() != contact {
                clash = Some("names an agent of this node".into());
            }
        }
        if let Some(clash) = clash {
            return Err(Code::InvalidInput
                .because(format_args!("{name} {clash} already; give {contact} a nickname of your own")));
        }
        let home = self.core().home.path().to_owned();
        let write = move || nicknames::write(&home, &name, Some(contact.into())).map(|_| name);
        self.core().tasks.blocking(write).await
    }

    /// What an [invitation](Agent::invite_to) to these skills comes to, with the agent's other rules.
    pub fn invitee_rights(&self, skills: &SkillSet) -> Result<InviteeRights> {
        let profile = self.serving()?.profile();
        let invitee = Principal::stranger();
        let mut rules = profile.settings.policy.clone();
        rules.contacts.insert(invitee.did, skills.clone());
        let policy = Policy::new(self.name(), &rules)?;
        let is_other = |rule: &AccessRule| rule.who != Who::Anyone && rule.source != RuleSource::Contact;
        Ok(InviteeRights {
            may_write: policy.at(keryx_identity::Timestamp::now()).permits(&invitee, Act::Write),
            skills: callable(&profile, &policy, &invitee),
            all_skills: policy.at(keryx_identity::Timestamp::now()).permits(&invitee, Act::Everything),
            open_skills: callable(&profile, &profile.policy, &invitee),
            has_other_rules: rules.overview(&policy)?.iter().any(is_other),
        })
    }

    async fn describe_contact(&self, did: Did, nicknames: &Nicknames) -> Result<Contact> {
        let profile = self.state().profile();
        let policy = &profile.policy;
        let caller = self.principal_of(did, policy).await?;
        let address = did.to_string();
        Ok(Contact {
            did,
            nickname: nicknames.iter().find(|(_, meaning)| *meaning == address).map(|(name, _)| name.into()),
            offered_name: self.storage().get(OFFERED_NAMES, &address).await?,
            may_write: policy.at(keryx_identity::Timestamp::now()).permits(&caller, Act::Write),
            skills: callable(&profile, policy, &caller),
            all_skills: policy.at(keryx_identity::Timestamp::now()).permits(&caller, Act::Everything),
        })
    }

    /// A key, with the name and the credential that it last showed if the policy goes by such.
    async fn principal_of(&self, did: Did, policy: &Policy) -> Result<Arc<Principal>> {
        if !policy.uses_names_or_credentials() {
            return Ok(Claims::none(did).bare());
        }
        let presentation = self.presentation_of(&did.into()).await?.presentation;
        let claims = Claims::new(did, presentation);
        // A key that was replaced fails the check, and its heir has its rules.
        Ok(claims.vet(&self.core().trust, policy).await.unwrap_or_else(|_| claims.bare()))
    }

    async fn read_nicknames(&self) -> Result<Nicknames> {
        let home = self.core().home.path().to_owned();
        self.core().tasks.blocking(move || nicknames::read(&home)).await
    }
}

/// The profile's skills that `policy` lets the caller call.
fn callable(profile: &Profile, policy: &Policy, caller: &Principal) -> Vec<String> {
    let names = profile.tools().map(|(name, _)| name);
    names
        .filter(|name| {
            profile
                .rights_for(name)
                .into_iter()
                .all(|act| policy.at(keryx_identity::Timestamp::now()).permits(caller, act))
        })
        .cloned()
        .collect()
}
