//! An agent's audit log: a chain of hashes, signed at checkpoints.

mod entry;
mod proof;
mod verify;

use std::{sync::Arc, time::Duration};

pub use entry::Audit;
pub(crate) use entry::Entry;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{AgentKey, Did, Hash, Timestamp};
use keryx_messaging::{Code, Result, store::Txn};
use minicbor::{Decode, Encode};
pub use proof::{Proof, Proved};
use serde_json::{Value, json};
pub use verify::{AuditCheck, AuditReport};

use crate::{
    Agent,
    agent::AgentState,
    core::Core,
    store::tables::{AUDIT, AUDIT_HEADS},
};

const CHECKPOINT: &str = "keryx-audit+json";
const CHECKPOINT_EVERY: u64 = 256;
/// Strangers can be refused without end. Beyond this many in a second, refusals are only counted.
const REFUSALS_PER_SECOND: u32 = 20;
const PAGE: usize = 64;

/// Where a log begins and ends.
#[derive(Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Head {
    #[n(0)]
    first: u64,
    #[n(1)]
    next: u64,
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
    skipped: u64,
}

/// Returns the entry's number once it is synced.
pub(crate) async fn record(core: &Core, agent: &Arc<AgentState>, entry: Entry) -> Result<Option<u64>> {
    let Some(entry) = unless_flooded(agent, entry) else { return Ok(None) };
    let (agent, room) = (agent.clone(), core.config.limits.audit_bytes);
    core.store.write(move |txn| append(txn, &agent.secrets().key, entry, room).map(Some)).await
}

pub(crate) fn unless_flooded(agent: &AgentState, mut entry: Entry) -> Option<Entry> {
    let (mut refusals, now) = (agent.refusals.lock(), Timestamp::now());
    if now.since(refusals.since) >= Duration::from_secs(1) || now < refusals.since {
        (refusals.since, refusals.logged) = (now, 0);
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

    fn checkpoint(&self, entry: Entry, key: &AgentKey) -> Value {
        let mut line = self.place(Entry { first: Some(self.first), ..entry });
        line["signature"] = key.sign_jws(CHECKPOINT, &canonical(&line)).into();
        line
    }

    fn push(&mut self, txn: &mut Txn<'_>, did: Did, line: Value) {
        let text = line.to_string();
        AUDIT.put(txn, &(did, self.next), &text);
        (self.next, self.last, self.bytes) =
            (self.next + 1, Some(Hash::of(&canonical(&line))), self.bytes + text.len() as u64);
    }
}

/// RFC 8785's form, so that a line may be spaced or escaped anew on its way.
fn canonical(line: &Value) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(line).unwrap_or_default()
}

impl Agent {
    /// Its audit log, oldest first. The last line is a signature over all of it, for [`AuditCheck`].
    pub async fn audit_log(&self) -> Result<BoxStream<'static, Result<Value>>> {
        let (core, did) = (self.core().clone(), self.did());
        let head = core.store.read(move |db| AUDIT_HEADS.get(db, &did)).await?;
        let head = head.ok_or_else(|| {
            Code::NotFound.because(format_args!(
                "the agent has no audit log; start one with `keryx agent update {} --audit on`",
                self.name()
            ))
        })?;
        let skipped = Some(self.state().refusals.lock().skipped).filter(|skipped| *skipped > 0);
        let (end, next) =
            (head.checkpoint(Entry { skipped, ..Entry::new("end") }, &self.state().secrets().key), head.next);
        let pages = stream::iter((head.first..next).step_by(PAGE)).then(move |start| {
            let (core, count) = (core.clone(), PAGE.min((next - start) as usize));
            async move {
                let rows = core.store.read(move |db| AUDIT.list(db, &did, &start, count)).await?;
                if rows.first().is_none_or(|((_, first), _)| *first != start) {
                    return Err(Code::Overloaded.because(
                        "the log lost its oldest entries while it was read (limits.audit_bytes); try again",
                    ));
                }
                let line = |(_, text): (_, String)| {
                    serde_json::from_str(&text).map_err(|error| Code::Internal.because(error))
                };
                Ok(stream::iter(rows.into_iter().map(line)))
            }
        });
        Ok(pages.try_flatten().chain(stream::iter([Ok(end)])).boxed())
    }
}
