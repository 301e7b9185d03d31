//! The routes of topics.

use super::table::Table;

pub(super) fn routes(table: Table) -> Table {
    table
}
