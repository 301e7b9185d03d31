//! Which agents a database has. It does not read their settings, so those may be of any format.

use std::path::Path;

use keryx_identity::Did;
use keryx_messaging::{
    Result,
    store::{Read, Table},
};

use crate::store::Database;

/// The prefix of the table that has a row for each agent.
pub(crate) const PREFIX: u8 = 0x40;
/// That table, for its keys alone.
const KEYS: Table<Did, ()> = Table::of_agent(PREFIX);

pub(crate) fn agents_in(db: &dyn Read) -> Result<Vec<Did>> {
    let mut agents = Vec::new();
    db.scan(&[PREFIX], &[PREFIX + 1], &mut |key, _| {
        agents.extend(KEYS.key_of(key));
        Ok(true)
    })?;
    Ok(agents)
}

pub(crate) fn has(db: &dyn Read, agent: Did) -> Result<bool> {
    KEYS.contains(db, &agent)
}

/// The agents of a database that is not open. It fails as opening that would for damage, and changes nothing.
pub(crate) fn inspect(path: &Path) -> Result<Vec<Did>> {
    Ok(Database::inspect(path, PREFIX)?.iter().filter_map(|key| KEYS.key_of(key)).collect())
}
