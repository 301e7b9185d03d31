//! The file that backups and exports are written in: a line that says what it is, then
//! length-prefixed CBOR items, the last of which is a checksum of all before it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Component, Path, PathBuf},
};

use keryx_identity::{Blob, Hash, cbor};
use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};
use tempfile::NamedTempFile;

use crate::home::{FORMAT, absent_is_none, io_error};

const PIECE: u64 = 1024 * 1024;
/// Over the largest row that any limit allows.
const LARGEST_ITEM: u64 = 300 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Backup,
    Agent,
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
    fn first_line(self) -> String {
        format!("keryx {} {FORMAT}\n", if self == Self::Backup { "backup" } else { "agent" })
    }
}

/// Nothing appears at its path until it is finished and synced.
pub(super) struct Writer {
    output: BufWriter<NamedTempFile>,
    path: PathBuf,
    checksum: Hash,
}

impl Writer {
    /// `is_ours` is given the name and bytes of the key with which an archive at `path` starts.
    pub(super) fn create(path: &Path, kind: Kind, is_ours: impl FnOnce(&str, &[u8]) -> bool) -> Result<Self> {
        // Only an older archive of the same node or agent may be replaced: another may hold an only key.
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            let first = Reader::open(path, kind).and_then(|mut reader| reader.next());
            if !matches!(&first, Ok(Some(Item::Piece(name, 0, bytes))) if is_ours(name, bytes)) {
                return Err(Code::InvalidInput.because(format_args!(
                    "{} exists and is something else, or of another node or agent; choose another name",
                    path.display()
                )));
            }
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut output =
            BufWriter::new(NamedTempFile::new_in(folder).map_err(|error| io_error(path, error))?);
        output.write_all(kind.first_line().as_bytes()).map_err(|error| io_error(path, error))?;
        Ok(Self { output, path: path.into(), checksum: Hash::of(b"") })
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
        let Self { output, path, .. } = self;
        let persist = || -> io::Result<()> {
            let file = output.into_inner()?;
            file.as_file().sync_all()?;
            let folder = File::open(file.path().parent().unwrap_or(&path))?;
            file.persist(&path)?;
            folder.sync_all()
        };
        persist().map_err(|error| io_error(&path, error))
    }

    fn write(&mut self, item: &Item) -> Result<()> {
        let bytes = cbor::to_vec(item);
        self.checksum = chain(self.checksum, &bytes);
        let written = self
            .output
            .write_all(&(bytes.len() as u32).to_be_bytes())
            .and_then(|()| self.output.write_all(&bytes));
        written.map_err(|error| io_error(&self.path, error))
    }
}

pub(super) struct Reader<R = BufReader<File>> {
    input: R,
    path: PathBuf,
    checksum: Hash,
}

impl Reader {
    pub(super) fn open(path: &Path, kind: Kind) -> Result<Self> {
        Self::new(BufReader::new(File::open(path).map_err(|error| io_error(path, error))?), path, kind)
    }
}

impl<R: BufRead> Reader<R> {
    fn new(mut input: R, path: &Path, kind: Kind) -> Result<Self> {
        let mut line = Vec::new();
        (&mut input).take(64).read_until(b'\n', &mut line).map_err(|error| io_error(path, error))?;
        let problem = match line {
            _ if line == kind.first_line().as_bytes() => {
                return Ok(Self { input, path: path.into(), checksum: Hash::of(b"") });
            }
            _ if line == Kind::Backup.first_line().as_bytes() => {
                "is the backup of a whole node; use `keryx restore`"
            }
            _ if line == Kind::Agent.first_line().as_bytes() => {
                "is an exported agent; use `keryx agent import`"
            }
            _ if line.starts_with(b"keryx ") => {
                "has a format that this build does not read; use a newer keryx"
            }
            _ => "was not written by `keryx backup` or `keryx agent export`",
        };
        Err(Code::InvalidInput.because(format_args!("{} {problem}", path.display())))
    }

    /// `None` only at an end whose checksum is right. Every piece's path stays within its folder.
    pub(super) fn next(&mut self) -> Result<Option<Item>> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        self.input.read_exact(&mut length).map_err(|_| self.damaged())?;
        let length = u64::from(u32::from_be_bytes(length)).min(LARGEST_ITEM);
        (&mut self.input)
            .take(length)
            .read_to_end(&mut bytes)
            .map_err(|error| io_error(&self.path, error))?;
        let before = self.checksum;
        self.checksum = chain(before, &bytes);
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

fn name_within(home: &Path, path: &Path) -> String {
    path.strip_prefix(home).unwrap_or(path).to_string_lossy().into_owned()
}

fn chain(checksum: Hash, item: &[u8]) -> Hash {
    Hash::tagged("keryx/archive", &[checksum.as_bytes(), item])
}
