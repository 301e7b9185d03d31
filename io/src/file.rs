//! Reading text files, and writing files that only their owner can read.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use keryx_identity::pasted;
use keryx_messaging::{Code, Error, Result};
use keryx_text::decode;
use serde_json::Value;

use crate::new_file::NewFile;

/// More than any file that a person writes, so that a wrong path cannot fill the memory.
const LARGEST: u64 = 8 * 1024 * 1024;

/// Reads a text file in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| Code::InvalidInput.because(format_args!("{}: {error}", path.display())))?;
    if bytes.len() as u64 > LARGEST {
        return Err(Code::TooLarge.because(format_args!("{} is over 8 MiB", path.display())));
    }
    decode(bytes, path.display())
}

/// The credential in a file, as `keryx owner issue` printed it with or without `--json`. It is not checked.
pub fn read_credential(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    let line = serde_json::from_str::<Value>(&text).unwrap_or_default();
    Ok(pasted::unbroken(line["credential"].as_str().unwrap_or(&text)).into())
}

/// Replaces a file, all or nothing, with one that only its owner can read, and syncs it.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = NewFile::create(path)?;
        file.write_all(bytes)?;
        file.finish()
    };
    write().map_err(|error| io_error(path, error))
}

/// A failed file operation, as an error that names the file.
pub fn io_error(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let code = match error.kind() {
        StorageFull | QuotaExceeded => Code::StorageFull,
        NotFound | PermissionDenied | NotADirectory | IsADirectory | AlreadyExists | ReadOnlyFilesystem => {
            Code::InvalidInput
        }
        _ => Code::Internal,
    };
    code.because(format_args!("{}: {error}", path.display()))
}

/// Turns the error for a missing file into `None`.
pub fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
