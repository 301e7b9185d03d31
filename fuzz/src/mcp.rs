//! The messages of MCP servers and hosts.

use keryx_gateway::unstable::reread_message;

/// What is passed on is one line, and reads the same again.
pub fn check(input: &[u8]) -> bool {
    let Some(message) = reread_message(input) else { return false };
    let line = message.to_string();
    assert!(!line.contains('\n'));
    assert_eq!(reread_message(line.as_bytes()), Some(message));
    true
}

/// A request, a notification, a result and an error.
pub fn seeds() -> Vec<Vec<u8>> {
    [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"cut \ud83d","arguments":{"n":1.50}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        r#"{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"\ud83d\ude00"}]}}"#,
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"No","data":[]}}"#,
    ]
    .map(Into::into)
    .into()
}
