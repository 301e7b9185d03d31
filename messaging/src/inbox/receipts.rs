//! Receipts that a recipient still has to hand over, kept until a sender or its mailbox has them.

use std::time::Duration;

use keryx_identity::{Did, Timestamp};

use crate::{
    Outcome, Parcel, Position, Receipt, Result,
    store::{Read, Table, Txn},
};

/// As long as a sender with the default expiry remembers its message.
const KEEP: Duration = Duration::from_hours(14 * 24);

/// By recipient, sender and message, with the time to give up.
const OWED: Table<(Did, Did, Position), (Receipt, Timestamp)> = Table::of_agent(0x27);

/// Notes receipts that `agent` owes `sender`.
pub fn owe(txn: &mut Txn<'_>, agent: Did, sender: Did, receipts: &[Receipt], now: Timestamp) -> Result<()> {
    // A sender asks how a file stands when it can; only an end is worth keeping for it.
    for receipt in receipts.iter().filter(|receipt| !matches!(receipt.outcome, Outcome::Receiving(_))) {
        let key = (agent, sender, receipt.position);
        let held = OWED.get(txn, &key)?;
        if held.is_none_or(|(held, _)| held.outcome != receipt.outcome && held.outcome != Outcome::Processed)
        {
            OWED.put(txn, &key, &(receipt.clone(), now + KEEP));
        }
    }
    Ok(())
}

/// One batch of the receipts that `agent` owes `sender`, from the position `start`.
pub fn owed(db: &dyn Read, agent: Did, sender: Did, start: Option<Position>) -> Result<Vec<Receipt>> {
    let rows = match start {
        Some(start) => OWED.list(db, &(agent, sender), &start, Parcel::MAX_ITEMS)?,
        None => OWED.list(db, &(agent, sender), &(), Parcel::MAX_ITEMS)?,
    };
    Ok(rows.into_iter().map(|(_, (receipt, _))| receipt).collect())
}

/// Forgets receipts that were handed over, but not a later word on the same message.
pub fn paid(txn: &mut Txn<'_>, agent: Did, sender: Did, receipts: &[Receipt]) -> Result<()> {
    for receipt in receipts {
        let key = (agent, sender, receipt.position);
        if OWED.get(txn, &key)?.is_some_and(|(held, _)| held == *receipt) {
            OWED.delete(txn, &key);
        }
    }
    Ok(())
}

/// Forgets receipts that are too old to matter, and returns each recipient and sender with others.
pub fn debts(txn: &mut Txn<'_>, now: Timestamp) -> Result<Vec<(Did, Did)>> {
    let mut pairs = Vec::new();
    let mut stale = Vec::new();
    OWED.scan(txn, &(), &(), |key @ (agent, sender, _), (_, until)| {
        if until <= now {
            stale.push(key);
        } else if pairs.last() != Some(&(agent, sender)) {
            pairs.push((agent, sender));
        }
        Ok(true)
    })?;
    stale.iter().for_each(|key| OWED.delete(txn, key));
    Ok(pairs)
}
