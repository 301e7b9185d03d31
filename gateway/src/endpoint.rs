//! How a program on this machine finds the running node: two files in its home folder.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use keryx_io::file::{io_error, read_text, write_private};
use keryx_node::{Code, Result};

const URL: &str = "api.url";
const TOKEN: &str = "api.token";
/// 128 bits in hexadecimal: too many to guess.
const SHORTEST_TOKEN: usize = 32;

/// The URL and the token of a node's local API.
#[derive(Clone)]
#[non_exhaustive]
pub struct Endpoint {
    /// Without a trailing slash.
    pub url: String,
    /// Goes in `Authorization: Bearer`.
    pub token: String,
}

/// Holds the lock that shows the URL to be live, and removes the file when dropped.
#[derive(Debug)]
pub(crate) struct Advertised {
    path: PathBuf,
    lock: File,
}

impl Endpoint {
    /// Finds the node that runs in `home`.
    pub fn find(home: &Path) -> Result<Self> {
        let path = home.join(URL);
        let stopped = || {
            let home = home.display();
            Code::NodeNotRunning.because(format_args!(
                "no node is running in {home}; start one with `keryx run`, or name its folder with --home"
            ))
        };
        let mut file = File::open(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => stopped(),
            _ => io_error(&path, error),
        })?;
        // A killed node leaves its file behind, and whoever has the port now must not get the token.
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return Err(stopped());
        }
        let mut url = String::new();
        file.read_to_string(&mut url).map_err(|error| io_error(&path, error))?;
        let token =
            fs::read_to_string(home.join(TOKEN)).map_err(|error| io_error(&home.join(TOKEN), error))?;
        Ok(Self { url: url.trim().into(), token: token.trim().into() })
    }

    /// Without a `token_file`, the token is made once and kept, so that programs which hold it survive a restart.
    pub(crate) fn advertise(home: &Path, url: &str, token_file: Option<&Path>) -> Result<(Self, Advertised)> {
        let token = match token_file {
            Some(file) => read_token(file)?,
            None => read_token(&home.join(TOKEN)).unwrap_or_else(|_| crate::http::new_secret()),
        };
        write_private(&home.join(TOKEN), format!("{token}\n").as_bytes())?;

        let path = home.join(URL);
        write_private(&path, format!("{url}\n").as_bytes())?;
        let lock = File::open(&path)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|error| io_error(&path, error))?;
        Ok((Self { url: url.into(), token }, Advertised { path, lock }))
    }
}

fn read_token(file: &Path) -> Result<String> {
    let token = read_text(file)?.trim().to_owned();
    if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Code::InvalidInput.because(format_args!(
            "{}: a token has at least {SHORTEST_TOKEN} ASCII characters and no space; `openssl rand -hex 32` makes one",
            file.display()
        )));
    }
    Ok(token)
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("url", &self.url).finish_non_exhaustive()
    }
}

impl Drop for Advertised {
    fn drop(&mut self) {
        use std::os::unix::fs::MetadataExt;
        // The next node may already have put its own file there.
        let inode = |metadata: std::io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
        if inode(self.path.metadata()) == inode(self.lock.metadata()) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
