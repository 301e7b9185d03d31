//! A host's rules: keep sealed envelopes for registered agents until they acknowledge them.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Presentation, Statement, Timestamp};
use minicbor::{Decode, Encode};

use crate::{
    Code, Result,
    channel::Binding,
    store::{Read, Table, Txn},
};

/// A page stops growing here.
const PAGE_BYTES: usize = 1024 * 1024;
const PAGE_ENVELOPES: usize = 256;
/// How far a replacement may take a mailbox over its quota: the sender's record and papers may have grown.
const REPLACEMENT_SLACK: u64 = 16 * 1024;

const TOTALS: Table<(), Totals> = Table::of_node(0x30);
const ACCOUNTS: Table<Did, Account> = Table::of_node(0x31);
/// Kept apart from the account, which every deposit rewrites.
const RECORDS: Table<Did, Blob> = Table::of_node(0x32);
const ENVELOPES: Table<(Did, u64), Blob> = Table::of_node(0x33);
const BY_DIGEST: Table<(Did, Hash), Held> = Table::of_node(0x34);
const TIMERS: Table<(Timestamp, Did, Hash), ()> = Table::of_node(0x35);

/// An agent's signed request to register with, read and empty its mailbox on one stream.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Login {
    /// Both peer ids and the host's nonce.
    #[n(0)]
    pub binding: Binding,
    /// The hash of the token that the agent gives to its contacts.
    #[n(1)]
    pub token: Option<Hash>,
    /// For a host that serves only some agents.
    #[n(2)]
    pub presentation: Option<Presentation>,
}

impl Statement for Login {
    const TAG: &'static str = "mailbox";
    const FIELDS: u32 = 3;
}

/// What a host gives.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    /// Registered agents.
    pub agents: u64,
    /// Bytes of envelopes for one agent.
    pub bytes_per_agent: u64,
    /// Bytes of envelopes for all agents.
    pub bytes: u64,
    /// How long an envelope is kept at most.
    pub retention: Duration,
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
struct Totals {
    #[n(0)]
    agents: u64,
    #[n(1)]
    bytes: u64,
}

#[derive(Default, Encode, Decode)]
#[cbor(map)]
struct Account {
    #[n(0)]
    next_order: u64,
    #[n(1)]
    bytes: u64,
    #[n(2)]
    expires: Timestamp,
    #[n(3)]
    token: Option<Hash>,
    /// The agent may have fetched any envelope before this order. Absent in rows of format 1.
    #[n(4)]
    shown: Option<u64>,
}

/// What came of asking a host to [`replace`] an envelope.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Swap {
    /// It is replaced, and was never handed out.
    #[n(0)]
    Unseen,
    /// It is replaced, but the agent may have fetched it.
    #[n(1)]
    Seen,
    /// The host does not have it, and has kept nothing.
    #[n(2)]
    Gone,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Held {
    #[n(0)]
    order: u64,
    #[n(1)]
    bytes: u64,
    #[n(2)]
    expires: Timestamp,
}

/// The registered agents, and the bytes that are kept for them.
pub fn usage(db: &dyn Read) -> Result<(u64, u64)> {
    TOTALS.get(db, &()).map(Option::unwrap_or_default).map(|totals| (totals.agents, totals.bytes))
}

/// Opens or renews an agent's mailbox, and keeps its record, which is valid until `expires`.
pub fn register(
    txn: &mut Txn<'_>,
    agent: Did,
    record: &Blob,
    expires: Timestamp,
    quota: Quota,
) -> Result<()> {
    let account = ACCOUNTS.get(txn, &agent)?;
    if account.is_none() {
        let totals = TOTALS.get(txn, &())?.unwrap_or_default();
        if totals.agents >= quota.agents {
            return Err(
                Code::MailboxFull.because("the host has no room for another agent (limits.mailbox_agents)")
            );
        }
        TOTALS.put(txn, &(), &Totals { agents: totals.agents + 1, ..totals });
    }
    if RECORDS.get(txn, &agent)?.as_ref() != Some(record) {
        ACCOUNTS.put(txn, &agent, &Account { expires, ..account.unwrap_or_default() });
        RECORDS.put(txn, &agent, record);
    }
    Ok(())
}

/// Notes the hash of the token that a registered agent gives to its contacts.
pub fn set_token(txn: &mut Txn<'_>, agent: Did, token: Option<Hash>) -> Result<()> {
    if let Some(account) = ACCOUNTS.get(txn, &agent)?.filter(|account| account.token != token) {
        ACCOUNTS.put(txn, &agent, &Account { token, ..account });
    }
    Ok(())
}

/// The quota for a deposit. The last quarter of a mailbox is for those with the agent's token, so
/// that strangers cannot crowd out its contacts.
pub fn quota_for(db: &dyn Read, to: Did, token: Option<Hash>, quota: Quota) -> Result<Quota> {
    let wanted = ACCOUNTS.get(db, &to)?.and_then(|account| account.token);
    let is_contact = wanted.is_none() || wanted == token.map(|token| Hash::of(token.as_bytes()));
    Ok(Quota {
        bytes_per_agent: quota.bytes_per_agent - if is_contact { 0 } else { quota.bytes_per_agent / 4 },
        ..quota
    })
}

/// The record that an agent last registered.
pub fn record(db: &dyn Read, agent: Did) -> Result<Option<Blob>> {
    RECORDS.get(db, &agent)
}

/// Keeps an envelope, and returns its digest. A full mailbox refuses; it never drops what it holds.
pub fn deposit(
    txn: &mut Txn<'_>,
    to: Did,
    envelope: &Blob,
    expires: Timestamp,
    quota: Quota,
    now: Timestamp,
) -> Result<Hash> {
    let missing = || Code::NotFound.because("the agent has no mailbox at this host");
    let mut account = ACCOUNTS.get(txn, &to)?.ok_or_else(missing)?;
    let digest = Hash::of(envelope);
    if holds(txn, to, digest)? {
        return Ok(digest);
    }
    let held = Held {
        order: account.next_order,
        bytes: envelope.len() as u64,
        expires: expires.min(now + quota.retention),
    };
    account.shown.get_or_insert(account.next_order);
    account.next_order += 1;
    keep(txn, (to, account), envelope, &held, quota).map(|()| digest)
}

/// Puts an envelope in the place of the one with the digest `old`, which only its sender and its recipient know.
pub fn replace(txn: &mut Txn<'_>, to: Did, old: Hash, envelope: &Blob, quota: Quota) -> Result<Swap> {
    let Some(held) = BY_DIGEST.get(txn, &(to, old))? else { return Ok(Swap::Gone) };
    acknowledge(txn, to, &[old, Hash::of(envelope)])?;
    let account = ACCOUNTS.get(txn, &to)?.unwrap_or_default();
    let is_unseen = account.shown.is_some_and(|shown| shown <= held.order);
    let quota = Quota {
        bytes_per_agent: quota.bytes_per_agent.saturating_add(REPLACEMENT_SLACK),
        bytes: quota.bytes.saturating_add(REPLACEMENT_SLACK),
        ..quota
    };
    // A mailbox can be over its quota, if that was lowered.
    let shrinks = envelope.len() as u64 <= held.bytes;
    let quota = if shrinks { Quota { bytes_per_agent: u64::MAX, bytes: u64::MAX, ..quota } } else { quota };
    keep(txn, (to, account), envelope, &Held { bytes: envelope.len() as u64, ..held }, quota)?;
    Ok(if is_unseen { Swap::Unseen } else { Swap::Seen })
}

fn keep(
    txn: &mut Txn<'_>,
    (to, mut account): (Did, Account),
    envelope: &Blob,
    held: &Held,
    quota: Quota,
) -> Result<()> {
    let digest = Hash::of(envelope);
    let mut totals = TOTALS.get(txn, &())?.unwrap_or_default();
    account.bytes += held.bytes;
    totals.bytes += held.bytes;
    if account.bytes > quota.bytes_per_agent {
        return Err(Code::MailboxFull
            .because("the agent's mailbox is full (the host's limits.mailbox_bytes_per_agent)"));
    }
    if totals.bytes > quota.bytes {
        return Err(Code::MailboxFull.because("the host is full (its limits.mailbox_bytes)"));
    }
    TOTALS.put(txn, &(), &totals);
    ACCOUNTS.put(txn, &to, &account);
    ENVELOPES.put(txn, &(to, held.order), envelope);
    TIMERS.put(txn, &(held.expires, to, digest), &());
    BY_DIGEST.put(txn, &(to, digest), held);
    Ok(())
}

/// Refuses a file that would not fit whole, or would leave other mail less than a sixteenth of the
/// quota. `bytes` is what remains of it.
pub fn ensure_room_for_file(db: &dyn Read, to: Did, bytes: u64, quota: Quota) -> Result<()> {
    let held = ACCOUNTS.get(db, &to)?.unwrap_or_default().bytes;
    let room = quota.bytes_per_agent - quota.bytes_per_agent / 16;
    if held.saturating_add(bytes) > room {
        // It says nothing of how much other mail there is.
        return Err(Code::MailboxFull.because(format_args!(
            "the file does not fit in the agent's mailbox, which takes this sender's files up to {room} bytes, \
             other mail included (the host's limits.mailbox_bytes_per_agent)"
        )));
    }
    Ok(())
}

/// Whether any envelope waits for an agent.
pub fn has_mail(db: &dyn Read, agent: Did) -> Result<bool> {
    Ok(ACCOUNTS.get(db, &agent)?.is_some_and(|account| account.bytes > 0))
}

/// Whether an envelope is still here.
pub fn holds(db: &dyn Read, agent: Did, digest: Hash) -> Result<bool> {
    Ok(BY_DIGEST.get(db, &(agent, digest))?.is_some())
}

/// Lets the agent [`fetch`] all that has been deposited so far, which its senders then cannot take back unseen.
pub fn show(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
    if let Some(account) = ACCOUNTS.get(txn, &agent)?
        && account.shown != Some(account.next_order)
    {
        ACCOUNTS.put(txn, &agent, &Account { shown: Some(account.next_order), ..account });
    }
    Ok(())
}

/// Notes that any envelope may have been fetched, as the rows come from a backup.
pub fn distrust(txn: &mut Txn<'_>) -> Result<()> {
    ACCOUNTS.list(txn, &(), &(), usize::MAX)?.into_iter().try_for_each(|(agent, _)| show(txn, agent))
}

/// The agents that have a mailbox here.
pub fn agents(db: &dyn Read) -> Result<Vec<Did>> {
    Ok(ACCOUNTS.list(db, &(), &(), usize::MAX)?.into_iter().map(|(agent, _)| agent).collect())
}

/// Adds what an `other` copy of the host keeps for an agent, whatever the quota, as when a backup is restored
/// over that copy. Any envelope then counts as [shown](show).
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<()> {
    let unlimited =
        Quota { agents: u64::MAX, bytes_per_agent: u64::MAX, bytes: u64::MAX, retention: Duration::ZERO };
    let Some(account) = ACCOUNTS.get(other, &agent)? else { return Ok(()) };
    if let Some(record) = RECORDS.get(other, &agent)?
        && ACCOUNTS.get(txn, &agent)?.is_none_or(|own| own.expires < account.expires)
    {
        register(txn, agent, &record, account.expires, unlimited)?;
        set_token(txn, agent, account.token)?;
    }
    let mut all = BY_DIGEST.list(other, &agent, &(), usize::MAX)?;
    all.sort_by_key(|(_, held)| held.order);
    for ((_, digest), held) in all {
        let Some(envelope) = ENVELOPES.get(other, &(agent, held.order))? else { continue };
        if holds(txn, agent, digest)? {
            continue;
        }
        // A replacement has the place and the expiry of the envelope that its sender took back.
        let in_its_place = ENVELOPES.get(txn, &(agent, held.order))?.map(|own| Hash::of(&own));
        if let Some(old) = in_its_place
            && BY_DIGEST.get(txn, &(agent, old))?.is_some_and(|own| own.expires == held.expires)
        {
            replace(txn, agent, old, &envelope, unlimited)?;
        } else {
            deposit(txn, agent, &envelope, held.expires, unlimited, held.expires)?;
        }
    }
    show(txn, agent)
}

/// A page of [shown](show) envelopes from the cursor `start`, and the cursor that follows it. Fetching deletes nothing.
pub fn fetch(db: &dyn Read, agent: Did, start: u64) -> Result<(Vec<Blob>, u64)> {
    let shown = ACCOUNTS.get(db, &agent)?.and_then(|account| account.shown).unwrap_or(0);
    let mut page = Vec::new();
    let mut bytes = 0;
    let mut next = start;
    ENVELOPES.scan(db, &agent, &start, |(_, order), envelope| {
        bytes += envelope.len();
        if order >= shown || (bytes > PAGE_BYTES && !page.is_empty()) {
            return Ok(false);
        }
        page.push(envelope);
        next = order + 1;
        Ok(page.len() < PAGE_ENVELOPES)
    })?;
    Ok((page, next))
}

/// Deletes the envelopes with these digests.
pub fn acknowledge(txn: &mut Txn<'_>, agent: Did, digests: &[Hash]) -> Result<()> {
    for digest in digests {
        let Some(held) = BY_DIGEST.get(txn, &(agent, *digest))? else { continue };
        BY_DIGEST.delete(txn, &(agent, *digest));
        ENVELOPES.delete(txn, &(agent, held.order));
        TIMERS.delete(txn, &(held.expires, agent, *digest));
        let account = ACCOUNTS.get(txn, &agent)?.unwrap_or_default();
        ACCOUNTS.put(txn, &agent, &Account { bytes: account.bytes.saturating_sub(held.bytes), ..account });
        let totals = TOTALS.get(txn, &())?.unwrap_or_default();
        TOTALS.put(txn, &(), &Totals { bytes: totals.bytes.saturating_sub(held.bytes), ..totals });
    }
    Ok(())
}

/// Deletes up to `limit` expired envelopes, and returns how many.
pub fn sweep(txn: &mut Txn<'_>, now: Timestamp, limit: usize) -> Result<usize> {
    let due = TIMERS.due(txn, now, limit)?;
    due.iter().try_for_each(|((_, agent, digest), ())| acknowledge(txn, *agent, &[*digest]))?;
    Ok(due.len())
}

/// Closes the empty mailboxes of agents whose records have expired, and returns the other agents.
pub fn close_abandoned(txn: &mut Txn<'_>, now: Timestamp) -> Result<Vec<Did>> {
    let accounts = ACCOUNTS.list(txn, &(), &(), usize::MAX)?.into_iter();
    let (abandoned, open) =
        accounts.partition::<Vec<_>, _>(|(_, account)| account.expires <= now && account.bytes == 0);
    for (agent, _) in &abandoned {
        ACCOUNTS.delete(txn, agent);
        RECORDS.delete(txn, agent);
        let totals = TOTALS.get(txn, &())?.unwrap_or_default();
        TOTALS.put(txn, &(), &Totals { agents: open.len() as u64, ..totals });
    }
    Ok(open.into_iter().map(|(agent, _)| agent).collect())
}
