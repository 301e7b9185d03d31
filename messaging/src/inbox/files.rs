//! Files that are still arriving. Each has its place in the inbox from its manifest on, and is
//! shown once its last chunk is synced.

use keryx_identity::Did;

use super::{BY_ID, MAIL, Mail, intake::CURSORS, remove};
use crate::{
    Chunk, Code, Have, MessageId, Outcome, Position, Receipt, Result,
    store::{Read, Table, Txn},
};

pub(super) const TRANSFERS: Table<(Did, MessageId), Have> = Table::new(0x28);

/// What to do with a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// It is genuine and new: sync it to the file of this message, then call [`chunk_synced`].
    Yes(MessageId),
    /// It is a duplicate, or its file is finished or abandoned.
    No,
    /// Its manifest has not been taken yet.
    Later,
}

/// Checks a chunk against its manifest.
pub fn wants(db: &dyn Read, agent: Did, sender: Did, chunk: &Chunk) -> Result<Wanted> {
    let id = chunk.position.id(&sender, &agent);
    let Some((have, _, mail)) = transfer(db, agent, id)? else {
        let cursor = CURSORS.get(db, &(agent, sender, chunk.position.stream))?.unwrap_or_default();
        return Ok(if cursor.next > chunk.position.sequence { Wanted::No } else { Wanted::Later });
    };
    if have.contains(chunk.index) {
        return Ok(Wanted::No);
    }
    let genuine =
        mail.message.content.file.is_some_and(|manifest| manifest.verifies(chunk.index, &chunk.data));
    genuine
        .then_some(Wanted::Yes(id))
        .ok_or_else(|| Code::InvalidInput.because("a chunk does not match its file's manifest"))
}

/// Notes a wanted chunk as synced. The last one delivers the file, and earns its receipt.
pub fn chunk_synced(txn: &mut Txn<'_>, agent: Did, id: MessageId, index: u64) -> Result<Option<Receipt>> {
    let Some((mut have, _, mail)) = transfer(txn, agent, id)? else { return Ok(None) };
    have.insert(index);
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

fn transfer(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<(Have, u64, Mail)>> {
    let Some(have) = TRANSFERS.get(db, &(agent, id))? else { return Ok(None) };
    let Some(order) = BY_ID.get(db, &(agent, id))? else { return Ok(None) };
    Ok(MAIL.get(db, &(agent, order))?.map(|mail| (have, order, mail)))
}
