//! Deciding what to do with each message that arrives: take it, hold it, or answer it again.

use std::time::Duration;

use keryx_identity::{Did, Timestamp};
use minicbor::{Decode, Encode};

use super::{BY_ID, MAIL, Mail, TOTALS, Totals, cursor::Cursor, owe};
use crate::{
    Code, Content, Error, Message, MessageId, Outcome, Path, Position, Receipt, Result, StreamId,
    store::{Table, Txn},
};

/// No sender asks for more than 30 days, so a later expiry cannot pin rows for ever.
const LONGEST_WAIT: Duration = Duration::from_hours(32 * 24);
/// A cursor outlives its stream by one to two of these, in case the clock steps back.
const DAY: Duration = Duration::from_hours(24);

/// By recipient, sender and stream.
const CURSORS: Table<(Did, Did, StreamId), Cursor> = Table::new(0x23);
/// Messages that came early: by recipient, sender, what they wait for, and their own position.
const HELD: Table<(Did, Did, Position, Position), Mail> = Table::new(0x24);
const TIMERS: Table<(Timestamp, Did, Did, Position), Timer> = Table::new(0x25);

#[derive(Encode, Decode)]
#[cbor(flat)]
enum Timer {
    /// The message at this position stops waiting for that one.
    #[n(0)]
    Release(#[n(0)] Position),
    /// The stream's cursor is forgotten.
    #[n(1)]
    Forget,
}

/// What the recipient's policy says of a sender.
#[derive(Debug, Clone)]
pub enum Admission {
    /// Its messages are taken.
    Allowed {
        /// The most that all allowed senders may have in the inbox.
        quota: u64,
    },
    /// Its messages are taken under a separate quota, so strangers cannot crowd out the allowed.
    Stranger {
        /// The most that all strangers may have in the inbox.
        quota: u64,
    },
    /// Its messages are refused, and nothing is written.
    Refused(Error),
}

/// Who sent messages to whom, and how.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// The sender.
    pub from: Did,
    /// The recipient.
    pub to: Did,
    /// The way they came.
    pub path: Path,
    /// The policy's word on the sender.
    pub admission: Admission,
    /// The largest body that the recipient takes.
    pub max_body: usize,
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
}

/// Takes in messages.
pub fn receive(
    txn: &mut Txn<'_>,
    arrival: &Arrival,
    messages: Vec<Message>,
    now: Timestamp,
) -> Result<Intake> {
    let Arrival { from, to, path, .. } = *arrival;
    let mut desk = Desk::new(txn, to, from, now)?;
    let mut intake = Intake::default();
    for message in messages {
        let position = message.position;
        if let Some(known) = desk.known(position)? {
            intake.receipts.extend(known);
            continue;
        }
        let (stranger, quota) = match admit(arrival, &message) {
            Ok(terms) => terms,
            Err(reason) => {
                intake.receipts.push(Receipt {
                    position,
                    outcome: Outcome::Refused(reason),
                    path: Some(path),
                });
                continue;
            }
        };
        let (class, weight) = (usize::from(stranger), message.content.weight());
        let waits_for = desk.waits_for(&message)?;
        // Only early messages compete with those held, so the one they all wait for always fits.
        let used = desk.totals.taken[class] + waits_for.map_or(0, |_| desk.totals.held[class]);
        if used + weight > quota {
            intake.deferred = Some(Code::StorageFull.because("the recipient's inbox is full"));
            break;
        }
        let mail = Mail { from, path, message, stranger };
        match waits_for {
            Some(earlier) => desk.hold(earlier, &mail)?,
            None => {
                intake.receipts.push(desk.take(&mail)?);
                intake.released |= desk.release_after(position)?;
            }
        }
    }
    intake.delivered = desk.close();
    Ok(intake)
}

/// Runs up to `limit` timers that are due. Returns how many ran, and each recipient and sender
/// whose waiting messages were let in.
pub fn sweep(txn: &mut Txn<'_>, now: Timestamp, limit: usize) -> Result<(usize, Vec<(Did, Did)>)> {
    let due = TIMERS.due(txn, now, limit)?;
    let mut released = Vec::new();
    for (key @ (time, agent, sender, position), timer) in &due {
        TIMERS.delete(txn, key);
        match timer {
            Timer::Release(earlier) => {
                let Some(mail) = HELD.get(txn, &(*agent, *sender, *earlier, *position))? else { continue };
                let mut desk = Desk::new(txn, *agent, *sender, now)?;
                desk.release(*earlier, &mail)?;
                desk.release_after(*position)?;
                desk.close();
                released.push((*agent, *sender));
            }
            Timer::Forget => {
                let key = (*agent, *sender, position.stream);
                if CURSORS.get(txn, &key)?.is_some_and(|cursor| cursor.keep_until <= *time) {
                    CURSORS.delete(txn, &key);
                }
            }
        }
    }
    Ok((due.len(), released))
}

fn admit(arrival: &Arrival, message: &Message) -> Result<(bool, u64)> {
    let terms = match &arrival.admission {
        Admission::Allowed { quota } => (false, *quota),
        Admission::Stranger { quota } => (true, *quota),
        Admission::Refused(reason) => return Err(reason.clone()),
    };
    let Content { body, content_type } = &message.content;
    if body.len() > arrival.max_body || content_type.len() > Content::MAX_TYPE {
        let cause = format!("the recipient takes messages of up to {} bytes", arrival.max_body);
        return Err(Code::TooLarge.because(cause));
    }
    // No cursor can move past the last sequence, so it could be delivered again and again.
    if message.position.sequence == u64::MAX {
        return Err(Code::InvalidInput.because("the message's sequence is out of range"));
    }
    Ok(terms)
}

/// One recipient's dealings with one sender, within a transaction.
struct Desk<'t, 'b> {
    txn: &'t mut Txn<'b>,
    agent: Did,
    sender: Did,
    now: Timestamp,
    totals: Totals,
    first_order: u64,
    changed: bool,
}

impl<'t, 'b> Desk<'t, 'b> {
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

    /// For a position that the cursor has passed, the receipt that it earns again, if any.
    fn known(&self, position: Position) -> Result<Option<Option<Receipt>>> {
        let cursor = self.cursor(position.stream)?;
        if position.sequence >= cursor.next {
            return Ok(None);
        }
        let outcome = match cursor.outcome(position.sequence) {
            _ if BY_ID.get(self.txn, &(self.agent, self.id(position)))?.is_some() => Some(Outcome::Delivered),
            // Only an acknowledgement takes a message out of the inbox.
            Some(Outcome::Delivered) => Some(Outcome::Processed),
            other => other,
        };
        Ok(Some(outcome.map(|outcome| Receipt { position, outcome, path: None })))
    }

    fn waits_for(&self, message: &Message) -> Result<Option<Position>> {
        let Some(after) = message.after.filter(|after| after.until > self.now) else { return Ok(None) };
        Ok((self.cursor(after.position.stream)?.next <= after.position.sequence).then_some(after.position))
    }

    fn hold(&mut self, earlier: Position, mail: &Mail) -> Result<()> {
        let (message, key) = (&mail.message, (self.agent, self.sender, earlier, mail.message.position));
        if HELD.get(self.txn, &key)?.is_none() {
            let until = message.after.map_or(self.now, |after| after.until).min(self.now + LONGEST_WAIT);
            HELD.put(self.txn, &key, mail);
            TIMERS.put(
                self.txn,
                &(until, self.agent, self.sender, message.position),
                &Timer::Release(earlier),
            );
            self.totals.held[usize::from(mail.stranger)] += message.content.weight();
            self.changed = true;
        }
        Ok(())
    }

    /// Moves the cursor past a message whose turn it is, and delivers it unless it has expired.
    fn take(&mut self, mail: &Mail) -> Result<Receipt> {
        let (message, position) = (&mail.message, mail.message.position);
        let delivered = message.expires > self.now;
        let mut cursor = self.cursor(position.stream)?;
        cursor.pass(position.sequence, delivered);
        let needed = message.link().until.clamp(self.now, self.now + LONGEST_WAIT) + DAY;
        if cursor.keep_until < needed {
            cursor.keep_until = needed + DAY;
            let key =
                (cursor.keep_until, self.agent, self.sender, Position { sequence: u64::MAX, ..position });
            TIMERS.put(self.txn, &key, &Timer::Forget);
        }
        CURSORS.put(self.txn, &(self.agent, self.sender, position.stream), &cursor);
        if delivered {
            let (id, order) = (self.id(position), self.totals.next_order);
            MAIL.put(self.txn, &(self.agent, order), mail);
            BY_ID.put(self.txn, &(self.agent, id), &order);
            self.totals.next_order += 1;
            self.totals.taken[usize::from(mail.stranger)] += message.content.weight();
            self.changed = true;
        }
        let outcome = if delivered { Outcome::Delivered } else { Outcome::Expired };
        Ok(Receipt { position, outcome, path: Some(mail.path) })
    }

    /// Lets in whatever waited for `passed` or for something before it, and so on down the chain.
    fn release_after(&mut self, passed: Position) -> Result<bool> {
        let (mut streams, mut released) = (vec![passed.stream], false);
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

    fn release(&mut self, earlier: Position, mail: &Mail) -> Result<()> {
        let position = mail.message.position;
        HELD.delete(self.txn, &(self.agent, self.sender, earlier, position));
        let held = &mut self.totals.held[usize::from(mail.stranger)];
        *held = held.saturating_sub(mail.message.content.weight());
        self.changed = true;
        if self.known(position)?.is_none() {
            let receipt = self.take(mail)?;
            owe(self.txn, self.agent, self.sender, &[receipt], self.now)?;
        }
        Ok(())
    }
}
