//! Replacing a home folder's keys and database together. The new ones are built in a folder within it.
//! After a crash, the next [`Home::open`] deletes that if it was unfinished, and otherwise completes the swap.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use keryx_io::file::{absent_is_none, io_error, write_private};
use keryx_messaging::{Code, Result};

use super::{Home, NICKNAMES, private_folder};

/// What a swap replaces, where there is a new one. Received files are added to those that are there.
pub(crate) const REPLACED: [&str; 5] = ["format", "db", "keys", "keryx.toml", NICKNAMES];
/// Whatever has this name is deleted or put in place when the home folder is next opened.
pub(crate) const STAGING: &str = "keryx-staging";
/// Says that the new folder is whole, and where the old entries are to go.
const READY: &str = "ready";
/// Format 1 built a restore in a folder of this name and six random characters.
const EARLIER_STAGING: &str = "restoring-";

/// A home folder in the making. It is deleted when dropped, unless it was committed.
pub(crate) struct Staging {
    pub(crate) new: Home,
    home: PathBuf,
}

impl Staging {
    pub(crate) fn new(home: &Home) -> Result<Self> {
        let failed = |error| io_error(&home.path, error);
        recover(&home.path).map_err(failed)?;
        let device = home.path.metadata().map_err(failed)?.dev();
        for path in REPLACED.map(|name| home.path.join(name)) {
            if path.symlink_metadata().is_ok_and(|entry| entry.is_dir() && entry.dev() != device) {
                return Err(Code::InvalidInput.because(format_args!(
                    "{} is a mount point, so it cannot be replaced; mount the whole home folder instead",
                    path.display()
                )));
            }
        }
        Ok(Self { new: Home::open(&home.path.join(STAGING))?, home: home.path.clone() })
    }

    /// What is replaced goes to the folder `aside` within the home folder, or else is deleted.
    pub(crate) fn commit(self, aside: Option<&str>) -> Result<()> {
        self.mark_ready(aside)?;
        recover(&self.home).map_err(|error| io_error(&self.home, error))
    }

    fn mark_ready(&self, aside: Option<&str>) -> Result<()> {
        sync(&self.home).map_err(|error| io_error(&self.home, error))?;
        write_private(&self.new.path.join(READY), aside.unwrap_or_default().as_bytes())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !is_half_done(&self.home) {
            let _ = fs::remove_dir_all(&self.new.path);
        }
    }
}

/// Whether a swap was committed, and the next start will complete it.
pub(super) fn is_half_done(home: &Path) -> bool {
    home.join(STAGING).join(READY).exists()
}

/// Completes a swap that was committed, and deletes whatever else was being built. It can be repeated.
pub(super) fn recover(home: &Path) -> io::Result<()> {
    let new = home.join(STAGING);
    if let Some(name) = absent_is_none(fs::read_to_string(new.join(READY)))? {
        let aside = if name.is_empty() { new.join("replaced") } else { home.join(name) };
        for name in REPLACED {
            replace(&new.join(name), &home.join(name), &aside.join(name))?;
        }
        merge(&new.join("files"), &home.join("files"), &aside.join("files"))?;
        absent_is_none(sync(&aside))?;
        sync(home)?;
    }
    absent_is_none(fs::remove_dir_all(&new))?;
    for entry in fs::read_dir(home)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_staging = name.strip_prefix(EARLIER_STAGING).is_some_and(|random| random.len() == 6);
        if is_staging && entry.path().join("lock").exists() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

fn replace(new: &Path, place: &Path, aside: &Path) -> io::Result<()> {
    if !new.exists() {
        return Ok(());
    }
    if place.symlink_metadata().is_ok() {
        aside.parent().map_or(Ok(()), private_folder)?;
        fs::rename(place, aside)?;
    }
    fs::rename(new, place)
}

/// Moves files into a tree. The database says how much of each has arrived, so one that is there
/// already, and may hold less or more, goes `aside`.
fn merge(new: &Path, place: &Path, aside: &Path) -> io::Result<()> {
    if !(new.is_dir() && place.exists()) {
        return replace(new, place, aside);
    }
    for entry in fs::read_dir(new)? {
        let name = entry?.file_name();
        merge(&new.join(&name), &place.join(&name), &aside.join(&name))?;
    }
    sync(place)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 2] = ["db/rows", "keys/a.key"];

    fn contents(folder: &Path) -> [String; 2] {
        FILES.map(|name| fs::read_to_string(folder.join(name)).unwrap())
    }

    /// Builds a new folder, and lets go of both as a killed process would, after `last_steps`.
    fn killed(path: &Path, last_steps: impl FnOnce(&Staging)) {
        let home = Home::open(path).unwrap();
        let staging = Staging::new(&home).unwrap();
        for name in FILES {
            fs::write(path.join(name), "old").unwrap();
            fs::write(staging.new.path.join(name), "new").unwrap();
        }
        last_steps(&staging);
        std::mem::forget(staging);
        home.unlock();
    }

    #[test]
    fn what_a_killed_process_was_building_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let earlier = folder.path().join("restoring-a1B2c3");
        killed(folder.path(), |_| drop(Home::open(&earlier).unwrap()));
        Home::open(folder.path()).unwrap();
        assert_eq!(contents(folder.path()), ["old", "old"]);
        assert!(!folder.path().join(STAGING).exists() && !earlier.exists());
    }

    #[test]
    fn a_swap_that_is_cut_off_after_any_rename_is_completed() {
        for done in 0..=6 {
            let folder = tempfile::tempdir().unwrap();
            let home = folder.path();
            killed(home, |staging| {
                staging.mark_ready(Some("aside")).unwrap();
                fs::create_dir(home.join("aside")).unwrap();
                let renames = REPLACED.iter().flat_map(|name| {
                    [
                        (home.join(name), home.join("aside").join(name)),
                        (staging.new.path.join(name), home.join(name)),
                    ]
                });
                renames.take(done).for_each(|(from, to)| fs::rename(from, to).unwrap());
            });
            Home::open(home).unwrap();
            assert_eq!([contents(home), contents(&home.join("aside"))], [["new"; 2], ["old"; 2]]);
            assert!(!home.join(STAGING).exists());
        }
    }
}
