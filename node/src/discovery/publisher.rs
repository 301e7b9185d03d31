//! Keeping one agent's record signed, current and held by other nodes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use keryx_discovery::{AgentRecord, Prekey, record_key};
use keryx_identity::{Blob, Did, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::Result;
use tokio::sync::Semaphore;

use super::{directory::Directory, rivals::Bid};
use crate::{
    address::Peer,
    agents::{AgentState, Agents, OWN_RECORDS},
    config::Config,
    home::Home,
    hosts::Hosts,
    link::Links,
    net::{self, KnownRecord, Net},
    store::Store,
    tasks::{Backoff, Tasks},
    web::Naming,
};

/// The nodes closest to a key change as peers come and go.
const REPUBLISH: Duration = Duration::from_hours(1);
const HOLDERS: usize = libp2p::kad::K_VALUE.get();
/// Agents that republish at once, and the pause after each while others wait: 160 a second at most.
pub(crate) const AT_ONCE: usize = 8;
const PACE: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// A record is signed again at this age, so that one always has nearly its whole life ahead.
const RESIGN: Duration = Duration::from_hours(24);
/// Changes come in bursts, as when a node starts or several peers join.
const SETTLE: Duration = Duration::from_millis(20);
/// After outbidding another node, the agent is looked up again at doubling intervals, from the first of these to
/// the second. That node may have signed once more before it heard.
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const LAST_RECHECK: Duration = Duration::from_secs(32);

/// Keeps the records and listings of the node's agents on the network.
pub(crate) struct Publisher {
    pub(crate) config: Arc<Config>,
    pub(crate) home: Arc<Home>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) directory: Arc<Directory>,
    /// Turns at publishing an agent again.
    pub(crate) publishing: Semaphore,
}

impl Publisher {
    /// With `claim`, the records that name another home at first are outbid rather than obeyed.
    pub(crate) async fn keep_published(self: Arc<Self>, agent: Arc<AgentState>, mut claim: bool) {
        if !self.config.publishes {
            return;
        }
        let mut reach = self.net.reach.clone();
        let mut grew = self.net.grew.clone();
        let mut mailboxes = self.hosts.mailboxes.subscribe();
        let mut profile = agent.profile.subscribe();
        let mut doubts = self.net.doubts.subscribe();
        let mut backoff = Backoff::new(LONGEST_RETRY);
        let mut look_up = claim || agent.record().is_some();
        let mut is_routine = look_up && !claim;
        let mut contested: Option<Instant> = None;
        loop {
            // A change to the agent itself goes ahead of the rounds of all the others.
            let turn = tokio::select! {
                biased;
                () = std::future::ready(()), if !is_routine => None,
                turn = self.publishing.acquire() => turn.ok(),
                _ = profile.changed() => None,
            };
            reach.mark_unchanged();
            let spurts = *grew.borrow_and_update();
            mailboxes.mark_unchanged();
            profile.mark_unchanged();
            look_up |= doubts.borrow_and_update().has_changed();
            // Otherwise a node whose addresses keep changing would overwrite the other's answer unread.
            look_up |= contested.is_some_and(|since| since.elapsed() <= LAST_RECHECK);
            let published = Box::pin(async {
                let rivals = self.find_rivals(&agent, std::mem::take(&mut look_up)).await?;
                let bid = self.settle_rivals(&agent, rivals, claim).await?;
                if bid.above.is_some() {
                    contested = Some(Instant::now());
                }
                let record = self.sign_if_needed(&agent, &bid).await?;
                claim = false;
                let holders = self.publish(&agent, &record).await;
                self.tell_former_homes(&agent, bid.homes, &record);
                let holders = holders?;
                self.rotate_prekeys(&agent, Timestamp::now()).await.map(|()| holders)
            });
            let pause = match published.await {
                Ok(holders) => {
                    // Its own lookup has filled a small table, which is no reason to look again.
                    if holders == HOLDERS && *grew.borrow_and_update() != spurts {
                        grew.mark_changed();
                    }
                    backoff.reset();
                    // Most of the closest were slow or away, and may be back soon.
                    let is_thin = 2 * holders < self.net.table_size().await.unwrap_or(0).min(HOLDERS);
                    (if is_thin { LONGEST_RETRY } else { REPUBLISH }).mul_f64(rand::random_range(0.75..1.0))
                }
                Err(error) => {
                    tracing::debug!(agent = agent.name, %error, "not published yet");
                    backoff.next()
                }
            };
            if turn.is_some() && self.publishing.available_permits() == 0 {
                tokio::time::sleep(PACE).await;
            }
            drop(turn);
            is_routine = true;
            let pause = match contested.map(|since| since.elapsed()) {
                Some(elapsed) if elapsed <= LAST_RECHECK => pause.min(elapsed.max(FIRST_RECHECK)),
                _ => pause,
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => look_up = true,
                _ = reach.changed() => {}
                _ = grew.changed() => {}
                _ = mailboxes.changed() => {}
                _ = profile.changed() => is_routine = false,
                _ = doubts.changed() => look_up = true,
                () = agent.doubted.notified() => is_routine = false,
            }
            tokio::time::sleep(SETTLE).await;
        }
    }

    /// Whether other nodes hold what the agent's record and listings should say now.
    pub(crate) fn is_held(&self, agent: &AgentState) -> bool {
        let publication = agent.publication.lock();
        agent.record().is_some_and(|record| {
            publication.held == Some((record.sequence, agent.profile().revision))
                && says_the_same(&record, &self.draft(agent))
        })
    }

    /// Puts a record on the nodes closest to its key. Returns how many of them hold it, which is some.
    pub(crate) async fn put_record(&self, did: Did, record: Blob, source: Scope) -> Result<usize> {
        let key = record_key(&self.config.network, &did);
        // A lookup can wait on dead peers. This node and its hosts get the record without one.
        let hosts = self.hosts.connected().into_iter().map(Peer::from).collect();
        let closest = async {
            let peers = self.net.closest(key.as_bytes(), HOLDERS, false).await?;
            self.net.put(key, record.clone(), source, peers).await
        };
        match tokio::join!(self.net.put(key, record.clone(), source, hosts), closest).1? {
            0 => Err(net::no_peers()),
            holders => Ok(holders),
        }
    }

    /// Publishes a last record for an agent that is being removed, so that senders store no more mail for it.
    pub(crate) async fn drop_mailboxes(&self, agent: &AgentState) -> Result<()> {
        let Some(last) = agent.record().filter(|last| !last.mailboxes.is_empty()) else { return Ok(()) };
        let now = Timestamp::now();
        let record = AgentRecord {
            sequence: AgentRecord::next_sequence(Some(last.sequence), now),
            expires: now + AgentRecord::LIFETIME,
            mailboxes: Vec::new(),
            replicas: None,
            ..AgentRecord::clone(&last)
        };
        let record = Signed::new(&agent.secrets().key, record);
        self.put_record(agent.did, record.bytes().clone(), Scope::Loopback).await.map(drop)
    }

    /// Returns how many nodes hold the record.
    async fn publish(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        record: &Signed<AgentRecord>,
    ) -> Result<usize> {
        let profile = agent.profile();
        let (put, listed) = tokio::join!(
            self.put_record(agent.did, record.bytes().clone(), Scope::Loopback),
            self.directory.list(agent, Some(&profile)),
        );
        let holders = put.and_then(|holders| listed.map(|()| holders))?;
        if agent.publication.lock().held.replace((record.sequence, profile.revision)).is_none() {
            tracing::info!(agent = agent.name, did = %agent.did, "published");
        }
        self.hosts.progress.send_replace(());
        Ok(holders)
    }

    async fn sign_if_needed(&self, agent: &AgentState, bid: &Bid) -> Result<Signed<AgentRecord>> {
        let mut draft = AgentRecord { tenure: Some(bid.tenure.clone()), ..self.draft(agent) };
        let now = Timestamp::now();
        let last = agent.record();
        let young = |last: &Signed<AgentRecord>| {
            let signed = last.expires - AgentRecord::LIFETIME;
            signed <= now && now < signed + RESIGN
        };
        if let Some(last) =
            last.clone().filter(|last| says_the_same(last, &draft) && young(last) && bid.above.is_none())
        {
            return Ok(last);
        }
        let last = last.map(|last| last.sequence).max(bid.above);
        draft.sequence = AgentRecord::next_sequence(last, now);
        draft.expires = now + AgentRecord::LIFETIME;
        self.adopt(agent, Signed::new(&agent.secrets().key, draft)).await
    }

    async fn adopt(&self, agent: &AgentState, record: Signed<AgentRecord>) -> Result<Signed<AgentRecord>> {
        let did = agent.did;
        let bytes = record.bytes().clone();
        let saved = self.store.write(move |txn| {
            OWN_RECORDS.put(txn, &did, &bytes);
            Ok(())
        });
        saved.await?;
        agent.known.send_replace(Some(KnownRecord::new(record.clone(), Scope::Loopback)?));
        self.agents.records_changed.send_replace(());
        Ok(record)
    }

    /// The record as it should be now, but for its sequence and expiry.
    fn draft(&self, agent: &AgentState) -> AgentRecord {
        let reach = self.net.reach.borrow().clone();
        let mailbox =
            |id: &_| Peer { id: *id, addresses: reach.hosts.get(id).cloned().unwrap_or_default() }.contact();
        let profile = agent.profile();
        let (epoch, key) = agent.prekey();
        AgentRecord {
            network: self.config.network.clone(),
            sequence: 0,
            expires: Timestamp::default(),
            home: Peer { id: self.net.id, addresses: reach.addresses() }.contact(),
            mailboxes: self.hosts.mailboxes.borrow().iter().map(mailbox).collect(),
            prekey: Prekey { epoch, key },
            card: profile.card_hash,
            name: profile.settings.naming.as_ref().and_then(Naming::name),
            owner: profile.owner,
            tenure: Some(self.tenure(agent)),
            replicas: profile.settings.leading.as_ref().map(|leading| leading.replicas.clone()),
            replica_of: profile.delegation.map(|delegation| delegation.agent),
        }
    }
}

fn says_the_same(record: &AgentRecord, draft: &AgentRecord) -> bool {
    *draft == AgentRecord { sequence: 0, expires: Timestamp::default(), ..record.clone() }
}
