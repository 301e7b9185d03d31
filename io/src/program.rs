//! Finding the programs that a node starts.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// All that a program inherits unless its file names more, so that the node's secrets stay with it.
pub const INHERITED: [&str; 9] =
    ["PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV"];

/// Finds a program on the `PATH` or in `folder`.
pub fn locate(name: &str, folder: &Path) -> Option<PathBuf> {
    let path = match std::env::var_os("PATH") {
        Some(path) if !name.contains('/') => path,
        _ => Default::default(),
    };
    let folders =
        std::env::split_paths(&path).filter(|folder| folder.is_absolute()).chain([folder.to_path_buf()]);
    folders.map(|folder| folder.join(name)).find(|file| is_executable(file))
}

/// Whether it is a file with an execute bit.
pub fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
