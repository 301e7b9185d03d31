//! Backing up a running node.

use std::{path::PathBuf, sync::Arc};

use keryx_identity::Hash;
use keryx_messaging::Result;

use super::{
    Passphrase, add_files, check_place,
    format::{Kind, Writer, check_replaceable},
    sealing_for,
};
use crate::{
    core::Core,
    home::{NICKNAMES, NODE_KEY},
    roster::agents_in,
};

pub(super) const CONFIG: &str = "keryx.toml";
/// The files of the home folder that a backup holds as they are.
pub(super) const SETTINGS: [&str; 2] = [CONFIG, NICKNAMES];

/// Writes one snapshot of the database, with the keys and files that it refers to.
pub(crate) async fn write(core: &Arc<Core>, path: PathBuf, passphrase: Passphrase) -> Result<()> {
    check_place(&core.home, &path)?;
    let sealing = sealing_for(core, passphrase).await?;
    // Files are looked up in the index. A full disk must not stop a backup.
    let _ = crate::history::tidy(&core.store, &core.config.limits, None).await;
    let owner = Hash::of(&core.net.id.to_bytes());
    // No agent may lose its key between the snapshot and the copy.
    let changing = core.agents.changing.clone().lock_owned().await;
    let shared = core.clone();
    let copy = core.store.read(move |db| {
        let home = &shared.home;
        check_replaceable(&path, Kind::Backup, owner, |_, key| home.is_node_key(key))?;
        let mut writer = Writer::create(&path, Kind::Backup, owner, sealing)?;
        let agents = agents_in(db)?;
        let keys = agents.iter().map(|agent| home.secrets_path(*agent));
        for key in [home.path().join(NODE_KEY)].into_iter().chain(keys) {
            // If the node has a passphrase, the whole file is encrypted.
            writer.bytes(home.path(), &key, &home.plain_key_file(&key)?)?;
        }
        SETTINGS.iter().try_for_each(|name| writer.file(home.path(), &home.path().join(name)))?;
        agents.iter().try_for_each(|agent| add_files(&mut writer, home, db, *agent))?;
        drop(changing);
        db.scan(&[0], &[u8::MAX], &mut |key, value| writer.row(key, value).map(|()| true))?;
        writer.finish()
    });
    copy.await
}
