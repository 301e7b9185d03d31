//! What the unit tests share.

use keryx_node::Node;
use serde_json::Value;
use tempfile::TempDir;

/// Numbers that a 64-bit float or integer would change.
pub(crate) const EXACT_NUMBERS: &str =
    "[12345678901234567.89,9007199254740993,18446744073709551617,-9223372036854775809,10.50,0.0000001]";

/// Unlike `json!`, this keeps the digits of a number.
pub(crate) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A node with no network, for tests that need an agent's storage or key.
pub(crate) struct OfflineNode {
    pub(crate) node: Node,
    _home: TempDir,
}

impl OfflineNode {
    pub(crate) async fn start() -> Self {
        let home = TempDir::new().unwrap();
        let builder = Node::builder(home.path().join("node")).listen("none").mdns(false).upnp(false);
        Self { node: builder.start().await.unwrap(), _home: home }
    }
}
