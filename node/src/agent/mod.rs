//! The [`Agent`] handle: what an agent is, whom it answers, and whom it calls.

mod identity;
mod inbox;
mod info;
mod moving;
mod options;
mod outbox;
mod profile;
mod protocol;
mod registry;
mod state;

use std::{fmt, sync::Arc};

pub use inbox::{Incoming, ReceivedFile};
pub(crate) use info::is_published;
pub use info::{AgentInfo, Card, ProtocolRef, SkillInfo};
use keryx_identity::{Did, Hash, Timestamp, Trace, cbor};
use keryx_messaging::{Code, Result, store::Txn};
use keryx_meta_protocol::{Document, Routine, Script};
pub(crate) use moving::{claim, give_up, make_way};
pub use options::AgentOptions;
pub(crate) use options::differences;
pub(crate) use outbox::DEFAULT_TTL;
pub use outbox::{Message, Progress, Sent};
pub(crate) use profile::{Parts, Profile, ServedSkill, Settings, interface_of, list_names};
pub(crate) use protocol::Protocol;
pub(crate) use registry::{Agents, DEFAULT, create, load_all, remove};
pub(crate) use state::AgentState;

use crate::{
    Node, Skill, Who,
    audit::{self, Audit, Entry},
    bridge::Storage,
    call,
    core::Core,
    discovery::{documents, prekeys},
    link::Session,
    store::tables::AGENTS,
    tasks::stopping,
    trust::standing,
};

/// How the reason begins for which an exported agent is not served.
pub(crate) const EXPORTED: &str = "it was exported";

/// One agent of a [`Node`]. It is cheap to clone, and keeps its node running.
#[derive(Clone)]
pub struct Agent {
    node: Node,
    state: Arc<AgentState>,
    pub(crate) trace: Option<Trace>,
}

impl Agent {
    /// Its name on this node.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Its address.
    pub fn did(&self) -> Did {
        self.state.did
    }

    /// A handle whose calls, durable ones and those of its [guests](Self::guest) too, are part of `trace`.
    #[must_use]
    pub fn traced(self, trace: Option<Trace>) -> Self {
        Self { trace: trace.or(self.trace), ..self }
    }

    /// Its settings, its card, and whether it is published.
    pub async fn info(&self) -> Result<AgentInfo> {
        info::describe_local(self.core(), &self.state).await
    }

    /// Waits until another node holds the agent's record and listings, and every relay and mailbox
    /// has accepted it. With no peer, that never happens.
    pub async fn published(&self) -> Result<()> {
        let mut progress = self.core().progress.subscribe();
        let published = async {
            while !info::is_published(self.core(), &self.state, &self.core().net.reachability().await?.1) {
                progress.changed().await.map_err(|_| stopping())?;
            }
            Ok(())
        };
        self.state.tasks.guard(published).await
    }

    /// Changes its settings.
    pub async fn update(&self, options: AgentOptions) -> Result<()> {
        let did = self.did();
        self.edit(move |core, parts| options.apply(core, did, parts)).await
    }

    /// The kind and the settings of its [bridge](AgentOptions::bridge), which may hold secrets.
    pub fn bridge(&self) -> Option<(String, String)> {
        self.state.profile().settings.bridge.clone()
    }

    /// What bridges keep for it.
    pub fn storage(&self) -> Storage {
        Storage::new(self.core(), self.did())
    }

    /// Signs with its key, as a detached JWS: the `protected` header and the `signature`, in base64url.
    pub fn sign_jws(&self, payload: &[u8]) -> (String, String) {
        let jws = self.state.secrets().key.sign_jws("JOSE", payload);
        let mut parts = jws.split('.').map(str::to_owned);
        parts.next().zip(parts.next_back()).unwrap_or_default()
    }

    /// Waits until this node no longer serves it: it was removed or moved, or the node is stopping.
    pub async fn closed(&self) {
        self.state.tasks.stopped().await;
    }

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

    /// Starts a new chain of prekeys, so that a copy of its key file opens no later traffic. Its DID
    /// and its signing key stay, and mail that is on its way still opens.
    pub async fn rekey(&self) -> Result<()> {
        prekeys::change(self.core(), self.serving()?, |prekeys| prekeys.rekey(Timestamp::now())).await
    }

    /// Serves a skill until the node stops, in place of any other of that name.
    pub async fn serve(&self, skill: Skill) -> Result<()> {
        self.edit(|_, parts| {
            parts.from_code.insert(skill.interface.name.clone(), ServedSkill::new(skill)?);
            Ok(())
        })
        .await
    }

    /// Serves a Protocol Document, and offers it to the network under its hash. `routine` is
    /// JavaScript that defines `function handle(request, skills)`. Without one the model answers,
    /// until a routine has been learned.
    pub async fn add_protocol(&self, document: &Document, routine: Option<&str>) -> Result<()> {
        let (source, script) = (routine.map(str::to_owned), routine.map(Script::new));
        if let Some(script) = &script {
            call::check_routine(self.core(), script).await?;
        }
        let (hash, served) = (document.hash(), document.clone());
        let imports = documents::imports(self.core(), document, None).await?;
        let texts = imports.iter().map(|import| import.text().to_owned()).collect();
        let protocol = self
            .core()
            .tasks
            .blocking(move || Protocol::new(served, imports, script.map(Routine::Script)))
            .await?;
        for import in &protocol.imports {
            documents::keep(self.core(), import, |_| ()).await?;
        }
        documents::keep(self.core(), document, |_| ()).await?;
        self.edit(move |_, parts| {
            parts.added.insert(hash, protocol);
            parts.settings.protocols.insert(hash, source);
            parts.settings.imports.insert(hash, texts);
            Ok(())
        })
        .await
    }

    /// Stops serving a Protocol Document that was added. The node keeps its text.
    pub async fn remove_protocol(&self, hash: Hash) -> Result<()> {
        self.edit(move |_, parts| {
            parts.settings.protocols.remove(&hash);
            parts.settings.imports.remove(&hash);
            parts.added.remove(&hash).map(drop).ok_or_else(|| {
                Code::NotFound.because(format_args!("the agent was not given the protocol {hash}"))
            })
        })
        .await
    }

    /// Asks another agent for its card.
    pub async fn describe(&self, other: Did) -> Result<Card> {
        let other = standing::follow(self.core(), other).await?;
        let session = Session::connect(self.core(), self.serving()?, other).await?;
        Card::of_peer(self.core(), &call::fetch_card(&session, other).await?).await
    }

    pub(crate) fn new(node: Node, state: Arc<AgentState>) -> Self {
        Self { node, state, trace: None }
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        self.node.core()
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    pub(crate) fn state(&self) -> &Arc<AgentState> {
        &self.state
    }

    /// The agent's state, unless this node has stopped serving it.
    pub(crate) fn serving(&self) -> Result<&Arc<AgentState>> {
        self.state
            .ensure_serving()
            .map(|()| &self.state)
            .map_err(|error| Code::NotFound.because(error.message()))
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

    pub(crate) async fn edit(
        &self,
        change: impl FnOnce(&Core, &mut Parts) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        edit(self.core(), self.serving()?, change).await
    }
}

/// Builds the next profile, and puts it in force once its settings are synced.
pub(crate) async fn edit(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    change: impl FnOnce(&Core, &mut Parts) -> Result<()> + Send + 'static,
) -> Result<()> {
    let editing = agent.editing.clone().lock_owned().await;
    let (shared, state, current) = (core.clone(), agent.clone(), agent.profile());
    let before = (policy_hash(&current.settings), current.settings.audit);
    let build = core.tasks.blocking(move || {
        let mut parts = Parts::clone(&current);
        change(&shared, &mut parts)?;
        Profile::new(&shared, parts, &state.secrets().key, current.revision + 1)
    });
    let (next, state, room) = (build.await?, agent.clone(), core.config.limits.audit_bytes);
    let (settings, owner) = (next.settings.clone(), agent.clone());
    let save = move |txn: &mut Txn<'_>| {
        owner.ensure_serving()?;
        AGENTS.get(txn, &owner.did)?.ok_or_else(stopping)?;
        AGENTS.put(txn, &owner.did, &settings);
        log_settings(txn, &owner, &settings, before, room)
    };
    let enforce = move |(): &()| {
        state.profile.send_replace(next);
        drop(editing);
    };
    core.store.write_then(save, enforce).await
}

/// So that nobody turns the log off and on again unseen.
fn log_settings(
    txn: &mut Txn<'_>,
    agent: &AgentState,
    settings: &Settings,
    before: (Hash, Audit),
    room: u64,
) -> Result<()> {
    let (policy, audit) = (policy_hash(settings), settings.audit);
    if before != (policy, audit) && (audit.is_on() || before.1.is_on()) {
        let entry = Entry { policy_sha256: Some(policy), audit: Some(audit), ..Entry::new("settings") };
        audit::append(txn, &agent.secrets().key, entry, room)?;
    }
    Ok(())
}

fn policy_hash(settings: &Settings) -> Hash {
    Hash::of(&cbor::to_vec(&settings.policy))
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name()).field("did", &self.did()).finish()
    }
}
