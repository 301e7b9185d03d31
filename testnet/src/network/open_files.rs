//! The files that a testnet keeps open in this process, against the system's limit.

use keryx_node::{Code, Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Layout, Mode};

/// For the process itself, and for the files that nodes open for a moment.
const SPARE: u64 = 128;
const ADVICE: &str = "raise the hard limit (`ulimit -Hn`), or use fewer nodes";

/// Raises the process's limit if the nodes need that, and fails if the system does not allow it.
pub(super) fn make_room(layout: &Layout) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let needed = layout.size() as u64 * for_each_node(layout) + SPARE;
    // Connections and RocksDB's table files come on top.
    let wanted = (8 * needed).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
    if getrlimit(Resource::Nofile).current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!(
        "{} nodes keep at least {needed} files open, which is more than this system allows a process; {ADVICE}",
        layout.size()
    )))
}

/// How many connections are open at once cannot be known beforehand. RocksDB gives its cause only as text.
pub(super) fn explain(error: Error) -> Error {
    if !error.message().contains("Too many open files") {
        return error;
    }
    Code::InvalidInput.because(format_args!(
        "the nodes and their connections need more open files than this system allows a process; {ADVICE}"
    ))
}

fn for_each_node(layout: &Layout) -> u64 {
    match layout.mode {
        // The pipes to its process.
        Mode::Processes | Mode::Namespaces => 2,
        // The API's socket and two locks are extra.
        Mode::Memory | Mode::Loopback if layout.api => 9,
        // RocksDB's five, and a socket.
        Mode::Memory | Mode::Loopback => 6,
    }
}
