//! An agent's audit log: a chain of hashes, signed at checkpoints.

mod entry;
mod proof;
mod verify;

use std::time::Duration;

pub use entry::Audit;
pub(crate) use entry::Entry;
use keryx_identity::{AgentKey, Did, Hash, Timestamp};
use keryx_messaging::{
    Result,
    store::{Table, Txn},
};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
pub use proof::{Proof, Proved};
use serde_json::{Value, json};
pub use verify::{AuditCheck, AuditReport};

const CHECKPOINT: &str = "keryx-audit+json";
const CHECKPOINT_EVERY: u64 = 256;
/// Strangers can be refused without end. Beyond this many in a second, refusals are only counted.
const REFUSALS_PER_SECOND: u32 = 20;
pub(crate) const AUDIT: Table<(Did, u64), String> = Table::of_agent(0x4e);
pub(crate) const AUDIT_HEADS: Table<Did, Head> = Table::of_agent(0x4f);

/// Where a log begins and ends.
#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Head {
    #[n(0)]
    pub(crate) first: u64,
    #[n(1)]
    pub(crate) next: u64,
    #[n(2)]
    last: Option<Hash>,
    #[n(3)]
    bytes: u64,
}

/// An agent's refusals in the current second, and those that no entry has told of yet.
#[derive(Default)]
pub(crate) struct Refusals {
    since: Timestamp,
    logged: u32,
    pub(crate) skipped: u64,
}

/// The entry, unless it is one refusal too many.
pub(crate) fn unless_flooded(refusals: &Mutex<Refusals>, mut entry: Entry) -> Option<Entry> {
    let mut refusals = refusals.lock();
    let now = Timestamp::now();
    if now.since(refusals.since) >= Duration::from_secs(1) || now < refusals.since {
        refusals.since = now;
        refusals.logged = 0;
    }
    if entry.is_refusal() {
        refusals.logged = refusals.logged.saturating_add(1);
        if refusals.logged > REFUSALS_PER_SECOND {
            refusals.skipped += 1;
            return None;
        }
    }
    entry.skipped = Some(std::mem::take(&mut refusals.skipped)).filter(|skipped| *skipped > 0);
    Some(entry)
}

/// The oldest entries make room.
pub(crate) fn append(txn: &mut Txn<'_>, key: &AgentKey, entry: Entry, room: u64) -> Result<u64> {
    let did = key.did();
    let mut head = AUDIT_HEADS.get(txn, &did)?.unwrap_or_default();
    let number = head.next;
    head.push(txn, did, head.place(entry));
    if head.next.is_multiple_of(CHECKPOINT_EVERY) {
        head.push(txn, did, head.checkpoint(Entry::new("checkpoint"), key));
    }
    while head.bytes > room && head.first < number {
        head.bytes = head
            .bytes
            .saturating_sub(AUDIT.get(txn, &(did, head.first))?.map_or(0, |line| line.len() as u64));
        AUDIT.delete(txn, &(did, head.first));
        head.first += 1;
    }
    AUDIT_HEADS.put(txn, &did, &head);
    Ok(number)
}

/// Begins a new key's log, if the old one has a log, with the next number and the hash of that one's last entry.
pub(crate) fn hand_over(txn: &mut Txn<'_>, from: Did, heir: &AgentKey) -> Result<()> {
    let Some(Head { next, last, .. }) = AUDIT_HEADS.get(txn, &from)? else { return Ok(()) };
    AUDIT_HEADS.put(txn, &heir.did(), &Head { first: next, next, last, bytes: 0 });
    append(txn, heir, Entry { former: Some(from), ..Entry::new("rotated") }, u64::MAX).map(drop)
}

/// Notes in a log, if there is one, that the entries which were made after this point are gone.
pub(crate) fn note_restore(txn: &mut Txn<'_>, key: &AgentKey) -> Result<()> {
    AUDIT_HEADS
        .get(txn, &key.did())?
        .map(|_| append(txn, key, Entry::new("restored"), u64::MAX))
        .transpose()
        .map(drop)
}

impl Head {
    fn place(&self, entry: Entry) -> Value {
        json!(Entry { seq: self.next, at: Timestamp::now(), prev: self.last, ..entry })
    }

    pub(crate) fn checkpoint(&self, entry: Entry, key: &AgentKey) -> Value {
        let mut line = self.place(Entry { first: Some(self.first), ..entry });
        line["signature"] = key.sign_jws(CHECKPOINT, &canonical(&line)).into();
        line
    }

    fn push(&mut self, txn: &mut Txn<'_>, did: Did, line: Value) {
        let text = line.to_string();
        AUDIT.put(txn, &(did, self.next), &text);
        self.next += 1;
        self.last = Some(Hash::of(&canonical(&line)));
        self.bytes += text.len() as u64;
    }
}

/// RFC 8785's form, so that a line may be spaced or escaped anew on its way.
fn canonical(line: &Value) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(line).unwrap_or_default()
}
