//! The earlier copies that a home folder keeps: `format-N/` from a migration, and `before-restore-*/`.
//!
//! They hold keys and back ends' secrets, so a home folder with a passphrase keeps each as one encrypted
//! file, `NAME.sealed`. That holds the folder's files as they are, even those of a damaged database.

use std::{
    fs,
    path::{Path, PathBuf},
};

use keryx_identity::Hash;
use keryx_io::{file::io_error, passphrase::Sealing};
use keryx_messaging::{Code, Result};

use super::{
    format::{Item, Kind, Reader, Writer},
    write_piece,
};
use crate::home::{CHECKPOINT, Home, STAGING};

/// How the name begins of the folder with what a restore replaced. The time follows.
pub(super) const BEFORE_RESTORE: &str = "before-restore-";
pub(super) const SEALED: &str = "sealed";

/// Encrypts each copy that is still a folder, if the home has a passphrase.
pub(crate) fn seal(home: &Home) -> Result<()> {
    let Some(sealing) = home.sealing() else { return Ok(()) };
    for folder in list(home)?.iter().filter(|path| path.extension().is_none() && path.is_dir()) {
        let mut writer = create(&folder.with_extension(SEALED), sealing)?;
        add_folder(&mut writer, folder, folder)?;
        writer.finish()?;
        // Renamed first, or after a crash the part that is left would be taken for the whole.
        let doomed = home.path().join(STAGING);
        let deleted = fs::rename(folder, &doomed).and_then(|()| fs::remove_dir_all(&doomed));
        deleted.map_err(|error| io_error(folder, error))?;
    }
    Ok(())
}

/// Brings the encrypted copies from the home's `earlier` key, or its `passphrase`, to what it has now.
/// Returns those that neither opens, which stay as they are.
pub(crate) fn reseal(
    home: &Home,
    earlier: Option<&Sealing>,
    passphrase: Option<&str>,
) -> Result<Vec<PathBuf>> {
    let mut unopened = Vec::new();
    for path in list(home)?.iter().filter(|path| path.extension().is_some_and(|kind| kind == SEALED)) {
        let mut reader = Reader::open(path, Kind::Copy)?;
        match reader.unlock(earlier, passphrase) {
            // The home had another passphrase then, which still protects it.
            Err(error) if error.code() == Code::Refused => {
                unopened.push(path.clone());
                continue;
            }
            unlocked => unlocked?,
        }
        match home.sealing() {
            Some(sealing) => {
                let mut writer = create(path, sealing)?;
                while let Some(item) = reader.next()? {
                    writer.write(&item)?;
                }
                writer.finish()?;
            }
            None => unpack(home, reader, path)?,
        }
    }
    Ok(unopened)
}

fn unpack(home: &Home, mut reader: Reader, path: &Path) -> Result<()> {
    let folder = path.with_extension("");
    if !folder.exists() {
        let unfinished = home.path().join(STAGING);
        Home::create(&unfinished)?;
        while let Some(item) = reader.next()? {
            if let Item::Piece(name, offset, bytes) = item {
                write_piece(&unfinished.join(name), offset, &bytes)?;
            }
        }
        let moved = fs::rename(&unfinished, &folder).and_then(|()| fs::File::open(home.path())?.sync_all());
        moved.map_err(|error| io_error(&folder, error))?;
    }
    fs::remove_file(path).map_err(|error| io_error(path, error))
}

fn create(path: &Path, sealing: &Sealing) -> Result<Writer> {
    Writer::create(path, Kind::Copy, Hash::of(b""), Some(sealing.clone()))
}

fn add_folder(writer: &mut Writer, root: &Path, folder: &Path) -> Result<()> {
    for path in entries(folder)? {
        if path.is_dir() {
            add_folder(writer, root, &path)?;
        } else {
            writer.file(root, &path)?;
        }
    }
    Ok(())
}

fn list(home: &Home) -> Result<Vec<PathBuf>> {
    let is_copy = |path: &PathBuf| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let number = name.strip_prefix(CHECKPOINT).or(name.strip_prefix(BEFORE_RESTORE));
        number.is_some_and(|number| number.parse::<u64>().is_ok())
    };
    Ok(entries(home.path())?.into_iter().filter(is_copy).collect())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| io_error(folder, error))
}
