//! Opening a home folder: migrating it, and setting or changing its passphrase.

use std::path::{Path, PathBuf};

use keryx_io::passphrase::Sealing;
use keryx_messaging::Result;

use super::{copies, migration::STEPS};
use crate::{
    home::{Home, database_in},
    store::Store,
    tasks::Tasks,
};

/// Locks a home folder and makes it readable. With a passphrase, it is encrypted from then on.
pub(crate) fn open_home(path: &Path, passphrase: Option<&str>) -> Result<Home> {
    let mut home = Home::open(path)?;
    home.open_keys(passphrase)?;
    if passphrase.is_some() && home.sealing().is_none() {
        tracing::info!("encrypting the home folder with the passphrase that was given");
        set_passphrase(&mut home, None, passphrase)?;
    }
    Ok(home)
}

/// Opens the database. First that is brought to this build's format, and encrypted if the keys are.
pub(crate) fn open_store(home: &Home, reserve: u64, frugal: bool, tasks: Tasks) -> Result<Store> {
    migrate(home)?;
    let mut db = home.open_database(frugal)?;
    if home.sealing().is_some() && !db.is_sealed() {
        drop(db);
        home.rewrite(home.sealing().cloned()).map_err(|error| error.about("cannot encrypt the database"))?;
        db = home.open_database(frugal)?;
    }
    if let Err(error) = copies::seal(home) {
        tracing::warn!(%error, "an earlier copy in the home folder could not be encrypted; free some space, or delete it");
    }
    Store::start(db, &home.path().join("db"), reserve, tasks)
}

/// Takes a new random key too, so that the old passphrase opens nothing that is written from now on.
/// Returns the earlier copies that stay under yet another passphrase.
pub(crate) fn set_passphrase(home: &mut Home, old: Option<&str>, new: Option<&str>) -> Result<Vec<PathBuf>> {
    let earlier = home.sealing().cloned();
    let sealing = new.map(Sealing::generate).transpose()?;
    migrate(home)?;
    home.reseal(sealing)?;
    copies::reseal(home, earlier.as_ref(), old)
        .and_then(|unopened| copies::seal(home).map(|()| unopened))
        .map_err(|error| error.about("the passphrase is changed, but not for the home's earlier copies"))
}

fn migrate(home: &Home) -> Result<()> {
    database_in(home.path())?;
    home.migrate(STEPS)
}
