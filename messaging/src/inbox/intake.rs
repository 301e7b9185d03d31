//! Deciding what to do with each message that arrives: take it, hold it, or answer it again.

use std::time::Duration;

use keryx_identity::{Did, Hash, Timestamp, cbor};
use minicbor::{Decode, Encode};

use super::{
    Arrival, BY_ID, MAIL, Mail, SenderStatus, THREADS, TOTALS, Totals,
    calls::{CALLS, REPLIES, keep_reply},
    charges,
    cursor::Cursor,
    files::{TRANSFERS, abandon},
    groups::PACKETS,
    owe,
};
use crate::{
    Callee, Content, Error, HeldChunks, Message, MessageId, Outcome, Path, Position, Receipt, Result,
    StreamId, jobs, journal,
    store::{Table, Txn},
};

/// No sender asks for more than 30 days, so a later expiry cannot pin rows for ever.
const LONGEST_WAIT: Duration = Duration::from_hours(32 * 24);
/// A cursor outlives its stream by one to two of these, in case the clock steps back.
const DAY: Duration = Duration::from_hours(24);
/// What a stranger's expired or refused message counts for while its cursor and receipt are kept.
const TRACE_BYTES: u64 = 256;

/// By recipient, sender and stream.
pub(super) const CURSORS: Table<(Did, Did, StreamId), Cursor> = Table::of_agent(0x23);
/// Messages that came early: by recipient, sender, what they wait for, and their own position.
const HELD: Table<(Did, Did, Position, Position), Mail> = Table::of_agent(0x24);
/// By time, recipient, sender, and the timer's own hash.
const TIMERS: Table<(Timestamp, Did, Did, Hash), Timer> = Table::of_agent(0x25);

#[derive(Encode, Decode)]
#[cbor(flat)]
enum Timer {
    /// The message at the second position stops waiting for the first.
    #[n(0)]
    Release(#[n(0)] Position, #[n(1)] Position),
    #[n(1)]
    ForgetStream(#[n(0)] StreamId),
    #[n(2)]
    ForgetThread(#[n(0)] MessageId),
    #[n(3)]
    AbandonFile(#[n(0)] Position),
    #[n(4)]
    ForgetReply(#[n(0)] MessageId),
    /// The message at this position stops counting for [`TRACE_BYTES`].
    #[n(5)]
    ForgetTrace(#[n(0)] Position),
}

/// What the timers did.
#[derive(Debug, Default)]
pub struct Swept {
    /// How many ran.
    pub count: usize,
    /// Each recipient and sender whose waiting messages were let in.
    pub released: Vec<(Did, Did)>,
    /// Each recipient and file that expired before it was whole.
    pub abandoned: Vec<(Did, MessageId)>,
}

/// What came of an arrival.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Intake {
    /// For the messages that arrived. One that waits behind a gap has none yet.
    pub receipts: Vec<Receipt>,
    /// Whether the inbox gained a message.
    pub delivered: bool,
    /// Whether messages that had been waiting were let in, and their receipts are now owed.
    pub released: bool,
    /// Why some messages were left with the sender or the mailbox, to be offered again.
    pub deferred: Option<Error>,
    /// The incomplete files that their sender has cancelled.
    pub abandoned: Vec<MessageId>,
}

/// Takes in messages.
pub fn receive(
    txn: &mut Txn<'_>,
    arrival: &Arrival,
    messages: Vec<Message>,
    now: Timestamp,
) -> Result<Intake> {
    let Arrival { from, to, path, .. } = *arrival;
    if let SenderStatus::Deferred(reason) = &arrival.admission {
        return Ok(Intake { deferred: messages.first().map(|_| reason.clone()), ..Intake::default() });
    }
    let mut intake = Intake::default();
    for position in messages.iter().filter(|message| message.is_placeholder()).map(|message| message.position)
    {
        intake.abandoned.extend(abandon(txn, to, from, position)?.then(|| position.id(&from, &to)));
    }
    let mut desk = SenderIntake::new(txn, to, from, now)?;
    for mut message in messages {
        let position = message.position;
        let arrival = &arrival.of(desk.txn, &message.content)?;
        let is_packet = message.content.packet_of().is_some();
        let refused = |reason| Receipt { position, outcome: Outcome::Refused(reason), path: Some(path) };
        let mut refusal = arrival.refusal(desk.txn, &message, desk.files_beside(&message)?)?;
        if let Some(known) = desk.known(position)? {
            refusal = match known.as_ref().map(|known| &known.outcome) {
                Some(Outcome::Receiving(_)) => arrival.not_allowed(),
                // The cursor does not say why it stepped over a message.
                Some(Outcome::Expired) => refusal,
                _ => None,
            };
            intake.receipts.extend(refusal.map(refused).or(known));
            continue;
        }
        let void = refusal.is_some();
        intake.receipts.extend(refusal.map(refused));
        if void {
            // A live sender links its later messages anew. One that is away cannot.
            if path != Path::Mailbox
                || !matches!(arrival.admission, SenderStatus::Allowed | SenderStatus::Stranger)
            {
                continue;
            }
            message.content = Content::default();
        }
        let stranger = !matches!(arrival.admission, SenderStatus::Allowed);
        let waits_for = desk.waits_for(&message)?;
        let leaves_trace = stranger && (void || is_packet || message.expires <= now);
        let class = usize::from(stranger);
        // Only those that add to what is held compete with it, so the one they all wait for always fits.
        let held = if waits_for.is_some() || leaves_trace { desk.totals.held[class] } else { 0 };
        intake.deferred = arrival.lack_of_room(desk.totals.taken[class] + held, message.content.weight());
        if is_packet && intake.deferred.is_none() {
            intake.deferred = arrival.lack_of_room_for_files(desk.totals.files);
        }
        if intake.deferred.is_some() {
            break;
        }
        let mail = Mail { from, path, message, stranger, void, in_group: None };
        match waits_for {
            Some(earlier) => desk.hold(earlier, &mail)?,
            None => {
                intake.receipts.extend(desk.take(&mail)?);
                intake.released |= desk.release_after(position)?;
            }
        }
    }
    intake.delivered = desk.close();
    Ok(intake)
}

/// Has the reply to a durable call [kept](super::kept_reply) apart from the inbox, for a month past
/// the call's expiry.
pub fn expect_reply(
    txn: &mut Txn<'_>,
    agent: Did,
    peer: Did,
    call: MessageId,
    expires: Timestamp,
) -> Result<()> {
    if REPLIES.get(txn, &(agent, peer, call))?.is_none() {
        REPLIES.put(txn, &(agent, peer, call), &None);
        SenderIntake::new(txn, agent, peer, expires)?
            .set_timer(expires + LONGEST_WAIT, &Timer::ForgetReply(call));
    }
    Ok(())
}

/// Runs up to `limit` timers that are due.
pub fn sweep(txn: &mut Txn<'_>, now: Timestamp, limit: usize) -> Result<Swept> {
    let mut swept = Swept::default();
    for (key @ (time, agent, sender, _), timer) in TIMERS.due(txn, now, limit)? {
        TIMERS.delete(txn, &key);
        swept.count += 1;
        match timer {
            Timer::Release(earlier, position) => {
                let Some(mail) = HELD.get(txn, &(agent, sender, earlier, position))? else { continue };
                let mut desk = SenderIntake::new(txn, agent, sender, now)?;
                desk.release(earlier, &mail)?;
                desk.release_after(position)?;
                desk.close();
                swept.released.push((agent, sender));
            }
            Timer::ForgetStream(stream) => {
                if CURSORS.get(txn, &(agent, sender, stream))?.is_some_and(|cursor| cursor.keep_until <= time)
                {
                    CURSORS.delete(txn, &(agent, sender, stream));
                }
            }
            Timer::ForgetThread(id) => THREADS.delete(txn, &(agent, id)),
            Timer::ForgetReply(id) => REPLIES.delete(txn, &(agent, sender, id)),
            Timer::ForgetTrace(_) => {
                let mut desk = SenderIntake::new(txn, agent, sender, now)?;
                desk.unhold(true, TRACE_BYTES);
                desk.close();
            }
            Timer::AbandonFile(position) => {
                swept.abandoned.extend(
                    abandon(txn, agent, sender, position)?.then(|| (agent, position.id(&sender, &agent))),
                );
            }
        }
    }
    Ok(swept)
}

/// One recipient's dealings with one sender, within a transaction.
struct SenderIntake<'t, 'b> {
    txn: &'t mut Txn<'b>,
    agent: Did,
    sender: Did,
    now: Timestamp,
    totals: Totals,
    first_order: u64,
    changed: bool,
}

impl<'t, 'b> SenderIntake<'t, 'b> {
    fn new(txn: &'t mut Txn<'b>, agent: Did, sender: Did, now: Timestamp) -> Result<Self> {
        let totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
        Ok(Self { txn, agent, sender, now, first_order: totals.next_order, totals, changed: false })
    }

    /// Returns whether the inbox gained a message.
    fn close(self) -> bool {
        if self.changed {
            TOTALS.put(self.txn, &self.agent, &self.totals);
        }
        self.totals.next_order > self.first_order
    }

    fn cursor(&self, stream: StreamId) -> Result<Cursor> {
        Ok(CURSORS.get(self.txn, &(self.agent, self.sender, stream))?.unwrap_or_default())
    }

    fn id(&self, position: Position) -> MessageId {
        position.id(&self.sender, &self.agent)
    }

    fn set_timer(&mut self, time: Timestamp, timer: &Timer) {
        TIMERS.put(self.txn, &(time, self.agent, self.sender, Hash::of(&cbor::to_vec(timer))), timer);
    }

    /// For a position that the cursor has passed, the receipt that it earns again, if any.
    fn known(&self, position: Position) -> Result<Option<Option<Receipt>>> {
        let cursor = self.cursor(position.stream)?;
        if position.sequence >= cursor.next {
            return Ok(None);
        }
        let key = (self.agent, self.id(position));
        let outcome = match cursor.outcome(position.sequence) {
            _ if BY_ID.get(self.txn, &key)?.is_some() => {
                Some(TRANSFERS.get(self.txn, &key)?.map_or(Outcome::Delivered, Outcome::Receiving))
            }
            // Only an acknowledgement takes a message out of the inbox.
            Some(Outcome::Delivered) => Some(Outcome::Processed),
            other => other,
        };
        Ok(Some(outcome.map(|outcome| Receipt { position, outcome, path: None })))
    }

    /// The size of the files that are taken or waiting, but for a waiting copy of this message.
    fn files_beside(&self, message: &Message) -> Result<u64> {
        let mut all = self.totals.files + self.totals.held_files;
        if message.content.file.is_some()
            && let Some(after) = message.after
            && let Some(copy) =
                HELD.get(self.txn, &(self.agent, self.sender, after.position, message.position))?
        {
            all = all.saturating_sub(charges(&copy.message.content).1);
        }
        Ok(all)
    }

    fn waits_for(&self, message: &Message) -> Result<Option<Position>> {
        let Some(after) = message.after.filter(|after| after.until > self.now) else { return Ok(None) };
        Ok((self.cursor(after.position.stream)?.next <= after.position.sequence).then_some(after.position))
    }

    fn hold(&mut self, earlier: Position, mail: &Mail) -> Result<()> {
        let message = &mail.message;
        let key = (self.agent, self.sender, earlier, mail.message.position);
        if HELD.get(self.txn, &key)?.is_none() {
            let until = message.after.map_or(self.now, |after| after.until).min(self.now + LONGEST_WAIT);
            HELD.put(self.txn, &key, mail);
            self.set_timer(until, &Timer::Release(earlier, message.position));
            self.totals.held[usize::from(mail.stranger)] += message.content.weight();
            self.totals.held_files += charges(&message.content).1;
            self.changed = true;
        }
        Ok(())
    }

    /// Moves the cursor past a message whose turn it is, and delivers it unless it has expired or
    /// was refused.
    fn take(&mut self, mail: &Mail) -> Result<Option<Receipt>> {
        let message = &mail.message;
        let position = mail.message.position;
        let delivered = message.expires > self.now && !mail.void && !message.is_placeholder();
        let mut cursor = self.cursor(position.stream)?;
        cursor.pass(position.sequence, delivered);
        let needed = message.link().until.clamp(self.now, self.now + LONGEST_WAIT) + DAY;
        if cursor.keep_until < needed {
            cursor.keep_until = needed + DAY;
            self.set_timer(cursor.keep_until, &Timer::ForgetStream(position.stream));
        }
        CURSORS.put(self.txn, &(self.agent, self.sender, position.stream), &cursor);
        // It never stays in the inbox, so nothing else keeps strangers from filling the disk with cursors.
        if mail.stranger && (!delivered || message.content.packet_of().is_some()) {
            self.totals.held[1] += TRACE_BYTES;
            self.changed = true;
            self.set_timer(cursor.keep_until, &Timer::ForgetTrace(position));
        }
        if delivered {
            jobs::answered(self.txn, self.agent, self.sender, &message.content, self.now)?;
        }
        let outcome = match delivered {
            true if keep_reply(self.txn, self.agent, mail)? => Outcome::Processed,
            true => self.shelve(mail)?,
            false => Outcome::Expired,
        };
        Ok((!mail.void).then_some(Receipt { position, outcome, path: Some(mail.path) }))
    }

    fn shelve(&mut self, mail: &Mail) -> Result<Outcome> {
        let message = &mail.message;
        let id = mail.id(self.agent);
        let order = self.totals.next_order;
        match message.content.call {
            Some(Callee::Group(_)) => PACKETS.put(self.txn, &(self.agent, order), mail),
            Some(_) => {
                let started = jobs::may_have_run(self.txn, self.agent, message, self.now)?;
                CALLS.put(self.txn, &(self.agent, order), &(mail.clone(), started));
            }
            None => MAIL.put(self.txn, &(self.agent, order), mail),
        }
        if message.content.is_job() {
            jobs::arrived(self.txn, self.agent, self.sender, order, message)?;
        }
        BY_ID.put(self.txn, &(self.agent, id), &order);
        self.totals.next_order += 1;
        let (as_message, as_file) = charges(&message.content);
        self.totals.taken[usize::from(mail.stranger)] += as_message;
        self.totals.files += as_file;
        self.changed = true;
        if let Some(thread) = message.content.thread {
            THREADS.put(self.txn, &(self.agent, id), &thread);
            self.set_timer(self.now + LONGEST_WAIT, &Timer::ForgetThread(id));
        }
        if message.content.file.is_none() {
            if message.content.call.is_none() {
                journal::record_received(self.txn, self.agent, &mail.for_journal(self.agent), self.now)?;
            }
            return Ok(Outcome::Delivered);
        }
        TRANSFERS.put(self.txn, &(self.agent, id), &HeldChunks::default());
        self.set_timer(message.expires.min(self.now + LONGEST_WAIT), &Timer::AbandonFile(message.position));
        Ok(Outcome::Receiving(HeldChunks::default()))
    }

    /// Lets in whatever waited for `passed` or for something before it, and so on down the chain.
    fn release_after(&mut self, passed: Position) -> Result<bool> {
        let mut streams = vec![passed.stream];
        let mut released = false;
        while self.totals.held != [0, 0]
            && let Some(stream) = streams.last().copied()
        {
            let next = self.cursor(stream)?.next;
            let first = HELD.list(self.txn, &(self.agent, self.sender, stream), &(), 1)?.pop();
            let Some(((_, _, earlier, position), mail)) = first.filter(|(key, _)| key.2.sequence < next)
            else {
                streams.pop();
                continue;
            };
            self.release(earlier, &mail)?;
            released = true;
            if position.stream != stream {
                // The rest of the older stream goes first.
                streams.insert(0, position.stream);
            }
        }
        Ok(released)
    }

    fn unhold(&mut self, stranger: bool, weight: u64) {
        let held = &mut self.totals.held[usize::from(stranger)];
        *held = held.saturating_sub(weight);
        self.changed = true;
    }

    fn release(&mut self, earlier: Position, mail: &Mail) -> Result<()> {
        let position = mail.message.position;
        HELD.delete(self.txn, &(self.agent, self.sender, earlier, position));
        self.unhold(mail.stranger, mail.message.content.weight());
        self.totals.held_files = self.totals.held_files.saturating_sub(charges(&mail.message.content).1);
        if self.known(position)?.is_none() {
            let receipt = self.take(mail)?;
            owe(self.txn, self.agent, self.sender, receipt.as_slice(), self.now)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keryx_identity::AgentKey;

    use super::*;
    use crate::{Code, Manifest, inbox::Room};

    const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);

    #[test]
    fn files_that_wait_behind_a_gap_count_against_the_quota_once_each() {
        let did = |seed| AgentKey::from_seed(&[seed; 32]).did();
        let room = Room { allowed: 9000, strangers: 0, body: 0, file: 4000, files: 10_000, disk: u64::MAX };
        let arrival = Arrival {
            from: did(1),
            to: did(0),
            path: Path::Direct,
            admission: SenderStatus::Allowed,
            room,
            was_sent: crate::outbox::was_sent,
        };
        let message = |sequence, file, after| Message {
            position: Position { stream: StreamId::from_bytes([1; 16]), sequence },
            after,
            sent_at: NOW,
            expires: NOW + DAY,
            content: Content { file, ..Content::default() },
            cancelled: None,
        };
        let first = message(0, None, None);
        let manifest = Manifest { name: "a".into(), size: 4000, hashes: [0; 32][..].into() };
        let files =
            [1, 2, 2, 3].map(|sequence| message(sequence, Some(manifest.clone()), Some(first.link())));
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        let refused = receive(&mut txn, &arrival, files.into(), NOW).unwrap().receipts;
        assert!(matches!(&refused[..], [Receipt { position, outcome: Outcome::Refused(why), .. }]
            if position.sequence == 3 && why.code() == Code::StorageFull));

        assert!(receive(&mut txn, &arrival, vec![first], NOW).unwrap().released);
        let totals = TOTALS.get(&txn, &did(0)).unwrap().unwrap();
        assert!((8000..=room.files).contains(&totals.files) && totals.held_files == 0);
    }

    #[test]
    fn strangers_expired_messages_take_up_their_quota_and_keep_no_other_out() {
        let did = |seed| AgentKey::from_seed(&[seed; 32]).did();
        let room =
            Room { allowed: 0, strangers: 10 * TRACE_BYTES, body: 0, file: 0, files: 0, disk: u64::MAX };
        let offer = |txn: &mut Txn<'_>, sender: u8, expires: Timestamp| {
            let arrival = Arrival {
                from: did(sender),
                to: did(0),
                path: Path::Direct,
                admission: SenderStatus::Stranger,
                room,
                was_sent: crate::outbox::was_sent,
            };
            let position = Position { stream: StreamId::from_bytes([sender; 16]), sequence: 0 };
            let message = Message {
                position,
                after: None,
                sent_at: NOW,
                expires,
                content: Content::default(),
                cancelled: None,
            };
            receive(txn, &arrival, vec![message], NOW).unwrap()
        };
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        let taken = (1..100).filter(|sender| offer(&mut txn, *sender, NOW).deferred.is_none()).count();
        assert_eq!((taken, CURSORS.list(&txn, &(), &(), 100).unwrap().len()), (10, 10));
        assert!(offer(&mut txn, 100, NOW + DAY).delivered);

        sweep(&mut txn, NOW + 2 * DAY, 100).unwrap();
        assert_eq!(TOTALS.get(&txn, &did(0)).unwrap().unwrap().held, [0, 0]);
    }
}
