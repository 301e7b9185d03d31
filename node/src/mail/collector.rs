//! A mailbox's client: registers this node's agents, and empties their mailboxes as mail comes.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use keryx_identity::{Blob, Did, Hash, Signed, cbor};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Parcel, Path, Result, channel::Envelope, jobs, mailbox::Login};
use keryx_wire::{Request, Response, unexpected};
use tokio::time::{Instant, sleep};

use super::{
    Mail,
    backlog::Backlog,
    intake::{Incoming, Taken, is_refusal},
};
use crate::{agents::AgentState, link::Link, net::KnownRecord, tasks::Backoff, trust::Claims};

const AGENTS_AT_ONCE: usize = 8;
/// Mail that found no room is tried again once the agent acknowledges something, or after this.
const RETRY_DEFERRED: Duration = Duration::from_mins(1);
const CHECK_DEFERRED: Duration = Duration::from_millis(250);

/// What an envelope held: who its sender says it is, its parcel, and its record.
type Opened = (Arc<Claims>, Parcel, Option<Arc<KnownRecord>>);

/// How far one agent's mailbox has been read on this link.
#[derive(Default, Clone, Copy)]
struct Reading {
    cursor: u64,
    deferred: Option<Deferred>,
}

#[derive(Clone, Copy)]
struct Deferred {
    cursor: u64,
    acknowledged: u64,
    since: Instant,
}

impl Mail {
    /// Runs until the link fails.
    pub(crate) async fn collect(self: &Arc<Self>, link: &Arc<Link>) -> Result<()> {
        tokio::try_join!(self.keep_registered(link), self.keep_empty(link)).map(drop)
    }

    async fn keep_registered(self: &Arc<Self>, link: &Arc<Link>) -> Result<()> {
        let mut changed = self.agents.records_changed.subscribe();
        let mut backoff = Backoff::new(Duration::from_mins(5));
        let mut registered: HashMap<Did, u64> = HashMap::new();
        loop {
            changed.mark_unchanged();
            let agents = self.agents.all();
            registered.retain(|did, _| self.agents.serving(did).is_some());
            let stale = |agent: &Arc<AgentState>| {
                // An import or a change of key starts an agent anew, under a DID that may be registered.
                let is_new = !agent.publication.lock().mailboxes.contains_key(&link.peer);
                agent.is_serving()
                    && agent
                        .record()
                        .is_some_and(|record| is_new || registered.get(&agent.did) != Some(&record.sequence))
            };
            let stale: Vec<_> = agents.into_iter().filter(stale).collect();
            let mut attempts =
                stream::iter(stale).map(|agent| self.register(link, agent)).buffer_unordered(AGENTS_AT_ONCE);
            let mut problem = None;
            while let Some(attempt) = attempts.next().await {
                match attempt {
                    Ok((did, sequence)) => drop(registered.insert(did, sequence)),
                    Err(error) => problem = Some(error),
                }
            }
            let failed = problem.is_some();
            if failed || backoff.is_failing() {
                self.hosts.report(link.peer, problem);
            }
            if !failed {
                backoff.reset();
            }
            tokio::select! {
                _ = changed.changed() => {}
                () = async { sleep(backoff.next()).await }, if failed => {}
            }
        }
    }

    async fn register(self: &Arc<Self>, link: &Arc<Link>, agent: Arc<AgentState>) -> Result<(Did, u64)> {
        let record = agent.known().await?.record.clone();
        let login = Signed::new(
            &agent.secrets().key,
            Login {
                binding: link.binding,
                token: Some(Hash::of(agent.deposit_token().as_bytes())),
                presentation: Some(agent.profile().card.presentation.clone()),
            },
        );
        let answer = link.request(Request::Register(login.bytes().clone(), record.bytes().clone())).await;
        let registration = match &answer {
            Ok(Response::Done) => Ok(record.sequence),
            Ok(Response::Outdated(newer)) => {
                agent.doubt(newer.clone());
                Err(Code::Refused.because("it holds a newer record of the agent"))
            }
            Ok(_) => Err(unexpected()),
            Err(error) => Err(error.clone()),
        };
        agent.publication.lock().mailboxes.insert(link.peer, registration.clone());
        self.hosts.progress.send_replace(());
        let backlog = &agent.extension::<Backlog>().read;
        if registration.is_ok() && !backlog.borrow().contains(&link.peer) {
            let did = agent.did;
            if self.store.read(move |db| jobs::was_restored(db, did)).await? {
                Box::pin(self.empty_mailbox(link, agent.clone(), Reading::default())).await?;
            }
            backlog.send_modify(|read| _ = read.insert(link.peer));
        }
        registration
            .map(|sequence| (agent.did, sequence))
            .map_err(|error| error.about(format_args!("no mailbox for the agent {}", agent.name)))
    }

    async fn keep_empty(self: &Arc<Self>, link: &Arc<Link>) -> Result<()> {
        let mut readings: HashMap<Did, Reading> = HashMap::new();
        let mut news = stream::repeat(()).then(|()| link.request(Request::Watch)).boxed();
        loop {
            let any_deferred = readings.values().any(|reading| reading.deferred.is_some());
            let mut due = tokio::select! {
                Some(response) = news.next() => match response? {
                    Response::Mail(agents) if agents.is_empty() => {
                        // A host that answers at once with nothing must not make this spin.
                        sleep(Backoff::SHORTEST).await;
                        agents
                    }
                    Response::Mail(agents) => agents,
                    _ => return Err(unexpected()),
                },
                () = sleep(CHECK_DEFERRED), if any_deferred => Vec::new(),
            };
            readings.retain(|did, reading| {
                let Some(agent) = self.agents.serving(did) else { return false };
                let worth_retrying = |deferred: &mut Deferred| {
                    deferred.acknowledged != agent.acknowledged.load(Ordering::Relaxed)
                        || deferred.since.elapsed() > RETRY_DEFERRED
                };
                if let Some(deferred) = reading.deferred.take_if(worth_retrying) {
                    reading.cursor = deferred.cursor;
                    due.push(*did);
                }
                true
            });
            due.sort();
            due.dedup();
            let agents = due.iter().filter_map(|did| self.agents.serving(did));
            let work: Vec<_> =
                agents.map(|agent| (readings.get(&agent.did).copied().unwrap_or_default(), agent)).collect();
            let mut drains = stream::iter(work)
                .map(|(reading, agent)| self.empty_mailbox(link, agent, reading))
                .buffer_unordered(AGENTS_AT_ONCE);
            while let Some(drained) = drains.next().await {
                readings.extend([drained?]);
            }
        }
    }

    /// An envelope is acknowledged only after what it held is synced here.
    async fn empty_mailbox(
        self: &Arc<Self>,
        link: &Arc<Link>,
        agent: Arc<AgentState>,
        mut reading: Reading,
    ) -> Result<(Did, Reading)> {
        loop {
            let acknowledged = agent.acknowledged.load(Ordering::Relaxed);
            let (envelopes, next) = match link.request(Request::Fetch(agent.did, reading.cursor)).await? {
                Response::Envelopes(envelopes, next) => (envelopes, next),
                // Another node has registered the agent. If this one prevails, it registers again.
                Response::Outdated(record) => {
                    agent.doubt(record);
                    return Ok((agent.did, reading));
                }
                _ => return Err(unexpected()),
            };
            if next <= reading.cursor {
                return Ok((agent.did, reading));
            }
            let shared = self.clone();
            let recipient = agent.clone();
            let scope = link.scope;
            let open_all = move || {
                Ok(envelopes
                    .iter()
                    .map(|bytes| (Hash::of(bytes), shared.open_envelope(&recipient, bytes, scope)))
                    .collect())
            };
            let letters: Vec<(Hash, Option<Opened>)> = self.tasks.blocking(open_all).await?;
            let admit = |(digest, letter): (Hash, Option<Opened>)| {
                let shared = self.clone();
                let agent = agent.clone();
                async move {
                    let Some((claims, parcel, sender)) = letter else { return Ok((digest, None)) };
                    match Incoming::new(&shared, &agent, claims, Path::Mailbox, parcel, sender).await {
                        Err(error) if error.code() == Code::TooLarge => Ok((digest, None)),
                        incoming => incoming.map(|incoming| (digest, Some(incoming))),
                    }
                }
            };
            // Finding out who each sender is may take a moment. An invitation lets its later letters in, so
            // the decisions are made in turn.
            let policy = &self.agents.heir(&agent).profile().policy;
            join_all(
                letters
                    .iter()
                    .flat_map(|(_, letter)| letter)
                    .map(|(claims, parcel, _)| claims.vet_sender(&self.trust, policy, parcel))
                    .collect::<Vec<_>>(),
            )
            .await;
            let opened: Vec<_> = stream::iter(letters).then(admit).try_collect().await?;
            let mut done: Vec<_> =
                opened.iter().filter(|(_, parcel)| parcel.is_none()).map(|(digest, _)| *digest).collect();
            let (digests, parcels): (Vec<_>, Vec<_>) =
                opened.into_iter().filter_map(|(digest, parcel)| Some((digest, parcel?))).unzip();
            let taken = self.receive(&agent, parcels).await?;
            taken.iter().for_each(|taken| self.refuse_letter(&agent, taken));
            done.extend(
                digests
                    .iter()
                    .zip(&taken)
                    .filter(|(_, taken)| taken.intake.deferred.is_none())
                    .map(|(digest, _)| *digest),
            );
            link.request(Request::Acknowledge(agent.did, done)).await?;
            if taken.iter().any(|taken| taken.intake.deferred.is_some()) {
                reading.deferred.get_or_insert(Deferred {
                    cursor: reading.cursor,
                    acknowledged,
                    since: Instant::now(),
                });
            }
            // Strangers' mail is stepped over. If an allowed sender's finds no room, nothing will.
            if taken.iter().any(|taken| taken.full) {
                return Ok((agent.did, reading));
            }
            reading.cursor = next;
        }
    }

    /// `None` for an envelope that will never open. Anyone can deposit one.
    fn open_envelope(&self, agent: &AgentState, bytes: &Blob, scope: Scope) -> Option<Opened> {
        let opened = || -> Result<Opened> {
            let (from, letter) = cbor::from_slice::<Envelope>(bytes)?
                .open(agent.secrets().local(&self.config.network), self.store.clock.earliest())?;
            // Mail can outlive the record that it carries.
            let sender = self.resolver.validate(from, letter.record, scope).ok();
            Ok((self.trust.seen.claims(from, letter.presentation), letter.parcel, sender))
        };
        opened().inspect_err(|error| tracing::info!(agent = agent.name, %error, "dropped an envelope")).ok()
    }

    fn refuse_letter(self: &Arc<Self>, agent: &Arc<AgentState>, taken: &Taken) {
        let refusals: Vec<_> =
            taken.intake.receipts.iter().filter(|receipt| is_refusal(receipt)).cloned().collect();
        if !refusals.is_empty()
            && let Some(sender) = taken.sender.clone()
        {
            self.send_refusals(agent, sender, refusals);
        }
    }
}
