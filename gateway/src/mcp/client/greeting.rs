//! The first requests of a connection, in either era of MCP.

use std::time::Duration;

use axum::http::HeaderMap;
use keryx_node::Code;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::connection::{Connection, Options};
use crate::{
    json::items,
    mcp::{
        Fault,
        catalog::Catalog,
        rpc::{self, LEGACY, MODERN},
    },
    tunnel::NO_METHOD,
};

/// Before a silent server is pinged, and again after it has answered that.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) async fn discover(connection: &mut Connection) -> Result<(), Fault> {
    connection.is_modern = true;
    // Some older servers ignore a method that they do not know. One that is merely slow answers in order.
    let ignored = async {
        sleep(SILENCE).await;
        let _ = connection.request("ping", json!({}), Options::default()).await;
        sleep(SILENCE).await;
    };
    let found = tokio::select! {
        found = connection.request("server/discover", json!({}), Options::default()) => found,
        () = ignored, if !connection.transport.has_responses() => Err(Fault::new(NO_METHOD, "it ignores server/discover")),
    };
    connection.is_modern = false;
    let found = found?;
    if !items(&found["supportedVersions"]).iter().any(|revision| revision == MODERN) {
        return Err(other_revision(&found["supportedVersions"]));
    }
    connection.is_modern = true;
    connection.hello = hello(found["_meta"].get(rpc::SERVER_INFO).unwrap_or(&found["serverInfo"]), &found);
    Ok(())
}

pub(super) async fn initialize(connection: &mut Connection, capabilities: &Value) -> Result<(), Fault> {
    let params = json!({"protocolVersion": LEGACY[0], "capabilities": capabilities, "clientInfo": crate::mcp::own_info()});
    let result = connection.request("initialize", params, Options::default()).await?;
    let Some(revision) = LEGACY.into_iter().find(|revision| result["protocolVersion"] == *revision) else {
        return Err(other_revision(&result["protocolVersion"]));
    };
    connection.hello = hello(&result["serverInfo"], &result);
    let transport = &connection.transport;
    let begun = transport.clone().begin(revision);
    // The next request shows whether a server that finds fault with this is of any use.
    let _ = transport
        .clone()
        .send(rpc::notification("notifications/initialized", json!({})), HeaderMap::new())
        .await;
    begun.await;
    Ok(())
}

fn hello(server: &Value, result: &Value) -> Catalog {
    Catalog {
        server: server.clone(),
        capabilities: result["capabilities"].clone(),
        instructions: result["instructions"].as_str().map(Into::into),
        ..Catalog::default()
    }
}

fn other_revision(spoken: &Value) -> Fault {
    if spoken.is_null() {
        return rpc::bad_response("it names no revision");
    }
    Code::SkillFailed
        .because(format_args!("it speaks only {spoken} of MCP's revisions; upgrade it or this node"))
        .into()
}
