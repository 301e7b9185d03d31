//! What an agent serves, and to whom. A profile never changes: an edit builds the next one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use keryx_discovery::{Card, CardProtocol, CardSkill};
use keryx_identity::{AgentKey, Blob, Credential, Delegation, Did, Hash, Presentation, Signed, cbor};
use keryx_messaging::{Code, Result, store::Table};
use keryx_meta_protocol::{Interface, Routine, json, prompts::Brief};
use keryx_policy::{Access, LabelRules, Policy, Rules};
use keryx_text::list_names;
use minicbor::{Decode, Encode};

use super::{
    labels::AgentLabels,
    prices::Prices,
    registry::Agents,
    replicas::{Following, Leading, Shared},
};
use crate::{
    audit::Audit,
    bridge::{Bridged, Server},
    protocol::Protocol,
    roster::PREFIX,
    skill::{ServedSkill, Skill, Skills},
    web::Naming,
};

/// Leaves a client's parser room for the card around it.
const SCHEMA_DEPTH: usize = 120;
pub(crate) const AGENTS: Table<Did, Settings> = Table::of_agent(PREFIX);

/// What is stored of an agent, its keys aside.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Settings {
    #[n(0)]
    pub(crate) name: String,
    #[n(1)]
    pub(crate) description: Option<String>,
    #[n(2)]
    pub(crate) policy: Rules,
    /// The skills file's path, and its text when it was last read without error.
    #[n(3)]
    pub(crate) skills_file: Option<(String, String)>,
    /// The documents that the operator added, each with its routine's source.
    #[n(4)]
    pub(crate) protocols: BTreeMap<Hash, Option<String>>,
    /// Why this node has given the agent up to another.
    #[n(5)]
    pub(crate) moved: Option<String>,
    /// What its model must and must not do.
    #[n(6)]
    pub(crate) rules: Option<String>,
    /// The kind of bridge by which it stands for an outside server, and that bridge's settings.
    #[n(7)]
    pub(crate) bridge: Option<(String, String)>,
    /// For each added document, the texts of those that it imports.
    #[n(8)]
    pub(crate) imports: BTreeMap<Hash, Vec<String>>,
    #[n(9)]
    pub(crate) naming: Option<Naming>,
    #[n(10)]
    pub(crate) credential: Option<String>,
    /// The notices by which its key replaced earlier ones, newest first.
    #[n(11)]
    pub(crate) lineage: Vec<Blob>,
    /// The key that has replaced its own. It then only finishes its mail.
    #[n(12)]
    pub(crate) successor: Option<Did>,
    #[n(13)]
    pub(crate) audit: Audit,
    /// What is run for each message: as it is shown, and as the gateway reads it.
    #[n(20)]
    pub(crate) on_message: Option<(String, String)>,
    #[n(40)]
    pub(crate) leading: Option<Leading>,
    /// Makes it a replica.
    #[n(41)]
    pub(crate) following: Option<Following>,
    /// The agents that it vouches for.
    #[n(50)]
    pub(crate) vouches: Option<BTreeSet<Did>>,
}

impl Settings {
    /// What it shows of itself, unless it is a replica.
    pub(super) fn presentation(&self) -> Presentation {
        let name = if self.successor.is_none() { self.naming.as_ref().and_then(Naming::name) } else { None };
        Presentation {
            name,
            credential: self.credential.clone(),
            lineage: self.lineage.clone(),
            delegation: None,
        }
    }
}

/// What a profile is built from.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) from_file: Skills,
    pub(crate) bridged: Option<Bridged>,
    /// Given by the program that embeds the node, anew at each start.
    pub(crate) from_code: BTreeMap<String, Arc<ServedSkill>>,
    pub(crate) added: BTreeMap<Hash, Arc<Protocol>>,
    /// What went wrong when the agent was loaded.
    pub(crate) warning: Option<String>,
}

impl Parts {
    /// The outside server that answers in the model's place.
    pub(crate) fn interpreter(&self) -> Option<&dyn Server> {
        self.bridged.as_ref().map(|bridged| &*bridged.server).filter(|server| server.understands())
    }

    /// Of two with one name, the later counts.
    pub(super) fn all_skills(&self) -> impl Iterator<Item = &Arc<ServedSkill>> {
        let bridged = self.bridged.iter().flat_map(|bridged| &bridged.skills);
        bridged.chain(&self.from_file.skills).chain(self.from_code.values())
    }

    pub(crate) fn rules(&self) -> &str {
        self.settings.rules.as_deref().or(self.from_file.rules.as_deref()).unwrap_or("").trim()
    }
}

pub(crate) struct Profile {
    parts: Parts,
    pub(crate) revision: u64,
    pub(crate) skills: BTreeMap<String, Arc<ServedSkill>>,
    pub(crate) protocols: HashMap<Hash, Arc<Protocol>>,
    pub(crate) card: Signed<Card>,
    pub(crate) card_hash: Hash,
    /// Of its rules for the model, and of its labels.
    pub(crate) rules_hash: Hash,
    pub(crate) labels: AgentLabels,
    pub(crate) policy: Policy,
    pub(crate) prices: Prices,
    pub(crate) presentation_hash: Hash,
    pub(crate) credential: Option<Credential>,
    /// The key that may revoke it: its owner's, or for a replica its agent's.
    pub(crate) owner: Option<Did>,
    /// A replica's.
    pub(crate) delegation: Option<Delegation>,
    /// Its earlier keys, newest first.
    pub(crate) ancestors: Vec<Did>,
    /// For each superseded document, the added one that says so.
    successors: HashMap<Hash, Hash>,
}

impl std::ops::Deref for Profile {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Profile {
    pub(crate) fn new(agents: &Agents, mut parts: Parts, key: &AgentKey, revision: u64) -> Result<Arc<Self>> {
        if let Some(mut leading) = parts.settings.leading.clone() {
            leading.revise(&Shared::of(&parts));
            parts.settings.leading = Some(leading);
        }
        let skills: BTreeMap<_, _> =
            parts.all_skills().map(|served| (served.skill.interface.name.clone(), served.clone())).collect();
        let mut protocols: HashMap<_, _> = skills
            .values()
            .map(|served| (served.protocol.document.hash(), served.protocol.clone()))
            .collect();
        // A routine from the operator replaces a skill's own; a document alone does not.
        for (hash, added) in &parts.added {
            if added.routine.is_some() || !protocols.contains_key(hash) {
                protocols.insert(*hash, added.clone());
            }
        }
        let listed = |(hash, protocol): (&Hash, &Arc<Protocol>)| CardProtocol {
            hash: *hash,
            name: protocol.document.name().chars().take(200).collect(),
        };
        let mut presentation = parts.settings.presentation();
        let ancestors: Vec<_> =
            presentation.ancestors(key.did())?.iter().map(|notice| notice.subject).collect();
        let policy = Policy::new(&parts.settings.name, &parts.settings.policy)?;
        let mut delegation = None;
        if let Some(following) = &parts.settings.following {
            delegation = Some(Delegation::read(&following.delegation, key.did())?);
            presentation = following.home.presentation.clone();
            presentation.delegation = Some(following.delegation.clone());
        }
        let credential = presentation.credential.as_deref().map(Credential::read).transpose()?;
        let owner = credential.as_ref().map(|credential| credential.owner);
        let prices = Prices::new(&skills, &policy, &parts)?;
        let labels = AgentLabels::new(&skills, &policy.labels, &parts, &agents.models);
        let card = Card {
            presentation,
            name: parts.settings.name.clone(),
            description: parts
                .settings
                .description
                .clone()
                .or(parts.from_file.description.clone())
                .or_else(|| parts.bridged.as_ref()?.server.description())
                .unwrap_or_default(),
            skills: skills
                .values()
                .map(|served| card_skill(&served.skill, &policy, &prices, &parts.settings))
                .collect(),
            protocols: parts.added.iter().map(listed).collect(),
            understands: labels.model.is_some() || parts.interpreter().is_some(),
        };
        let card = Signed::new(key, card);
        if card.bytes().len() > Card::MAX_BYTES {
            return Err(Code::TooLarge
                .because("the agent's card would be over 1 MiB; split its skills among several agents"));
        }
        let replaced = |(hash, added): (&Hash, &Arc<Protocol>)| {
            added.document.supersedes().into_iter().map(|old| (old, *hash)).collect::<Vec<_>>()
        };
        let successors = parts.added.iter().flat_map(replaced).collect();
        let mut rules_hash = Hash::of(parts.rules().as_bytes());
        if labels.is_in_use {
            rules_hash = Hash::tagged("keryx/labels", &[rules_hash.as_bytes(), labels.digest().as_bytes()]);
        }
        Ok(Arc::new(Self {
            policy,
            prices,
            presentation_hash: Hash::of(&cbor::to_vec(&card.presentation)),
            owner: delegation.map(|delegation| delegation.agent).or(owner),
            delegation,
            credential,
            ancestors,
            parts,
            revision,
            skills,
            protocols,
            card_hash: card.hash(),
            card,
            rules_hash,
            labels,
            successors,
        }))
    }

    /// What its policy decides now.
    pub(crate) fn access(&self) -> Access<'_> {
        self.policy.at(keryx_identity::Timestamp::now())
    }

    /// Whether its node has a model, and it may use that.
    pub(crate) fn has_model(&self) -> bool {
        self.labels.model.is_some()
    }

    /// Its skills, without the tunnels.
    pub(crate) fn tools(&self) -> impl Iterator<Item = (&String, &Arc<ServedSkill>)> {
        self.skills.iter().filter(|(_, served)| !served.skill.is_tunnel)
    }

    pub(crate) fn is_tunnel(&self, skill: &str) -> bool {
        self.skills.get(skill).is_some_and(|served| served.skill.is_tunnel)
    }

    pub(crate) fn brief(&self) -> Brief<'_> {
        Brief { description: &self.card.description, rules: self.rules() }
    }

    /// The newest document that supersedes this one. Only the operator's count: a caller's could
    /// claim to replace anything. Hashes make a circle impossible.
    pub(crate) fn successor(&self, hash: &Hash) -> Option<&Arc<Protocol>> {
        let newest =
            std::iter::successors(self.successors.get(hash), |hash| self.successors.get(hash)).last();
        self.protocols.get(newest?)
    }

    /// The error lists no other skills, since it may go to a caller that is not shown them.
    pub(crate) fn skill(&self, name: &str) -> Result<&Arc<ServedSkill>> {
        self.skills
            .get(name)
            .ok_or_else(|| Code::NotUnderstood.because(format_args!("the agent has no skill {name:?}")))
    }

    pub(crate) fn routine(&self, hash: &Hash) -> Result<(&Protocol, &Routine)> {
        let served = self
            .protocols
            .get(hash)
            .and_then(|protocol| Some((protocol.as_ref(), protocol.routine.as_ref()?)));
        served.ok_or_else(|| {
            Code::NotUnderstood.because(format_args!("the agent has no routine for the protocol {hash}"))
        })
    }

    /// The skill that a call under this protocol is a plain call of.
    pub(crate) fn skill_under(&self, protocol: Option<Hash>) -> Option<&str> {
        let Some(Routine::Skill(skill)) = &self.protocols.get(&protocol?)?.routine else { return None };
        Some(skill)
    }

    pub(crate) fn needs_approval(&self, skill: &str) -> bool {
        self.policy.approval.contains(skill)
            || self.settings.needs_approval_at_home(skill)
            || self.skills.get(skill).is_some_and(|served| served.skill.approval)
    }

    /// What follows from skills in its policy that it does not have, which may be misspelt. It completes
    /// "the agent NAME …".
    pub(crate) fn unknown_skills(&self) -> Option<String> {
        let kinds = [
            (
                self.policy.guarded_skills(),
                "may be more open than is meant: its policy denies, or asks approval for,",
            ),
            (self.policy.allowed_skills(), "may refuse calls that it is meant to take: its policy allows"),
            (
                self.policy.prices.keys().collect(),
                "may give away what it is meant to sell: its policy prices",
            ),
            (
                self.policy.labels.skills.keys().filter(|name| *name != LabelRules::OTHERS).collect(),
                "may give away what it is meant to keep: its policy labels or clears",
            ),
        ];
        let mut problems = Vec::new();
        for (mut names, effect) in kinds {
            names.retain(|name| !self.skills.contains_key(*name));
            if !names.is_empty() {
                let names = list_names(names.iter().map(|name| name.as_str()));
                problems.push(format!("{effect} skills that it does not have: {names}"));
            }
        }
        let paths = self.labels.unknown_paths();
        if !paths.is_empty() {
            let paths = list_names(paths.iter().map(String::as_str));
            problems.push(format!(
                "labels all of a value that lacks one of these fields, which no schema has: {paths}"
            ));
        }
        (!problems.is_empty()).then(|| problems.join("; and it "))
    }

    /// Whether answering twice under a protocol is harmless. A script's effects are unknown.
    pub(crate) fn is_idempotent(&self, hash: &Hash) -> bool {
        matches!(self.routine(hash), Ok((_, Routine::Skill(skill))) if self.skill(skill).is_ok_and(|served| served.skill.idempotent))
    }
}

fn card_skill(skill: &Skill, policy: &Policy, prices: &Prices, settings: &Settings) -> CardSkill {
    let Interface { name, description, input, output } = skill.interface.clone();
    let needs_approval =
        skill.approval || policy.approval.contains(&name) || settings.needs_approval_at_home(&name);
    CardSkill {
        price: prices.of(&name).cloned(),
        name,
        description,
        input: input.to_string(),
        output: output.to_string(),
        idempotent: skill.idempotent,
        streams: skill.streams,
        errors: (!skill.errors.is_empty()).then(|| skill.errors.clone()),
        approval: needs_approval.then_some(true),
    }
}

pub(crate) fn interface_of(skill: &CardSkill) -> Result<Interface> {
    let schema = |text: &str| {
        json::parse(text.as_bytes(), SCHEMA_DEPTH).map_err(|error| {
            Code::Internal.because(format_args!("the agent's card holds a schema that is not JSON: {error}"))
        })
    };
    Ok(Interface {
        name: skill.name.clone(),
        description: skill.description.clone(),
        input: schema(&skill.input)?,
        output: schema(&skill.output)?,
    })
}
