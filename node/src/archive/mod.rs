//! Copies of a whole node, and of one agent on its way to another node. Both hold secret keys.

pub(crate) mod agent;
pub(crate) mod backup;
mod carry;
mod copies;
pub(crate) mod format;
mod jobs;
mod limits;
mod migration;
pub(crate) mod opening;
pub(crate) mod promotion;
pub(crate) mod replica;
pub(crate) mod restore;
mod settings;

use std::{fs, os::unix::fs::FileExt, path::Path};

use format::Writer;
use keryx_identity::Did;
use keryx_io::{file::io_error, passphrase::Sealing};
use keryx_messaging::{
    Code, MessageId, Result, history, inbox, outbox,
    store::{Changes, Read, Txn, rows_of},
};
pub use restore::Restored;
use zeroize::Zeroizing;

use crate::{
    agents::AGENTS,
    core::Core,
    discovery::{DOCUMENTS, LENT, offers::lend_queued},
    home::{Home, REPLACED, STAGING},
    mail::files,
};

/// An archive's own passphrase, if it was given one.
pub(crate) type Passphrase = Option<Zeroizing<String>>;

pub(crate) fn passphrase(text: Option<&str>) -> Passphrase {
    text.map(|text| text.to_owned().into())
}

/// What to encrypt a new archive with: its own passphrase, or else the node's.
async fn sealing_for(core: &Core, passphrase: Passphrase) -> Result<Option<Sealing>> {
    match passphrase {
        Some(passphrase) => core.tasks.blocking(move || Sealing::generate(&passphrase).map(Some)).await,
        None => Ok(core.home.sealing().cloned()),
    }
}

/// The next start would read an archive there as settings or as a key.
fn check_place(home: &Home, path: &Path) -> Result<()> {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let is_taken = resolved().zip(home.path().canonicalize().ok()).is_some_and(|(path, home)| {
        REPLACED.iter().chain([&STAGING]).any(|name| path.starts_with(home.join(name)))
    });
    if is_taken {
        return Err(Code::InvalidInput
            .because(format_args!("{} is a place of the node's own; choose another", path.display())));
    }
    Ok(())
}

/// Visits an agent's own rows, and those of its [`documents`].
fn rows_with_documents(
    db: &dyn Read,
    agent: Did,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    rows_of(db, agent, &mut visit)?;
    documents(db, agent)?.iter().try_for_each(|(key, value)| visit(key, value.as_deref().unwrap_or_default()))
}

/// The rows of the documents that an agent serves, and of those that its undelivered calls are under.
fn documents(db: &dyn Read, agent: Did) -> Result<Changes> {
    let mut loans = Txn::new(db);
    lend_queued(&mut loans, agent)?;
    let lent = loans.into_changes().into_keys().filter_map(|key| LENT.key_of(&key)).map(|(hash, _)| hash);
    let mut documents = Txn::new(db);
    for hash in AGENTS.get(db, &agent)?.unwrap_or_default().protocols.into_keys().chain(lent) {
        if let Some(text) = DOCUMENTS.get(db, &hash)? {
            DOCUMENTS.put(&mut documents, &hash, &text);
        }
    }
    Ok(documents.into_changes())
}

/// Adds the files that an agent is sending, those that it has not acknowledged, and those of its history.
fn add_files(writer: &mut Writer, home: &Home, db: &dyn Read, agent: Did) -> Result<()> {
    for spool in outbox::spools(db, agent)? {
        writer.file(home.path(), &files::spool_path(home, agent, spool))?;
    }
    for file in fs::read_dir(home.files(agent).join("received")).into_iter().flatten().flatten() {
        if let Some(id) = file.file_name().to_str().and_then(|name| name.parse::<MessageId>().ok())
            && !inbox::contains(db, agent, id)?
            && !history::place_of(db, agent, id)?.is_empty()
        {
            writer.file(home.path(), &file.path())?;
        }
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
    let write = |file: fs::File| file.write_all_at(bytes, offset).and_then(|()| file.sync_data());
    files::open_for_writing(path).and_then(write).map_err(|error| io_error(path, error))
}
