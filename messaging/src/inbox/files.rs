//! Files that are still arriving. Each has its place in the inbox from its manifest on, and is
//! shown once its last chunk is synced.

use keryx_identity::Did;

use super::{BY_ID, MAIL, Mail, intake::CURSORS, remove};
use crate::{
    Chunk, Code, HeldChunks, MessageId, Outcome, Position, Receipt, Result,
    store::{Read, Table, Txn},
};

pub(super) const TRANSFERS: Table<(Did, MessageId), HeldChunks> = Table::of_agent(0x28);

/// What to do with some chunks of one file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wanted {
    /// These are genuine and new: sync them to the file of this message, then call [`chunks_synced`].
    Yes(MessageId, Vec<Chunk>),
    /// They are duplicates, or their file is finished or abandoned.
    No,
    /// Their manifest has not been taken yet.
    Later,
}

/// Checks chunks against the manifest that the first one names.
pub fn wants(db: &dyn Read, agent: Did, sender: Did, chunks: &[Chunk]) -> Result<Wanted> {
    let Some(position) = chunks.first().map(|chunk| chunk.position) else { return Ok(Wanted::No) };
    let id = position.id(&sender, &agent);
    let Some((have, _, mail)) = transfer(db, agent, id)? else {
        let cursor = CURSORS.get(db, &(agent, sender, position.stream))?.unwrap_or_default();
        return Ok(if cursor.next > position.sequence { Wanted::No } else { Wanted::Later });
    };
    let new: Vec<_> = chunks.iter().filter(|chunk| !have.contains(chunk.index)).cloned().collect();
    let manifest = mail.message.content.file;
    if !manifest.is_some_and(|manifest| new.iter().all(|chunk| manifest.verifies(chunk.index, &chunk.data))) {
        return Err(Code::InvalidInput.because("a chunk does not match its file's manifest"));
    }
    Ok(if new.is_empty() { Wanted::No } else { Wanted::Yes(id, new) })
}

/// Notes wanted chunks as synced. The last one delivers the file, and earns its receipt.
pub fn chunks_synced(
    txn: &mut Txn<'_>,
    agent: Did,
    id: MessageId,
    chunks: &[Chunk],
) -> Result<Option<Receipt>> {
    let Some((mut have, _, mail)) = transfer(txn, agent, id)? else { return Ok(None) };
    chunks.iter().for_each(|chunk| have.insert(chunk.index));
    if mail.message.content.file.is_some_and(|manifest| have.count() < manifest.chunks()) {
        TRANSFERS.put(txn, &(agent, id), &have);
        return Ok(None);
    }
    TRANSFERS.delete(txn, &(agent, id));
    Ok(Some(Receipt { position: mail.message.position, outcome: Outcome::Delivered, path: Some(mail.path) }))
}

/// Whether a message in the inbox is a file that still lacks chunks.
pub fn is_arriving(db: &dyn Read, agent: Did, id: MessageId) -> Result<bool> {
    Ok(TRANSFERS.get(db, &(agent, id))?.is_some())
}

/// Gives up a file that is still incomplete, as it has expired or been withdrawn. Returns whether it was.
pub fn abandon(txn: &mut Txn<'_>, agent: Did, sender: Did, position: Position) -> Result<bool> {
    let id = position.id(&sender, &agent);
    let Some((_, order, mail)) = transfer(txn, agent, id)? else { return Ok(false) };
    TRANSFERS.delete(txn, &(agent, id));
    remove(txn, agent, order, &mail)?;
    if let Some(mut cursor) = CURSORS.get(txn, &(agent, sender, position.stream))? {
        cursor.retract(position.sequence);
        CURSORS.put(txn, &(agent, sender, position.stream), &cursor);
    }
    Ok(true)
}

fn transfer(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<(HeldChunks, u64, Mail)>> {
    let Some(have) = TRANSFERS.get(db, &(agent, id))? else { return Ok(None) };
    let Some(order) = BY_ID.get(db, &(agent, id))? else { return Ok(None) };
    Ok(MAIL.get(db, &(agent, order))?.map(|mail| (have, order, mail)))
}
