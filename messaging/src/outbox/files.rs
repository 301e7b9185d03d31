//! Files on their way. Once the recipient has a manifest it leaves the queue, so that its chunks
//! hold up no later message.

use keryx_identity::{Did, Hash};
use minicbor::{Decode, Encode};

use super::{ENTRIES, Entry, Lane, State};
use crate::{
    HeldChunks, Manifest, Message, Path, Result,
    store::{Read, Table, Txn},
};

/// By sender, recipient and order.
pub(super) const FILES: Table<(Did, Did, u64), File> = Table::of_agent(0x18);
/// The envelope in which each chunk is at a mailbox: the same, then the mailbox and the index.
const CHUNKS: Table<((Did, Did), u64, Hash, u64), Hash> = Table::of_agent(0x19);

/// An unsettled file.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct File {
    /// Its place among the agent's messages.
    #[n(0)]
    pub order: u64,
    /// Its manifest's message. Offering it again asks which chunks the recipient has.
    #[n(1)]
    pub message: Message,
    /// The sender's own name for its copy of the bytes.
    #[n(2)]
    pub spool: Hash,
    /// Whether the recipient is known to have the manifest.
    #[n(3)]
    pub accepted: bool,
}

impl File {
    /// Its manifest.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.message.content.file.as_ref()
    }
}

/// The first unsettled file from `from` to `to` whose order is at least `start`.
pub fn next_file(db: &dyn Read, from: Did, to: Did, start: u64) -> Result<Option<File>> {
    Ok(FILES.list(db, &(from, to), &start, 1)?.pop().map(|(_, file)| file))
}

/// The spools of all of an agent's unsettled files.
pub fn spools(db: &dyn Read, from: Did) -> Result<Vec<Hash>> {
    let mut spools = Vec::new();
    FILES.scan(db, &from, &(), |_, file| {
        spools.push(file.spool);
        Ok(true)
    })?;
    Ok(spools)
}

/// The next chunk that neither the lane's mailbox nor, by `have`, the recipient has. Ask only when
/// the lane has no message left to deposit, so that each manifest is there before its chunks.
pub fn next_chunk(
    db: &dyn Read,
    lane: &mut Lane,
    have: impl Fn(&File) -> HeldChunks,
) -> Result<Option<(File, u64)>> {
    while let Some(file) = next_file(db, lane.pair.0, lane.pair.1, lane.chunk.0)? {
        let start = if file.order == lane.chunk.0 { lane.chunk.1 } else { 0 };
        if let Some(index) = first_lacking(db, lane, &file, start, &have(&file))? {
            lane.chunk = (file.order, index);
            return Ok(Some((file, index)));
        }
        lane.chunk = (file.order + 1, 0);
    }
    Ok(None)
}

/// Notes that the mailbox synced a chunk. A file is stored once one mailbox has all that is needed.
pub fn chunk_deposited(
    txn: &mut Txn<'_>,
    lane: &Lane,
    (file, index): (&File, u64),
    have: &HeldChunks,
    digest: Hash,
) -> Result<Vec<Entry>> {
    let key = (lane.pair.0, file.message.position.id(&lane.pair.0, &lane.pair.1));
    let Some(entry) = ENTRIES.get(txn, &key)?.filter(|entry| entry.state.is_unsettled()) else {
        return Ok(Vec::new());
    };
    CHUNKS.put(txn, &(lane.pair, file.order, lane.mailbox, index), &digest);
    if entry.state == State::Stored
        || entry.is_cancelling
        || first_lacking(txn, lane, file, index, have)?.is_some()
    {
        return Ok(Vec::new());
    }
    let entry = Entry { state: State::Stored, path: Some(Path::Mailbox), ..entry };
    ENTRIES.put(txn, &key, &entry);
    Ok(vec![entry])
}

/// Each chunk believed to be at the lane's mailbox: its file's order and its index, and its digest.
pub fn chunk_deposits(db: &dyn Read, lane: &Lane) -> Result<Vec<((u64, u64), Hash)>> {
    let mut found = Vec::new();
    CHUNKS.scan(db, &lane.pair, &(), |(_, order, mailbox, index), digest| {
        found.extend((mailbox == lane.mailbox).then_some(((order, index), digest)));
        Ok(true)
    })?;
    Ok(found)
}

/// Notes that the mailbox no longer has a chunk, so a new lane deposits it again.
pub fn forget_chunk(txn: &mut Txn<'_>, lane: &Lane, (order, index): (u64, u64)) {
    CHUNKS.delete(txn, &(lane.pair, order, lane.mailbox, index));
}

pub(super) fn forget(txn: &mut Txn<'_>, pair: (Did, Did), order: u64) -> Result<()> {
    FILES.delete(txn, &(pair.0, pair.1, order));
    CHUNKS.list(txn, &(pair, order), &(), usize::MAX)?.iter().for_each(|(key, _)| CHUNKS.delete(txn, key));
    Ok(())
}

fn first_lacking(
    db: &dyn Read,
    lane: &Lane,
    file: &File,
    start: u64,
    have: &HeldChunks,
) -> Result<Option<u64>> {
    for index in (start..file.manifest().map_or(0, Manifest::chunks)).filter(|index| !have.contains(*index)) {
        if CHUNKS.get(db, &(lane.pair, file.order, lane.mailbox, index))?.is_none() {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
