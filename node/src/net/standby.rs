//! Of two nodes that run from copies of one home folder, one stays off the network.
//!
//! They have one peer id, so it is not enough that it serves no agent: its connections would displace the other's.

use std::path::{Path, PathBuf};

use keryx_io::file::write_private;
use keryx_messaging::Result;

/// While this file is in the home folder, the node is on standby.
const FILE: &str = "standby";
const CAUSE: &str = "another node runs, or ran, from a copy of this home folder, with the same keys. \
    It started first, so it serves the agents, and this node stays off the network";

pub(crate) fn is_marked(home: &Path) -> bool {
    path(home).exists()
}

/// It blocks.
pub(crate) fn mark(home: &Path) -> Result<()> {
    write_private(&path(home), format!("{}.\n", explanation(home)).as_bytes())
}

pub(crate) fn explanation(home: &Path) -> String {
    format!(
        "{CAUSE}. `keryx inbox` still reads the mail that is here. To serve from here instead, stop both nodes, \
         delete {}, and start this one. For a second node, use a new home folder",
        path(home).display()
    )
}

pub(crate) fn path(home: &Path) -> PathBuf {
    home.join(FILE)
}
