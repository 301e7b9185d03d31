//! The [`Agent`] handle.

use std::{fmt, sync::Arc};

use keryx_identity::{Did, Timestamp, Trace};
use keryx_messaging::{Code, Result};

use super::{
    info::{self, AgentInfo, Card},
    node::Node,
};
use crate::{
    agents::{AgentOptions, AgentState, Agents, Parts},
    bridge::Storage,
    core::Core,
    skill::{Context, Holding, ServedSkill, Skill},
    status,
    tasks::stopping,
};

/// One agent of a [`Node`]. It is cheap to clone, and keeps its node running.
#[derive(Clone)]
pub struct Agent {
    node: Node,
    pub(super) state: Arc<AgentState>,
    pub(super) trace: Option<Trace>,
    /// In the hands of a skill's program: what that run has. All that it sends carries those labels.
    pub(super) holding: Option<Arc<Holding>>,
}

impl Agent {
    /// Its name on this node.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Its key, which is its address unless it is a [replica](Self::address).
    pub fn did(&self) -> Did {
        self.state.did
    }

    /// A handle whose calls, durable ones and those of its [guests](Self::guest) too, are part of `trace`.
    #[must_use]
    pub fn traced(self, trace: Option<Trace>) -> Self {
        Self { trace: trace.or(self.trace), ..self }
    }

    /// Refuses a way out that cannot carry labels, if this handle's program or the call `within` has labelled data.
    #[doc(hidden)]
    pub fn check_unlabelled(&self, within: Option<&Context>, way: &str) -> Result<()> {
        let holdings = self.holding.iter().chain(within.and_then(|context| context.holding.as_ref()));
        match holdings
            .map(|holding| (holding.source(), holding.received()))
            .find(|(_, labels)| !labels.is_empty())
        {
            Some((source, labels)) => {
                Err(Code::Refused.because(format_args!("{source} has {labels} data, which may not go {way}")))
            }
            None => Ok(()),
        }
    }

    /// Its settings, its card, and whether it is published.
    pub async fn info(&self) -> Result<AgentInfo> {
        info::describe_local(self.core(), &self.state).await
    }

    /// Waits until another node holds the agent's record and listings, and every relay and mailbox
    /// has accepted it. With no peer, that never happens.
    pub async fn published(&self) -> Result<()> {
        let mut progress = self.core().hosts.progress.subscribe();
        let published = async {
            while !status::is_published(self.core(), &self.state, &self.core().net.reachability().await?.1) {
                progress.changed().await.map_err(|_| stopping())?;
            }
            Ok(())
        };
        self.state.tasks.guard(published).await
    }

    /// Changes its settings.
    pub async fn update(&self, options: AgentOptions) -> Result<()> {
        let did = self.did();
        self.edit(move |agents, parts| options.apply(agents, did, parts)).await
    }

    /// The kind of its [bridge](AgentOptions::bridge), if it has one.
    pub fn bridge_kind(&self) -> Option<String> {
        self.state.profile().settings.bridge.as_ref().map(|(kind, _)| kind.clone())
    }

    /// The settings of that bridge, which may hold secrets.
    pub fn bridge_settings(&self) -> Option<String> {
        self.state.profile().settings.bridge.as_ref().map(|(_, settings)| settings.clone())
    }

    /// What bridges keep for it.
    pub fn storage(&self) -> Storage {
        self.core().agents.storage(self.did())
    }

    /// Signs with its key. The result is a compact JWS of the type `JOSE`.
    pub fn sign_jws(&self, payload: &[u8]) -> String {
        self.state.secrets().key.sign_jws("JOSE", payload)
    }

    /// Waits until this node no longer serves it: it was removed or moved, or the node is stopping.
    pub async fn closed(&self) {
        self.state.tasks.stopped().await;
    }

    /// Starts a new chain of prekeys and asks each of its groups for new keys, so that a copy of its key
    /// files opens no later traffic. Its DID and its signing key stay, and mail that is on its way still opens.
    pub async fn rekey(&self) -> Result<()> {
        self.core()
            .publisher
            .change_prekeys(self.serving()?, |prekeys| prekeys.rekey(Timestamp::now()))
            .await?;
        self.core().groups.rekey(&self.state).await
    }

    /// Serves a skill until the node stops, in place of any other of that name.
    pub async fn serve(&self, skill: Skill) -> Result<()> {
        self.edit(|_, parts| {
            parts.from_code.insert(skill.interface.name.clone(), ServedSkill::new(skill)?);
            Ok(())
        })
        .await
    }

    /// Asks another agent for its card, which has only the skills that this one may call.
    pub async fn describe(&self, other: Did) -> Result<Card> {
        let other = self.core().trust.current_key(other).await?;
        let card = self.core().sessions.card(self.serving()?, other).await?;
        Card::of_peer(self.core(), other, &card).await
    }

    pub(crate) fn new(node: Node, state: Arc<AgentState>) -> Self {
        Self { node, state, trace: None, holding: None }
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

    /// The same, for what a replica cannot do. `what` completes "it is a replica, which …".
    pub(crate) fn at_home(&self, what: &str) -> Result<&Arc<AgentState>> {
        let profile = self.serving()?.profile();
        if profile.is_replica() { Err(profile.only_at_home(what)) } else { Ok(&self.state) }
    }

    pub(crate) async fn edit(
        &self,
        change: impl FnOnce(&Agents, &mut Parts) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.core().agents.edit(self.serving()?, change).await
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name()).field("did", &self.did()).finish()
    }
}
