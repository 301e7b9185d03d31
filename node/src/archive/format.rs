//! The file that backups and exports are written in: a line that says what it is, a header, and then
//! length-prefixed CBOR items, the last of which is a checksum of all before it.
//!
//! With a passphrase, each item is sealed together with the checksum so far, so none can be changed,
//! dropped or moved.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    path::{Component, Path, PathBuf},
};

use keryx_identity::{Blob, Hash, cbor};
use keryx_io::{
    file::{absent_is_none, io_error},
    new_file::NewFile,
    passphrase::Sealing,
};
use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};

use crate::home::FORMAT;

const PIECE: u64 = 1024 * 1024;
/// Over the largest row that any limit allows.
const LARGEST_ITEM: u64 = 300 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Backup,
    Agent,
    /// The files of a folder that a migration or a restore has set aside.
    Copy,
}

/// Never encrypted. Format 1 has none.
#[derive(Encode, Decode)]
#[cbor(map)]
struct Header {
    /// Stands for the node or the agent.
    #[n(0)]
    owner: Hash,
    /// The key that the items are sealed with, under the passphrase.
    #[n(1)]
    lock: Option<String>,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub(super) enum Item {
    /// A key and a value of the database.
    #[n(0)]
    Row(#[n(0)] Blob, #[n(1)] Blob),
    /// A path within the home folder, an offset, and the bytes there.
    #[n(1)]
    Piece(#[n(0)] String, #[n(1)] u64, #[n(2)] Blob),
    #[n(2)]
    End(#[n(0)] Hash),
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::Agent => "agent",
            Self::Copy => "copy",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Backup => "is the backup of a whole node; use `keryx restore`",
            Self::Agent => "is an exported agent; use `keryx agent import`",
            Self::Copy => "is an encrypted folder; `keryx passphrase remove` on its home folder unpacks it",
        }
    }
}

/// Only an older archive of the same node or agent may be replaced: another may hold an only key.
/// Format 1 names no owner, so `is_ours` is given the name and bytes of the key with which it starts.
pub(super) fn check_replaceable(
    path: &Path,
    kind: Kind,
    owner: Hash,
    is_ours: impl FnOnce(&str, &[u8]) -> bool,
) -> Result<()> {
    let is_free = !path.metadata().is_ok_and(|file| file.len() > 0);
    let is_older = |mut reader: Reader| match &reader.header {
        Some(header) => header.owner == owner,
        None => matches!(reader.next(), Ok(Some(Item::Piece(name, 0, bytes))) if is_ours(&name, &bytes)),
    };
    if is_free || Reader::open(path, kind).is_ok_and(is_older) {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!(
        "{} exists and is something else, or of another node or agent; choose another name",
        path.display()
    )))
}

/// Nothing appears at its path until it is finished and synced.
pub(super) struct Writer {
    output: BufWriter<NewFile>,
    path: PathBuf,
    checksum: Hash,
    sealing: Option<Sealing>,
}

impl Writer {
    pub(super) fn create(path: &Path, kind: Kind, owner: Hash, sealing: Option<Sealing>) -> Result<Self> {
        let failed = |error| io_error(path, error);
        let mut output = BufWriter::new(NewFile::create(path).map_err(failed)?);
        writeln!(output, "keryx {} {FORMAT}", kind.word()).map_err(failed)?;
        let header = Header { owner, lock: sealing.as_ref().map(|sealing| sealing.lock().into()) };
        let mut writer = Self { output, path: path.into(), checksum: Hash::of(b""), sealing };
        writer.frame(&cbor::to_vec(&header))?;
        Ok(writer)
    }

    pub(super) fn row(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(&Item::Row(key.into(), value.into()))
    }

    /// Adds a file of the home folder, if it is there.
    pub(super) fn file(&mut self, home: &Path, path: &Path) -> Result<()> {
        let name = name_within(home, path);
        let Some(file) = absent_is_none(File::open(path)).map_err(|error| io_error(path, error))? else {
            return Ok(());
        };
        for offset in (0..).step_by(PIECE as usize) {
            let mut piece = Vec::new();
            let read = (&file).take(PIECE).read_to_end(&mut piece).map_err(|error| io_error(path, error))?;
            self.write(&Item::Piece(name.clone(), offset, piece.into()))?;
            if (read as u64) < PIECE {
                break;
            }
        }
        Ok(())
    }

    /// Adds a small file with these bytes.
    pub(super) fn bytes(&mut self, home: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
        self.write(&Item::Piece(name_within(home, path), 0, bytes.into()))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.write(&Item::End(self.checksum))?;
        let file = self.output.into_inner().map_err(io::Error::from);
        file.and_then(NewFile::finish).map_err(|error| io_error(&self.path, error))
    }

    pub(super) fn write(&mut self, item: &Item) -> Result<()> {
        let mut bytes = cbor::to_vec(item);
        if let Some(sealing) = &self.sealing {
            bytes = sealing.seal(&purpose(self.checksum), &bytes)?;
        }
        self.frame(&bytes)
    }

    fn frame(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum = chain(self.checksum, bytes);
        let written = self
            .output
            .write_all(&(bytes.len() as u32).to_be_bytes())
            .and_then(|()| self.output.write_all(bytes));
        written.map_err(|error| io_error(&self.path, error))
    }
}

pub(super) struct Reader<R = BufReader<File>> {
    pub(super) format: u32,
    /// What it is encrypted with, once it is [unlocked](Self::unlock).
    pub(super) sealing: Option<Sealing>,
    input: R,
    path: PathBuf,
    pub(super) kind: Kind,
    header: Option<Header>,
    checksum: Hash,
}

impl Reader {
    pub(super) fn open(path: &Path, kind: Kind) -> Result<Self> {
        Self::new(BufReader::new(File::open(path).map_err(|error| io_error(path, error))?), path, kind)
    }

    /// Back to the first item of the same file, even if another has taken its name.
    pub(super) fn rewind(mut self) -> Result<Self> {
        self.input.rewind().map_err(|error| io_error(&self.path, error))?;
        Ok(Self { sealing: self.sealing, ..Self::new(self.input, &self.path, self.kind)? })
    }

    /// An encrypted file opens with `known`, if that is its key, or else with the passphrase.
    pub(super) fn unlock(&mut self, known: Option<&Sealing>, passphrase: Option<&str>) -> Result<()> {
        let Some(lock) = self.header.as_ref().and_then(|header| header.lock.as_deref()) else {
            return Ok(());
        };
        self.sealing = Some(match known {
            Some(known) if known.lock() == lock => known.clone(),
            _ => Sealing::unlock(lock, passphrase).map_err(|error| error.about(self.path.display()))?,
        });
        Ok(())
    }
}

impl<R: BufRead> Reader<R> {
    fn new(mut input: R, path: &Path, kind: Kind) -> Result<Self> {
        let mut line = Vec::new();
        (&mut input).take(64).read_until(b'\n', &mut line).map_err(|error| io_error(path, error))?;
        let format = format_of(&line, kind)
            .map_err(|problem| Code::InvalidInput.because(format_args!("{} {problem}", path.display())))?;
        let checksum = Hash::of(b"");
        let mut reader =
            Self { format, sealing: None, input, path: path.into(), kind, header: None, checksum };
        if format > 1 {
            let header = reader.frame()?;
            reader.header = Some(cbor::from_slice(&header).map_err(|_| reader.damaged())?);
        }
        Ok(reader)
    }

    /// `None` only at an end whose checksum is right. Every piece's path stays within its folder.
    pub(super) fn next(&mut self) -> Result<Option<Item>> {
        let before = self.checksum;
        let frame = self.frame()?;
        let bytes = match &self.sealing {
            Some(sealing) => sealing.open(&purpose(before), frame).ok_or_else(|| self.damaged())?,
            None => frame.into(),
        };
        match cbor::from_slice(&bytes) {
            Ok(Item::End(checksum)) if checksum == before => Ok(None),
            Ok(Item::Piece(name, ..))
                if !Path::new(&name).components().all(|part| matches!(part, Component::Normal(_))) =>
            {
                Err(self.damaged())
            }
            Ok(Item::End(_)) | Err(_) => Err(self.damaged()),
            Ok(item) => Ok(Some(item)),
        }
    }

    fn frame(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 4];
        self.input.read_exact(&mut length).map_err(|_| self.damaged())?;
        let length = u64::from(u32::from_be_bytes(length)).min(LARGEST_ITEM);
        let mut bytes = Vec::new();
        let read = (&mut self.input).take(length).read_to_end(&mut bytes);
        read.map_err(|error| io_error(&self.path, error))?;
        self.checksum = chain(self.checksum, &bytes);
        Ok(bytes)
    }

    pub(super) fn damaged(&self) -> Error {
        Code::InvalidInput
            .because(format_args!("{} is damaged or cut short; nothing was changed", self.path.display()))
    }
}

/// The files that restoring these bytes would write, and whether they are a whole backup.
#[cfg(feature = "unstable")]
pub fn files_in_backup(bytes: &[u8]) -> (Vec<String>, bool) {
    let mut names = Vec::new();
    let whole = Reader::new(bytes, Path::new("backup"), Kind::Backup).and_then(|mut reader| {
        while let Some(item) = reader.next()? {
            if let Item::Piece(name, ..) = item {
                names.push(name);
            }
        }
        Ok(())
    });
    (names, whole.is_ok())
}

/// Rewrites an unencrypted archive as format 1 wrote it: with no header, and no loans of documents.
#[cfg(test)]
pub(crate) fn rewrite_as_first_format(path: &Path) {
    let mut reader = Reader::open(path, Kind::Backup).or_else(|_| Reader::open(path, Kind::Agent)).unwrap();
    let mut output = BufWriter::new(NewFile::create(path).unwrap());
    writeln!(output, "keryx {} 1", reader.kind.word()).unwrap();
    let mut writer = Writer { output, path: path.into(), checksum: Hash::of(b""), sealing: None };
    while let Some(item) = reader.next().unwrap() {
        if !matches!(&item, Item::Row(key, _) if crate::discovery::LENT.key_of(key).is_some()) {
            writer.write(&item).unwrap();
        }
    }
    writer.finish().unwrap();
}

/// The format that a first line names, or else what is wrong with the file.
fn format_of(line: &[u8], expected: Kind) -> Result<u32, &'static str> {
    for kind in [Kind::Backup, Kind::Agent, Kind::Copy] {
        let names = |format: &u32| line == format!("keryx {} {format}\n", kind.word()).as_bytes();
        if let Some(format) = (1..=FORMAT).find(names) {
            return if kind == expected { Ok(format) } else { Err(kind.description()) };
        }
    }
    if line.starts_with(b"keryx ") {
        return Err("has a format that this build does not read; use a newer keryx");
    }
    Err("was not written by `keryx backup` or `keryx agent export`")
}

fn purpose(checksum: Hash) -> Vec<u8> {
    [b"keryx/archive".as_slice(), checksum.as_bytes()].concat()
}

fn name_within(home: &Path, path: &Path) -> String {
    path.strip_prefix(home).unwrap_or(path).to_string_lossy().into_owned()
}

fn chain(checksum: Hash, item: &[u8]) -> Hash {
    Hash::tagged("keryx/archive", &[checksum.as_bytes(), item])
}
