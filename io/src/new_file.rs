//! Files that appear whole or not at all, and of which a killed process leaves nothing.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::TempPath;

/// How the name of a file begins that is on its way to its place. It is not hidden, as it may hold keys.
pub const UNFINISHED: &str = "keryx-unfinished-";

/// A file that only its owner can read. It has no name until it is [finished](Self::finish), if the
/// file system allows that.
pub struct NewFile {
    file: File,
    path: PathBuf,
    interim: Option<TempPath>,
}

impl NewFile {
    /// Starts the file that will be at `path`.
    pub fn create(path: &Path) -> io::Result<Self> {
        match unnamed::create(folder_of(path)) {
            Ok(file) => Ok(Self { file, path: path.into(), interim: None }),
            Err(_) => Self::create_named(path),
        }
    }

    /// Syncs it, and puts it in the place of whatever is at its path.
    pub fn finish(self) -> io::Result<()> {
        let folder = folder_of(&self.path);
        self.file.sync_all()?;
        match self.interim {
            Some(interim) => interim.persist(&self.path)?,
            None => match unnamed::link(&self.file, &self.path) {
                // Only a rename replaces a file in one step.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let linked = names().make_in(folder, |interim| unnamed::link(&self.file, interim))?;
                    linked.into_temp_path().persist(&self.path)?;
                }
                linked => linked?,
            },
        }
        File::open(folder)?.sync_all()
    }

    fn create_named(path: &Path) -> io::Result<Self> {
        let (file, interim) = names().tempfile_in(folder_of(path))?.into_parts();
        Ok(Self { file, path: path.into(), interim: Some(interim) })
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

fn names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(UNFINISHED);
    names
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::{fs::File, io, os::fd::AsRawFd, path::Path};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    pub(super) fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?);
        // Without /proc, it could never be given a name.
        std::fs::metadata(in_proc(&file))?;
        Ok(file)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, in_proc(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::{fs::File, io, path::Path};

    pub(super) fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn a_file_is_replaced_whole_and_an_abandoned_one_leaves_nothing() {
        for create in [NewFile::create, NewFile::create_named] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("file");
            for text in ["first", "second"] {
                let mut file = create(&path).unwrap();
                file.write_all(text.as_bytes()).unwrap();
                file.finish().unwrap();
            }
            create(&path).unwrap().write_all(b"abandoned").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "second");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }

    /// As after a kill, no destructor runs.
    #[test]
    #[cfg(target_os = "linux")]
    fn an_unfinished_file_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = NewFile::create(&folder.path().join("file")).unwrap();
        file.write_all(b"a secret key").unwrap();
        std::mem::forget(file);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
