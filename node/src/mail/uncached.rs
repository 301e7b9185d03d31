//! Reading and writing large files past the page cache.
//!
//! A file's bytes are synced at once and read once, so caching them would only push other things out of memory.
//! Filling the cache also takes longer than a fast disk does.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use bytes::Bytes;

/// Direct I/O takes only addresses, offsets and lengths that are multiples of a disk's block.
const BLOCK: usize = 4096;

/// Where a file system or a piece of the file does not allow direct I/O, it uses the cache.
pub(super) struct Uncached {
    cached: File,
    direct: Option<File>,
}

/// Bytes at an address that direct I/O takes.
pub(super) struct Aligned {
    /// Padding, and then the bytes. They stay in place for as long as they fit.
    pub(super) buffer: Vec<u8>,
    padding: usize,
}

impl Uncached {
    /// `cached` is the open file at `path`.
    pub(super) fn new(cached: File, path: &Path) -> Self {
        Self { cached, direct: open_direct(path).ok() }
    }

    pub(super) fn write(&self, offset: u64, bytes: &Aligned) -> io::Result<()> {
        let bytes = bytes.as_slice();
        self.run(bytes.len(), |file| file.write_all_at(bytes, offset))
    }

    pub(super) fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let Aligned { mut buffer, padding } = Aligned::with_capacity(length);
        buffer.resize(padding + length, 0);
        self.run(length, |file| file.read_exact_at(&mut buffer[padding..], offset))?;
        Ok(Bytes::from(buffer).slice(padding..))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.cached.sync_data()
    }

    fn run(&self, length: usize, mut operation: impl FnMut(&File) -> io::Result<()>) -> io::Result<()> {
        let Some(direct) = self.direct.as_ref().filter(|_| length.is_multiple_of(BLOCK)) else {
            return operation(&self.cached);
        };
        match operation(direct) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => operation(&self.cached),
            outcome => outcome,
        }
    }
}

impl Aligned {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        let mut buffer: Vec<u8> = Vec::with_capacity(bytes + 2 * BLOCK);
        let padding = buffer.as_ptr().addr().wrapping_neg() % BLOCK;
        buffer.resize(padding, 0);
        Self { buffer, padding }
    }

    pub(super) fn as_slice(&self) -> &[u8] {
        &self.buffer[self.padding..]
    }
}

#[cfg(target_os = "linux")]
fn open_direct(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(path)
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_length_and_place_are_written_in_any_order_and_read_back() {
        let whole: Vec<u8> = (0..5 * BLOCK + 7).map(|at| (at % 251) as u8).collect();
        // The fourth has a block's length at an offset that direct I/O refuses.
        let ends = [0, 2 * BLOCK, 3 * BLOCK, 3 * BLOCK + 1, 4 * BLOCK + 1, whole.len()];
        for has_direct in [true, false] {
            let temporary = tempfile::NamedTempFile::new().unwrap();
            let mut file = Uncached::new(temporary.reopen().unwrap(), temporary.path());
            file.direct.take_if(|_| !has_direct);
            for piece in ends.windows(2).rev() {
                let mut bytes = Aligned::with_capacity(piece[1] - piece[0]);
                bytes.buffer.extend(&whole[piece[0]..piece[1]]);
                assert_eq!(bytes.as_slice().as_ptr().addr() % BLOCK, 0);
                file.write(piece[0] as u64, &bytes).unwrap();
            }
            file.sync().unwrap();
            for piece in ends.windows(2) {
                assert!(
                    *file.read(piece[0] as u64, piece[1] - piece[0]).unwrap() == whole[piece[0]..piece[1]]
                );
            }
            assert!(std::fs::read(temporary.path()).unwrap() == whole);
            assert!(file.read(5 * BLOCK as u64, BLOCK).is_err());
        }
    }
}
