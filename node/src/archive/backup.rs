//! Backing up a running node, and restoring a stopped one.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result, inbox};

use super::{
    REPLACED, Rows, add_files, check_place,
    format::{Item, Kind, Reader, Writer},
    write_piece,
};
use crate::{
    core::Core,
    home::{Home, NODE_KEY, PASSPHRASE, absent_is_none, io_error},
    nicknames,
    store::{
        Store,
        tables::{AGENTS, RESTORED},
    },
    tasks::Tasks,
};

/// Writes one snapshot of the database, with the keys and files that it refers to.
pub(crate) async fn write(core: &Arc<Core>, path: PathBuf) -> Result<()> {
    check_place(&core.home, &path)?;
    // No agent may lose its key between the snapshot and the copy.
    let (changing, shared) = (core.agents.changing.clone().lock_owned().await, core.clone());
    let copy = core.store.read(move |db| {
        let (home, key) = (&shared.home, shared.home.path().join(NODE_KEY));
        let is_ours = |_: &str, bytes: &[u8]| fs::read(&key).is_ok_and(|own| own == bytes);
        let mut writer = Writer::create(&path, Kind::Backup, is_ours)?;
        [NODE_KEY, PASSPHRASE, "keryx.toml", nicknames::FILE]
            .iter()
            .try_for_each(|name| writer.file(home.path(), &home.path().join(name)))?;
        AGENTS.scan(db, &(), &(), |did, _| {
            writer.file(home.path(), &home.secrets_path(did))?;
            add_files(&mut writer, home, db, did).map(|()| true)
        })?;
        drop(changing);
        db.scan(&[0], &[u8::MAX], &mut |key, value| writer.row(key, value).map(|()| true))?;
        writer.finish()
    });
    copy.await
}

/// Returns the folder that holds what was replaced, if there was a node here.
pub(crate) async fn restore(
    home: PathBuf,
    backup: PathBuf,
    passphrase: Option<&str>,
) -> Result<Option<PathBuf>> {
    let tasks = Tasks::new();
    let (for_store, passphrase) =
        (tasks.clone(), passphrase.map(|text| zeroize::Zeroizing::new(text.to_owned())));
    tasks
        .blocking(move || restore_now(&home, &backup, passphrase.as_deref().map(String::as_str), for_store))
        .await
}

fn restore_now(
    home: &Path,
    backup: &Path,
    passphrase: Option<&str>,
    tasks: Tasks,
) -> Result<Option<PathBuf>> {
    let mut reader = Reader::open(backup, Kind::Backup)?;
    let home = Home::open(home)?;
    let failed = |error| io_error(home.path(), error);
    // Built aside, so that a damaged backup changes nothing.
    let staging = tempfile::Builder::new().prefix("restoring-").tempdir_in(home.path()).map_err(failed)?;
    let staged = Home::open(staging.path())?;
    let store = staged.store(0, false, tasks)?;
    let unpacked = unpack(&mut reader, &staged, &store)
        .and_then(|()| {
            staged.unseal(passphrase).map_err(|error| match error.code() {
                Code::Refused => Code::Refused.because(format_args!(
                    "{} needs the passphrase that its node had then; name a file that holds it with --passphrase-file",
                    backup.display()
                )),
                _ => error,
            })
        })
        .and_then(|staged| renew(&staged, &store).map(|()| staged));
    store.close();
    let staged = unpacked?;

    let had_node = home.path().join(NODE_KEY).exists();
    let aside = home.path().join(format!("before-restore-{}", Timestamp::now().as_millis()));
    let swap = || {
        fs::create_dir(&aside)?;
        for name in REPLACED.iter().filter(|name| staged.path().join(name).exists()) {
            absent_is_none(fs::rename(home.path().join(name), aside.join(name)))?;
            fs::rename(staged.path().join(name), home.path().join(name))?;
        }
        merge(&staged.path().join("files"), &home.path().join("files"), &aside.join("files"))?;
        if !had_node && ["keryx.toml", nicknames::FILE, "files"].iter().all(|name| !aside.join(name).exists())
        {
            fs::remove_dir_all(&aside)?;
        }
        fs::File::open(home.path())?.sync_all()
    };
    swap().map_err(failed)?;
    Ok(aside.exists().then_some(aside))
}

fn unpack(reader: &mut Reader, staged: &Home, store: &Store) -> Result<()> {
    let mut rows = Rows::new(store);
    while let Some(item) = reader.next()? {
        match item {
            Item::Row(key, value) => rows.push(key, value)?,
            Item::Piece(name, offset, bytes) => write_piece(&staged.path().join(name), offset, &bytes)?,
            Item::End(_) => {}
        }
    }
    rows.flush()
}

/// Undoes what time may have made untrue since the backup.
fn renew(staged: &Home, store: &Store) -> Result<()> {
    futures::executor::block_on(store.write(|txn| {
        RESTORED.put(txn, &(), &Timestamp::now());
        Ok(())
    }))?;
    // The agent may have been rekeyed since, because this very backup was stolen.
    for (did, _) in futures::executor::block_on(store.write(|txn| AGENTS.list(txn, &(), &(), usize::MAX)))? {
        let mut secrets = staged.secrets(did)?;
        secrets.prekeys.rekey(Timestamp::now());
        staged.save_secrets(&secrets)?;
        futures::executor::block_on(store.write(move |txn| crate::audit::note_restore(txn, &secrets.key)))?;
        // Any call that was waiting may have run since.
        let mut start = 0;
        while let Some(order) = futures::executor::block_on(store.write(move |txn| {
            Ok(inbox::next_call(txn, did, start)?
                .inspect(|call| inbox::start_call(txn, did, call))
                .map(|call| call.order))
        }))? {
            start = order + 1;
        }
    }
    Ok(())
}

/// Moves files into a tree. The database says how much of each has arrived, so one that is there
/// already, and may hold less or more, goes `aside`.
fn merge(from: &Path, to: &Path, aside: &Path) -> std::io::Result<()> {
    if from.is_dir() && to.exists() {
        let inner = |name: &OsStr| merge(&from.join(name), &to.join(name), &aside.join(name));
        return fs::read_dir(from)?.try_for_each(|entry| inner(&entry?.file_name()));
    }
    if from.exists() && to.exists() {
        aside.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(to, aside)?;
    }
    absent_is_none(fs::rename(from, to)).map(drop)
}
