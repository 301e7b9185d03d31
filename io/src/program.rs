//! Finding the programs that a node starts, and keeping the end of their error output.

use std::{
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{io::AsyncReadExt, process::ChildStderr, sync::watch, task::JoinHandle};

/// After a program has ended, what it started may hold its pipes open. They are read this long.
pub const LAST_WORDS: Duration = Duration::from_millis(200);
/// Enough for the end of a stack trace.
const STDERR_KEPT: usize = 2048;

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

/// This process's own file, unless it is another program that embeds a node.
pub fn own_keryx() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|file| file.ends_with("keryx"))
}

/// The `PATH`, and after it the folder of this program.
pub fn path_with(program: &Path) -> Option<OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths(std::env::split_paths(&path).chain(program.parent().map(Into::into))).ok()
}

/// Whether it is a file with an execute bit.
pub fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Reads a program's standard error for as long as it is held, and keeps the end.
pub struct ErrorOutput {
    kept: watch::Receiver<Vec<u8>>,
    reader: JoinHandle<()>,
}

impl ErrorOutput {
    /// Starts reading.
    pub fn read(mut pipe: ChildStderr) -> Self {
        let (keep, kept) = watch::channel(Vec::new());
        let reader = tokio::spawn(async move {
            let mut chunk = [0; 1024];
            while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
                keep.send_modify(|kept| {
                    kept.extend(&chunk[..count]);
                    kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
                });
            }
        });
        Self { kept, reader }
    }

    /// The end, once the pipe has closed or a moment has passed. It may hold secrets, so it is for the operator alone.
    pub async fn last_words(&mut self) -> String {
        let _ = tokio::time::timeout(LAST_WORDS, self.kept.wait_for(|_| false)).await;
        String::from_utf8_lossy(&self.kept.borrow()).trim().into()
    }
}

impl Drop for ErrorOutput {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
