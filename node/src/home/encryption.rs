//! A home folder under a passphrase. One random key seals its key files and the rows of its database.

use std::fs;

use keryx_io::{
    file::{absent_is_none, io_error, write_private},
    passphrase::{Locked, Sealing},
};
use keryx_messaging::{Code, Result};
use zeroize::Zeroizing;

use super::{
    Home,
    keys::{self, NODE_KEY, damaged},
    staging::Staging,
};
use crate::store::Bulk;

/// Holds the random key, sealed with the passphrase.
pub(crate) const PASSPHRASE: &str = "keys/passphrase.json";

impl Home {
    /// Makes the folder readable, if it is encrypted.
    pub(crate) fn open_keys(&mut self, passphrase: Option<&str>) -> Result<()> {
        self.unlock_keys(passphrase)?;
        self.tidy_keys()
    }

    /// The same, and it neither reads nor changes a key file.
    pub(crate) fn unlock_keys(&mut self, passphrase: Option<&str>) -> Result<()> {
        self.sealing = self.read_sealing(passphrase)?;
        Ok(())
    }

    /// Puts the keys and the database under `sealing`.
    pub(crate) fn reseal(&mut self, sealing: Option<Sealing>) -> Result<()> {
        self.rewrite(sealing.clone())?;
        self.sealing = sealing;
        Ok(())
    }

    pub(crate) fn sealing(&self) -> Option<&Sealing> {
        self.sealing.as_ref()
    }

    /// Only for a folder that has no keys and no database yet.
    pub(crate) fn seal_with(&mut self, sealing: Option<Sealing>) -> Result<()> {
        if let Some(sealing) = &sealing {
            write_private(&self.path.join(PASSPHRASE), format!("{}\n", sealing.lock()).as_bytes())?;
        }
        self.sealing = sealing;
        Ok(())
    }

    pub(super) fn read_sealing(&self, passphrase: Option<&str>) -> Result<Option<Sealing>> {
        let path = self.path.join(PASSPHRASE);
        let Some(lock) = absent_is_none(fs::read_to_string(&path)).map_err(|error| io_error(&path, error))?
        else {
            if fs::read(self.path.join(NODE_KEY)).map(Zeroizing::new).is_ok_and(|key| keys::is_sealed(&key)) {
                return Err(Code::InvalidInput.because(format_args!(
                    "the keys are encrypted, and {} is missing; restore a backup",
                    path.display()
                )));
            }
            return Ok(None);
        };
        Locked::read(&lock).ok_or_else(|| damaged(&path))?;
        Sealing::unlock(&lock, passphrase)
            .map(Some)
            .map_err(|error| error.about(format_args!("cannot read the keys in {}", self.path.display())))
    }

    /// Replaces the keys and the database with copies under `sealing`. RocksDB does not erase what it
    /// overwrites, so changing the rows in place would leave the old ones in its files.
    pub(crate) fn rewrite(&self, sealing: Option<Sealing>) -> Result<()> {
        if let Some(link) =
            ["db", "keys"].map(|name| self.path.join(name)).iter().find(|path| path.is_symlink())
        {
            return Err(Code::InvalidInput.because(format_args!(
                "{} is a symbolic link, so it cannot be replaced; move what it points to into its place",
                link.display()
            )));
        }
        let old = self.open_database(false)?;
        let mut staging = Staging::new(self)?;
        staging.new.seal_with(sealing)?;
        self.copy_keys_to(&staging.new)?;
        let new = staging.new.open_database(false)?;
        let mut rows = Bulk::new(|changes| new.commit(changes));
        old.read(|db| db.scan(&[0], &[u8::MAX], &mut |key, value| rows.push(key, value).map(|()| true)))?;
        rows.finish()?;
        drop((old, new));
        staging.commit(None)
    }
}
