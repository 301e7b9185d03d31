//! What can be read about an agent: its card, and for a local one its settings and state.

use std::sync::Arc;

use keryx_identity::{Credential, Did, Hash, Presentation, Signed, WebDid};
use keryx_messaging::Result;
use keryx_policy::{AccessRule, Principal, Who};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    agents::{AgentState, Profile, profile::interface_of},
    audit::Audit,
    core::Core,
    status::{is_published, waking},
    trust::Claims,
};

/// What an agent says it can do. Its signature has been checked; its text is the agent's own word.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Card {
    /// Its address.
    pub did: Did,
    /// Its name. Names are not unique.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Its typed skills.
    pub skills: Vec<SkillInfo>,
    /// The Protocol Documents that it serves besides those of its skills.
    pub protocols: Vec<ProtocolRef>,
    /// Whether it takes natural language, and tasks in the caller's own shape.
    pub understands: bool,
    /// Its domain name. Another agent's is here only if that domain agrees.
    pub web_did: Option<WebDid>,
    /// Its owner's credential. Another agent's is here only if it holds.
    pub credential: Option<Credential>,
}

/// A skill on a [`Card`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkillInfo {
    /// What to call it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of a request.
    pub input: Value,
    /// The JSON Schema of each reply.
    pub output: Value,
    /// The hash of its Protocol Document, by which [any provider](crate::Agent::providers) of it can be called.
    #[serde(default)]
    pub protocol: Option<Hash>,
    /// Whether running it twice is harmless.
    pub idempotent: bool,
    /// Whether it gives any number of replies rather than one.
    pub stream: bool,
    /// The names of the errors that it [declares](crate::Skill::errors).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Whether each call waits for a person's approval. A node of the last release does not say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval: bool,
    /// What each successful call costs, unless it is free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<keryx_identity::Price>,
}

impl SkillInfo {
    /// Whether it is a [tunnel](crate::Skill::tunnel) for another protocol's requests.
    pub fn is_tunnel(&self) -> bool {
        self.name.starts_with(keryx_discovery::TUNNEL_PREFIX)
    }
}

/// A Protocol Document on a [`Card`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProtocolRef {
    /// Its hash.
    pub sha256: Hash,
    /// The name in its front matter.
    pub name: String,
}

/// An agent of this node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Its card.
    #[serde(flatten)]
    pub card: Card,
    /// See [`Agent::published`](crate::Agent::published).
    pub published: bool,
    /// Why this node does not serve it, as after an export or a revocation.
    pub stopped: Option<String>,
    /// Whom its operator or its program allows, to some skills or to all.
    pub allow: Vec<Who>,
    /// Who may not, even if allowed.
    pub deny: Vec<Who>,
    /// Whom its program allows, once one has said.
    pub declared: Option<Vec<Who>>,
    /// Every rule, those of the policy file and of invitations too.
    pub access: Vec<AccessRule>,
    /// Whether it takes messages from those whom no rule names.
    pub hears_strangers: bool,
    /// The file that its programs come from.
    pub skills_file: Option<String>,
    /// What its model is told that it must and must not do.
    pub rules: Option<String>,
    /// The kind of bridge by which it stands for an outside server, if it does.
    pub bridge: Option<String>,
    /// How many programs take its calls, if programs serve it over the local API.
    #[serde(default)]
    pub programs: Option<usize>,
    /// Those whom an invitation has let in.
    pub contacts: Vec<Did>,
    /// The file that has its other rules.
    pub policy_file: Option<String>,
    /// What its audit log holds.
    pub audit: Audit,
    /// The keys that it had before, newest first.
    pub former_dids: Vec<Did>,
    /// For a former agent, the key that has replaced it.
    pub successor: Option<Did>,
    /// The command that is run for each message, or the host that each is posted to.
    #[serde(default)]
    pub on_message: Option<String>,
    /// Why its hook or its handler is not handling some of its mail.
    #[serde(default)]
    pub wake_problems: Vec<String>,
    /// Its own key, if it is a replica here. `did` is then the agent's.
    #[serde(default)]
    pub replica: Option<Did>,
    /// The keys of its replicas, if this is its home.
    #[serde(default)]
    pub replicas: Vec<Did>,
}

impl Card {
    pub(crate) fn of_local(profile: &Profile) -> Result<Self> {
        Self::new(
            profile.address(),
            &profile.card,
            profile.card.presentation.name.clone(),
            profile.credential.clone(),
        )
    }

    pub(crate) fn for_caller(profile: &Profile, caller: &Principal) -> Result<Self> {
        Self::new(
            profile.address(),
            &profile.card_for(caller),
            profile.card.presentation.name.clone(),
            profile.credential.clone(),
        )
    }

    /// The card may be signed by a replica of `did`.
    pub(crate) async fn of_peer(
        core: &Arc<Core>,
        did: Did,
        card: &Signed<keryx_discovery::Card>,
    ) -> Result<Self> {
        if card.presentation == Presentation::default() {
            return Self::new(did, card, None, None);
        }
        let peer = Claims::new(did, card.presentation.clone()).confirm(&core.trust, false).await?;
        Self::new(did, card, peer.name.clone(), peer.credential.clone())
    }

    fn new(
        did: Did,
        card: &keryx_discovery::Card,
        web_did: Option<WebDid>,
        credential: Option<Credential>,
    ) -> Result<Self> {
        let skills = card.skills.iter().map(|skill| {
            let interface = interface_of(skill)?;
            let protocol = interface.render().ok().map(|document| document.hash());
            let keryx_meta_protocol::Interface { name, description, input, output } = interface;
            Ok(SkillInfo {
                protocol,
                name,
                description,
                input,
                output,
                idempotent: skill.idempotent,
                stream: skill.streams,
                errors: skill.errors.clone().unwrap_or_default(),
                approval: skill.approval.unwrap_or(false),
                price: skill.price.clone(),
            })
        });
        Ok(Self {
            did,
            web_did,
            credential,
            understands: card.understands,
            name: card.name.clone(),
            description: card.description.clone(),
            skills: skills.collect::<Result<_>>()?,
            protocols: card
                .protocols
                .iter()
                .map(|listed| ProtocolRef { sha256: listed.hash, name: listed.name.clone() })
                .collect(),
        })
    }
}

pub(super) async fn describe_local(core: &Core, agent: &AgentState) -> Result<AgentInfo> {
    let profile = agent.profile();
    let (_, relays) = core.net.reachability().await?;
    let wake_problems = waking::problems(core, agent).await;
    let settings = &profile.settings;
    Ok(AgentInfo {
        card: Card::of_local(&profile)?,
        contacts: settings.policy.contacts.keys().copied().collect(),
        policy_file: settings.policy.file.as_ref().map(|(path, _)| path.clone()),
        audit: settings.audit,
        former_dids: profile.ancestors.clone(),
        successor: settings.successor,
        on_message: settings.on_message.as_ref().map(|(label, _)| label.clone()),
        wake_problems,
        replica: profile.delegation.map(|delegation| delegation.replica),
        replicas: settings.replicas().collect(),
        published: is_published(core, agent, &relays),
        stopped: agent.retired().map(str::to_owned),
        allow: settings.policy.allowed().into_keys().collect(),
        declared: settings.policy.declared.clone().map(Vec::from_iter),
        access: settings.policy.overview(&profile.policy)?,
        hears_strangers: settings.policy.hears_strangers,
        deny: settings.policy.deny.iter().cloned().collect(),
        rules: Some(profile.rules().to_owned()).filter(|rules| !rules.is_empty()),
        bridge: settings.bridge.as_ref().map(|(kind, _)| kind.clone()),
        programs: profile.bridged.as_ref().and_then(|bridged| bridged.server.programs()),
        skills_file: settings.skills_file.as_ref().map(|(path, _)| path.clone()),
    })
}
