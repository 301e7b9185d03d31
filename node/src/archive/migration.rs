//! Bringing a home folder, a backup or an export from an earlier format to this one.

use keryx_identity::Did;
use keryx_messaging::{Result, store::Txn};

use crate::{
    discovery::offers,
    home::{FORMAT, Step, format::run_steps},
    roster::agents_in,
};

/// The first leads from format 1 to 2. Each needs its `fixtures/`; see `docs/compatibility.md`.
pub(crate) const STEPS: &[Step; FORMAT as usize - 1] = &[
    // Format 2 may also encrypt rows, and has optional fields that limit access, which a build for
    // format 1 would ignore.
    offers::lend_queued,
];

/// Brings an agent's rows from the format `from` to this build's.
pub(crate) fn upgrade(txn: &mut Txn<'_>, agent: Did, from: u32) -> Result<()> {
    run_steps(STEPS, txn, &[agent], from)
}

/// The same for every agent of a database.
pub(crate) fn upgrade_all(txn: &mut Txn<'_>, from: u32) -> Result<()> {
    let agents = agents_in(txn)?;
    run_steps(STEPS, txn, &agents, from)
}
