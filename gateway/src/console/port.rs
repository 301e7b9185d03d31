//! Whether someone who had the API's port while the node was off still stands between it and a browser.
//!
//! Linux lets the node bind a port on which another user keeps the connections that it accepted earlier. A tab
//! would go on using such a connection, and so hand that user its token for the new run.

use std::fs;

/// Other systems have no such files, and are not checked.
const SOCKET_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTENING: &str = "0A";

pub(super) fn is_shared_with_another_user(url: &str) -> bool {
    let Some(port) = url.rsplit(':').next().and_then(|port| port.parse().ok()) else { return false };
    let user = rustix::process::geteuid().as_raw();
    let mut tables = SOCKET_TABLES.iter().filter_map(|path| fs::read_to_string(path).ok());
    tables.any(|table| table.lines().any(|row| is_foreign(row, port, user)))
}

fn is_foreign(row: &str, port: u16, user: u32) -> bool {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, state, _, _, _, owner, _, inode, ..] = fields[..] else { return false };
    // A socket with no inode belongs to no process: it has been closed, or is yet to be accepted.
    local.ends_with(&format!(":{port:04X}"))
        && state != LISTENING
        && inode != "0"
        && owner != user.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_another_user_holds_on_the_port_is_foreign() {
        let row = |state: &str, owner: u32, inode: u32| {
            format!(
                "3: 0100007F:5208 0100007F:C350 {state} 00000000:00000000 00:00000000 00000000 {owner} 0 {inode} 1"
            )
        };
        assert!(is_foreign(&row("01", 1001, 77), 21_000, 1000));
        assert!(!is_foreign(&row("01", 1000, 77), 21_000, 1000));
        assert!(!is_foreign(&row("06", 0, 0), 21_000, 1000));
        assert!(!is_foreign(&row("0A", 1001, 77), 21_000, 1000));
        assert!(!is_foreign(&row("01", 1001, 77), 50_000, 1000));
    }
}
