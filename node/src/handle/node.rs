//! The [`Node`] handle.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use keryx_identity::{AgentKey, Did, Hash, Notice};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::Document;
use keryx_text::check_name;
use zeroize::Zeroizing;

use super::{agent::Agent, builder::Builder};
use crate::{
    admission::Refusal,
    agents::{AgentOptions, AgentState, Parts, Profile, Settings, options, registry},
    archive::{self, Restored, backup, opening, restore},
    config::Config,
    core::Core,
    home::{self, NODE_KEY, format},
    lifecycle::{self, removal},
    limits::Limits,
    negotiation::Timeline,
    start::Plugins,
    status::{self, Connected, Status, metrics, peers},
    tasks::Tasks,
};

/// A running node. It is cheap to clone.
///
/// It stops when the last handle, its [`Agent`]s included, is dropped. [`Node::close`] also waits
/// until peers have been told and the home folder is free.
#[derive(Clone)]
pub struct Node(Arc<Handle>);

struct Handle {
    core: Arc<Core>,
    default: Arc<AgentState>,
    _stop: StopOnDrop,
}

impl Drop for Handle {
    /// RocksDB aborts a process that exits while another thread is closing it.
    fn drop(&mut self) {
        self.core.tasks.stop();
        self.core.store.close();
    }
}

/// Also stops a node whose start was abandoned.
struct StopOnDrop(Tasks);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Node {
    /// Sets up a node that keeps its keys and data in the folder `home`.
    pub fn builder(home: impl Into<PathBuf>) -> Builder {
        Builder::new(home.into())
    }

    /// Its home folder.
    pub fn home(&self) -> &Path {
        self.core().home.path()
    }

    /// Says where the local API listens, so that skills' programs are given tokens for it.
    #[doc(hidden)]
    pub fn serve_programs_at(&self, url: &str, port: u16) {
        self.core().agents.programs.tokens.serve_at(url, port);
    }

    /// The agent of such a token, and what is cancelled once its program has ended.
    #[doc(hidden)]
    pub fn program_token(&self, token: &str) -> Option<(Agent, tokio_util::sync::CancellationToken)> {
        let holder = self.core().agents.programs.tokens.find(token)?;
        let mut agent = self.agent(&holder.agent).ok()?;
        agent.holding = holder.holding;
        Some((agent, holder.ended))
    }

    /// Its limits.
    pub fn limits(&self) -> &Limits {
        &self.core().config.limits
    }

    /// Where it can be dialled. Other nodes [join](Builder::join) with any of these.
    pub fn addresses(&self) -> Vec<String> {
        status::addresses(self.core())
    }

    /// How it is doing.
    pub async fn status(&self) -> Result<Status> {
        status::status(self.core()).await
    }

    /// The nodes that it is connected to, longest first.
    pub fn peers(&self) -> Vec<Connected> {
        peers::all(self.core())
    }

    /// The last 256 callers and senders that its agents' policies turned away since the start, newest first.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.core().admission.refused.newest_first()
    }

    /// Its agents' last 256 negotiations since the start, newest first.
    pub fn negotiations(&self) -> Vec<Timeline> {
        self.core().negotiator.timelines.newest_first()
    }

    /// Its figures as OpenMetrics text, which Prometheus reads.
    pub async fn metrics(&self) -> Result<String> {
        metrics::render(self.core()).await
    }

    /// Fails if its network task or its disk is stuck.
    pub async fn check_health(&self) -> Result<()> {
        metrics::check_health(self.core()).await
    }

    /// Also fails while it drains, has a full disk, or is connected to none of its hosts.
    pub async fn check_readiness(&self) -> Result<()> {
        metrics::check_readiness(self.core()).await
    }

    /// The agent named `default`, which every node has. It takes messages from strangers, like a
    /// mail address.
    pub fn default_agent(&self) -> Agent {
        // An import can replace it, and leaves the name vacant for a moment.
        self.agent(registry::DEFAULT).unwrap_or_else(|_| Agent::new(self.clone(), self.0.default.clone()))
    }

    /// The agent with this name.
    pub fn agent(&self, name: &str) -> Result<Agent> {
        Ok(Agent::new(self.clone(), self.core().agents.named(name)?))
    }

    /// Every agent: the default one, then the others by name.
    pub fn agents(&self) -> Vec<Agent> {
        self.core().agents.all().into_iter().map(|state| Agent::new(self.clone(), state)).collect()
    }

    /// Makes an agent with a new key. It answers nobody until someone is allowed.
    pub async fn add_agent(&self, name: &str, options: AgentOptions) -> Result<Agent> {
        let secrets = self.core().config.hooks.secrets(name);
        let core = self.core().clone();
        let mut parts = blank(name);
        let did = secrets.key.did();
        let parts =
            self.core().tasks.blocking(move || options.apply(&core.agents, did, &mut parts).map(|()| parts));
        Ok(Agent::new(self.clone(), lifecycle::create(self.core(), secrets, parts.await?).await?))
    }

    /// Checks options for an agent, which need not exist, and names the settings that they would
    /// change: `description`, `rules`, `skills`, `bridge`, `allow`, `deny`, `policy`, `credential`, `audit`,
    /// `on-message`.
    pub async fn preview(&self, name: &str, options: AgentOptions) -> Result<Vec<&'static str>> {
        check_name("an agent", name)?;
        let core = self.core().clone();
        let agent = self.core().agents.named(name).ok();
        let before = agent.as_ref().map_or_else(|| blank(name), |agent| Parts::clone(&agent.profile()));
        let preview = move || {
            let mut after = before.clone();
            let key = agent.map_or_else(AgentKey::generate, |agent| agent.secrets().key.clone());
            options.apply(&core.agents, key.did(), &mut after)?;
            Ok(options::differences(&before.settings, &Profile::new(&core.agents, after, &key, 0)?.settings))
        };
        self.core().tasks.blocking(preview).await
    }

    /// Deletes an agent and its key from this node, for good, and returns its DID. Unless
    /// `discard_mail`, it refuses while the agent has messages or an audit log that would be lost.
    pub async fn remove_agent(&self, name: &str, discard_mail: bool) -> Result<Did> {
        removal::remove(self.core(), name, discard_mail).await
    }

    /// Stops serving an agent here, and writes it to a file with its keys, rules and mail, for
    /// [`Node::import_agent`] on another node or on this one. Returns its DID. The file is encrypted with
    /// the node's [passphrase](Builder::passphrase), if it has one.
    pub async fn export_agent(&self, name: &str, file: impl Into<PathBuf>) -> Result<Did> {
        self.export_agent_with(name, file, None).await
    }

    /// As [`Node::export_agent`], and encrypts the file with `passphrase` in place of the node's.
    pub async fn export_agent_with(
        &self,
        name: &str,
        file: impl Into<PathBuf>,
        passphrase: Option<&str>,
    ) -> Result<Did> {
        let core = self.core().clone();
        let name = name.to_owned();
        let file = file.into();
        let passphrase = archive::passphrase(passphrase);
        let export = async move { archive::agent::export(&core, &name, file, passphrase).await };
        self.core().tasks.to_the_end(export).await
    }

    /// Becomes the home of an exported agent, under its old name unless `name` gives another. One
    /// named `default` takes the place of this node's own, which is renamed `former-default`.
    pub async fn import_agent(&self, file: impl Into<PathBuf>, name: Option<&str>) -> Result<Agent> {
        self.import_agent_with(file, name, None).await
    }

    /// As [`Node::import_agent`], with the passphrase of an encrypted export. A missing or wrong one is `refused`.
    pub async fn import_agent_with(
        &self,
        file: impl Into<PathBuf>,
        name: Option<&str>,
        passphrase: Option<&str>,
    ) -> Result<Agent> {
        let core = self.core().clone();
        let name = name.map(str::to_owned);
        let file = file.into();
        let passphrase = archive::passphrase(passphrase);
        let import = async move { archive::agent::import(&core, file, name, passphrase).await };
        Ok(Agent::new(self.clone(), self.core().tasks.to_the_end(import).await?))
    }

    /// Writes everything that the node has accepted so far to one file, secret keys included, while
    /// it goes on running. The file is encrypted with the node's passphrase, if it has one.
    pub async fn backup(&self, file: impl Into<PathBuf>) -> Result<()> {
        self.backup_with(file, None).await
    }

    /// As [`Node::backup`], and encrypts the file with `passphrase` in place of the node's.
    pub async fn backup_with(&self, file: impl Into<PathBuf>, passphrase: Option<&str>) -> Result<()> {
        backup::write(self.core(), file.into(), archive::passphrase(passphrase)).await
    }

    /// Restores a backup into a home folder where no node is running, and keeps the later mail, rules and
    /// keys there. What it replaces is moved to a place within, which is returned. `passphrase` is the home
    /// folder's and the backup's. It fails, and changes nothing, if any of what it should keep cannot be read.
    pub async fn restore(
        home: impl Into<PathBuf>,
        backup: impl Into<PathBuf>,
        passphrase: Option<&str>,
    ) -> Result<Option<PathBuf>> {
        let restored = Self::restore_with(home, backup, passphrase, || Ok(None), false).await?;
        restored.notes.iter().for_each(|note| tracing::warn!("{note}"));
        Ok(restored.replaced)
    }

    /// As [`Node::restore`], and says what it kept. `ask` gives the backup's passphrase, and is called only if the home
    /// folder's does not open it. With `force` it goes on without what cannot be kept, as over a damaged database.
    pub async fn restore_with(
        home: impl Into<PathBuf>,
        backup: impl Into<PathBuf>,
        passphrase: Option<&str>,
        ask: impl Fn() -> Result<Option<Zeroizing<String>>> + Send + 'static,
        force: bool,
    ) -> Result<Restored> {
        restore::restore(home.into(), backup.into(), passphrase, ask, force).await
    }

    /// Sets, changes or removes the [passphrase](Builder::passphrase) of a home folder where no node is
    /// running. Returns the earlier copies in it that have yet another passphrase, and keep that. It blocks.
    pub fn change_passphrase(
        home: impl AsRef<Path>,
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<Vec<PathBuf>> {
        let home = home.as_ref();
        if !home.join(NODE_KEY).exists() {
            return Err(Code::InvalidInput.because(format_args!("{} holds no node's keys", home.display())));
        }
        let old = if home::has_passphrase(home) { old } else { None };
        opening::set_passphrase(&mut opening::open_home(home, old)?, old, new)
    }

    /// Whether the keys in a home folder are encrypted.
    pub fn has_passphrase(home: impl AsRef<Path>) -> bool {
        home::has_passphrase(home.as_ref())
    }

    /// Fails if a home folder is of a later format than this build reads.
    pub fn check_format(home: impl AsRef<Path>) -> Result<()> {
        format::check_format(home.as_ref())
    }

    /// What would keep a stopped node from starting: its format, its database or its key files. Encrypted
    /// keys are opened only with `passphrase`. It changes nothing, and it blocks.
    pub fn inspect(home: impl AsRef<Path>, passphrase: Option<&str>) -> Vec<Error> {
        home::inspect(home.as_ref(), passphrase)
    }

    /// Spreads an owner's [revocation](crate::OwnerKey::revoke), now and for as long as this node lives.
    /// Returns how many other nodes hold it; with none, the node goes on trying.
    pub async fn publish(&self, notice: Notice) -> Result<usize> {
        self.core().tasks.guard(self.core().trust.publish_notice(notice)).await
    }

    /// A Protocol Document, from this node or else from the network. `holder` is an agent to ask
    /// first; a closed one answers once an agent that it allows has [described](Agent::describe) it from
    /// here. What is fetched is checked against its hash, and kept.
    pub async fn protocol(&self, hash: Hash, holder: Option<Did>) -> Result<Document> {
        self.core().tasks.guard(self.core().documents.get(hash, holder)).await
    }

    /// The Protocol Documents that this node has.
    pub async fn protocols(&self) -> Result<Vec<Document>> {
        self.core().documents.stored().await
    }

    /// Takes no more calls or messages from other nodes, and waits up to `limits.drain_secs` for the
    /// calls that it serves or makes. Returns whether they all ended. [Close](Self::close) it next.
    pub async fn drain(&self) -> bool {
        self.core().drain.run(std::time::Duration::from_secs(self.limits().drain_secs)).await
    }

    /// Ends once [`Node::drain`] has been called. A call with no end of its own should be dropped then.
    pub async fn draining(&self) {
        self.core().drain.begins().await;
    }

    /// Stops the node. Whatever it has accepted is on disk, and goes on at the next start.
    pub async fn close(&self) {
        crate::start::close(self.core()).await;
    }

    pub(crate) async fn start(config: Config, plugins: Plugins) -> Result<Self> {
        let stop = StopOnDrop(Tasks::new());
        let core = crate::start::start(config, plugins, stop.0.clone()).await?;
        tracing::info!(peer = %core.net.id, network = core.config.network, "started");
        Ok(Self(Arc::new(Handle { default: core.agents.named(registry::DEFAULT)?, core, _stop: stop })))
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }
}

fn blank(name: &str) -> Parts {
    Parts { settings: Settings { name: name.into(), ..Settings::default() }, ..Parts::default() }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("peer_id", &self.core().net.id).field("home", &self.home()).finish()
    }
}
