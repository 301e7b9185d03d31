//! `keryx health`: a probe for where there is no other HTTP client, as in a container.

use std::time::Duration;

use keryx_gateway::api::Status;
use keryx_node::{Code, Result};

use super::Invocation;
use crate::output::Outcome;

/// Longer than the 10 seconds after which the node itself says what does not answer.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) async fn run(it: &Invocation, live: bool) -> Outcome {
    it.ensure_local("health", "it asks the probes on that machine's --metrics address; try `keryx status`")?;
    let path = if live { "/healthz" } else { "/readyz" };
    let patience = it.timeout.map_or(PATIENCE, Duration::from_secs_f64);
    let answer = tokio::time::timeout(patience, probe(it, path)).await;
    answer.map_err(|_| Code::Timeout.because("the node does not answer"))??;
    it.output.item(&serde_json::json!({"ok": true}), |_| "ok".into())
}

async fn probe(it: &Invocation, path: &str) -> Result<()> {
    let status: Status = it.client()?.get(&["status"]).one().await?;
    let metrics = status
        .metrics
        .ok_or_else(|| Code::InvalidInput.because("the node serves no probes; start it with --metrics"))?;
    let url = metrics
        .replace("//0.0.0.0:", "//127.0.0.1:")
        .replace("//[::]:", "//[::1]:")
        .replace("/metrics", path);
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
    let http = http.map_err(|error| Code::Internal.because(error))?;
    let silent = |_| Code::NodeNotRunning.because("the node's probes do not answer; it may be stopping");
    let response = http.get(url).send().await.map_err(silent)?;
    if response.status().is_success() {
        return Ok(());
    }
    Err(Code::Unreachable.because(response.text().await.map_err(silent)?.trim()))
}
