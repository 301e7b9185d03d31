//! What a home stores of its replicas, what a replica stores of its home, and the settings that they share.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keryx_discovery::{Replicas, Version};
use keryx_identity::{Did, Hash, Presentation, Price, Timestamp, cbor};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{Routine, Script};
use keryx_policy::Rules;
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    labels::Declared,
    profile::{Parts, Profile, Settings},
    state::AgentState,
};
use crate::{
    audit::Audit,
    protocol::{self, Protocol},
};

/// How long a home may take to restart. It is less than a call's default timeout, so that the caller hears the cause.
const RESTART: Duration = Duration::from_secs(25);
/// So many former replicas are named in the home's audit log.
const MOST_FORMER: usize = 64;

/// Stored at a home, from its first replica on.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Leading {
    /// As its record has them.
    #[n(0)]
    pub(crate) replicas: Replicas,
    /// Of the shared settings at that revision.
    #[n(1)]
    digest: Option<Hash>,
    /// The keys that it has had, whose audit logs are part of the agent's. The latest is last.
    #[cbor(n(2), default)]
    pub(crate) former: Vec<Did>,
}

/// Stored at a replica.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Following {
    #[n(0)]
    pub(crate) delegation: String,
    #[n(1)]
    pub(crate) version: Version,
    #[n(2)]
    pub(crate) home: HomeFacts,
}

/// The shared settings that a replica does not store as its own.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct HomeFacts {
    #[n(0)]
    pub(crate) presentation: Presentation,
    /// The skills that are declared to need approval, so that a replica's own skills file cannot leave that out.
    #[n(1)]
    pub(crate) approval: BTreeSet<String>,
    #[n(2)]
    pub(crate) replicas: BTreeSet<Did>,
    /// The prices that skills are declared with, likewise.
    #[cbor(n(3), default)]
    pub(crate) prices: BTreeMap<String, Price>,
    /// Their labels, likewise.
    #[n(4)]
    pub(crate) labels: Option<BTreeMap<String, Declared>>,
    /// Whether its skills file keeps it from the model.
    #[n(5)]
    pub(crate) has_no_model: Option<bool>,
}

/// The settings that replicas follow. Skills are not among them: each node runs only what its own operator gives it.
#[derive(Encode, Decode)]
#[cbor(map)]
pub(crate) struct Shared {
    #[n(0)]
    description: Option<String>,
    #[n(1)]
    rules: Option<String>,
    #[n(2)]
    policy: Rules,
    #[n(3)]
    audit: Audit,
    #[n(4)]
    protocols: Vec<SharedProtocol>,
    #[n(5)]
    pub(crate) home: HomeFacts,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct SharedProtocol {
    #[n(0)]
    text: String,
    #[n(1)]
    routine: Option<String>,
    #[n(2)]
    imports: Vec<String>,
}

/// How a replica stands with its home.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Standing {
    /// It may have missed a change while its node was off.
    #[default]
    Starting,
    Following,
    /// It cannot reach the home, for this reason, and serves by the settings that it has.
    Alone(String),
    /// It knows those to be out of date.
    Halted(String),
}

#[derive(Default)]
struct Touch {
    standing: watch::Sender<Standing>,
    /// When the replica last lost a home that it was following.
    lost: Mutex<Option<Instant>>,
}

impl Leading {
    /// Takes a replica that may have served off the list.
    pub(crate) fn dismiss(&mut self, replica: Did) {
        self.replicas.keys.remove(&replica);
        if !self.former.contains(&replica) {
            self.former.push(replica);
            self.former.drain(..self.former.len().saturating_sub(MOST_FORMER));
        }
    }

    /// Begins a new revision if the shared settings have changed. It follows the clock, as a record's sequence does.
    pub(super) fn revise(&mut self, shared: &Shared) {
        let digest = Some(Hash::of(&cbor::to_vec(shared)));
        if self.digest != digest {
            self.digest = digest;
            self.replicas.revision =
                self.replicas.revision.saturating_add(1).max(Timestamp::now().as_millis());
        }
    }
}

impl Shared {
    pub(crate) fn of(parts: &Parts) -> Self {
        let settings = &parts.settings;
        let protocols = settings.protocols.iter().filter_map(|(hash, routine)| {
            Some(SharedProtocol {
                text: parts.added.get(hash)?.document.text().into(),
                routine: routine.clone(),
                imports: settings.imports.get(hash).cloned().unwrap_or_default(),
            })
        });
        let home = match &settings.following {
            Some(following) => following.home.clone(),
            None => HomeFacts {
                presentation: settings.presentation(),
                approval: parts
                    .all_skills()
                    .filter(|served| served.skill.approval)
                    .map(|served| served.skill.interface.name.clone())
                    .collect(),
                replicas: settings.replicas().collect(),
                labels: Declared::of_all(parts),
                has_no_model: parts.from_file.has_no_model.then_some(true),
                prices: parts
                    .all_skills()
                    .filter_map(|served| {
                        Some((served.skill.interface.name.clone(), served.skill.price.clone()?))
                    })
                    .collect(),
            },
        };
        Self {
            description: settings.description.clone(),
            rules: settings.rules.clone(),
            policy: settings.policy.clone(),
            audit: settings.audit,
            protocols: protocols.collect(),
            home,
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        cbor::from_slice(bytes).map_err(|_| {
            Code::NotUnderstood.because("its settings cannot be read; this node may need a newer keryx")
        })
    }

    /// The texts of its Protocol Documents, which the node must have stored before it takes these settings.
    pub(crate) fn documents(&self) -> impl Iterator<Item = &String> {
        self.protocols.iter().flat_map(|shared| shared.imports.iter().chain([&shared.text]))
    }

    /// Sets all but its [`HomeFacts`], which it returns. It blocks, as it compiles schemas.
    pub(crate) fn apply(self, parts: &mut Parts) -> Result<HomeFacts> {
        let settings = &mut parts.settings;
        settings.description = self.description;
        settings.rules = self.rules;
        settings.policy = self.policy;
        settings.audit = self.audit;
        settings.protocols.clear();
        settings.imports.clear();
        parts.added.clear();
        for SharedProtocol { text, routine, imports } in self.protocols {
            let document = protocol::parse(text.as_bytes())?;
            let hash = document.hash();
            let parsed =
                imports.iter().map(|text| protocol::parse(text.as_bytes())).collect::<Result<_>>()?;
            let script = routine.as_deref().map(|source| Routine::Script(Script::new(source)));
            parts.added.insert(hash, Protocol::new(document, parsed, script)?);
            settings.protocols.insert(hash, routine);
            settings.imports.insert(hash, imports);
        }
        Ok(self.home)
    }
}

impl Settings {
    /// The keys of its replicas, at its home.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = Did> {
        self.leading.iter().flat_map(|leading| leading.replicas.keys.keys().copied())
    }

    pub(super) fn needs_approval_at_home(&self, skill: &str) -> bool {
        self.following.as_ref().is_some_and(|following| following.home.approval.contains(skill))
    }

    /// How many nodes serve the agent.
    pub(crate) fn nodes(&self) -> u32 {
        let followed = self.following.as_ref().map(|following| following.home.replicas.len());
        1 + followed.unwrap_or_else(|| self.replicas().count()) as u32
    }
}

impl Profile {
    /// The DID that it answers to. For a replica that is not its own key.
    pub(crate) fn address(&self) -> Did {
        self.delegation.map_or(self.card.signer(), |delegation| delegation.agent)
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.delegation.is_some()
    }

    /// Fails if an edit of a replica has changed what only its home may.
    pub(super) fn check_edit(&self, after: &Parts) -> Result<()> {
        let Some(following) = &self.settings.following else { return Ok(()) };
        let settings = &after.settings;
        let is_from_home = settings.following.as_ref().is_some_and(|next| next.version != following.version);
        let is_same = || {
            cbor::to_vec(&Shared::of(self)) == cbor::to_vec(&Shared::of(after))
                && settings.presentation() == Presentation::default()
                && settings.on_message.is_none()
        };
        if is_from_home || is_same() {
            return Ok(());
        }
        Err(self.only_at_home("follows the settings of its home"))
    }

    /// `what` completes "the agent is a replica here, which …".
    pub(crate) fn only_at_home(&self, what: &str) -> Error {
        Code::InvalidInput.because(format_args!(
            "{} is a replica here, which {what}; do this on the agent's home node",
            self.settings.name
        ))
    }
}

impl AgentState {
    pub(crate) fn standing(&self) -> Standing {
        self.extension::<Touch>().standing.borrow().clone()
    }

    /// Returns how it stood before.
    pub(crate) fn set_standing(&self, standing: Standing) -> Standing {
        self.extension::<Touch>().standing.send_replace(standing)
    }

    /// Notes that a replica that was following has lost its home.
    pub(crate) fn doubt_home(&self, cause: &str) {
        let touch = self.extension::<Touch>();
        touch.standing.send_if_modified(|standing| {
            let was_following = *standing == Standing::Following;
            if was_following {
                tracing::warn!(agent = self.name, cause, "the replica cannot reach its home");
                *standing = Standing::Alone(cause.into());
                *touch.lost.lock() = Some(Instant::now());
            }
            was_following
        });
    }

    /// Waits for a home that was lost so lately that it may be restarting. Returns whether it is back.
    pub(crate) async fn home_returns(&self) -> bool {
        let touch = self.extension::<Touch>();
        let Some(lost) = *touch.lost.lock() else { return false };
        let mut standing = touch.standing.subscribe();
        let back = standing.wait_for(|standing| *standing == Standing::Following);
        timeout_at(lost + RESTART, back).await.is_ok()
    }

    /// The version of a home's shared settings.
    pub(crate) fn version(&self, profile: &Profile) -> Version {
        let known = self.known.borrow();
        let tenure = known.as_ref().and_then(|known| known.record.tenure.as_ref());
        Version {
            claim: tenure.map_or(0, |tenure| tenure.claim),
            revision: profile.settings.leading.as_ref().map_or(0, |leading| leading.replicas.revision),
        }
    }

    /// Fails for a replica that must not take calls now.
    pub(crate) fn ensure_current(&self) -> Result<()> {
        match self.why_not_current() {
            Some(cause) => Err(Code::Unreachable.because(format_args!("a replica takes no calls: {cause}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn why_not_current(&self) -> Option<String> {
        let delegation = self.profile.borrow().delegation?;
        match &*self.extension::<Touch>().standing.borrow() {
            Standing::Starting => Some("it has yet to hear from its home".into()),
            Standing::Halted(cause) => Some(cause.clone()),
            Standing::Following | Standing::Alone(_) => {
                delegation.ensure_valid(Timestamp::now()).err().map(|expired| expired.to_string())
            }
        }
    }
}

/// Reads shared settings as a replica would, and writes what it understood.
#[cfg(feature = "unstable")]
pub fn rewrite_shared(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut parts = Parts::default();
    let home = Shared::decode(bytes).ok()?.apply(&mut parts).ok()?;
    keryx_policy::Policy::new("replica", &parts.settings.policy).ok()?;
    Some(cbor::to_vec(&Shared { home, ..Shared::of(&parts) }))
}
