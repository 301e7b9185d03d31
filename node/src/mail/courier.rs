//! One task for each sender and recipient with something to hand over.
//!
//! It keeps trying the live channel until the recipient's own receipts come. Whenever that is
//! failing or slow, `deposits` also leaves everything at the recipient's mailboxes. The decisions are those of
//! [`LiveLane`] and [`Schedule`]; this file does their reading, writing, dialling and waiting.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join},
};
use keryx_identity::Did;
use keryx_messaging::{
    Code, Error, MessageId, Parcel, Path, Receipt, Result,
    courier::{Answer, LiveLane, Next, Offer},
    outbox,
    retry::{LONGEST_RETRY, Schedule},
    store::Txn,
};
use keryx_wire::{Ask, Reply, unexpected};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{Mail, absent::AbsentNode, deposits::LaneId, intake, outside, transfer::FileProgress};
use crate::{agents::AgentState, net::KnownRecord, session::Session, tasks::Backoff};

/// How long a dial goes on alone once the recipient's node seems not to be running. Another of its addresses may yet work.
const LAST_CHANCE: Duration = Duration::from_millis(250);
/// A courier with nothing to do waits this long for more before it ends.
const LINGER: Duration = Duration::from_secs(10);

/// What one step has left to be written while the next one runs.
pub(super) type Writing<'a> = Option<BoxFuture<'a, Result<()>>>;

/// An agent's couriers, by recipient.
#[derive(Default)]
pub(crate) struct Couriers(Mutex<HashMap<Did, Arc<Courier>>>);

pub(super) struct Courier {
    pub(super) to: Did,
    /// Marked when there may be more to hand over.
    pub(super) work: watch::Sender<()>,
    /// Marked when the time for the mailboxes changes.
    pub(super) schedule: watch::Sender<Schedule>,
    /// The recipient has been heard from.
    heard: Notify,
    pub(super) files: Mutex<HashMap<MessageId, FileProgress>>,
    live: Mutex<LiveLane>,
    /// As the last [offer](Offer::is_for_member) was.
    is_for_member: AtomicBool,
    /// The recipient's node, while it does not answer.
    absent_node: Mutex<Option<Arc<AbsentNode>>>,
    /// Whether this has had to wait for a turn at dialling that node.
    takes_turns: AtomicBool,
    live_problem: Mutex<Option<Error>>,
    pub(super) mailbox_problems: Mutex<BTreeMap<LaneId, Error>>,
}

impl Couriers {
    pub(crate) fn nudge(&self, to: &Did) {
        self.0.lock().get(to).inspect(|courier| courier.heard.notify_one());
    }

    /// About how many bytes of a file have been handed over in this run.
    pub(crate) fn progress(&self, to: &Did, id: &MessageId) -> u64 {
        self.0
            .lock()
            .get(to)
            .and_then(|courier| courier.files.lock().get(id).map(FileProgress::bytes))
            .unwrap_or(0)
    }

    /// Why messages to `to` are waiting.
    pub(crate) fn problem(&self, to: &Did) -> Option<String> {
        let courier = self.0.lock().get(to)?.clone();
        let problems =
            [courier.live_problem.lock().clone(), courier.mailbox_problems.lock().values().last().cloned()];
        let problems: Vec<_> = problems.iter().flatten().map(Error::message).collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}

impl Mail {
    /// Has `agent` hand over whatever it holds for `to`.
    pub(crate) fn wake(self: &Arc<Self>, agent: &Arc<AgentState>, to: Did) {
        let mut couriers = agent.extension::<Couriers>().0.lock();
        let courier = couriers.entry(to).or_insert_with(|| {
            let courier = Arc::new(Courier {
                to,
                work: watch::Sender::new(()),
                schedule: watch::Sender::default(),
                heard: Notify::new(),
                files: Mutex::default(),
                live: Mutex::new(LiveLane::new(agent.did, to)),
                is_for_member: AtomicBool::new(false),
                absent_node: Mutex::default(),
                takes_turns: AtomicBool::new(false),
                live_problem: Mutex::default(),
                mailbox_problems: Mutex::default(),
            });
            let shared = self.clone();
            let owner = agent.clone();
            let running = courier.clone();
            agent.tasks.spawn(async move {
                tokio::select! {
                    () = running.keep_trying(&shared, &owner) => {}
                    () = shared.keep_depositing(&owner, &running) => {}
                }
            });
            courier
        });
        courier.work.send_replace(());
    }

    /// Makes one attempt to tell a sender that it is not let in. Its next try earns another.
    pub(super) fn send_refusals(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        sender: Arc<KnownRecord>,
        receipts: Vec<Receipt>,
    ) {
        let Ok(turn) = self.refusals.clone().try_acquire_owned() else { return };
        let shared = self.clone();
        let owner = agent.clone();
        agent.tasks.spawn(async move {
            let ask = Ask::Deliver(Parcel { receipts: receipts.clone(), ..Parcel::default() });
            let live = async { shared.sessions.connect_to(&owner, &sender).await?.ask(&ask).await };
            let _ = tokio::join!(live, shared.leave_receipts(&owner, &sender, receipts));
            drop(turn);
        });
    }
}

/// Ends once both have, whichever fails.
pub(super) async fn meanwhile<T>(writing: Writing<'_>, step: impl Future<Output = Result<T>>) -> Result<T> {
    let (written, result) = join(OptionFuture::from(writing), step).await;
    written.transpose().and(result)
}

impl Courier {
    async fn keep_trying(&self, mail: &Arc<Mail>, agent: &Arc<AgentState>) {
        let mut work = self.work.subscribe();
        loop {
            work.mark_unchanged();
            let Err(error) = self.drain(mail, agent).await else {
                if timeout(LINGER, work.changed()).await.is_err() {
                    let mut couriers = agent.extension::<Couriers>().0.lock();
                    if !work.has_changed().unwrap_or(false) {
                        couriers.remove(&self.to);
                        return;
                    }
                }
                continue;
            };
            tracing::debug!(agent = agent.name, to = %self.to, error = ?error.to_string(), "live delivery failed");
            *self.live_problem.lock() = Some(error);
            let absent_node = self.note_absence(mail);
            let node_answered = OptionFuture::from(absent_node.as_deref().map(AbsentNode::answered));
            let is_resting = self.is_for_member.load(Ordering::Relaxed) && self.is_stored(mail);
            let failed = if is_resting { Schedule::member_failed } else { Schedule::failed };
            let pause = self.reschedule(|schedule| failed(schedule, Instant::now(), rand::random()));
            if let Err(error) = self.close_live(mail, agent).await {
                tracing::debug!(%error, "the outbox was not told that the live channel has failed");
            }

            let new_work = async {
                sleep(Backoff::SHORTEST).await;
                work.changed().await
            };
            tokio::select! {
                () = self.rest(mail, pause, absent_node.as_deref()) => {}
                Some(()) = node_answered => {}
                () = self.heard.notified() => self.reschedule(Schedule::heard_from_recipient),
                _ = new_work, if !is_resting => {}
            }
        }
    }

    /// Waits until the next try.
    async fn rest(&self, mail: &Mail, mut pause: Duration, absent_node: Option<&AbsentNode>) {
        loop {
            mail.absent_nodes.pause(pause).await;
            let Some(node) = absent_node else { return };
            if mail.is_linked(self.to) {
                return;
            }
            let postpone = |schedule: &mut Schedule| {
                schedule.postpone(Instant::now(), rand::random(), &mut mail.shared_retries.lock())
            };
            let Some(longer) = self.reschedule(postpone) else { return };
            if !self.is_stored(mail) {
                self.takes_turns.store(true, Ordering::Relaxed);
                return node.turn(LONGEST_RETRY).await;
            }
            pause = longer;
        }
    }

    /// After a failed try: the recipient's node, if that is known and is what has failed.
    fn note_absence(&self, mail: &Mail) -> Option<Arc<AbsentNode>> {
        if mail.is_linked(self.to) {
            self.node_answered();
            return None;
        }
        let node = mail.absent_nodes.get(mail.resolver.cached(self.to)?.home.id);
        Some(self.absent_node.lock().insert(node).clone())
    }

    /// Has the couriers of that node's other agents try too.
    fn node_answered(&self) {
        self.takes_turns.store(false, Ordering::Relaxed);
        self.absent_node.lock().take().inspect(|node| node.wake_all());
    }

    /// Hands over messages, receipts and files, until nothing is left.
    async fn drain(&self, mail: &Arc<Mail>, agent: &Arc<AgentState>) -> Result<()> {
        let from = agent.did;
        let to = self.to;
        loop {
            let mut work = self.work.subscribe();
            self.drain_messages(mail, agent).await?;
            let Some(file) = mail.store.peek(move |db| outbox::next_file(db, from, to, 0)).await? else {
                self.files.lock().clear();
                self.worked();
                return Ok(());
            };
            if !file.accepted {
                continue;
            }
            let messages = async {
                while work.changed().await.is_ok() {
                    self.drain_messages(mail, agent).await?;
                }
                Result::<()>::Ok(())
            };
            tokio::select! {
                sent = Box::pin(mail.send_file(agent, self, file)) => sent?,
                failed = messages => failed?,
            }
        }
    }

    async fn drain_messages(&self, mail: &Arc<Mail>, agent: &Arc<AgentState>) -> Result<()> {
        self.live.lock().rewind();
        let mut writing = None;
        while let Some(left) = meanwhile(writing, self.offer(mail, agent)).await? {
            writing = left;
        }
        Ok(())
    }

    /// Hands over one parcel. `None` if there is nothing to send.
    async fn offer<'a>(
        &'a self,
        mail: &'a Arc<Mail>,
        agent: &'a Arc<AgentState>,
    ) -> Result<Option<Writing<'a>>> {
        let lane = *self.live.lock();
        let next_offer = || mail.store.read(move |db| lane.next_offer(db));
        let mut offer = next_offer().await?;
        let read_at = Instant::now();
        if offer.parcel.is_empty() {
            return Ok(None);
        }
        let is_linked = mail.is_linked(self.to);
        if !is_linked && let Some(first) = offer.parcel.messages.first().cloned() {
            let from = agent.did;
            let to = self.to;
            if let Some(name) = mail.store.peek(move |db| outside::name(db, from, to, &first)).await? {
                return Box::pin(self.carry(mail, agent, name)).await.map(|()| Some(None));
            }
        }
        self.reschedule(|schedule| schedule.offering(read_at, &offer.parcel, is_linked));
        // A dial can take long, and a message that waits for it can still be cancelled.
        if !is_linked {
            self.close_live(mail, agent).await?;
        }
        let is_for_member = offer.is_for_member;
        self.is_for_member.store(is_for_member, Ordering::Relaxed);
        let connected = tokio::select! {
            biased;
            connected = self.connect(mail, agent, is_for_member) => connected,
            never = self.end_grace_if_absent(mail) => match never {},
        };
        let session = match connected {
            Err(reason) if reason.code() == Code::Revoked => {
                let refused = lane.refuse(offer, &reason);
                self.settle(mail, agent, move |txn| refused.apply(txn, Path::Direct)).await?;
                return Ok(Some(None));
            }
            session => session?,
        };
        // Messages may have been cancelled while the recipient was being dialled.
        if read_at.elapsed() > Duration::from_millis(1) {
            offer = next_offer().await?;
        }
        let must_open = self.live.lock().must_open_for(&offer);
        if must_open {
            mail.store.write(move |txn| lane.open(txn)).await?;
            offer = next_offer().await?;
        }
        // Other mail has come meanwhile, and needs the full check of its recipient.
        if is_for_member && offer.parcel.has_mail() {
            return Ok(Some(None));
        }
        let writing = self.hand_over(mail, agent, &session, offer).await?;
        self.worked();
        Ok(Some(writing))
    }

    async fn close_live(&self, mail: &Arc<Mail>, agent: &Arc<AgentState>) -> Result<()> {
        let lane = *self.live.lock();
        self.settle(mail, agent, move |txn| lane.close(txn)).await?;
        self.live.lock().closed();
        Ok(())
    }

    /// Whether the recipient has mailboxes, and none has failed.
    fn is_stored(&self, mail: &Mail) -> bool {
        self.mailbox_problems.lock().is_empty()
            && mail.resolver.cached(self.to).is_some_and(|known| !known.mailboxes.is_empty())
    }

    async fn connect(&self, mail: &Arc<Mail>, agent: &AgentState, is_for_member: bool) -> Result<Session> {
        if let Some(known) = self.record_to_dial(mail).await {
            mail.trust.statuses.known(self.to)?;
            let dialled = Box::pin(mail.sessions.connect_to(agent, &known)).await;
            dialled.map_err(|error| error.about(format_args!("cannot reach {}", self.to)))?;
        }
        if is_for_member {
            return mail.sessions.connect_member(agent, self.to).await;
        }
        mail.sessions.connect(agent, self.to).await
    }

    /// The record whose addresses must answer before anything more is tried. Without one, the recipient is looked up
    /// again and again during the dial.
    async fn record_to_dial(&self, mail: &Mail) -> Option<Arc<KnownRecord>> {
        let known = mail.resolver.cached(self.to)?;
        if self.takes_turns.load(Ordering::Relaxed) && !mail.is_linked(self.to) {
            return Some(Box::pin(mail.resolver.newer(&known)).await.unwrap_or(known));
        }
        let is_stored = self.is_stored(mail);
        let has_mailbox_problem = !self.mailbox_problems.lock().is_empty();
        let may_look_up = has_mailbox_problem
            || self.reschedule(|schedule| schedule.take_lookup(Instant::now(), is_stored));
        (!may_look_up).then_some(known)
    }

    /// Runs beside a dial, which takes seconds to fail even when the recipient's node has stopped.
    async fn end_grace_if_absent(&self, mail: &Mail) -> Infallible {
        mail.net.absences.noticed(|| mail.resolver.cached(self.to).map(|known| known.home.id)).await;
        sleep(LAST_CHANCE).await;
        self.reschedule(|schedule| schedule.recipient_is_absent(Instant::now()));
        std::future::pending().await
    }

    fn reschedule<T: Default>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let mut output = T::default();
        self.schedule.send_if_modified(|schedule| {
            let before = schedule.mailboxes_from();
            output = change(schedule);
            schedule.mailboxes_from() != before
        });
        output
    }

    /// Notes that the live channel works, so the mailboxes can rest.
    pub(super) fn worked(&self) {
        self.reschedule(Schedule::worked);
        self.node_answered();
        *self.live_problem.lock() = None;
        self.mailbox_problems.lock().clear();
    }

    /// Returns the writing of the answer, if the next offer need not wait for it.
    async fn hand_over<'a>(
        &'a self,
        mail: &'a Arc<Mail>,
        agent: &'a Arc<AgentState>,
        session: &Session,
        offer: Offer,
    ) -> Result<Writing<'a>> {
        let pair = (agent.did, self.to);
        let path = session.path();
        let has_messages = !offer.parcel.messages.is_empty();
        let sent = self.live.lock().sending(&offer);
        let parcel = Parcel { token: agent.token_for(self.to), ..offer.parcel };
        let (answer, token) = match session.ask(&Ask::Deliver(parcel)).await {
            Ok(Reply::Receipts(receipts, deferred, token)) => (Ok(Answer { receipts, deferred }), token),
            Ok(_) => (Err(unexpected()), None),
            Err(error) => (Err(error), None),
        };
        let (settlement, next) = self.live.lock().answered(sent, answer)?;
        let settled = self.settle(mail, agent, move |txn| {
            if has_messages {
                intake::keep_token(txn, pair, token)?;
            }
            settlement.apply(txn, path)
        });
        match next {
            Next::OfferNow => Ok(Some(settled.boxed())),
            Next::OfferAfterSync => settled.await.map(|()| None),
            Next::Wait(reason) => settled.await.and(Err(reason)),
        }
    }

    pub(super) async fn settle(
        &self,
        mail: &Arc<Mail>,
        agent: &Arc<AgentState>,
        rule: impl FnOnce(&mut Txn<'_>) -> Result<Vec<outbox::Entry>> + Send + 'static,
    ) -> Result<()> {
        let shared = mail.clone();
        let agent = agent.clone();
        mail.store.write_then(rule, move |changed| shared.announce_changes(&agent, changed)).await.map(drop)
    }
}
