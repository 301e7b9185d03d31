//! Restoring a backup into the home folder of a stopped node.

use std::path::{Path, PathBuf};

use keryx_identity::{AgentKey, Did, Timestamp};
use keryx_io::{
    file::{absent_is_none, io_error},
    passphrase::Sealing,
};
use keryx_messaging::{Code, Error, Result, inbox, jobs, mailbox, outbox, store::Txn};

use super::{
    Passphrase,
    backup::SETTINGS,
    carry::{self, Former},
    copies::{self, BEFORE_RESTORE, SEALED},
    format::{Item, Kind, Reader},
    limits::void_invitations,
    migration::upgrade_all,
    settings, write_piece,
};
use crate::{
    archive, audit,
    bridge::RESTORED,
    home::{Home, NODE_KEY, PASSPHRASE, Staging, database_in},
    net::standby,
    roster::agents_in,
    store::{Bulk, Database},
    tasks::Tasks,
};

/// What a restore did with the node that was there.
#[derive(Debug, Default)]
pub struct Restored {
    /// The folder, or the encrypted file, that holds what was replaced.
    pub replaced: Option<PathBuf>,
    /// How many unread messages were kept that the backup lacks.
    pub kept: u64,
    /// What the operator should know about agents that the two did not have alike.
    pub notes: Vec<String>,
    /// What of the replaced node could not be kept, and why. Only a forced restore has any.
    pub lost: Vec<String>,
}

impl Restored {
    /// A restore is how damage is mended, so it goes on past what it cannot keep.
    pub(super) fn attempt<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        outcome.inspect_err(|error| self.lost.push(format!("{what} ({})", error.message()))).ok()
    }
}

/// What is lost with a node that cannot be read at all.
pub(super) const EVERYTHING: &str =
    "all mail since the backup, and every later rule, denial, revocation, export and change of key";

/// `ask` gives the backup's passphrase, and is called only if the home's does not open it.
pub(crate) async fn restore(
    home: PathBuf,
    backup: PathBuf,
    passphrase: Option<&str>,
    ask: impl Fn() -> Result<Passphrase> + Send + 'static,
    force: bool,
) -> Result<Restored> {
    let passphrases = Passphrases { home: archive::passphrase(passphrase), backup: None, ask: Box::new(ask) };
    Tasks::new().blocking(move || restore_now(&home, &backup, passphrases, force)).await
}

struct Passphrases {
    home: Passphrase,
    /// Once the backup has turned out to have its own.
    backup: Passphrase,
    ask: Box<dyn Fn() -> Result<Passphrase> + Send>,
}

impl Passphrases {
    /// That of the restored home folder. An encrypted backup is never unpacked in the clear.
    fn of_home(&self) -> Option<&str> {
        self.home.as_ref().or(self.backup.as_ref()).map(|text| text.as_str())
    }

    fn open_backup(&mut self, mut open: impl FnMut(Option<&str>) -> Result<()>) -> Result<()> {
        match open(self.of_home()) {
            Err(error) if error.code() == Code::Refused => self.backup = (self.ask)()?,
            opened => return opened,
        }
        open(self.backup.as_deref().map(String::as_str))
    }
}

fn restore_now(home: &Path, backup: &Path, mut passphrases: Passphrases, force: bool) -> Result<Restored> {
    let mut reader = Reader::open(backup, Kind::Backup)?;
    let mut home = Home::open(home)?;
    let unlocked = home.unlock_keys(passphrases.of_home());
    let is_encrypted = home.path().join(PASSPHRASE).exists();
    if unlocked.as_ref().is_err_and(|error| error.code() == Code::Refused)
        || (is_encrypted && passphrases.home.is_none())
    {
        return Err(Code::Refused.because(format_args!(
            "{} is encrypted, and stays so; name a file that holds its own passphrase with --passphrase-file, \
             and the backup's, if that is another, with --backup-passphrase-file. If its own is lost, restore \
             into an empty folder",
            home.path().display()
        )));
    }
    // Built aside, so that a damaged backup or a refusal changes nothing.
    let mut staging = Staging::new(&home)?;
    unpack_files(&mut reader, &mut staging.new, home.sealing(), &mut passphrases)
        .map_err(|error| explain(error, backup))?;
    let sealing = match home.sealing() {
        Some(own) => Some(own.clone()),
        None => passphrases.of_home().map(Sealing::generate).transpose()?,
    };
    let db = unpack_rows(reader.rewind()?, &mut staging.new, sealing)?;

    let mut restored = Restored::default();
    let had_node = [NODE_KEY, "db/CURRENT"].iter().any(|name| home.path().join(name).exists());
    let former =
        if had_node { restored.attempt(EVERYTHING, unlocked.and_then(|()| open(&home))) } else { None };
    match former {
        Some(former) => former.read(|rows| {
            // Migrated in memory only: it is set aside as it is.
            let mut rows = Txn::new(rows);
            let upgraded = home.format().and_then(|format| upgrade_all(&mut rows, format));
            let former = restored.attempt(EVERYTHING, upgraded).map(|()| Former { home: &home, db: &rows });
            renew(&staging.new, &db, former, &mut restored)
        })?,
        None => renew(&staging.new, &db, None, &mut restored)?,
    }
    drop(db);
    if !restored.lost.is_empty() && !force {
        return Err(Code::InvalidInput.because(format_args!(
            "nothing was restored, as this would be lost of the node in {}: {}. To go on without that, add --force",
            home.path().display(),
            restored.lost.join("; ")
        )));
    }

    let aside = format!("{BEFORE_RESTORE}{}", Timestamp::now().as_millis());
    let had_anything =
        had_node || SETTINGS.iter().chain(&["files"]).any(|name| home.path().join(name).exists());
    staging.commit(had_anything.then_some(aside.as_str()))?;
    // It was about the folder that has just been replaced.
    let standby = standby::path(home.path());
    absent_is_none(std::fs::remove_file(&standby)).map_err(|error| io_error(&standby, error))?;
    home.open_keys(passphrases.of_home())?;
    if let Err(error) = copies::seal(&home) {
        restored.notes.push(format!("What was replaced is not encrypted yet: {}", error.message()));
    }
    let aside = home.path().join(aside);
    restored.replaced = [aside.clone(), aside.with_extension(SEALED)].into_iter().find(|path| path.exists());
    Ok(restored)
}

/// Writes the backup's keys, settings and files, encrypted as the backup has them.
fn unpack_files(
    reader: &mut Reader,
    new: &mut Home,
    known: Option<&Sealing>,
    passphrases: &mut Passphrases,
) -> Result<()> {
    passphrases.open_backup(|passphrase| reader.unlock(known, passphrase))?;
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
        passphrases.open_backup(|passphrase| new.open_keys(passphrase))?;
    }
    Ok(())
}

/// Makes a database of this build's format from a backup of any. It and the keys are put under `sealing`.
fn unpack_rows(mut reader: Reader, new: &mut Home, sealing: Option<Sealing>) -> Result<Database> {
    if sealing.is_some() {
        // While the database is empty, so that only the keys are written twice.
        drop(new.open_database(false)?);
        new.reseal(sealing)?;
    }
    let db = new.open_database(false)?;
    let mut rows = Bulk::new(|changes| db.commit(changes));
    while let Some(item) = reader.next()? {
        if let Item::Row(key, value) = item {
            rows.push(&key, &value)?;
        }
    }
    rows.finish()?;
    db.write(|txn| upgrade_all(txn, reader.format))?;
    Ok(db)
}

fn explain(error: Error, backup: &Path) -> Error {
    match error.code() {
        Code::Refused => Code::Refused.because(format_args!(
            "{} needs the passphrase that it was written with; name a file that holds it with --backup-passphrase-file",
            backup.display()
        )),
        _ => error,
    }
}

fn open(home: &Home) -> Result<Database> {
    database_in(home.path())?;
    home.open_database(false)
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
        db.write(|txn| renew_agent(txn, &secrets.key))?;
    }
    if let Some(former) = former {
        let note = restored.attempt("the node's later settings", settings::keep_config(former.home, new));
        restored.notes.extend(note.flatten());
        let heirs = settings::keep(former, db, restored);
        carry::mail(former, new, db, &heirs, restored);
    }
    Ok(())
}

pub(super) fn renew_agent(txn: &mut Txn<'_>, key: &AgentKey) -> Result<()> {
    let did = key.did();
    audit::note_restore(txn, key)?;
    outbox::distrust(txn, did)?;
    void_invitations(txn, did)?;
    jobs::note_restore(txn, did, Timestamp::now())?;
    doubt_calls(txn, did)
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
