//! The files that a testnet keeps open in this process, against the system's limit.

use keryx_node::{Code, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Layout, Mode};

/// For the process itself, and for the files that nodes open for a moment.
const SPARE: u64 = 128;

/// Raises the process's limit if the nodes need that, and fails if the system does not allow it.
pub(super) fn make_room(layout: &Layout) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let needed = layout.size() as u64 * for_each_node(layout) + SPARE;
    if limit.current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    // Connections and RocksDB's table files come on top.
    let wanted = (2 * needed).min(limit.maximum.unwrap_or(u64::MAX));
    if wanted >= needed && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok() {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!(
        "{} nodes keep at least {needed} files open, which is more than this system allows a process; \
         raise the hard limit (`ulimit -Hn`), or use fewer nodes",
        layout.size()
    )))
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
