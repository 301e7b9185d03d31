//! Copies of a whole node, and of one agent on its way to another node. Both hold secret keys.

pub(crate) mod agent;
pub(crate) mod backup;
pub(crate) mod format;

use std::{os::unix::fs::FileExt, path::Path};

use format::Writer;
use keryx_identity::{Blob, Did};
use keryx_messaging::{
    Code, Result, inbox, outbox,
    store::{Read, Txn},
};

use crate::{
    home::{Home, io_error},
    mail::files,
    nicknames,
    store::Store,
};

/// What a restore replaces. Received files stay, since acknowledged ones are in no backup.
const REPLACED: [&str; 5] = ["db", "keys", "format", "keryx.toml", nicknames::FILE];
/// Rows are written in transactions of about this size, so that memory stays flat.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// The next start would read an archive there as settings or as a key.
fn check_place(home: &Home, path: &Path) -> Result<()> {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let is_taken = resolved()
        .zip(home.path().canonicalize().ok())
        .is_some_and(|(path, home)| REPLACED.iter().any(|name| path.starts_with(home.join(name))));
    if is_taken {
        return Err(Code::InvalidInput
            .because(format_args!("{} is a place of the node's own; choose another", path.display())));
    }
    Ok(())
}

/// Adds the files that an agent is sending, and those that it has not acknowledged.
fn add_files(writer: &mut Writer, home: &Home, db: &dyn Read, agent: Did) -> Result<()> {
    for spool in outbox::spools(db, agent)? {
        writer.file(home.path(), &files::spool_path(home, agent, spool))?;
    }
    let mut start = 0;
    loop {
        let page = inbox::unacknowledged(db, agent, start, usize::MAX)?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        start = last + 1;
        for (_, mail) in page.iter().filter(|(_, mail)| mail.message.content.file.is_some()) {
            writer.file(home.path(), &files::received_path(home, agent, mail.id(agent)))?;
        }
    }
}

fn write_piece(path: &Path, offset: u64, bytes: &[u8]) -> Result<()> {
    let write = |file: std::fs::File| file.write_all_at(bytes, offset).and_then(|()| file.sync_data());
    files::open_for_writing(path).and_then(write).map_err(|error| io_error(path, error))
}

/// Rows on their way into a database, from a thread that may block.
struct Rows<'a> {
    store: &'a Store,
    batch: Vec<(Blob, Blob)>,
    bytes: usize,
}

impl<'a> Rows<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, batch: Vec::new(), bytes: 0 }
    }

    fn push(&mut self, key: Blob, value: Blob) -> Result<()> {
        self.bytes += key.len() + value.len();
        self.batch.push((key, value));
        if self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.bytes = 0;
        let put_all = move |txn: &mut Txn<'_>| {
            batch.into_iter().for_each(|(key, value)| txn.set(key.to_vec(), Some(value.to_vec())));
            Ok(())
        };
        futures::executor::block_on(self.store.write(put_all))
    }
}
