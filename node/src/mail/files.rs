//! The bytes of files, on disk beside the database. Their paths come from ids alone, never from a peer.

use std::{
    fs::{self, File},
    future::ready,
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, TryStreamExt, stream};
use keryx_identity::{Did, Hash};
use keryx_io::file::io_error;
use keryx_messaging::{Chunk, Code, Manifest, MessageId, Result, outbox, store::Read};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    Mail,
    uncached::{Aligned, Uncached},
};
use crate::home::Home;

/// The whole chunks that are copied with one write.
const PIECE_BYTES: u64 = 4 * Chunk::BYTES;
/// Pieces that are hashed and written while the next is read.
const WRITERS: usize = 6;
const SYNC_PAUSE: Duration = Duration::from_millis(50);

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
    /// Copies and hashes a file.
    pub(crate) async fn fill(
        mail: &Arc<Mail>,
        agent: Did,
        name: String,
        source: impl AsyncRead + Unpin,
    ) -> Result<(Self, Manifest)> {
        let id = Hash::from_bytes(rand::random());
        let path = spool_path(&mail.home, agent, id);
        let creating = path.clone();
        let failed = |error| io_error(&path, error);
        let create = move || Ok(open_for_writing(&creating).map(|file| Uncached::new(file, &creating)));
        let file = Arc::new(mail.tasks.blocking(create).await?.map_err(failed)?);
        let spool = Self { id, path: tempfile::TempPath::try_from_path(&path).map_err(failed)? };
        let write = |(offset, piece): (u64, Aligned)| {
            let file = file.clone();
            let end = offset + piece.as_slice().len() as u64;
            let write = move || {
                let hashes = hashes_of(piece.as_slice());
                Ok(file.write(offset, &piece).map(|()| (end, hashes)))
            };
            async move { mail.tasks.blocking(write).await?.map_err(failed) }
        };
        let list = |(_, mut hashes): (u64, Vec<u8>), (end, more): (u64, Vec<u8>)| {
            hashes.extend(more);
            ready(Ok((end, hashes)))
        };
        let whole = CancellationToken::new();
        let copy = async {
            let _whole = whole.drop_guard_ref();
            mail.split_file(source).map_ok(write).try_buffered(WRITERS).try_fold((0, Vec::new()), list).await
        };
        // The disk works all along, and not only once the copy has ended.
        let sync = async {
            loop {
                let is_last = timeout(SYNC_PAUSE, whole.cancelled()).await.is_ok();
                let file = file.clone();
                mail.tasks.blocking(move || Ok(file.sync())).await?.map_err(failed)?;
                if is_last {
                    return Ok(());
                }
            }
        };
        let ((size, hashes), ()) = tokio::try_join!(copy, sync)?;
        Ok((spool, Manifest { name, size, hashes: hashes.into() }))
    }

    pub(crate) fn keep(mut self) {
        self.path.disable_cleanup(true);
    }
}

impl Mail {
    /// Each piece with its offset. An empty file has one.
    fn split_file(&self, source: impl AsyncRead + Unpin) -> impl Stream<Item = Result<(u64, Aligned)>> {
        stream::try_unfold((source, Some(0)), move |(mut source, offset)| async move {
            let Some(offset) = offset else { return Ok(None) };
            let mut piece = Aligned::with_capacity(PIECE_BYTES as usize);
            let limit = self.config.limits.file_bytes;
            let read =
                (&mut source).take(PIECE_BYTES).read_to_end(&mut piece.buffer).await.map_err(|error| {
                    Code::InvalidInput.because(format_args!("the file could not be read to its end: {error}"))
                })? as u64;
            if offset + read > limit {
                return Err(Code::TooLarge
                    .because(format_args!("a file has at most {limit} bytes (limits.file_bytes)")));
            }
            self.store.ensure_room(read)?;
            let next = (read == PIECE_BYTES).then_some(offset + read);
            Ok((read > 0 || offset == 0).then_some(((offset, piece), (source, next))))
        })
    }

    pub(super) async fn read_chunks(
        &self,
        agent: Did,
        file: &outbox::File,
        indices: &[u64],
    ) -> Result<Vec<Chunk>> {
        let path = spool_path(&self.home, agent, file.spool);
        let position = file.message.position;
        let length = |index| file.manifest().map_or(0, |manifest| manifest.chunk_len(index)) as usize;
        let wanted: Vec<_> = indices.iter().map(|index| (*index, length(*index))).collect();
        let read_all = move |path: &Path| {
            let file = Uncached::new(File::open(path)?, path);
            let mut chunks = Vec::new();
            for run in wanted.chunk_by(|(one, _), (next, _)| one + 1 == *next) {
                let mut bytes =
                    file.read(run[0].0 * Chunk::BYTES, run.iter().map(|(_, length)| length).sum())?;
                for &(index, length) in run {
                    chunks.push(Chunk { position, index, data: bytes.split_to(length).into() });
                }
            }
            Ok(chunks)
        };
        self.tasks.blocking(move || read_all(&path).map_err(|error| io_error(&path, error))).await
    }

    pub(crate) fn delete_file(&self, path: PathBuf) {
        // Freeing gigabytes can take a while.
        self.tasks.spawn(async move { drop(tokio::fs::remove_file(path).await) });
    }
}

/// The hash of each chunk, end to end. An empty file has one chunk.
fn hashes_of(piece: &[u8]) -> Vec<u8> {
    let empty = piece.is_empty().then_some(piece);
    piece.chunks(Chunk::BYTES as usize).chain(empty).flat_map(|chunk| *Hash::of(chunk).as_bytes()).collect()
}

/// Syncs chunks that have been checked against their manifest. Blocks.
pub(super) fn write_chunks(path: &Path, chunks: &[Chunk]) -> Result<()> {
    let write = |file: File| {
        let file = Uncached::new(file, path);
        for run in chunks.chunk_by(|one, next| one.index + 1 == next.index) {
            let mut bytes = Aligned::with_capacity(run.iter().map(|chunk| chunk.data.len()).sum());
            run.iter().for_each(|chunk| bytes.buffer.extend_from_slice(&chunk.data));
            file.write(run[0].index * Chunk::BYTES, &bytes)?;
        }
        file.sync()
    };
    open_for_writing(path).and_then(write).map_err(|error| io_error(path, error))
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
