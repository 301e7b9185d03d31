//! The users' own names for events, which make publishing one again harmless.
//!
//! The outbox's keys would not do: a second try would go to those who have subscribed since the first.

use std::time::Duration;

use keryx_identity::{Did, Hash, Timestamp, cbor};

use super::{Event, Publisher, Receipt};
use crate::{
    Code, Result,
    store::{Read, Table, Txn},
};

/// As for the key of a message.
const KEY_LASTS: Duration = Duration::from_hours(7 * 24);
/// With each event. More than one, so that old keys go faster than new ones come.
const KEYS_CLEARED: usize = 8;

/// By agent and key: the event's fingerprint, and what came of it.
const KEYS: Table<(Did, Hash), (Hash, Receipt)> = Table::inherited(0xa4);
/// By agent, expiry and key.
const TIMERS: Table<(Did, Timestamp, Hash), ()> = Table::inherited(0xa5);

impl Publisher<'_, '_> {
    /// What came of an event whose key has been used. It fails if that was for another event.
    pub fn earlier(&self, event: &Event) -> Result<Option<Receipt>> {
        let Some(key) = &event.key else { return Ok(None) };
        match KEYS.get(self.txn, &(self.agent, Hash::of(key.as_bytes())))? {
            Some((_, receipt)) if receipt.sent_at + KEY_LASTS <= self.now => Ok(None),
            Some((first, _)) if first != fingerprint(event) => {
                Err(Code::InvalidInput.because("this key already names an event with another body or topic"))
            }
            row => Ok(row.map(|(_, receipt)| receipt)),
        }
    }

    pub(super) fn remember(&mut self, event: &Event, receipt: &Receipt) -> Result<()> {
        self.clear_old_keys()?;
        if let Some(key) = &event.key {
            put(self.txn, (self.agent, Hash::of(key.as_bytes())), &(fingerprint(event), receipt.clone()));
        }
        Ok(())
    }

    fn clear_old_keys(&mut self) -> Result<()> {
        for (timer @ (_, until, key), ()) in TIMERS.list(self.txn, &self.agent, &(), KEYS_CLEARED)? {
            if until > self.now {
                break;
            }
            TIMERS.delete(self.txn, &timer);
            // The key may have been used again since it ran out.
            let row = KEYS.get(self.txn, &(self.agent, key))?;
            if row.is_some_and(|(_, last)| last.sent_at + KEY_LASTS <= until) {
                KEYS.delete(self.txn, &(self.agent, key));
            }
        }
        Ok(())
    }
}

pub(super) fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<()> {
    KEYS.scan(other, &agent, &(), |key, row| {
        put(txn, key, &row);
        Ok(true)
    })
}

fn put(txn: &mut Txn<'_>, (agent, key): (Did, Hash), row: &(Hash, Receipt)) {
    KEYS.put(txn, &(agent, key), row);
    TIMERS.put(txn, &(agent, row.1.sent_at + KEY_LASTS, key), &());
}

fn fingerprint(event: &Event) -> Hash {
    Hash::of(&cbor::to_vec(&event.content))
}
