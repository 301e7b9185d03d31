//! A courier's other half: leaving what is unsettled at every mailbox of the recipient.
//!
//! Each mailbox has a lane of its own, so a dead or full one holds up no other.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use keryx_identity::Hash;
use keryx_messaging::{
    Chunk, Code, Error, Manifest, Parcel, Receipt, Result,
    courier::{Load, next_load},
    inbox,
    outbox::{self, Lane},
    retry::MailboxChecks,
    store::Txn,
};
use keryx_wire::{Request, Response, unexpected};
use libp2p::PeerId;
use tokio::time::{sleep, sleep_until, timeout};

use super::{
    Mail,
    courier::{Courier, Writing, meanwhile},
    envelopes::Route,
};
use crate::{address::Peer, agents::AgentState, net::KnownRecord, tasks::Backoff};

const CHECKED_AT_ONCE: usize = 1024;
/// Once one mailbox has a batch of receipts, the others get this long.
const STRAGGLERS: Duration = Duration::from_millis(500);
const RECEIPT_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// `None` is the lane for receipts, which goes to all mailboxes at once.
pub(super) type LaneId = Option<PeerId>;

struct LaneState {
    lane: Lane,
    checks: MailboxChecks,
}

impl Mail {
    pub(super) async fn keep_depositing(self: &Arc<Self>, agent: &Arc<AgentState>, courier: &Courier) {
        let mut work = courier.work.subscribe();
        let mut schedule = courier.schedule.subscribe();
        let mut idle: HashMap<PeerId, LaneState> = HashMap::new();
        // Running lanes, and whether each must run again.
        let mut busy: HashMap<LaneId, bool> = HashMap::new();
        let mut running: FuturesUnordered<BoxFuture<'_, (LaneId, Option<LaneState>)>> =
            FuturesUnordered::new();
        let mut asked = true;
        let mut again = None;
        loop {
            let due = schedule.borrow_and_update().mailboxes_from();
            let now_due = due.is_some_and(|due| due <= Instant::now());
            if now_due && let Some(known) = self.recipient(courier) {
                let is_listed = |id: &PeerId| known.mailboxes.iter().any(|mailbox| mailbox.id == *id);
                idle.retain(|id, _| is_listed(id));
                courier.mailbox_problems.lock().retain(|id, _| id.as_ref().is_none_or(is_listed));
                let lanes = known
                    .mailboxes
                    .iter()
                    .cloned()
                    .map(Some)
                    .chain((!known.mailboxes.is_empty()).then_some(None));
                for mailbox in lanes {
                    let id = mailbox.as_ref().map(|mailbox| mailbox.id);
                    match busy.get_mut(&id) {
                        Some(rerun) => *rerun |= asked,
                        None if asked || again == Some(id) => {
                            busy.insert(id, false);
                            let progress = id.and_then(|id| idle.remove(&id));
                            running.push(
                                self.run_lane(agent, courier, mailbox, progress)
                                    .map(move |progress| (id, progress))
                                    .boxed(),
                            );
                        }
                        None => {}
                    }
                }
            }
            asked = true;
            again = None;
            tokio::select! {
                _ = work.changed() => {}
                _ = schedule.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() && !now_due => {}
                // The live lane is still looking the recipient up.
                () = sleep(Backoff::SHORTEST), if now_due && self.recipient(courier).is_none() && self.resolver.is_looking_up(&courier.to) => {}
                Some((id, progress)) = running.next() => {
                    idle.extend(id.zip(progress));
                    asked = false;
                    again = busy.remove(&id).and_then(|rerun| rerun.then_some(id));
                }
            }
        }
    }

    fn recipient(&self, courier: &Courier) -> Option<Arc<KnownRecord>> {
        self.resolver.cached(courier.to)
    }

    async fn run_lane(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        courier: &Courier,
        mailbox: Option<Peer>,
        progress: Option<LaneState>,
    ) -> Option<LaneState> {
        let id = mailbox.as_ref().map(|mailbox| mailbox.id);
        let (result, progress) = match mailbox {
            None => (self.pay_receipts(agent, courier).await, None),
            Some(mailbox) => {
                let lane = || Lane::new(agent.did, courier.to, Hash::of(&mailbox.id.to_bytes()));
                let mut progress = progress.unwrap_or_else(|| LaneState {
                    lane: lane(),
                    checks: MailboxChecks::new(Instant::now()),
                });
                let work = async {
                    // A mailbox that cannot take a message back still gets the others.
                    let withdrawn = self.withdraw(agent, courier, &mailbox, &progress.lane).await;
                    if progress.checks.is_due(Instant::now()) {
                        self.forget_missing(courier, &mailbox, &progress.lane).await?;
                        progress.checks.done(Instant::now());
                        progress.lane = lane();
                    }
                    self.fill(agent, courier, &mailbox, &mut progress.lane).await.and(withdrawn)
                };
                (
                    work.await.map_err(|error| error.about(format_args!("its mailbox {}", mailbox.id))),
                    Some(progress),
                )
            }
        };
        if let Err(error) = result {
            tracing::debug!(agent = agent.name, to = %courier.to, error = ?error.to_string(), "a deposit failed");
            courier.mailbox_problems.lock().insert(id, error);
            sleep(Backoff::SHORTEST).await;
        } else {
            courier.mailbox_problems.lock().remove(&id);
        }
        progress
    }

    /// Takes cancelled messages, and the chunks of cancelled files, out of the mailbox.
    async fn withdraw(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        courier: &Courier,
        mailbox: &Peer,
        lane: &Lane,
    ) -> Result<()> {
        let too_old = |error: Error| match error.code() {
            Code::NotUnderstood => {
                Code::NotUnderstood.because("it runs an earlier release, which cannot withdraw mail")
            }
            _ => error,
        };
        let reading = lane.clone();
        for chunks in
            self.store.peek(move |db| outbox::cancelled_chunks(db, &reading)).await?.chunks(CHECKED_AT_ONCE)
        {
            let request = Request::Withdraw((courier.to, chunks.iter().map(|(_, digest)| *digest).collect()));
            self.links.get(mailbox).await?.request(request).await.map_err(too_old)?;
            self.forget_chunks(lane.clone(), chunks.iter().map(|(chunk, _)| *chunk).collect()).await?;
        }
        loop {
            let reading = lane.clone();
            let next = self.store.peek(move |db| outbox::next_replacement(db, &reading)).await?;
            let (Some(replacement), Some(known)) = (next, self.recipient(courier)) else { return Ok(()) };
            let route = Route::open(self, agent, known, mailbox).await?;
            match route
                .leave_messages(lane, replacement.messages(), Some(&replacement))
                .await
                .map_err(too_old)?
            {
                Some((new, Response::Replaced(swap))) => {
                    let lane = lane.clone();
                    let rule =
                        move |txn: &mut Txn<'_>| outbox::replaced(txn, &lane, &replacement.old, &new, swap);
                    courier.settle(self, agent, rule).await?;
                }
                Some(_) => return Err(unexpected()),
                None => {}
            }
        }
    }

    /// Deposits what the mailbox lacks, until it has everything or the live channel works again.
    async fn fill(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        courier: &Courier,
        mailbox: &Peer,
        lane: &mut Lane,
    ) -> Result<()> {
        let mut writing = None;
        while let Some(left) = meanwhile(writing, self.deposit_next(agent, courier, mailbox, lane)).await? {
            writing = left;
            courier.mailbox_problems.lock().remove(&Some(mailbox.id));
        }
        Ok(())
    }

    /// `None` if there is nothing more to deposit.
    async fn deposit_next<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        courier: &'a Courier,
        mailbox: &Peer,
        lane: &mut Lane,
    ) -> Result<Option<Writing<'a>>> {
        if !courier.schedule.borrow().uses_mailboxes(Instant::now()) {
            return Ok(None);
        }
        let mut walk = lane.clone();
        let moved = courier.files.lock().clone();
        let from = agent.did;
        let to = courier.to;
        let have = move |file: &outbox::File| {
            moved.get(&file.message.position.id(&from, &to)).map(|file| file.have.clone()).unwrap_or_default()
        };
        let next = self.store.read(move |db| Ok((next_load(db, &mut walk, have)?, walk)));
        let (load, walk) = next.await?;
        *lane = walk.clone();
        let (Some(load), Some(known)) = (load, self.recipient(courier)) else { return Ok(None) };
        let (file, index, have) = match load {
            Load::Chunk { file, index, have } => (file, index, have),
            Load::Messages(messages) => {
                let route = Route::open(self, agent, known, mailbox).await?;
                let digest = match route.leave_messages(&walk, messages, None).await? {
                    Some((sealed, Response::Done)) => sealed.digest,
                    Some(_) => return Err(unexpected()),
                    None => return Ok(Some(None)),
                };
                *lane = walk.onward();
                let noted = courier.settle(self, agent, move |txn| outbox::deposited(txn, &walk, digest));
                return Ok(Some(Some(noted.boxed())));
            }
        };
        let total = file.manifest().map_or(0, Manifest::chunks);
        let left = (index..total).filter(|index| !have.contains(*index)).count() as u64;
        let parcel = Parcel { chunks: self.read_chunks(from, &file, &[index]).await?, ..Parcel::default() };
        let needed = (left * Chunk::BYTES).min(file.manifest().map_or(0, |manifest| manifest.size));
        let route = Route::open(self, agent, known, mailbox).await?;
        let digest = route.leave(parcel, file.message.expires, Some(needed)).await?;
        let id = file.message.position.id(&from, &to);
        courier
            .settle(self, agent, move |txn| {
                outbox::chunk_deposited(txn, &walk, (&file, index), &have, digest)
            })
            .await?;
        let mut files = courier.files.lock();
        let progress = files.entry(id).or_default();
        progress.chunks = progress.chunks.max(total + 1 - left);
        Ok(Some(None))
    }

    async fn forget_missing(self: &Arc<Self>, courier: &Courier, mailbox: &Peer, lane: &Lane) -> Result<()> {
        let missing_of = async |digests| match self
            .links
            .get(mailbox)
            .await?
            .request(Request::Missing(courier.to, digests))
            .await?
        {
            Response::Missing(missing) => Ok(missing),
            _ => Err(unexpected()),
        };
        let reading = lane.clone();
        for held in
            self.store.read(move |db| outbox::chunk_deposits(db, &reading)).await?.chunks(CHECKED_AT_ONCE)
        {
            let missing = missing_of(held.iter().map(|(_, digest)| *digest).collect()).await?;
            let lost: Vec<_> =
                held.iter().filter(|(_, digest)| missing.contains(digest)).map(|(chunk, _)| *chunk).collect();
            self.forget_chunks(lane.clone(), lost).await?;
        }
        let mut start = 0;
        loop {
            let reading = lane.clone();
            let lane = lane.clone();
            let mut held =
                self.store.read(move |db| outbox::deposits(db, &reading, start, CHECKED_AT_ONCE)).await?;
            let Some(last) = held.last() else { return Ok(()) };
            start = last.last + 1;
            let missing = missing_of(held.iter().map(|deposit| deposit.digest).collect()).await?;
            held.retain(|deposit| missing.contains(&deposit.digest));
            self.store
                .write(move |txn| {
                    held.iter().try_for_each(|deposit| outbox::forget_deposit(txn, &lane, deposit))
                })
                .await?;
        }
    }

    async fn forget_chunks(&self, lane: Lane, chunks: Vec<(u64, u64)>) -> Result<()> {
        let forget = self.store.write(move |txn| {
            chunks.into_iter().for_each(|chunk| outbox::forget_chunk(txn, &lane, chunk));
            Ok(())
        });
        forget.await
    }

    async fn pay_receipts(self: &Arc<Self>, agent: &Arc<AgentState>, courier: &Courier) -> Result<()> {
        let from = agent.did;
        let to = courier.to;
        let mut start = None;
        loop {
            let receipts = self.store.read(move |db| inbox::owed(db, from, to, start)).await?;
            let (Some(last), Some(known)) = (receipts.last(), self.recipient(courier)) else { return Ok(()) };
            start = Some(last.position);
            self.leave_receipts(agent, &known, receipts.clone()).await?;
            self.store.write(move |txn| inbox::paid(txn, from, to, &receipts)).await?;
        }
    }

    /// Succeeds if any mailbox takes them.
    pub(super) async fn leave_receipts(
        self: &Arc<Self>,
        agent: &AgentState,
        known: &Arc<KnownRecord>,
        receipts: Vec<Receipt>,
    ) -> Result<()> {
        let parcel = Parcel { receipts, ..Parcel::default() };
        let expires = self.store.clock.latest() + RECEIPT_LIFETIME;
        let parcel = &parcel;
        let leave = |mailbox| async move {
            Route::open(self, agent, known.clone(), mailbox).await?.leave(parcel.clone(), expires, None).await
        };
        let mut attempts: FuturesUnordered<_> = known.mailboxes.iter().map(leave).collect();
        let mut result = Err(Code::Unreachable.because("the agent has no mailbox"));
        while result.is_err()
            && let Some(attempt) = attempts.next().await
        {
            result = attempt.map(drop);
        }
        let _ = timeout(STRAGGLERS, attempts.count()).await;
        result
    }
}
