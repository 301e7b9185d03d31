//! The mailbox service: keeps other agents' sealed envelopes, and tells them when there is one.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use keryx_discovery::{AgentRecord, record_key};
use keryx_identity::{Blob, Did, Hash, Presentation, Signed, Timestamp, cbor};
use keryx_io::scope::Scope;
use keryx_messaging::{
    Code, Error, Result,
    channel::{Envelope, Header},
    mailbox::{self, Login},
    store::{Read, Txn},
};
use keryx_policy::{Act, Policy};
use keryx_wire::Response;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    config::{Config, Service},
    discovery::Publisher,
    link::Client,
    net::Net,
    store::Store,
    trust::Trust,
};

/// A watch is answered by then even with nothing, within the client's patience.
const WATCH: Duration = Duration::from_secs(20);
/// The most digests in one request, and the most agents in one answer to a watch.
const MOST_DIGESTS: usize = 1024;

/// The mailboxes that this node keeps for other nodes' agents.
pub(crate) struct Mailboxes {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) net: Arc<Net>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) trust: Arc<Trust>,
    /// Who may have one, unless anyone may.
    pub(crate) only_for: Option<Policy>,
    pub(crate) watchers: Watchers,
    /// Set by a testnet that has this node misbehave.
    pub(crate) drops_mail: AtomicBool,
}

/// The agents that have logged in on one link.
#[derive(Default)]
struct Logins {
    agents: Mutex<HashMap<Did, Registrant>>,
    with_news: Mutex<HashSet<Did>>,
    news: Notify,
}

/// The node, and the run of it, that signed the record with which an agent was registered.
#[derive(Clone, PartialEq, Eq)]
struct Registrant {
    peer: Blob,
    run: Option<u64>,
}

impl Registrant {
    fn of(record: &AgentRecord) -> Self {
        Self { peer: record.home.peer.clone(), run: record.run() }
    }
}

impl Logins {
    /// The agents with new mail. A flag stays set until it is read, so none is missed between watches.
    async fn watch(&self) -> Vec<Did> {
        let news = async {
            while self.with_news.lock().is_empty() {
                self.news.notified().await;
            }
        };
        let _ = tokio::time::timeout(WATCH, news).await;
        self.with_news.lock().extract_if(|_| true).take(MOST_DIGESTS).collect()
    }

    fn tell(&self, agent: Did) {
        self.with_news.lock().insert(agent);
        self.news.notify_one();
    }

    fn check(&self, agent: &Did) -> Result<Registrant> {
        self.agents
            .lock()
            .get(agent)
            .cloned()
            .ok_or_else(|| Code::Refused.because("the agent has not registered on this link"))
    }
}

/// The links on which each agent is logged in.
#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<Did, Vec<Weak<Logins>>>>);

impl Watchers {
    fn add(&self, agent: Did, registrant: &Registrant, logins: &Arc<Logins>) {
        if logins.agents.lock().insert(agent, registrant.clone()).is_none() {
            let mut watchers = self.0.lock();
            let links = watchers.entry(agent).or_default();
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(logins));
        }
    }

    fn links(&self, agent: &Did) -> Vec<Arc<Logins>> {
        self.0.lock().get(agent).into_iter().flatten().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|_, links| links.iter().any(|link| link.strong_count() > 0));
    }
}

impl Mailboxes {
    pub(crate) async fn register(
        self: &Arc<Self>,
        client: &Client,
        login: Blob,
        record: Blob,
    ) -> Result<Response> {
        self.ensure_serving()?;
        let login = Signed::<Login>::verify(login)
            .map_err(|error| Code::Refused.because(format_args!("the login is invalid: {error}")))?;
        let record = AgentRecord::validate(record, &self.config.network, Timestamp::now())
            .map_err(|error| Code::InvalidInput.because(error))?;
        let agent = login.signer();
        if login.binding != client.binding || record.signer() != agent {
            return Err(Code::Refused.because("the login was not signed for this link and this record"));
        }
        self.ensure_wanted(agent, login.presentation.clone().unwrap_or_default()).await?;
        // Senders find the record here even if the agent stops before it has published it.
        self.net
            .put(
                record_key(&self.config.network, &agent),
                record.bytes().clone(),
                self.net.connections.scope(&client.peer),
                Vec::new(),
            )
            .await?;
        let quota = self.config.limits.mailbox();
        let registrant = Registrant::of(&record);
        let newer = self.store.write(move |txn| {
            // Of two nodes that have the agent's key, neither gets in without having seen the other's record.
            let is_overlooked =
                |held: &AgentRecord| record.overlooks(held) && held.expires > Timestamp::now();
            let newer = current(txn, agent)?
                .filter(|held| AgentRecord::supersedes(held, &record) || is_overlooked(held));
            if newer.is_none() {
                mailbox::register(txn, agent, record.bytes(), record.expires, quota)?;
                mailbox::set_token(txn, agent, login.token)?;
            }
            Ok(newer)
        });
        if let Some(newer) = newer.await? {
            return Ok(Response::Outdated(newer.bytes().clone()));
        }
        // Watching starts before the look, so a deposit that races the login is not missed.
        self.watchers.add(agent, &registrant, logins(client));
        for other in self.watchers.links(&agent) {
            // Its next fetch tells it that it has been displaced.
            if other.check(&agent).is_ok_and(|other| other != registrant) {
                other.tell(agent);
            }
        }
        if self.store.read(move |db| mailbox::has_mail(db, agent)).await? {
            logins(client).tell(agent);
        }
        Ok(Response::Done)
    }

    pub(crate) async fn deposit(
        self: &Arc<Self>,
        envelope: Blob,
        expires: Timestamp,
        rest_of_file: Option<u64>,
        token: Option<Hash>,
    ) -> Result<Response> {
        self.ensure_serving()?;
        if self.drops_mail.load(Ordering::Relaxed) {
            return Ok(Response::Done);
        }
        let header = cbor::from_slice::<Envelope>(&envelope)?.header;
        let full = |error: Error| Code::MailboxFull.because(error.message());
        self.store.ensure_room(envelope.len() as u64).and(self.store.clock.ensure_usable()).map_err(full)?;
        let agent = header.to;
        let quota = self.config.limits.mailbox();
        let shared = self.clone();
        let now = self.store.clock.latest();
        let rule = move |txn: &mut Txn<'_>| {
            if let Some(record) = newer_prekey(txn, &header)? {
                return Ok(Response::Outdated(record));
            }
            let quota = mailbox::quota_for(txn, agent, token, quota)?;
            rest_of_file.map_or(Ok(()), |bytes| mailbox::ensure_room_for_file(txn, agent, bytes, quota))?;
            mailbox::deposit(txn, agent, &envelope, expires, quota, now).map(|_| Response::Done)
        };
        self.store
            .write_then(rule, move |_| shared.watchers.links(&agent).iter().for_each(|link| link.tell(agent)))
            .await
    }

    /// Open to anyone, like [`missing`].
    pub(crate) async fn replace(&self, old: Hash, envelope: Blob, token: Option<Hash>) -> Result<Response> {
        self.ensure_serving()?;
        let header = cbor::from_slice::<Envelope>(&envelope)?.header;
        let quota = self.config.limits.mailbox();
        let rule = move |txn: &mut Txn<'_>| {
            if let Some(record) = newer_prekey(txn, &header)? {
                return Ok(Response::Outdated(record));
            }
            let quota = mailbox::quota_for(txn, header.to, token, quota)?;
            mailbox::replace(txn, header.to, old, &envelope, quota).map(Response::Replaced)
        };
        self.store.write(rule).await
    }

    /// Open to anyone, like [`missing`].
    pub(crate) async fn withdraw(&self, agent: Did, digests: Vec<Hash>) -> Result<Response> {
        check_count(&digests)?;
        self.store.write(move |txn| mailbox::acknowledge(txn, agent, &digests)).await.map(|()| Response::Done)
    }

    /// Open to anyone: only those who have seen an envelope know its digest.
    pub(crate) async fn missing(&self, agent: Did, digests: Vec<Hash>) -> Result<Response> {
        check_count(&digests)?;
        if self.drops_mail.load(Ordering::Relaxed) {
            return Ok(Response::Missing(Vec::new()));
        }
        let lacking = self.store.read(move |db| {
            let lacks = |digest: Hash| {
                mailbox::holds(db, agent, digest).map(|held| (!held).then_some(digest)).transpose()
            };
            digests.into_iter().filter_map(lacks).collect()
        });
        lacking.await.map(Response::Missing)
    }

    pub(crate) async fn fetch(&self, client: &Client, agent: Did, cursor: u64) -> Result<Response> {
        let registrant = logins(client).check(&agent)?;
        let held = self.store.read(move |db| current(db, agent)).await?;
        if let Some(held) = held.filter(|held| Registrant::of(held) != registrant) {
            return Ok(Response::Outdated(held.bytes().clone()));
        }
        // A host whose disk is full still hands out what it has shown before.
        let shown = self.store.write(move |txn| mailbox::show(txn, agent)).await;
        let (mut envelopes, next) = self.store.read(move |db| mailbox::fetch(db, agent, cursor)).await?;
        if envelopes.is_empty() {
            shown?;
        }
        // One that the client could never read must not block the rest. It stays until it expires.
        envelopes.retain(|envelope| envelope.len() + 1024 <= client.max_frame);
        Ok(Response::Envelopes(envelopes, next))
    }

    pub(crate) async fn acknowledge(
        &self,
        client: &Client,
        agent: Did,
        digests: Vec<Hash>,
    ) -> Result<Response> {
        logins(client).check(&agent)?;
        self.withdraw(agent, digests).await
    }

    /// Keeps the records of absent agents on the nodes that are closest to them now.
    pub(crate) async fn republish(&self, agents: Vec<Did>) -> Result<()> {
        for agent in agents.into_iter().filter(|agent| self.watchers.links(agent).is_empty()) {
            if let Some(record) = self.store.read(move |db| mailbox::record(db, agent)).await? {
                // With no peer it is still kept here, which is enough in a small network.
                let _ = self.publisher.put_record(agent, record, Scope::Public).await;
            }
        }
        Ok(())
    }

    async fn ensure_wanted(self: &Arc<Self>, agent: Did, presentation: Presentation) -> Result<()> {
        let Some(policy) = &self.only_for else { return Ok(()) };
        let agent = self.trust.seen.claims(agent, presentation).vet(&self.trust, policy).await?;
        policy.at(keryx_identity::Timestamp::now()).check(&agent, Act::Enter).map(drop).map_err(|error| {
            match error.retry() {
                true => error,
                false => Code::Refused.because(
                    "the host keeps mail only for the agents that its operator named (--mailbox-for)",
                ),
            }
        })
    }

    fn ensure_serving(&self) -> Result<()> {
        self.config
            .serves(Service::Mailbox)
            .then_some(())
            .ok_or_else(|| Code::Refused.because("this node serves no mailbox"))
    }
}

/// Waits until an agent that is registered on this link has new mail.
pub(crate) async fn watch(client: &Client) -> Response {
    Response::Mail(logins(client).watch().await)
}

fn logins(client: &Client) -> &Arc<Logins> {
    client.extensions.get()
}

/// The agent's record, if an envelope is sealed to a prekey that it has left behind.
fn newer_prekey(db: &dyn Read, header: &Header) -> Result<Option<Blob>> {
    // A later epoch only means that the sender has heard from the agent before this host has.
    let superseded = |held: &Signed<AgentRecord>| {
        header.epoch <= held.prekey.epoch && header.prekey != Hash::of(&held.prekey.key)
    };
    Ok(current(db, header.to)?.filter(superseded).map(|held| held.bytes().clone()))
}

fn current(db: &dyn Read, agent: Did) -> Result<Option<Signed<AgentRecord>>> {
    Ok(mailbox::record(db, agent)?.and_then(|bytes| Signed::from_trusted(bytes).ok()))
}

fn check_count(digests: &[Hash]) -> Result<()> {
    (digests.len() <= MOST_DIGESTS)
        .then_some(())
        .ok_or_else(|| Code::TooLarge.because("a request names at most 1024 envelopes"))
}
