//! The bytes of files, on disk beside the database. Their paths come from ids alone, never from a peer.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use keryx_identity::{Did, Hash};
use keryx_messaging::{Chunk, Code, Manifest, MessageId, Result, outbox, store::Read};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    core::Core,
    home::{Home, io_error},
};

pub(crate) fn spool_path(home: &Home, agent: Did, spool: Hash) -> PathBuf {
    home.files(agent).join("sending").join(spool.to_string())
}

pub(crate) fn received_path(home: &Home, agent: Did, id: MessageId) -> PathBuf {
    home.files(agent).join("received").join(id.to_string())
}

/// The sender's own synced copy of a file. It is deleted when dropped, unless the outbox took it.
pub(crate) struct Spool {
    pub(crate) id: Hash,
    path: tempfile::TempPath,
}

impl Spool {
    /// Copies and hashes a file, one chunk at a time.
    pub(crate) async fn fill(
        core: &Arc<Core>,
        agent: Did,
        name: String,
        mut source: impl AsyncRead + Unpin,
    ) -> Result<(Self, Manifest)> {
        let id = Hash::from_bytes(rand::random());
        let path = spool_path(&core.home, agent, id);
        let (creating, failed) = (path.clone(), |error| io_error(&path, error));
        let file =
            Arc::new(core.tasks.blocking(move || Ok(open_for_writing(&creating))).await?.map_err(failed)?);
        let spool = Self { id, path: tempfile::TempPath::try_from_path(&path).map_err(failed)? };
        let (mut size, mut hashes, limit) = (0, Vec::new(), core.config.limits.file_bytes);
        loop {
            let mut chunk = Vec::with_capacity(Chunk::BYTES as usize);
            let read = (&mut source).take(Chunk::BYTES).read_to_end(&mut chunk).await;
            let read = read.map_err(|error| {
                Code::InvalidInput.because(format_args!("the file could not be read to its end: {error}"))
            })?;
            if read == 0 && !hashes.is_empty() {
                break;
            }
            size += read as u64;
            if size > limit {
                return Err(Code::TooLarge
                    .because(format_args!("a file has at most {limit} bytes (limits.file_bytes)")));
            }
            core.store.ensure_room(read as u64)?;
            let file = file.clone();
            let written =
                core.tasks.blocking(move || Ok((&*file).write_all(&chunk).map(|()| Hash::of(&chunk))));
            hashes.extend(written.await?.map_err(failed)?.as_bytes());
            if (read as u64) < Chunk::BYTES {
                break;
            }
        }
        core.tasks.blocking(move || Ok(file.sync_all())).await?.map_err(failed)?;
        Ok((spool, Manifest { name, size, hashes: hashes.into() }))
    }

    pub(crate) fn keep(mut self) {
        self.path.disable_cleanup(true);
    }
}

pub(super) async fn read_chunk(core: &Core, agent: Did, file: &outbox::File, index: u64) -> Result<Chunk> {
    let (path, position) = (spool_path(&core.home, agent, file.spool), file.message.position);
    let mut data = vec![0; file.manifest().map_or(0, |manifest| manifest.chunk_len(index)) as usize];
    let read = move || {
        File::open(&path)
            .and_then(|file| file.read_exact_at(&mut data, index * Chunk::BYTES))
            .map_err(|error| io_error(&path, error))?;
        Ok(Chunk { position, index, data: data.into() })
    };
    core.tasks.blocking(read).await
}

/// Syncs a chunk that has been checked against its manifest. Blocks.
pub(super) fn write_chunk(path: &Path, chunk: &Chunk) -> Result<()> {
    let write = |file: File| {
        file.write_all_at(&chunk.data, chunk.index * Chunk::BYTES).and_then(|()| file.sync_data())
    };
    open_for_writing(path).and_then(write).map_err(|error| io_error(path, error))
}

pub(crate) fn delete(core: &Core, path: PathBuf) {
    // Freeing gigabytes can take a while.
    core.tasks.spawn(async move { drop(tokio::fs::remove_file(path).await) });
}

/// Deletes the spools that a crash left behind. Only for an agent that is not running yet. Blocks.
pub(crate) fn delete_strays(home: &Home, db: &dyn Read, agent: Did) -> Result<()> {
    let Ok(entries) = fs::read_dir(home.files(agent).join("sending")) else { return Ok(()) };
    let needed: Vec<_> =
        outbox::spools(db, agent)?.into_iter().map(|spool| spool_path(home, agent, spool)).collect();
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| !needed.contains(path))
        .for_each(|path| drop(fs::remove_file(path)));
    Ok(())
}

/// Opens a file, creating it and its folders durably if they are new.
pub(crate) fn open_for_writing(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    if let Ok(file) = options.write(true).mode(0o600).open(path) {
        return Ok(file);
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let file = options.create(true).open(path)?;
    // Its own folder, the agent's, `files` and the home folder.
    path.ancestors()
        .skip(1)
        .take(4)
        .filter_map(|folder| File::open(folder).ok())
        .try_for_each(|folder| folder.sync_all())?;
    Ok(file)
}
