//! Restoring a backup into the home folder of a stopped node.

use std::path::{Path, PathBuf};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Error, Result, inbox, mailbox, outbox, store::Txn};

use super::{
    Passphrase,
    backup::SETTINGS,
    carry::{self, Former},
    copies::{self, BEFORE_RESTORE, SEALED},
    format::{Item, Kind, Reader},
    write_piece,
};
use crate::{
    audit,
    home::{Home, NODE_KEY, PASSPHRASE, Staging, absent_is_none, database_in, format::upgrade_all, io_error},
    net::standby,
    policy::restore::{keep_limits, void_invitations},
    store::{Bulk, Database, agents_in, tables::RESTORED},
    tasks::Tasks,
};

/// What a restore did with the node that was there.
#[derive(Debug, Default)]
pub struct Restored {
    /// The folder, or the encrypted file, that holds what was replaced.
    pub replaced: Option<PathBuf>,
    /// How many unread messages were kept that the backup lacks.
    pub kept: u64,
    /// What the operator should know: mail that could not be kept, and agents that were.
    pub notes: Vec<String>,
}

/// As [`Node::restore`](crate::Node::restore), and says more about it.
pub async fn restore(home: PathBuf, backup: PathBuf, passphrase: Option<&str>) -> Result<Restored> {
    let passphrase: Passphrase = super::passphrase(passphrase);
    Tasks::new()
        .blocking(move || restore_now(&home, &backup, passphrase.as_deref().map(String::as_str)))
        .await
}

fn restore_now(home: &Path, backup: &Path, passphrase: Option<&str>) -> Result<Restored> {
    let reader = Reader::open(backup, Kind::Backup)?;
    let mut home = Home::open(home)?;
    if passphrase.is_none() && home.path().join(PASSPHRASE).exists() {
        return Err(Code::Refused.because(format_args!(
            "{} is encrypted, and stays so; name a file that holds the passphrase with --passphrase-file",
            home.path().display()
        )));
    }
    // Built aside, so that a damaged backup changes nothing.
    let mut staging = Staging::new(&home)?;
    let db = unpack(reader, &mut staging.new, passphrase).map_err(|error| explain(error, backup))?;

    let mut restored = Restored::default();
    let had_node = [NODE_KEY, "db/CURRENT"].iter().any(|name| home.path().join(name).exists());
    let former = if had_node { readable(open(&mut home, passphrase), &mut restored) } else { None };
    match former {
        Some(former) => former.read(|rows| {
            // Migrated in memory only: it is set aside as it is.
            let mut rows = Txn::new(rows);
            let upgraded = home.format().and_then(|format| upgrade_all(&mut rows, format));
            let former = readable(upgraded, &mut restored).map(|()| Former { home: &home, db: &rows });
            renew(&staging.new, &db, former, &mut restored)
        })?,
        None => renew(&staging.new, &db, None, &mut restored)?,
    }
    drop(db);

    let aside = format!("{BEFORE_RESTORE}{}", Timestamp::now().as_millis());
    let had_anything =
        had_node || SETTINGS.iter().chain(&["files"]).any(|name| home.path().join(name).exists());
    staging.commit(had_anything.then_some(aside.as_str()))?;
    // It was about the folder that has just been replaced.
    let standby = standby::path(home.path());
    absent_is_none(std::fs::remove_file(&standby)).map_err(|error| io_error(&standby, error))?;
    home.open_keys(passphrase)?;
    if let Err(error) = copies::seal(&home) {
        restored.notes.push(format!("What was replaced is not encrypted yet: {}", error.message()));
    }
    let aside = home.path().join(aside);
    restored.replaced = [aside.clone(), aside.with_extension(SEALED)].into_iter().find(|path| path.exists());
    Ok(restored)
}

/// Makes a home folder of this build's format from a backup of any.
fn unpack(mut reader: Reader, new: &mut Home, passphrase: Option<&str>) -> Result<Database> {
    reader.unlock(None, passphrase)?;
    new.seal_with(reader.sealing.clone())?;
    while let Some(item) = reader.next()? {
        let Item::Piece(name, offset, bytes) = item else { continue };
        let path = new.path().join(&name);
        match Path::new(&name).iter().next().and_then(|folder| folder.to_str()) {
            Some("keys") if reader.sealing.is_some() => new.save_key_file(&path, &bytes)?,
            Some("keys" | "files") => write_piece(&path, offset, &bytes)?,
            _ if SETTINGS.contains(&name.as_str()) => write_piece(&path, offset, &bytes)?,
            _ => return Err(reader.damaged()),
        }
    }
    if reader.sealing.is_none() {
        // Format 1 encrypted only the key files, and holds the key for them as one more.
        new.open_keys(passphrase)?;
    }

    // Only now is it known what the database is to be encrypted with.
    let mut reader = reader.rewind()?;
    let db = new.open_database(false)?;
    let mut rows = Bulk::new(|changes| db.commit(changes));
    while let Some(item) = reader.next()? {
        if let Item::Row(key, value) = item {
            rows.push(&key, &value)?;
        }
    }
    rows.finish()?;
    db.write(|txn| upgrade_all(txn, reader.format))?;
    if passphrase.is_none() || new.sealing().is_some() {
        return Ok(db);
    }
    drop(db);
    new.set_passphrase(None, passphrase)?;
    new.open_database(false)
}

fn explain(error: Error, backup: &Path) -> Error {
    match error.code() {
        Code::Refused => Code::Refused.because(format_args!(
            "{} needs the passphrase that it was written with; name a file that holds it with --passphrase-file",
            backup.display()
        )),
        _ => error,
    }
}

fn open(home: &mut Home, passphrase: Option<&str>) -> Result<Database> {
    home.open_keys(passphrase)?;
    database_in(home.path())?;
    home.open_database(false)
}

/// A restore is how damage is mended, so what it replaces need not be readable.
fn readable<T>(former: Result<T>, restored: &mut Restored) -> Option<T> {
    let note = |error: &Error| {
        restored.notes.push(format!(
            "Mail that came after the backup was not kept, as the node that was here cannot be read: {}",
            error.message()
        ));
    };
    former.inspect_err(note).ok()
}

/// Undoes what time may have made untrue since the backup.
fn renew(new: &Home, db: &Database, former: Option<Former<'_>>, restored: &mut Restored) -> Result<()> {
    db.write(|txn| {
        RESTORED.put(txn, &(), &Timestamp::now());
        mailbox::distrust(txn)
    })?;
    for did in db.read(agents_in)? {
        let mut secrets = new.secrets(did)?;
        // Mail on its way may be sealed to a chain of prekeys that was started after the backup.
        if let Some(later) = former.and_then(|former| former.home.secrets(did).ok())
            && later.prekeys.epoch() >= secrets.prekeys.epoch()
        {
            secrets = later;
        }
        // The agent may have been rekeyed since, because this very backup was stolen.
        secrets.prekeys.rekey(Timestamp::now());
        new.save_secrets(&secrets)?;
        db.write(|txn| {
            audit::note_restore(txn, &secrets.key)?;
            outbox::distrust(txn, did)?;
            void_invitations(txn, did)?;
            doubt_calls(txn, did)
        })?;
    }
    if let Some(former) = former {
        if let Err(error) = db.write(|txn| keep_limits(txn, former.db)) {
            restored
                .notes
                .push(format!("Quotas and denials are as they were at the backup: {}", error.message()));
        }
        carry::mail(former, new, db, restored);
    }
    Ok(())
}

/// Any call that was waiting may have run since.
fn doubt_calls(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
    let mut start = 0;
    while let Some(order) = inbox::next_call(txn, agent, start)? {
        if let Ok(Some(call)) = inbox::call(txn, agent, order) {
            inbox::start_call(txn, agent, &call);
        }
        start = order + 1;
    }
    Ok(())
}
