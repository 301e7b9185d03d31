//! The routes of history.

use super::table::Table;

pub(super) fn routes(table: Table) -> Table {
    table
}
