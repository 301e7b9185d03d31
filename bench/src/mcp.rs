//! A tool call through two nodes, beside a direct one and beside mcp-proxy.

use crate::{
    error::Result,
    python,
    report::{Aim, heading, row},
};

pub(crate) async fn run() -> Result<()> {
    let figures = python::figures(&["mcp"]).await?;
    heading(
        "MCP's Python client and stdio server through two nodes, 1 KiB, every reply checked",
        "as named; mcp-proxy does not encrypt",
    );
    let rows = [
        ("by a command", "mcp by nodes", "direct", "mcp"),
        ("by a command", "mcp by nodes", "two mcp-proxy", "mcp by proxies"),
        ("by a URL", "mcp url by nodes", "one mcp-proxy", "mcp url by proxy"),
    ];
    for in_flight in [32, 1] {
        let figure = |name| figures.get(&format!("{name} {in_flight}")).copied().ok_or(name);
        for (way, ours, other, theirs) in rows {
            let name = format!("MCP {way}, {in_flight} in flight : {other}");
            row(&name, (figure(ours)?, figure(theirs)?), "/s", Aim::None);
        }
    }
    Ok(())
}
